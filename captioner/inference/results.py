"""What `Captioner` and `Translator` return. The fields that both share are those of `Result`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from captioner.errors import UsageError
from captioner.photos.loading import Source, load_photo
from captioner.photos.regions import Box
from captioner.search.result import Result
from captioner.visual.entries import alignment_entry, photo_entry
from captioner.visual.page import notebook_frame
from captioner.visual.scene import Scene, View
from captioner.words.splitting import join_sentence
from captioner.words.template import Template

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from captioner.inference.grounding import Grounding
    from captioner.inference.writing import Line

DRAWN_PIXELS = 640


# A dataclass takes its last base's fields first, and the input is each result's first field.
@dataclass(frozen=True, eq=False)
class _OfPhoto:
    image: Source = field(repr=False)


@dataclass(frozen=True, eq=False)
class _OfSentence:
    source: list[str]


@dataclass(frozen=True, eq=False)
class Caption(Result, _OfPhoto):
    """A caption, and where the model looked for each word."""

    region: Box | None = field(default=None, repr=False, kw_only=True)
    """The part of the photo that it describes, if that is not the whole."""
    kind: str | None = field(default=None, repr=False, kw_only=True)
    """Such as "photo" or "screenshot". None from a model that never learnt kinds."""
    writing: "list[Line] | None" = field(default=None, repr=False, kw_only=True)
    """The lines of text in the picture, from the top down. None unless they were asked for."""
    _ground: Callable[[], "Grounding"] | None = field(default=None, repr=False, kw_only=True)

    @property
    def grounding(self) -> np.ndarray:
        """Where each word is, (words, rows, columns). It is worked out when it is first used."""
        return self._ground().maps if self._ground else self.attention

    @property
    def boxes(self) -> list[Box | None]:
        """(x0, y0, x1, y1) in fractions of the photo, or None for a word that names nothing."""
        return self._ground().boxes if self._ground else [None] * len(self.words)

    @property
    def absent(self) -> list[bool]:
        """Marks the words that name a thing which the model does not find in the photo."""
        return self._ground().absent if self._ground else [False] * len(self.words)

    def templated(self, template: Template | None, path: str | None = None) -> "Caption":
        """With the template round its text, and its alternatives'. Its words do not change."""
        if template is None:
            return self
        if path is None and isinstance(self.image, str | os.PathLike):
            path = os.path.abspath(self.image)
        if path is None and template.needs_path:
            raise UsageError("a template with {name} or {folder} needs the photo's path")
        frame = partial(template.fill, path=path or "", keywords=self.keywords)
        others = [replace(other, _frame=frame) for other in self.alternatives]
        return replace(self, _frame=frame, alternatives=others)

    def overlay(
        self,
        show: str = "grounding",
        boxes: bool = False,
        style: str = "light",
        layout: str = "words",
    ) -> "Figure":
        """The photo, then one panel per word, with its "grounding" or its raw "attention".

        The `style` may be "heatmap". The `layout` "summary" is one photo, with each thing tinted.
        A path is read again, so it must still be there.
        """
        from captioner.visual import overlay, summary  # matplotlib is slow to import

        scene = Scene.of(self, View(show, boxes, style, layout))
        if layout == "summary":
            return summary.summary(load_photo(self.image, summary.PIXELS), scene)
        return overlay.overlay(load_photo(self.image, DRAWN_PIXELS), scene)

    def _repr_html_(self) -> str:
        """A notebook shows the viewer. Like `overlay`, it reads a path again."""
        name = os.fspath(self.image) if isinstance(self.image, str | os.PathLike) else ""
        return notebook_frame(photo_entry(name, self.image, self, DRAWN_PIXELS))


@dataclass(frozen=True, eq=False)
class Translation(Result, _OfSentence):
    """A translation, and the source words that the model looked at for each of its own."""

    @property
    def bare_text(self) -> str:
        return join_sentence(self.words)

    def overlay(self) -> "Figure":
        """The alignment matrix."""
        from captioner.visual.alignment import alignments

        return alignments(self.source, self.words, [("", self.attention)])

    def _repr_html_(self) -> str | None:
        return notebook_frame(alignment_entry(self.source, self)) if self.words else None
