"""A part of a photo, and the cells of a grid that it covers."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from captioner.errors import UsageError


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

    @property
    def area(self) -> float:
        """As a share of the photo."""
        return float(self.cover((1, 1))[0, 0])

    def holds(self, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """Whether each crossing of those rows and columns is inside, (rows, columns)."""
        left, top, right, bottom = np.array(self.boxes).T[:, :, None]
        return ((top <= ys) & (ys < bottom)).T @ ((left <= xs) & (xs < right))

    def centres(self, grid: Sequence[int]) -> np.ndarray:
        """Whether each cell's centre is inside, (rows, columns)."""
        return self.holds(*((np.arange(cells) + 0.5) / cells for cells in grid))

    def cover(self, grid: Sequence[int]) -> np.ndarray:
        """The share of each cell that is inside, (rows, columns).

        The edges of the boxes and the cells cut the photo into pieces, each wholly in or out.
        """
        corners = np.array(self.boxes)
        (ys, by_row), (xs, by_column) = map(_pieces, grid, (corners[:, 1::2], corners[:, 0::2]))
        return (by_row @ self.holds(ys, xs) @ by_column.T).astype(np.float32)


def _pieces(cells: int, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: where each piece starts, and its share of each cell, (cells, pieces)."""
    lines = np.arange(cells + 1) / cells
    edges = np.union1d(lines, cuts)
    in_cell = (lines[:-1, None] <= edges[:-1]) & (edges[:-1] < lines[1:, None])
    return edges[:-1], in_cell * np.diff(edges) * cells


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


def as_region(value: str | Sequence[float]) -> Box:
    """From four numbers, or from the text X0,Y0,X1,Y1."""
    try:
        box = Box(*map(float, value.strip("()[] ").split(",") if isinstance(value, str) else value))
    except (TypeError, ValueError):
        raise UsageError(
            f"a region is four numbers, X0,Y0,X1,Y1, not {reprlib.repr(value)}"
        ) from None
    if not (0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1):
        raise UsageError(
            "a region is in fractions of the photo, with 0 <= X0 < X1 <= 1 and "
            f"0 <= Y0 < Y1 <= 1, not {','.join(f'{side:g}' for side in box)}"
        )
    return box


def placed(box: Box, region: Box) -> Box:
    """A box in a region, as a box in the whole photo."""
    corner, size = np.array(region[:2]), np.subtract(region[2:], region[:2])
    return Box(*(corner + np.reshape(box, (2, 2)) * size).ravel().tolist())


def cells_under(region: Box, side: int) -> np.ndarray:
    """For each cell of a grid over the region, the cell of the photo's grid under it: (side²,)."""
    middles = (np.arange(side) + 0.5) / side
    rows, columns = (
        (side * (low + middles * (high - low))).astype(np.int64).clip(max=side - 1)
        for low, high in ((region.top, region.bottom), (region.left, region.right))
    )
    return (side * rows[:, None] + columns).ravel()


def spread(maps: np.ndarray, region: Box) -> np.ndarray:
    """Maps over a region, (T, rows, columns), on the same grid over the whole photo."""

    def shares(cells: int, low: float, high: float) -> np.ndarray:
        """Of each of the region's cells in each of the photo's, along one axis."""
        edges, lines = np.linspace(low, high, cells + 1), np.linspace(0, 1, cells + 1)[:, None]
        return np.diff(((lines - edges[:-1]) / np.diff(edges)).clip(0, 1), axis=0)

    down, across = map(
        shares, maps.shape[1:], (region.top, region.left), (region.bottom, region.right)
    )
    return (down @ maps @ across.T).astype(np.float32)
