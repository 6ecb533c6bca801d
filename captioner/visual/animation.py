"""A GIF of the light moving through a caption."""

import io
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageOps

from captioner.visual.figures import centred_lines, font_families
from captioner.visual.painting import BOX_COLOUR, EDGE_COLOUR, SCALE_ENDS, SHADE, painted, scale
from captioner.visual.scene import Corners, Scene

WIDTH, TALLEST, NARROWEST = 480, 400, 280  # pixels, like the lengths below
FONT, LINE, SPACE, MARGIN = 15, 24, 5, 8
LEGEND_FONT, LEGEND_LINE, LEGEND_CHARACTER = 11, 15, 6.2
DASH, OUTLINE, SCALE_WIDTH = 8, 2, 160
SAID, UNSAID, LEGEND = "#f4f4f6", "#767b8c", "#b4b8c6"
WORD_MS, FADE_MS, REST_MS = 700, 90, 1200
COLOURS = 255
DPI = 72  # a point is a pixel

Box = tuple[float, float, float, float]


def animation(photo: Image.Image, scene: Scene, comment: str = "") -> bytes:
    """The plain photo, then each word's map in turn, above the caption. It loops."""
    zoom, style = min(WIDTH / photo.width, TALLEST / photo.height), scene.view.style
    size = (max(1, round(photo.width * zoom)), max(1, round(photo.height * zoom)))
    pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
    labels = [panel.label for panel in scene.panels]
    ink, boxes = _set_type(labels, scene.legend, max(size[0], NARROWEST))

    def frame(picture: Image.Image, word: int) -> Image.Image:
        """Word -1 is the plain photo, with every box."""
        for thing in scene.things if scene.view.boxes else ():
            if word < 0 or word in thing.words:
                _draw_box(picture, thing.box, BOX_COLOUR)
        if scene.region:
            _draw_box(picture, scene.region, "white", dashed=True)
        colours = Image.new("RGB", ink.size, LEGEND)
        for i, box in enumerate(boxes):
            colour = EDGE_COLOUR if i == word else UNSAID if 0 <= word < i else SAID
            ImageDraw.Draw(colours).rectangle(box, colour)
        has_scale = style == "heatmap"
        whole = Image.new("RGB", (ink.width, size[1] + ink.height + has_scale * LEGEND_LINE), SHADE)
        if has_scale:
            _draw_scale(whole, style)
        whole.paste(picture, ((ink.width - size[0]) // 2, 0))
        whole.paste(colours, (0, size[1]), ink)
        return whole

    frames, durations = [frame(Image.fromarray(pixels), -1)], [REST_MS]
    for word, light, duration in _frames(scene.lights(photo, size)):
        frames.append(frame(Image.fromarray(painted(pixels, light, style, OUTLINE)), word))
        durations.append(duration)

    # One palette and no dither: what stays dark stays the same, and is stored once.
    palette = _palette(frames)
    first, *rest = (f.quantize(palette=palette, dither=Image.Dither.NONE) for f in frames)
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, comment=comment
    )
    return file.getvalue()


def _frames(lights: Sequence[np.ndarray]) -> Iterator[tuple[int, np.ndarray, int]]:
    """Each one's word, light and milliseconds."""
    for word, light in enumerate(lights):
        if word and not np.array_equal(light, lights[word - 1]):
            yield word, (lights[word - 1] + light) / 2, FADE_MS
        yield word, light, WORD_MS


def _draw_scale(picture: Image.Image, style: str) -> None:
    """In the middle of its last line."""
    left, y = (picture.width - SCALE_WIDTH) // 2, picture.height - LEGEND_LINE
    bar = Image.fromarray(scale(style, SCALE_WIDTH)[None]).resize((SCALE_WIDTH, MARGIN))
    picture.paste(bar, (left, y))
    ends = (left - SPACE, "rm"), (left + SCALE_WIDTH + SPACE, "lm")
    for end, (x, anchor) in zip(SCALE_ENDS, ends, strict=True):
        pen = ImageDraw.Draw(picture)
        pen.text((x, y + MARGIN / 2), end, LEGEND, anchor=anchor, font_size=LEGEND_FONT + 1)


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
    places = centred_lines(widths, room - 2 * MARGIN)

    notes = textwrap.wrap(legend, int((room - 2 * MARGIN) / LEGEND_CHARACTER))
    for row, note in enumerate(reversed(notes)):
        y = MARGIN + row * LEGEND_LINE
        figure.text(room / 2, y, note, size=LEGEND_FONT, ha="center", transform=None)
    lines = len({row for row, _ in places})
    height, boxes = lines * LINE + len(notes) * LEGEND_LINE + 2 * MARGIN, []
    for text, width, (row, start) in zip(texts, widths, places, strict=True):
        left, top = room / 2 + start, MARGIN + row * LINE
        text.set_position((left + SPACE / 2, height - top - FONT - 2))
        boxes.append((left, float(top), left + width, float(top + LINE)))
    figure.set_size_inches(room / DPI, height / DPI)
    data, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    return ImageOps.invert(Image.frombytes("RGBA", size, data).convert("L")), boxes


def _palette(frames: Sequence[Image.Image]) -> Image.Image:
    """Coverage keeps the thin yellow line, and k-means then smooths the broad shades."""
    sample = np.concatenate([np.asarray(frame)[::2, ::2] for frame in frames])
    return Image.fromarray(sample).quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=4000)
