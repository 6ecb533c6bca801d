"""What captioning gives: the words, and where the model looked for each."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from captioner.data.images import Source, load_photo
from captioner.data.text import join_words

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

    def overlay(self) -> "Figure":
        """The photo, then one panel per word. A path is read again, so it must still be there."""
        from captioner.visual.overlay import overlay  # matplotlib is slow to import

        photo = load_photo(self.image, DRAWN_PIXELS)
        return overlay(photo, self.text, self.words, self.attention, self.unknown)
