"""Captions that no model wrote, for the tests of pictures and pages."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from captioner import Caption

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
