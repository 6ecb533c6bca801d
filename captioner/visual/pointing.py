"""What a caption has at each cell of its photo, for whoever points there."""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from captioner.photos.regions import Box, Region
from captioner.visual.edges import Edges
from captioner.visual.painting import EDGE
from captioner.visual.scene import Grounded, things
from captioner.words.splitting import fold, join_words

IN_BOX = 0.25  # the share of a cell that a box must cover


class Place(NamedTuple):
    name: str
    words: list[int]  # their places in the caption
    cells: np.ndarray  # (rows, columns), whether it is there


def places(caption: Grounded, edges: Edges) -> list[Place]:
    """In the order in which to name them: things, the smaller first, and then the other words.

    Where no thing is lit, a thing's box will do. A word for the whole scene has what is left.
    """
    grid = caption.grounding.shape[1:]
    lights = [Image.fromarray(edges.follow(weights)) for weights in caption.grounding]
    cells = np.array([light.resize(grid[::-1], Image.Resampling.BOX) for light in lights])
    lit = cells > EDGE

    named = sorted(things(caption.words, caption.boxes), key=lambda t: cells[t.words[-1]].sum())
    bare = ~lit[[thing.words[-1] for thing in named]].any(0)
    found = [
        Place(name, words, lit[words[-1]] | (bare & (Region((Box(*box),)).cover(grid) > IN_BOX)))
        for name, box, words, _ in named
    ]
    others = [
        Place(join_words(caption.words[run[0] : run[-1] + 1]), run, lit[run[-1]])
        for run in _other_words(caption, {i for thing in named for i in thing.words})
    ]
    found += [place for place in others if not place.cells.all()]
    left = ~np.any([np.zeros(grid, bool), *(place.cells for place in found)], 0)
    return found + [place._replace(cells=left) for place in others if place.cells.all()]


def _other_words(caption: Grounded, of_things: Collection[int]) -> Iterator[list[int]]:
    """Neighbours that share a map go together. Those that only borrow a thing's are left out."""
    function_words = caption._language.function_words
    for _, group in groupby(range(len(caption.words)), lambda i: caption.grounding[i].tobytes()):
        run = [*group]
        telling = [
            i
            for i in run
            if fold(caption.words[i]) not in function_words
            and not (caption.absent[i] or caption.unknown[i])
        ]
        if telling and not any(i in of_things for i in run):
            yield telling
