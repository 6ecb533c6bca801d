"""The paper's figure: the photo, then one panel per word, lit by that word's map."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image

from captioner.visual.figures import INK, bare_axes, text_style
from captioner.visual.painting import (
    BOX_COLOUR,
    EDGE,
    EDGE_COLOUR,
    SCALE_ENDS,
    is_outlined,
    painted,
    scale,
)
from captioner.visual.scene import Corners, Scene, Thing

DPI = 150
PANEL_AREA = 2.9  # square inches, like the lengths below in inches
LONGEST_SIDE = 4.5
NARROWEST_CELL = 1.2  # leaves room for the word under a very tall photo
ROW_WIDTH = 11.0
GAP, LABEL, TITLE_LINE, CHARACTER = 0.07, 0.32, 0.28, 0.125
LEGEND_LINE, LEGEND_CHARACTER = 0.19, 0.08
SCALE_WIDTH, SCALE_HEIGHT = 1.8, 0.11
UNKNOWN_COLOUR = "#b3261e"
NO_PLACE = {"absent": "Not found\nin the photo", "unknown": "Not a word that\nthe model knows"}


def overlay(photo: Image.Image, scene: Scene) -> Figure:
    width, height = inches(photo, PANEL_AREA, LONGEST_SIDE)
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
    has_scale, foot = scene.view.style == "heatmap", len(legend) * LEGEND_LINE + 2 * GAP
    page_height = top + rows * (height + LABEL) + has_scale * (SCALE_HEIGHT + 2 * GAP) + foot

    figure = Figure((page_width, page_height), dpi=DPI, facecolor="white")
    style = text_style()
    figure.suptitle("\n".join(lines), y=1 - 2 * GAP / page_height, size=14, **style)
    figure.text(0.5, GAP / page_height, "\n".join(legend), ha="center", va="bottom", **style)

    def panel(index: int) -> Axes:
        row, column = divmod(index, columns)
        left = column * cell + (cell + GAP - width) / 2
        bottom = page_height - top - row * (height + LABEL) - height
        return bare_axes(figure, left, bottom, width, height)

    show(panel(0), pixels)
    for thing in scene.things:
        _draw_thing(figure.axes[0], thing)
    for i, (word, light) in enumerate(zip(scene.panels, scene.lights(photo, size), strict=True), 1):
        axes = panel(i)
        draw_map(axes, pixels, light, scene.view.style)
        if word.weights is None and min(width, height) > 1:
            axes.text(
                0.5, 0.5, NO_PLACE[word.mark], ha="center", va="center", size=9, color="white"
            )
        if word.box:
            draw_box(axes, word.box, BOX_COLOUR)
        axes.set_xlabel(word.label, size=12, labelpad=3, **style)
        if word.mark:
            axes.xaxis.label.set_color(UNKNOWN_COLOUR)
    if scene.region:
        for axes in figure.axes:
            draw_box(axes, scene.region, "white", "--")
    if has_scale:
        bar = min(SCALE_WIDTH, page_width / 3)
        axes = bare_axes(figure, (page_width - bar) / 2, foot + GAP, bar, SCALE_HEIGHT)
        _draw_scale(axes, scene.view.style)
    return figure


def inches(photo: Image.Image, area: float, longest: float) -> tuple[float, float]:
    """The width and the height at which to draw it."""
    per_pixel = min(math.sqrt(area / math.prod(photo.size)), longest / max(photo.size))
    return photo.width * per_pixel, photo.height * per_pixel


def draw_map(axes: Axes, pixels: np.ndarray, light: np.ndarray, style: str = "light") -> None:
    """The outline is a path, and so stays sharp in a PDF."""
    show(axes, painted(pixels, light, style))
    if is_outlined(light, style):
        draw_outline(axes, light, EDGE_COLOUR, 0.9)


def draw_outline(axes: Axes, light: np.ndarray, colour: str, points: float) -> None:
    if min(light.shape) > 1 and light.min() < EDGE < light.max():
        y, x = ((np.arange(side) + 0.5) / side for side in light.shape)
        axes.contour(x, y, light, [EDGE], colors=colour, linewidths=points)


def draw_box(axes: Axes, box: Corners, colour: str, dashes: str = "-") -> None:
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
    draw_box(axes, thing.box, BOX_COLOUR)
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


def show(axes: Axes, picture: np.ndarray) -> None:
    axes.imshow(picture, extent=(0, 1, 1, 0), aspect="auto", interpolation="none")


def _draw_scale(axes: Axes, style: str) -> None:
    show(axes, scale(style, 256)[None])
    for x, side, step, end in zip((0, 1), ("right", "left"), (-4, 4), SCALE_ENDS, strict=True):
        axes.annotate(
            end, (x, 0.5), (step, 0), textcoords="offset points", ha=side, va="center", color=INK
        )
