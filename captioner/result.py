"""What a model gives: the words, and where it looked for each."""

import math
import os
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from captioner.data.images import Source, load_photo
from captioner.data.sentences import join_tokens
from captioner.data.text import join_words
from captioner.visual.entries import PHOTO_PIXELS, Beam, Entry, alignment_entry, photo_entry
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
    """β for each word: near 0, the model made little use of where it looked. [] with no gate."""

    @property
    def text(self) -> str:
        return join_words(self.words)

    @property
    def confidence(self) -> float:
        """From 0 to 1: the geometric mean probability of the words and the end of the caption."""
        return _confidence(self)

    def overlay(self) -> "Figure":
        """The photo, then one panel per word. A path is read again, so it must still be there."""
        from captioner.visual.overlay import overlay  # matplotlib is slow to import

        photo = load_photo(self.image, DRAWN_PIXELS)
        return overlay(photo, self.text, self.words, self.attention, self.unknown)

    def _repr_html_(self) -> str:
        """A notebook shows the viewer. Like `overlay`, it reads a path again."""
        name = "" if isinstance(self.image, bytes | Image.Image) else os.fspath(self.image)
        return notebook_frame(viewer_entry(self, name, DRAWN_PIXELS))


@dataclass(frozen=True, eq=False)
class Translation:
    """A translation, and the source words that the model looked at for each of its own."""

    source: list[str]
    words: list[str]
    probabilities: list[float] = field(repr=False)
    attention: np.ndarray = field(repr=False)
    """(words, source words)."""
    log_prob: float
    unknown: list[bool] = field(repr=False)
    """Marks the words that the model does not know, and has copied from the source."""
    alternatives: list["Translation"] = field(default_factory=list, repr=False)
    gates: list[float] = field(default_factory=list, repr=False)

    @property
    def text(self) -> str:
        return join_tokens(self.words)

    @property
    def confidence(self) -> float:
        return _confidence(self)

    def overlay(self) -> "Figure":
        """The alignment matrix."""
        from captioner.visual.alignment import alignments

        return alignments(self.source, self.words, [("", self.attention)])

    def _repr_html_(self) -> str | None:
        return notebook_frame(alignment_entry(self.source, beams(self))) if self.words else None


def _confidence(result: Caption | Translation) -> float:
    return math.exp(result.log_prob / (len(result.words) + 1))


def viewer_entry(result: Caption, name: str, pixels: int = PHOTO_PIXELS) -> Entry:
    return photo_entry(name, load_photo(result.image, pixels), beams(result), pixels)


def beams(result: Caption | Translation) -> list[Beam]:
    ranked = (result, *result.alternatives)
    return [Beam(*(getattr(each, part.name) for part in fields(Beam))) for each in ranked]
