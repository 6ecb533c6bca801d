"""Reading the writing in a picture, with the detector and recogniser in RapidOCR's wheel."""

import logging
import math
import unicodedata
from functools import cache, partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from captioner.errors import UsageError, cause, missing_extra
from captioner.onnx.cache import open_graph, threads
from captioner.photos.loading import Source, load_photo
from captioner.photos.regions import WHOLE, Box

if TYPE_CHECKING:
    from rapidocr.ch_ppocr_det import TextDetector
    from rapidocr.ch_ppocr_rec import TextRecognizer

# The longer side, in pixels. Lines are found in a small copy, and then read from the page.
SMALLEST_PAGE, SEARCHED, LARGEST_PAGE = 256, 640, 1280
MARGIN = 24  # pixels, since the detector misses letters that touch the edge
MOST_LINES = 24  # each takes a run of the recogniser
LEGIBLE = 0.6  # the least confidence of a line that is reported


class Line(NamedTuple):
    """A line of writing."""

    text: str
    box: Box
    confidence: float
    """The mean probability of its characters."""
    size: float
    """Its height across the line, as a share of the side of a square with the page's area."""
    slant: float
    """In degrees from the level, either way."""


def can_read_text() -> bool:
    """Whether the `ocr` extra is installed."""
    return find_spec("rapidocr") is not None


def check_reader() -> None:
    if not can_read_text():
        raise missing_extra("reading text", "ocr")


def load_page(image: Source, region: Box | None = None) -> Image.Image:
    """The upright picture or its region, at a size that suits reading."""
    left, top, right, bottom = part = region or WHOLE
    photo = load_photo(image, round(SEARCHED / max(right - left, bottom - top, 0.01)))
    sides = np.multiply((right - left, bottom - top), photo.size)
    longest = sides.max().clip(SMALLEST_PAGE, LARGEST_PAGE)
    width, height = (max(1, round(longest * side)) for side in sides / sides.max())
    x0, y0, x1, y1 = np.multiply(part, 2 * photo.size).tolist()
    return photo.resize((width, height), Image.Resampling.BICUBIC, (x0, y0, x1, y1))


def read(page: Image.Image) -> list[Line]:
    """Its lines from the top down. Of a page with many, the first few and the largest."""
    detector, recogniser = _networks()
    from rapidocr.ch_ppocr_rec import TextRecInput
    from rapidocr.utils.process_img import get_rotate_crop_image

    pixels, margin = _framed(page)
    outlines = detector(pixels).boxes  # (lines, 4, 2), clockwise from each line's top left
    if outlines is None:
        return []
    outlines = outlines.astype(np.float32)
    ranks = np.array([-_thickness(outline) for outline in outlines])
    ranks[: MOST_LINES // 4] = -np.inf  # a window's title is no larger than the rest
    outlines = outlines[np.sort(ranks.argsort(kind="stable")[:MOST_LINES])]
    readings = recogniser(TextRecInput([get_rotate_crop_image(pixels, one) for one in outlines]))
    lines = map(partial(_line, page.size), readings.txts or (), readings.scores, outlines - margin)
    return [line for line in lines if _is_writing(line)]


def _framed(page: Image.Image) -> tuple[np.ndarray, int]:
    """In OpenCV's order of colours, with a margin in the colour of its edge; and that margin."""
    pixels = np.asarray(page)[..., ::-1]
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    margin = round(MARGIN * max(1, max(page.size) / SEARCHED))
    framed = np.empty((page.height + 2 * margin, page.width + 2 * margin, 3), np.uint8)
    framed[:] = np.median(edge, 0)
    framed[margin:-margin, margin:-margin] = pixels
    return framed, margin


def _thickness(outline: np.ndarray) -> float:
    return min(math.dist(outline[0], outline[1]), math.dist(outline[0], outline[3]))


def _is_writing(line: Line) -> bool:
    """A lone character is as often an icon, or the shape of a thing: a tower reads as "A"."""
    has_area = line.box.left < line.box.right and line.box.top < line.box.bottom
    return has_area and line.confidence >= LEGIBLE and (len(line.text) > 1 or line.text == "&")


def _line(size: tuple[int, int], text: str, confidence: float, outline: np.ndarray) -> Line:
    corners = (np.array([outline.min(0), outline.max(0)]) / size).clip(0, 1)
    across, down = outline[1] - outline[0], outline[3] - outline[0]
    is_column = math.hypot(*down) >= 1.5 * math.hypot(*across)  # RapidOCR reads those downwards
    run, rise = np.abs(down if is_column else across)
    return Line(
        " ".join(unicodedata.normalize("NFC", text).split()),
        Box(*corners.ravel().tolist()),
        float(confidence),
        _thickness(outline) / math.sqrt(math.prod(size)),
        math.degrees(math.atan2(rise, run)),
    )


@cache
def _networks() -> "tuple[TextDetector, TextRecognizer]":
    """RapidOCR is handed open sessions: with none, it takes every core and may download."""
    check_reader()
    try:
        import cv2
        from omegaconf import DictConfig
        from rapidocr import EngineType
        from rapidocr.ch_ppocr_det import TextDetector
        from rapidocr.ch_ppocr_rec import TextRecognizer

        logging.getLogger("RapidOCR").setLevel(logging.CRITICAL)  # its import has set INFO

        def settings(network: str, **others: object) -> DictConfig:
            graph = Path(str(files("rapidocr")), "models", f"PP-OCRv6_{network}_small.onnx")
            others |= {
                "engine_type": EngineType.ONNXRUNTIME,
                "session": open_graph(graph, threads()),
            }
            return DictConfig(others, flags={"allow_objects": True})

        finding = settings("det", limit_type="max", limit_side_len=SEARCHED)
        # One line at a time, since a batch is padded to its longest.
        reading = settings(
            "rec", rec_batch_num=1, rec_img_shape=[3, 48, 160], lang_type="ch", font_path=None
        )
        networks = TextDetector(finding), TextRecognizer(reading)  # type: ignore[arg-type]
    except Exception as error:  # another release, or an OpenCV that needs a desktop's libraries
        mend = 'pip install ".[ocr]" in the clone'
        raise UsageError(f"RapidOCR cannot start ({cause(error)}): {mend}") from None
    if 0 < threads() < cv2.getNumThreads():
        cv2.setNumThreads(threads())
    return networks
