"""Upsampling a word's grounding with the photo as the guide, so that it takes the thing's shape.

Again and again, each pixel takes the mean of its neighbours, weighted by how like it they are in
colour. Light so fills a surface and stops at its edge, as a random walk would.
That fits outlines better than a guided filter, joint bilateral upsampling or mean-field steps do.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from PIL import Image

from captioner.visual.light import contrast, enlarged, stretched

FLAT = 1 / 8  # the power that turns a sharp map back into each cell's chance of being on the thing
COARSE, FINE = 44, 128  # pixels a side of a square photo: one finds the shape, and one its edge
COARSE_REACH, FINE_REACH = (1, 2, 4), (1, 3)  # pixels to the neighbours, in eight directions
STEPS, FINE_STEPS = 120, 3  # the first is for a thing that fills the photo
FEWER = 1.35  # a smaller thing's light must stay near, so it gets its share to this power
CHANNELS = (0.2, 0.8, 0.8)  # of Y, Cb and Cr. Brightness counts least, since shadows change it
ALIKE = 1.5  # a colour this much further off has 1/e of the weight
BLUR = 0.45  # cells of the coarser grid, as it is enlarged
WIDEST = 6  # times as wide as high, or the reverse
TONE = (0, 0.3, 0.55, 0.75, 1), (0, 0.12, 0.65, 0.88, 1)  # dims the haze, and puts the edge at EDGE


class Edges:
    """Those of one photo."""

    def __init__(self, photo: Image.Image) -> None:
        self._coarse = _Neighbours(photo, COARSE, COARSE_REACH)
        self._fine = _Neighbours(photo, FINE, FINE_REACH)
        self._followed: dict[bytes, np.ndarray] = {}  # several words often share a map

    def follow(self, weights: np.ndarray) -> np.ndarray:
        """A small light of about FINE² pixels, from a map, (rows, columns)."""
        if (key := weights.tobytes()) not in self._followed:
            self._followed[key] = self._follow(weights)
        return self._followed[key]

    def _follow(self, weights: np.ndarray) -> np.ndarray:
        if not np.ptp(weights):
            return np.ones(self._fine.size[::-1], np.float32)
        chances = stretched(weights**FLAT)
        steps = math.ceil(STEPS * chances.mean() ** FEWER)
        shape = self._fine.walk(self._coarse.walk(chances, steps), FINE_STEPS)
        possible = enlarged(weights > 0, self._fine.size, blur=0)  # as within a region
        light = np.interp(stretched(shape * possible), *TONE).astype(np.float32)
        return 1 - contrast(weights) * (1 - light)


class _Neighbours:
    """How much each pixel of a small copy of the photo heeds each of its neighbours."""

    def __init__(self, photo: Image.Image, side: int, reach: Sequence[int]) -> None:
        stretch = math.sqrt(min(WIDEST, max(1 / WIDEST, photo.width / photo.height)))
        width, height = self.size = round(side * stretch), round(side / stretch)
        ways = [way for way in product((-1, 0, 1), repeat=2) if any(way)]
        down, across = np.concatenate([np.multiply(ways, far) for far in reach]).T[..., None]
        y, x = np.indices((height, width)).reshape(2, -1)
        # Like the weights, (neighbours, pixels).
        self._near = (y + down).clip(0, height - 1) * width + (x + across).clip(0, width - 1)

        small = photo.resize(self.size, Image.Resampling.BOX).convert("YCbCr")
        colours = (np.asarray(small) * np.array(CHANNELS, np.float32)).reshape(-1, 3).T
        apart = np.sqrt(sum((channel.take(self._near) - channel) ** 2 for channel in colours))
        likeness = np.exp(np.maximum((apart.min(0) - apart) / ALIKE, -20))
        self._weights = likeness / likeness.sum(0)

    def walk(self, values: np.ndarray, steps: int) -> np.ndarray:
        """From a coarser grid, to this one's (height, width)."""
        values = enlarged(values, self.size, BLUR).ravel()
        for _ in range(steps):
            values = np.einsum("np,np->p", self._weights, values.take(self._near))
        return values.reshape(self.size[::-1])
