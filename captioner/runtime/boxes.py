"""Where a caption's words are: a map for each, and a box for each thing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from captioner.data.regions import Box, placed, spread


class Grounding(NamedTuple):
    maps: np.ndarray  # (words, rows, columns), each of which sums to 1
    boxes: list[Box | None]
    absent: list[bool]

    def blanked(self, words: Sequence[bool]) -> "Grounding":
        """With those words nowhere in particular."""
        maps = self.maps.copy()
        maps[np.array(words, bool)] = 1 / maps[0].size
        boxes = [None if blank else box for box, blank in zip(self.boxes, words, strict=True)]
        return Grounding(maps, boxes, self.absent)

    def within(self, region: Box) -> "Grounding":
        """What was found in a region, as it lies in the whole photo."""
        boxes = [box and placed(box, region) for box in self.boxes]
        return Grounding(spread(self.maps, region), boxes, self.absent)


def box_round(weights: np.ndarray) -> Box:
    """The rectangle of cells that best overlaps a map, (rows, columns), by the soft IoU."""
    inside = np.sqrt(weights / weights.max())
    inside = np.where(inside < 1 / 3, 0, inside)  # or the faint rest of the map would outweigh it
    sums = np.pad(inside.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    (tops, bottoms), (lefts, rights) = (np.triu_indices(side, 1) for side in sums.shape)
    strips = sums[bottoms] - sums[tops]
    shared = strips[:, rights] - strips[:, lefts]
    overlap = shared / (sums[-1, -1] + np.outer(bottoms - tops, rights - lefts) - shared)
    down, across = np.unravel_index(overlap.argmax(), overlap.shape)
    corners = np.array([lefts[across], tops[down], rights[across], bottoms[down]])
    return as_box(corners / np.tile(weights.shape[::-1], 2))


def as_box(corners: np.ndarray) -> Box:
    return Box(*corners.clip(0, 1).tolist())
