"""Captions that no model wrote, for the tests of pictures and pages."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from captioner import Caption
from captioner.photos.regions import WHOLE, Box, Region
from captioner.words.english import ENGLISH

WHITE = Image.new("RGB", (600, 200), "white")
BOX, REGION = (0.5, 0.25, 0.75, 0.75), (0.25, 0.0, 1.0, 0.75)


@dataclass(frozen=True, eq=False)
class MadeUp(Caption):
    """Its fields stand in for what a `Caption` would ask its model."""

    grounding: np.ndarray = None
    boxes: list = None
    absent: list = None


def maps(cells, count, floor=0.01):
    """Each word has its own cell of a 4 × 4 grid. With no floor, they are a hard model's."""
    weights = np.eye(16)[np.resize(cells, count)].reshape(-1, 4, 4) + floor
    return weights / weights.sum((1, 2), keepdims=True)


def caption(image=WHITE, words=("a", "dog"), cells=(8, 7), floor=0.01, log_prob=-3.0, **more):
    """Unless told otherwise, each word is where the model looked for it, and has no box."""
    count = len(words)
    attention = maps(cells, count, floor)
    fields = {"unknown": [False] * count, "gates": [0.25] * count, "grounding": attention}
    fields |= {"boxes": [None] * count, "absent": [False] * count} | more
    return MadeUp(image, [*words], [0.5] * count, attention, log_prob, **fields)


def dragon(**more):
    """The attention is on row 2, column 1, and the grounding on row 1, column 2."""
    return caption(
        words=["a", "komodo", "dragon", "zebra", "zyxxy"],
        cells=[9],
        grounding=np.concatenate([maps([6], 3), np.full((2, 4, 4), 1 / 16)]),
        boxes=[None, BOX, BOX, None, None],
        absent=[False, False, False, True, False],
        unknown=[False, False, False, False, True],
        **more,
    )


def discs(**more):
    """A red disc with a blue one on it. As from a grounder, each map is its thing's box."""
    photo = Image.new("RGB", (450, 300), (90, 130, 70))
    ImageDraw.Draw(photo).ellipse((45, 30, 270, 270), (200, 40, 40))
    ImageDraw.Draw(photo).ellipse((135, 120, 225, 210), (40, 60, 210))
    plate, plum = Box(0.1, 0.1, 0.6, 0.9), Box(0.3, 0.4, 0.5, 0.7)
    chances = [Region((box,)).cover((10, 10)) + 0.02 for box in (WHOLE, plate, plum)]
    grounding = np.repeat([each**8 / (each**8).sum() for each in chances], [2, 3, 3], 0)
    attention = np.tile(chances[2] / chances[2].sum(), (8, 1, 1))
    made = caption(
        photo,
        ["a", "photo", "of", "a", "plate", "with", "a", "plum"],
        grounding=grounding,
        boxes=[*[None] * 4, plate, None, None, plum],
        _language=ENGLISH,
        **more,
    )
    return replace(made, attention=attention)
