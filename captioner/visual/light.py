"""A map as *light*: a value for each pixel, from 1 at the map's peak down to 0 at its least.

web/light.js has `spotlight` and `enlarged` too, and a test holds its pixels to these.
"""

import math

import numpy as np

BLUR, COARSE = 0.65, 7  # cells. A finer grid gets more, or its single cells would show as specks
SOFTEN = 0.8  # pixels of a small light, which hides their corners and what WebP does to them
SURE = 0.25  # a map gets full contrast once this share of its weight lies above the even level

Size = tuple[int, int]  # width and height


def spotlight(weights: np.ndarray, size: Size) -> np.ndarray:
    """The paper's way, which only smooths. A map of one cell stays that cell."""
    is_one_cell = np.count_nonzero(weights) == 1
    blur = 0 if is_one_cell else BLUR * math.sqrt(max(1, max(weights.shape) / COARSE))
    return 1 - contrast(weights) * (1 - stretched(enlarged(weights, size, blur)))


def contrast(weights: np.ndarray) -> float:
    """From 0 to 1. A nearly even map gets little, and so stays lit all over."""
    return min(1.0, float(np.maximum(weights - weights.mean(), 0).sum()) / SURE)


def stretched(values: np.ndarray) -> np.ndarray:
    return 1 - (values.max() - values) / max(np.ptp(values), 1e-9)


def enlarged(values: np.ndarray, size: Size, blur: float = SOFTEN) -> np.ndarray:
    """From (rows, columns), with a Gaussian of `blur` cells."""
    down, across = (_spread(*sides, blur) for sides in zip(size[::-1], values.shape, strict=True))
    return down @ values.astype(np.float32) @ across.T


def _spread(pixels: int, cells: int, blur: float) -> np.ndarray:
    """Each pixel's share of each cell along one axis. With no blur, it has its own cell alone."""
    # Level beyond the outermost centres, where one cell alone would outshine its equals inside.
    centres = ((np.arange(pixels) + 0.5) * cells / pixels).clip(0.5, cells - 0.5)
    if not blur:
        return np.eye(cells, dtype=np.float32)[centres.astype(int)]
    away = np.abs(centres[:, None] - np.arange(cells) - 0.5) / blur
    shares = np.exp(-0.5 * away**2) * (away < 4)  # tinier numbers would only slow the products
    return (shares / shares.sum(1, keepdims=True)).astype(np.float32)
