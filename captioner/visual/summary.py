"""One picture to share: the photo with each thing tinted, above a caption coloured to match."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle, groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageColor

from captioner.visual.figures import bare_axes, centred_lines, text_style
from captioner.visual.light import enlarged
from captioner.visual.overlay import (
    DPI,
    LEGEND_CHARACTER,
    LEGEND_LINE,
    UNKNOWN_COLOUR,
    draw_box,
    draw_outline,
    inches,
    show,
)
from captioner.visual.painting import EDGE
from captioner.visual.scene import Scene

PIXELS = 1200  # on the photo's longer side
AREA, LONGEST_SIDE, NARROWEST = 26.0, 8.0, 4.6  # inches, like the lengths below
MARGIN, LINE, SPACE = 0.14, 0.36, 0.1
FONT, NAME_FONT = 15, 10  # points
# Light enough for dark text. Each thing is also named, so none is told by its colour alone.
COLOURS = ("#ffb02e", "#4cc3ff", "#ff7eb6", "#4fdc9a", "#b79bff", "#f3ea4e", "#ff8566", "#c5d2e0")
TINT, REST = 0.36, 0.6  # the colour's share of a thing, and how much the rest keeps of its own
RIM = 0.15  # the range of light over which a tint fades out
NAME_GRID = 24  # places a side at which a name may stand
DEEP = 0.55  # how far inside its thing a name must be, as a share of the farthest
SUREST = 10  # the power that draws a name to its thing's brightest part


def summary(photo: Image.Image, scene: Scene) -> Figure:
    width, height = inches(photo, AREA, LONGEST_SIDE)
    size = math.ceil(DPI * width), math.ceil(DPI * height)
    in_order = sorted(scene.things, key=lambda thing: thing.words[0])
    coloured = [*zip(in_order, cycle(COLOURS))]
    figure, axes = _page(scene, width, height, {i: c for t, c in coloured for i in t.words})

    lights = scene.lights(photo, size)
    coloured.sort(key=lambda pair: -(lights[pair[0].words[-1]] > EDGE).sum())  # the small on top
    lights = [lights[thing.words[-1]] for thing, _ in coloured]
    shapes = _unhidden(lights)
    places = _name_places(
        [(s > EDGE) * light**SUREST for s, light in zip(shapes, lights, strict=True)]
    )
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS), np.float32)
    show(axes, _tinted(pixels, shapes, [colour for _, colour in coloured]))
    for (thing, colour), shape, (x, y) in zip(coloured, shapes, places, strict=True):
        draw_outline(axes, shape, colour, 1.4)
        if scene.view.boxes:
            draw_box(axes, thing.box, colour)
        side = "left" if x < 0.1 else "right" if x > 0.9 else "center"
        plate = _plate(colour, 0.25)
        axes.text(
            x, y, thing.name, ha=side, va="center", size=NAME_FONT, bbox=plate, **text_style()
        )
    if scene.region:
        draw_box(axes, scene.region, "white", "--")
    return figure


def _page(
    scene: Scene, width: float, height: float, colours: dict[int, str]
) -> tuple[Figure, Axes]:
    """With its text, and with axes for a photo of that size. `colours` are those of some words."""
    page_width = max(width, NARROWEST) + 2 * MARGIN
    figure = Figure((page_width, height), dpi=DPI, facecolor="white")
    style = text_style()
    style["transform"] = figure.dpi_scale_trans  # places are in inches
    # The words of one name share a plate.
    runs = [[*run] for _, run in groupby(range(len(scene.panels)), lambda i: colours.get(i, i))]
    texts = []
    for run in runs:
        label = " ".join(scene.panels[i].label for i in run)
        texts.append(text := figure.text(0, 0, label, size=FONT, **style))
        if scene.panels[run[0]].mark:
            text.set_color(UNKNOWN_COLOUR)
    gaps = [SPACE * (1.7 if run[0] in colours else 0.7) for run in runs]
    widths = [t.get_window_extent().width / DPI + gap for t, gap in zip(texts, gaps, strict=True)]
    places = centred_lines(widths, page_width - 2 * MARGIN)

    legend = textwrap.wrap(scene.legend, int(page_width / LEGEND_CHARACTER))
    figure.text(
        page_width / 2, MARGIN, "\n".join(legend), ha="center", size=8.5, alpha=0.7, **style
    )
    bottom = len({row for row, _ in places}) * LINE + len(legend) * LEGEND_LINE + 2 * MARGIN
    for text, run, gap, (row, start) in zip(texts, runs, gaps, places, strict=True):
        text.set_position((page_width / 2 + start + gap / 2, bottom - (row + 1) * LINE))
        if run[0] in colours:
            text.set_bbox(_plate(colours[run[0]], 0.2))
    figure.set_size_inches(page_width, bottom + height + MARGIN)
    return figure, bare_axes(figure, (page_width - width) / 2, bottom, width, height)


def _plate(colour: str, pad: float) -> dict[str, object]:
    return {"boxstyle": f"round,pad={pad}", "facecolor": colour, "linewidth": 0}


def _unhidden(lights: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each light, less what the later ones cover."""
    return [
        np.min([light, *(2 * EDGE - later for later in lights[i + 1 :])], axis=0)
        for i, light in enumerate(lights)
    ]


def _tinted(pixels: np.ndarray, shapes: Sequence[np.ndarray], colours: Sequence[str]) -> np.ndarray:
    """The photo stays as it is if it has no things."""
    muted = (pixels + pixels.mean(2, keepdims=True)) / 2  # its own colours would fight the tints
    picture = REST * muted if shapes else pixels
    for shape, colour in zip(shapes, colours, strict=True):
        tinted = (1 - TINT) * muted + TINT * np.array(ImageColor.getrgb(colour), np.float32)
        picture += ((shape - EDGE) / RIM + 0.5).clip(0, 1)[..., None] * (tinted - picture)
    return picture.round().astype(np.uint8)


def _name_places(shapes: Sequence[np.ndarray]) -> list[tuple[float, float]]:
    """Each name stands well inside its thing and clear of the others. The last chooses first."""
    y, x = (np.indices((NAME_GRID, NAME_GRID)) + 0.5) / NAME_GRID
    free, places = np.ones(x.shape, bool), []
    for shape in reversed(shapes):
        small = Image.fromarray(shape.astype(np.float32)).resize(x.shape, Image.Resampling.BOX)
        depth = enlarged(np.pad(np.asarray(small), 1), (NAME_GRID + 2,) * 2, blur=1.2)[1:-1, 1:-1]
        inside = free & (depth >= DEEP * (free * depth).max())
        best = (inside * (y + depth / NAME_GRID)).argmax()  # the lowest, which spares the eyes
        places.append((float(x.flat[best]), float(y.flat[best])))
        free &= (np.abs(x - x.flat[best]) > 0.2) | (np.abs(y - y.flat[best]) > 0.06)
    return places[::-1]
