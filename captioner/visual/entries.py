"""What the viewer shows, packed as the JSON that its scripts in web/ read."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

PHOTO_PIXELS = 1024  # the longer side
PHOTO_QUALITY = 60

Entry = dict[str, Any]


@dataclass(frozen=True)
class Beam:
    """One caption or translation, and where the model looked for each of its words."""

    text: str
    words: Sequence[str]
    probabilities: Sequence[float]
    gates: Sequence[float]
    attention: np.ndarray  # (words, rows, columns), or (words, source words)
    log_prob: float
    confidence: float
    unknown: Sequence[bool] = ()


def photo_entry(
    name: str, photo: Image.Image, beams: Sequence[Beam], pixels: int = PHOTO_PIXELS
) -> Entry:
    """An upright photo and its captions, best first."""
    photo, file = photo.copy(), io.BytesIO()
    photo.thumbnail((pixels, pixels), Image.Resampling.LANCZOS)
    photo.save(file, "WEBP", quality=PHOTO_QUALITY)  # without its metadata, such as its place
    rows, columns = beams[0].attention.shape[1:]
    return {
        "name": name,
        "photo": "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode(),
        "size": photo.size,
        "grid": [columns, rows],
        "beams": [*map(_pack, beams)],
    }


def alignment_entry(source: Sequence[str], beams: Sequence[Beam]) -> Entry:
    """A sentence and its translations, best first."""
    return {
        "name": " ".join(source),
        "source": [*source],
        "grid": [len(source), 1],
        "beams": [*map(_pack, beams)],
    }


def error_entry(name: str, message: str) -> Entry:
    return {"name": name, "error": message}


def _pack(beam: Beam) -> dict[str, Any]:
    # A byte a weight keeps a gallery small, and the square root keeps the faint ones apart.
    roots = np.rint(255 * np.sqrt(beam.attention.clip(0, 1))).astype(np.uint8)
    return {
        "text": beam.text,
        "words": [*beam.words],
        "probabilities": _rounded(beam.probabilities),
        "gates": _rounded(beam.gates),
        "unknown": [i for i, strange in enumerate(beam.unknown) if strange],
        "logProb": round(float(beam.log_prob), 2),
        "confidence": float(beam.confidence),
        "maps": base64.b64encode(roots.tobytes()).decode(),
    }


def _rounded(values: Sequence[float]) -> list[float]:
    return [round(float(value), 3) for value in values]
