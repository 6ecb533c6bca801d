"""What captioning gives: the words, and where the model looked for each."""

import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from captioner.data.images import Source, load_photo
from captioner.data.text import join_words
from captioner.visual.entries import PHOTO_PIXELS, Beam, Entry, photo_entry
from captioner.visual.page import notebook_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN_PIXELS = 640


@dataclass(frozen=True, eq=False)
class Caption:
    """A caption, and where the model looked for each word."""

    image: Source = field(repr=False)
    words: list[str]
    probabilities: list[float] = field(repr=False)
    attention: np.ndarray = field(repr=False)
    """(words, rows, columns), over the whole upright photo."""
    log_prob: float
    """Of the words and the end of the caption."""
    unknown: list[bool] = field(repr=False)
    """Marks the words of a given caption that the model does not know."""
    alternatives: list["Caption"] = field(default_factory=list, repr=False)
    """The next best captions, best first."""
    gates: list[float] = field(default_factory=list, repr=False)
    """β for each word: near 0, the model made little use of where it looked."""

    @property
    def text(self) -> str:
        return join_words(self.words)

    @property
    def confidence(self) -> float:
        """From 0 to 1: the geometric mean probability of the words and the end of the caption."""
        return math.exp(self.log_prob / (len(self.words) + 1))

    def overlay(self) -> "Figure":
        """The photo, then one panel per word. A path is read again, so it must still be there."""
        from captioner.visual.overlay import overlay  # matplotlib is slow to import

        photo = load_photo(self.image, DRAWN_PIXELS)
        return overlay(photo, self.text, self.words, self.attention, self.unknown)

    def _repr_html_(self) -> str:
        """A notebook shows the viewer. Like `overlay`, it reads a path again."""
        name = "" if isinstance(self.image, bytes | Image.Image) else os.fspath(self.image)
        return notebook_frame(viewer_entry(self, name, DRAWN_PIXELS))


def viewer_entry(result: Caption, name: str, pixels: int = PHOTO_PIXELS) -> Entry:
    beams = [
        Beam(
            text=each.text,
            words=each.words,
            probabilities=each.probabilities,
            gates=each.gates,
            attention=each.attention,
            log_prob=each.log_prob,
            confidence=each.confidence,
            unknown=each.unknown,
        )
        for each in (result, *result.alternatives)
    ]
    return photo_entry(name, load_photo(result.image, pixels), beams, pixels)
