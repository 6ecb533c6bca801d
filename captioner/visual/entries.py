"""What the viewer shows, packed as the JSON that its scripts in web/ read."""

import base64
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
from PIL import Image

from captioner.photos.loading import Source, load_photo
from captioner.search.result import Result
from captioner.visual.edges import Edges
from captioner.visual.pointing import places
from captioner.visual.scene import Corners, Grounded, Scene, View, things
from captioner.words.splitting import as_sentence, join_sentence

PHOTO_PIXELS = 1024  # the longer side
QUALITY, BYTES_A_PIXEL = 70, 0.1
LIGHT_QUALITY = 60  # about 500 bytes a light
_STOPPED = re.compile(r"[.!?…。！？]\W*$")

Entry = dict[str, Any]


class _Maps:
    """An entry's attention. Beams that begin alike have the same ones, which are stored once."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def add(self, maps: np.ndarray) -> list[int]:
        # A byte a weight keeps a gallery small, and the square root keeps the faint ones apart.
        roots = np.rint(255 * np.sqrt(maps.clip(0, 1))).astype(np.uint8)
        return [self._numbers.setdefault(grid.tobytes(), len(self._numbers)) for grid in roots]

    def packed(self) -> str:
        return base64.b64encode(b"".join(self._numbers)).decode()


class _Lights:
    """An entry's grounding, shaped by its photo's edges. Each light is a small grey picture."""

    def __init__(self, photo: Image.Image) -> None:
        self.edges = Edges(photo)
        self._numbers: dict[bytes, int] = {}
        self.pictures: list[str] = []

    def add(self, weights: np.ndarray) -> int:
        number = self._numbers.setdefault(weights.tobytes(), len(self._numbers))
        if number == len(self.pictures):
            grey = Image.fromarray(np.rint(255 * self.edges.follow(weights)).astype(np.uint8))
            self.pictures.append(data_url("webp", _encoded(grey, LIGHT_QUALITY)))
        return number


def photo_entry(
    name: str,
    image: Source,
    result: Result,
    pixels: int = PHOTO_PIXELS,
    text: str | None = None,
    sentence: bool = False,
) -> Entry:
    """The upright photo and its captions, best first. `text` is the first as it was typed."""
    photo, (_, rows, columns) = load_photo(image, pixels), result.attention.shape
    maps, lights = _Maps(), _Lights(photo)
    beams = [
        _pack(beam, maps, text if beam is result else None, sentence)
        | _pack_places(cast(Grounded, beam), lights)
        for beam in (result, *result.alternatives)
    ]
    return {
        "name": name,
        "photo": data_url("webp", _webp(photo, pixels)),
        "size": photo.size,
        "grid": [columns, rows],
        "region": _corners(cast(Grounded, result).region),
        "beams": beams,
        "maps": maps.packed(),
        "lights": lights.pictures,
    }


def alignment_entry(source: Sequence[str], result: Result) -> Entry:
    """A sentence and its translations, best first."""
    maps = _Maps()
    beams = [_pack(beam, maps) for beam in (result, *result.alternatives)]
    return {
        "name": join_sentence(source),
        "source": [*source],
        "grid": [len(source), 1],
        "beams": beams,
        "maps": maps.packed(),
    }


def error_entry(name: str, message: str) -> Entry:
    return {"name": name, "error": message}


def data_url(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64," + base64.b64encode(content).decode()


def _webp(photo: Image.Image, pixels: int) -> bytes:
    """A busy photo shrinks until it fits its share of bytes, so a gallery's size has a bound."""
    photo, share = photo.copy(), BYTES_A_PIXEL * pixels**2
    while True:
        photo.thumbnail((pixels, pixels), Image.Resampling.LANCZOS)
        if len(content := _encoded(photo, QUALITY)) <= share:
            return content
        pixels = int(0.95 * max(photo.size) * math.sqrt(share / len(content)))


def _encoded(picture: Image.Image, quality: int) -> bytes:
    """Without its metadata, such as where it was taken."""
    picture.save(file := io.BytesIO(), "WEBP", quality=quality)
    return file.getvalue()


def _pack(beam: Result, maps: _Maps, typed: str | None = None, sentence: bool = False) -> Entry:
    text = unicodedata.normalize("NFC", typed or beam.bare_text).strip()
    pieces = _pieces(text, beam.words)
    if sentence and pieces:
        pieces[0] = as_sentence(pieces[0])[:-1]
        pieces[-1] += "" if _STOPPED.search(pieces[-1]) else as_sentence(text)[-1]
    whole = beam.framed(bare := "".join(pieces))
    if pieces and bare in whole:  # a template's text goes with the word that it is next to
        before, _, after = whole.partition(bare)
        pieces[0] = before + pieces[0]
        pieces[-1] += after
    return {
        "text": whole,
        "pieces": pieces,
        "words": [*beam.words],
        "probabilities": _rounded(beam.probabilities),
        "gates": _rounded(beam.gates),
        "unknown": [i for i, strange in enumerate(beam.unknown) if strange],
        "logProb": round(float(beam.log_prob), 2),
        "confidence": float(beam.confidence),
        "truncated": beam.truncated,
        "attention": maps.add(beam.attention),
    }


def _pack_places(beam: Grounded, lights: _Lights) -> Entry:
    """What a caption has and a translation lacks."""
    return {
        "grounding": [
            None if panel.weights is None else lights.add(panel.weights)
            for panel in Scene.of(beam, View()).panels
        ],
        "places": [
            {
                "name": name,
                "words": words,
                "cells": base64.b64encode(np.packbits(cells).tobytes()).decode(),
            }
            for name, words, cells in places(beam, lights.edges)
        ],
        "absent": [i for i, missing in enumerate(beam.absent) if missing],
        "things": [
            {
                "name": name,
                "box": _corners(box),
                "line": line,
                "words": words,
            }
            for name, box, words, line in things(beam.words, beam.boxes)
        ],
    }


def _corners(box: Corners | None) -> list[float] | None:
    return _rounded(box) if box else None


def _pieces(text: str, words: Sequence[str]) -> list[str]:
    """The text cut into one piece for each word, which keeps its punctuation and its spaces."""
    cuts, end = [], 0
    for word in words:
        start = text.index(word[:1], end)
        cuts.append(text.rfind(" ", end, start) + 1 or start)  # an opening quote goes with its word
        for letter in word:  # one at a time, because "dog 's" is the word "dog's"
            end = text.index(letter, end) + 1
    return [text[start:stop] for start, stop in pairwise([0, *cuts[1:], None])] if words else []


def _rounded(values: Sequence[float]) -> list[float]:
    return [round(float(value), 3) for value in values]
