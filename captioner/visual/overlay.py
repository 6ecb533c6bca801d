"""The paper's figure: the photo, then one panel per word, lit where the model looked."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from captioner.visual.figures import text_style

DPI = 150
PANEL_AREA = 2.9  # square inches, like the lengths below in inches
LONGEST_SIDE = 4.5
NARROWEST_CELL = 1.2  # leaves room for the word under a very tall photo
ROW_WIDTH = 11.0
GAP, LABEL, TITLE_LINE, CHARACTER = 0.07, 0.32, 0.28, 0.125
SHADE, GLOW = (14, 17, 28), (255, 244, 200)
BLUR = 0.65  # cells
EDGE = 0.65  # a line runs round what is lit more than this
UNKNOWN_COLOUR, EDGE_COLOUR = "#b3261e", "#ffd23f"


def overlay(
    photo: Image.Image,
    title: str,
    words: Sequence[str],
    attention: np.ndarray,  # (words, rows, columns)
    unknown: Sequence[bool],
) -> Figure:
    scale = min(math.sqrt(PANEL_AREA / math.prod(photo.size)), LONGEST_SIDE / max(photo.size))
    width, height = photo.width * scale, photo.height * scale
    # Twice the PNG's resolution, so that a PDF or SVG prints sharply.
    size = (math.ceil(2 * DPI * width), math.ceil(2 * DPI * height))
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))

    panels, cell = len(words) + 1, max(width, NARROWEST_CELL) + GAP
    rows = math.ceil(panels / int(ROW_WIDTH / cell))
    columns = math.ceil(panels / rows)  # rows of even length
    page_width = columns * cell + GAP
    lines = textwrap.wrap(title, int(page_width / CHARACTER))
    top = len(lines) * TITLE_LINE + 3 * GAP
    page_height = top + rows * (height + LABEL) + GAP

    figure = Figure((page_width, page_height), dpi=DPI, facecolor="white")
    style = text_style()
    figure.suptitle("\n".join(lines), y=1 - 2 * GAP / page_height, size=14, **style)

    def panel(index: int) -> Axes:
        row, column = divmod(index, columns)
        left = column * cell + (cell + GAP - width) / 2
        bottom = page_height - top - row * (height + LABEL) - height
        box = (left / page_width, bottom / page_height, width / page_width, height / page_height)
        return figure.add_axes(box, frameon=False, xticks=[], yticks=[])

    _show(panel(0), pixels)
    for i, (word, weights, strange) in enumerate(zip(words, attention, unknown, strict=True), 1):
        axes = panel(i)
        draw_map(axes, pixels, weights)
        axes.set_xlabel(word + " (unknown)" * strange, size=12, labelpad=3, **style)
        if strange:
            axes.xaxis.label.set_color(UNKNOWN_COLOUR)
    return figure


def draw_map(axes: Axes, pixels: np.ndarray, weights: np.ndarray) -> None:
    """The photo, lit and outlined by one word's weights."""
    size = pixels.shape[1], pixels.shape[0]
    light = spotlight(weights, size)
    _show(axes, illuminate(pixels, light))
    if _is_one_cell(weights):
        axes.add_patch(_outline(weights))
    elif light.min() < EDGE and min(size) > 1:
        x, y = np.linspace(0, 1, size[0]), np.linspace(0, 1, size[1])
        axes.contour(x, y, light, [EDGE], colors=EDGE_COLOUR, linewidths=0.9)


def _show(axes: Axes, picture: np.ndarray) -> None:
    axes.imshow(picture, extent=(0, 1, 1, 0), aspect="auto", interpolation="none")


def spotlight(weights: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A map at the photo's (width, height), from 0 at its least to 1 at its peak."""
    rows, columns = weights.shape
    blur = 0 if _is_one_cell(weights) else BLUR
    values = _spread(size[1], rows, blur) @ weights @ _spread(size[0], columns, blur).T
    # A map that varies by less than a cell's even share is not stretched: it stays lit all over.
    return 1 - (values.max() - values) / max(np.ptp(values), 1 / weights.size)


def illuminate(pixels: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Dim and grey against bright and coloured: that reads on a black dog as well as on snow."""
    dark = 0.3 * pixels.mean(2, keepdims=True) + SHADE
    lit = 0.9 * pixels + 0.1 * np.array(GLOW)
    return (dark + light[..., None] * (lit - dark)).astype(np.uint8)


def _spread(pixels: int, cells: int, blur: float) -> np.ndarray:
    """Each pixel's share of each cell along one axis: a Gaussian, or its own cell alone."""
    centres = (np.arange(pixels) + 0.5) * cells / pixels
    if not blur:
        return np.eye(cells)[centres.astype(int)]
    shares = np.exp(-0.5 * ((centres[:, None] - np.arange(cells) - 0.5) / blur) ** 2)
    return shares / shares.sum(1, keepdims=True)


def _is_one_cell(weights: np.ndarray) -> bool:
    return bool(np.count_nonzero(weights) == 1)


def _outline(weights: np.ndarray) -> Rectangle:
    rows, columns = weights.shape
    row, column = divmod(int(weights.argmax()), columns)
    corner = (column / columns, row / rows)
    return Rectangle(corner, 1 / columns, 1 / rows, fill=False, color=EDGE_COLOUR, clip_on=False)
