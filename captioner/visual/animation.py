"""A GIF of the light moving through a caption."""

import io
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from captioner.visual.figures import font_families
from captioner.visual.overlay import (
    BOX_COLOUR,
    EDGE,
    EDGE_COLOUR,
    FAINT,
    SHADE,
    illuminate,
    spotlight,
)
from captioner.visual.scene import Corners, Panel, Scene

WIDTH, TALLEST, NARROWEST = 480, 400, 280  # pixels, like the lengths below
FONT, LINE, SPACE, MARGIN = 15, 24, 5, 8
LEGEND_FONT, LEGEND_LINE, LEGEND_CHARACTER = 11, 15, 6.2
DASH = 8
SAID, UNSAID, LEGEND = "#f4f4f6", "#767b8c", "#b4b8c6"
WORD_MS, FADE_MS, REST_MS = 700, 90, 1200
COLOURS = 127
DPI = 72  # a point is a pixel

Box = tuple[float, float, float, float]


def animation(photo: Image.Image, scene: Scene, comment: str = "") -> bytes:
    """The plain photo, then each word's map in turn, above the caption. It loops."""
    scale = min(WIDTH / photo.width, TALLEST / photo.height)
    size = (max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
    labels = [panel.label for panel in scene.panels]
    ink, boxes = _set_type(labels, scene.legend, max(size[0], NARROWEST))

    def frame(picture: Image.Image, word: int) -> Image.Image:
        """Word -1 is the plain photo, with every box."""
        boxed = [scene.panels[word].box] if word >= 0 else [thing.box for thing in scene.things]
        for corners in filter(None, boxed):
            _draw_box(picture, corners, BOX_COLOUR)
        if scene.region:
            _draw_box(picture, scene.region, "white", dashed=True)
        colours = Image.new("RGB", ink.size, LEGEND)
        for i, box in enumerate(boxes):
            colour = EDGE_COLOUR if i == word else UNSAID if 0 <= word < i else SAID
            ImageDraw.Draw(colours).rectangle(box, colour)
        whole = Image.new("RGB", (ink.width, size[1] + ink.height), SHADE)
        whole.paste(picture, ((ink.width - size[0]) // 2, 0))
        whole.paste(colours, (0, size[1]), ink)
        return whole

    frames, durations = [frame(Image.fromarray(pixels), -1)], [REST_MS]
    for word, light, duration in _lights(scene.panels, size):
        picture = Image.fromarray(illuminate(pixels, light))
        if light.min() < FAINT:
            picture.paste(EDGE_COLOUR, mask=_outline(light))
        frames.append(frame(picture, word))
        durations.append(duration)

    # One palette and no dither: what stays dark stays the same, and is stored once.
    palette = _palette(frames)
    first, *rest = (f.quantize(palette=palette, dither=Image.Dither.NONE) for f in frames)
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, comment=comment
    )
    return file.getvalue()


def _lights(
    panels: Sequence[Panel], size: tuple[int, int]
) -> Iterator[tuple[int, np.ndarray, int]]:
    """Each frame's word, light and milliseconds."""
    before = None
    for word, panel in enumerate(panels):
        light = np.zeros(size[::-1]) if panel.weights is None else spotlight(panel.weights, size)
        if before is not None:
            yield word, (before + light) / 2, FADE_MS
        yield word, light, WORD_MS
        before = light


def _outline(light: np.ndarray) -> Image.Image:
    inside = Image.fromarray(light > EDGE).convert("L").filter(ImageFilter.GaussianBlur(1))
    return inside.point(lambda value: 255 - 2 * abs(value - 127.5))  # half in and half out


def _draw_box(picture: Image.Image, box: Corners, colour: str, dashed: bool = False) -> None:
    """With a dark line inside it, so that it shows on any photo."""
    pixels = np.rint(np.multiply(box, 2 * [picture.width - 1, picture.height - 1])).tolist()
    ImageDraw.Draw(picture).rectangle(pixels, outline=SHADE, width=3)
    line = Image.new("1", picture.size)
    ImageDraw.Draw(line).rectangle(pixels, outline=1, width=2)
    if dashed:
        stripes = np.indices(picture.size[::-1]).sum(0) // DASH % 2 == 0
        line = Image.fromarray(np.asarray(line) & stripes)
    picture.paste(colour, mask=line)


def _set_type(words: Sequence[str], legend: str, room: int) -> tuple[Image.Image, list[Box]]:
    """The caption's ink, in centred lines above the legend, and each word's box.

    matplotlib sets it because, unlike Pillow, it takes each letter from a font that has it.
    """
    figure = Figure(dpi=DPI, facecolor="white")
    canvas = FigureCanvasAgg(figure)
    texts = [
        figure.text(0, 0, word, size=FONT, family=font_families(), parse_math=False, transform=None)
        for word in words
    ]
    widths = [text.get_window_extent().width + SPACE for text in texts]
    lines: list[list[int]] = [[]]
    for i, width in enumerate(widths):
        if lines[-1] and sum(widths[j] for j in lines[-1]) + width > room - 2 * MARGIN:
            lines.append([])
        lines[-1].append(i)

    notes = textwrap.wrap(legend, int((room - 2 * MARGIN) / LEGEND_CHARACTER))
    for row, note in enumerate(reversed(notes)):
        y = MARGIN + row * LEGEND_LINE
        figure.text(room / 2, y, note, size=LEGEND_FONT, ha="center", transform=None)
    height, boxes = len(lines) * LINE + len(notes) * LEGEND_LINE + 2 * MARGIN, []
    for row, line in enumerate(lines):
        left, top = (room - sum(widths[i] for i in line)) / 2, MARGIN + row * LINE
        for i in line:
            texts[i].set_position((left + SPACE / 2, height - top - FONT - 2))
            boxes.append((left, float(top), left + widths[i], float(top + LINE)))
            left += widths[i]
    figure.set_size_inches(room / DPI, height / DPI)
    data, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    return ImageOps.invert(Image.frombytes("RGBA", size, data).convert("L")), boxes


def _palette(frames: Sequence[Image.Image]) -> Image.Image:
    """Coverage keeps the thin yellow line, and k-means then smooths the broad shades."""
    sample = np.concatenate([np.asarray(frame)[::2, ::2] for frame in frames])
    return Image.fromarray(sample).quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=4000)
