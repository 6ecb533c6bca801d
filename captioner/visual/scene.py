"""What a picture of one caption shows: which maps, which boxes, and which words have no place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from captioner.errors import UsageError
from captioner.visual.edges import Edges
from captioner.visual.light import Size, enlarged, spotlight
from captioner.visual.painting import STYLES
from captioner.words.language import Language

LEGENDS = {
    "grounding": "Grounding: where each word is in the photo.",
    "attention": "Attention: where the model looked before it chose each word.",
}
LAYOUTS = ("words", "summary")
NAME_WIDTH, NAME_HEIGHT = 0.2, 0.07  # roughly, in shares of a photo

Corners = tuple[float, float, float, float]  # left, top, right and bottom, in shares of the photo


class Grounded(Protocol):
    """A `Caption`. Reading `grounding`, `boxes` or `absent` may run the model."""

    @property
    def text(self) -> str: ...
    @property
    def words(self) -> Sequence[str]: ...
    @property
    def unknown(self) -> Sequence[bool]: ...
    @property
    def attention(self) -> np.ndarray: ...
    @property
    def grounding(self) -> np.ndarray: ...
    @property
    def boxes(self) -> Sequence[Corners | None]: ...
    @property
    def absent(self) -> Sequence[bool]: ...
    @property
    def region(self) -> Corners | None: ...
    @property
    def _language(self) -> Language: ...


@dataclass(frozen=True)
class View:
    """The user's choice of what to draw. A page only starts with it."""

    show: str = "grounding"
    boxes: bool = False
    style: str = "light"
    layout: str = "words"  # of an overlay

    def __post_init__(self) -> None:
        for name, choices in ("show", LEGENDS), ("style", STYLES), ("layout", LAYOUTS):
            if (chosen := getattr(self, name)) not in [*choices]:
                raise UsageError(f"{name} must be {' or '.join(choices)}, not {chosen!r}")
        if self.layout == "summary" and self.style == "heatmap":
            raise UsageError("a summary gives each thing its own colour, so cannot be a heatmap")


class Thing(NamedTuple):
    name: str
    box: Corners
    words: list[int]  # their places in the caption
    line: int = 0  # how far down its name is written, to clear the names of boxes nearby


class Panel(NamedTuple):
    """One word."""

    word: str
    weights: np.ndarray | None  # (rows, columns), or None for a word with no place to show
    mark: str = ""  # "unknown" or "absent"
    box: Corners | None = None

    @property
    def label(self) -> str:
        return f"{self.word} ({self.mark})" if self.mark else self.word


@dataclass(frozen=True)
class Scene:
    title: str
    legend: str
    panels: Sequence[Panel]
    things: Sequence[Thing] = ()
    region: Corners | None = None
    view: View = View()

    @classmethod
    def of(cls, caption: Grounded, view: View) -> "Scene":
        """The raw attention with no boxes needs no grounding, so none is computed."""
        grounded, count = view.show == "grounding", len(caption.words)
        maps = caption.grounding if grounded else caption.attention
        named = view.boxes or view.layout == "summary"
        boxes = caption.boxes if named else [None] * count
        absent = caption.absent if grounded or named else [False] * count
        panels = []
        for i, word in enumerate(caption.words):
            mark = "unknown" if caption.unknown[i] else "absent" if absent[i] else ""
            panels.append(Panel(word, None if grounded and mark else maps[i], mark, boxes[i]))
        legend = LEGENDS[view.show]
        if caption.region:
            legend += " The caption is of the dashed region."
        return cls(caption.text, legend, panels, things(caption.words, boxes), caption.region, view)

    def lights(self, photo: Image.Image, size: Size) -> list[np.ndarray]:
        """Each word's, (height, width). Raw attention is only smoothed, so it shows as it is."""
        edges = Edges(photo) if self.view.show == "grounding" else None

        def light(weights: np.ndarray | None) -> np.ndarray:
            if weights is None:
                return np.zeros(size[::-1], np.float32)
            return enlarged(edges.follow(weights), size) if edges else spotlight(weights, size)

        return [light(panel.weights) for panel in self.panels]


def things(words: Sequence[str], boxes: Sequence[Corners | None]) -> list[Thing]:
    """Each box once, named by its words: "komodo dragon", or "man, surfer" if they are apart."""
    names: dict[Corners, list[str]] = {}
    for i, (word, box) in enumerate(zip(words, boxes, strict=True)):
        if box and i and box == boxes[i - 1]:
            names[box][-1] += f" {word}"
        elif box:
            names.setdefault(box, []).append(word)
    placed: list[Thing] = []
    for box in sorted(names, key=lambda box: box[1]):
        above = [other for other in placed if abs(other.box[0] - box[0]) < NAME_WIDTH]
        lines = (
            math.ceil(other.line + 1 - (box[1] - other.box[1]) / NAME_HEIGHT) for other in above
        )
        name, places = (
            ", ".join(dict.fromkeys(names[box])),
            [i for i, b in enumerate(boxes) if b == box],
        )
        placed.append(Thing(name, box, places, max([0, *lines])))
    return placed
