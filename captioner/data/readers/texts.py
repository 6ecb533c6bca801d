"""Captions that have no photos: one a line, or `id<TAB>caption`."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from captioner import files
from captioner.config import MAX_CHARACTERS
from captioner.data.dataset import Photo
from captioner.errors import CaptionerError, cause
from captioner.text.words import folded_words, has_words

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


class Scene(NamedTuple):
    """The captions that share an id, and so describe one photo."""

    id: str  # or "", for a caption alone on its line
    captions: list[str]


def read_texts(paths: Sequence[Path]) -> list[Scene]:
    return [scene for path in paths for scene in _scenes(path)]


def _scenes(path: Path) -> list[Scene]:
    scenes: dict[str | int, Scene] = {}
    for number, line in enumerate(_text(path).split("\n"), 1):
        if len(line) > MAX_CHARACTERS:
            raise CaptionerError(f"{path}: line {number} is past {MAX_CHARACTERS:,} characters")
        *ids, caption = (field.strip() for field in line.rstrip().split("\t"))
        if len(ids) > 1:
            raise CaptionerError(f"{path}: line {number} is neither a caption nor id<TAB>caption")
        if has_words(caption) and not (number == 1 and caption.lower() in ("caption", "text")):
            own = "".join(ids)
            scenes.setdefault(own or number, Scene(own, [])).captions.append(caption)
    if not scenes:
        raise CaptionerError(f"{path}: holds no captions")
    return [*scenes.values()]


def _text(path: Path) -> str:
    if not (opener := OPENERS.get(path.suffix.lower())):
        return files.read_text(path)
    try:
        with opener(path) as stream:
            return files.read_stream(stream, path)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None


def share_out(
    scenes: Sequence[Scene], train: Sequence[Photo], held_out: Sequence[Photo]
) -> tuple[list[Photo], list[Scene]]:
    """The training photos with the captions that the text adds to them, and the other scenes.

    A scene is a photo's if it has that photo's id or name, and one of its captions. Those of the
    held-out photos are dropped, as is a caption with no id that a held-out photo has.
    """

    def spelt(captions: Sequence[str]) -> dict[tuple[str, ...], str]:
        return {tuple(folded_words(caption)): caption for caption in captions}

    by_id: dict[str, list[Photo]] = {}
    for photo in (*train, *held_out):
        for name in {str(photo.id), photo.path.name, photo.path.stem}:
            by_id.setdefault(name, []).append(photo)
    secret = spelt([caption for photo in held_out for caption in photo.captions])
    grown, rest = {photo.path: photo for photo in train}, []
    for scene in scenes:
        namesakes = by_id.get(scene.id, [])
        own = spelt(scene.captions) if namesakes or not scene.id else {}
        owner = next((p for p in namesakes if own.keys() & spelt(p.captions).keys()), None)
        if owner and owner.path in grown:
            known = spelt((photo := grown[owner.path]).captions)
            new = (caption for words, caption in own.items() if words not in known)
            grown[owner.path] = replace(photo, captions=(*photo.captions, *new))
        elif not owner and (scene.id or not own.keys() & secret.keys()):
            rest.append(scene)
    return [*grown.values()], rest
