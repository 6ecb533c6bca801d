"""The paper's figure: the photo, then one panel per word, lit by that word's map."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image

from captioner.visual.figures import text_style
from captioner.visual.scene import Corners, Scene, Thing

DPI = 150
PANEL_AREA = 2.9  # square inches, like the lengths below in inches
LONGEST_SIDE = 4.5
NARROWEST_CELL = 1.2  # leaves room for the word under a very tall photo
ROW_WIDTH = 11.0
GAP, LABEL, TITLE_LINE, CHARACTER = 0.07, 0.32, 0.28, 0.125
LEGEND_LINE, LEGEND_CHARACTER = 0.19, 0.08
SHADE, GLOW = (14, 17, 28), (255, 244, 200)
BLUR, COARSE = 0.65, 7  # cells. A finer grid gets more, or its single cells would show as specks
EDGE = 0.65  # a line runs round what is lit more than this
SURE = 0.25  # a map gets full contrast once this share of its weight lies above the even level
FAINT = 0.25  # a map with nothing darker than this is too even for a line
UNKNOWN_COLOUR, EDGE_COLOUR, BOX_COLOUR = "#b3261e", "#ffd23f", "#56d8ff"
NO_PLACE = {"absent": "Not found\nin the photo", "unknown": "Not a word that\nthe model knows"}


def overlay(photo: Image.Image, scene: Scene) -> Figure:
    scale = min(math.sqrt(PANEL_AREA / math.prod(photo.size)), LONGEST_SIDE / max(photo.size))
    width, height = photo.width * scale, photo.height * scale
    # Twice the PNG's resolution, so that a PDF or SVG prints sharply.
    size = (math.ceil(2 * DPI * width), math.ceil(2 * DPI * height))
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))

    panels, cell = len(scene.panels) + 1, max(width, NARROWEST_CELL) + GAP
    rows = math.ceil(panels / int(ROW_WIDTH / cell))
    columns = math.ceil(panels / rows)  # rows of even length
    page_width = columns * cell + GAP
    lines = textwrap.wrap(scene.title, int(page_width / CHARACTER))
    legend = textwrap.wrap(scene.legend, int(page_width / LEGEND_CHARACTER))
    top = len(lines) * TITLE_LINE + 3 * GAP
    page_height = top + rows * (height + LABEL) + len(legend) * LEGEND_LINE + 2 * GAP

    figure = Figure((page_width, page_height), dpi=DPI, facecolor="white")
    style = text_style()
    figure.suptitle("\n".join(lines), y=1 - 2 * GAP / page_height, size=14, **style)
    figure.text(0.5, GAP / page_height, "\n".join(legend), ha="center", va="bottom", **style)

    def panel(index: int) -> Axes:
        row, column = divmod(index, columns)
        left = column * cell + (cell + GAP - width) / 2
        bottom = page_height - top - row * (height + LABEL) - height
        box = (left / page_width, bottom / page_height, width / page_width, height / page_height)
        return figure.add_axes(box, frameon=False, xticks=[], yticks=[])

    _show(panel(0), pixels)
    for thing in scene.things:
        _draw_thing(figure.axes[0], thing)
    for i, word in enumerate(scene.panels, 1):
        axes = panel(i)
        if word.weights is None:
            _draw_no_place(axes, pixels, NO_PLACE[word.mark] if min(width, height) > 1 else "")
        else:
            draw_map(axes, pixels, word.weights)
        if word.box:
            _draw_box(axes, word.box, BOX_COLOUR)
        axes.set_xlabel(word.label, size=12, labelpad=3, **style)
        if word.mark:
            axes.xaxis.label.set_color(UNKNOWN_COLOUR)
    if scene.region:
        for axes in figure.axes:
            _draw_box(axes, scene.region, "white", "--")
    return figure


def draw_map(axes: Axes, pixels: np.ndarray, weights: np.ndarray) -> None:
    """The photo, lit and outlined by one word's weights."""
    size = pixels.shape[1], pixels.shape[0]
    light = spotlight(weights, size)
    _show(axes, illuminate(pixels, light))
    if _is_one_cell(weights):
        axes.add_patch(_outline(weights))
    elif light.min() < FAINT and min(size) > 1:
        x, y = np.linspace(0, 1, size[0]), np.linspace(0, 1, size[1])
        axes.contour(x, y, light, [EDGE], colors=EDGE_COLOUR, linewidths=0.9)


def _draw_no_place(axes: Axes, pixels: np.ndarray, why: str) -> None:
    _show(axes, illuminate(pixels, np.zeros(pixels.shape[:2])))
    axes.text(0.5, 0.5, why, ha="center", va="center", size=9, color="white")


def _draw_box(axes: Axes, box: Corners, colour: str, dashes: str = "-") -> None:
    """Over a dark line, so that it shows on any photo."""
    left, top, right, bottom = box
    line = Rectangle((left, top), right - left, bottom - top, fill=False, clip_on=False)
    line.set_zorder(2.5 if dashes == "-" else 2.4)  # over the contour, and a box over the region
    halo = withStroke(
        linewidth=2.2, foreground="#000a", dashes={"dash_offset": 0, "dash_list": None}
    )
    line.set(edgecolor=colour, linestyle=dashes, linewidth=1.1, path_effects=[halo])
    axes.add_patch(line)


def _draw_thing(axes: Axes, thing: Thing) -> None:
    """Its name is in the top corner from which there is more room to run."""
    _draw_box(axes, thing.box, BOX_COLOUR)
    left, top, right, _ = thing.box
    x, side, step = (left, "left", 1) if left < 0.6 else (right, "right", -1)
    plate = {"facecolor": BOX_COLOUR, "linewidth": 0, "pad": 1}
    axes.annotate(
        thing.name,
        (x, top),
        (step, -1 - 9 * thing.line),
        textcoords="offset points",
        annotation_clip=False,
        ha=side,
        va="top",
        size=7,
        bbox=plate,
        **text_style(),
    )


def _show(axes: Axes, picture: np.ndarray) -> None:
    axes.imshow(picture, extent=(0, 1, 1, 0), aspect="auto", interpolation="none")


def spotlight(weights: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A map at the photo's (width, height), from 1 at its peak down to 0 at its least.

    A nearly even map is not stretched so far: it stays lit all over.
    """
    rows, columns = weights.shape
    blur = 0 if _is_one_cell(weights) else BLUR * math.sqrt(max(1, max(rows, columns) / COARSE))
    values = _spread(size[1], rows, blur) @ weights @ _spread(size[0], columns, blur).T
    contrast = min(1, np.maximum(weights - weights.mean(), 0).sum() / SURE)
    return 1 - contrast * (values.max() - values) / max(np.ptp(values), 1e-9)


def illuminate(pixels: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Dim and grey against bright and coloured: that reads on a black dog as well as on snow."""
    dark = 0.3 * pixels.mean(2, keepdims=True) + SHADE
    lit = 0.9 * pixels + 0.1 * np.array(GLOW)
    return (dark + light[..., None] * (lit - dark)).astype(np.uint8)


def _spread(pixels: int, cells: int, blur: float) -> np.ndarray:
    """Each pixel's share of each cell along one axis: a Gaussian, or its own cell alone."""
    # Level beyond the outermost centres, where one cell alone would outshine its equals inside.
    centres = ((np.arange(pixels) + 0.5) * cells / pixels).clip(0.5, cells - 0.5)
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
