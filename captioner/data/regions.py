"""A part of a photo, and the cells of a grid that it covers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """In shares of the photo's width and height, from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Region:
    """The union of some boxes."""

    boxes: tuple[Box, ...]

    def holds(self, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """Whether each crossing of those rows and columns is inside, (rows, columns)."""
        left, top, right, bottom = np.array(self.boxes).T[:, :, None]
        return ((top <= ys) & (ys < bottom)).T @ ((left <= xs) & (xs < right))

    def centres(self, side: int) -> np.ndarray:
        """Whether each cell's centre is inside, (L,)."""
        middles = (np.arange(side) + 0.5) / side
        return self.holds(middles, middles).flatten()

    def cover(self, side: int) -> np.ndarray:
        """The share of each cell that is inside, (L,).

        The edges of the boxes and the cells cut the photo into pieces, each wholly in or out.
        """
        lines, corners = np.arange(side + 1) / side, np.array(self.boxes)
        xs, ys = np.union1d(lines, corners[:, 0::2]), np.union1d(lines, corners[:, 1::2])
        inside = self.holds(ys[:-1], xs[:-1])

        def shares(edges: np.ndarray) -> np.ndarray:
            """Each piece's share of each cell along one axis, (side, pieces)."""
            own = (lines[:-1, None] <= edges[:-1]) & (edges[:-1] < lines[1:, None])
            return own * np.diff(edges) * side

        return (shares(ys) @ inside @ shares(xs).T).flatten().astype(np.float32)
