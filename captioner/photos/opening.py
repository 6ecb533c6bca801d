"""Opening a file within our limits on size, and finding the picture in it that stands for it."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageSequence
from PIL.TiffImagePlugin import TiffImageFile
from pillow_heif import register_heif_opener

from captioner.errors import CaptionerError
from captioner.photos.colours import to_rgb

MAX_PIXELS = 256_000_000
MAX_SIDE = 1_000_000  # resizing takes memory in proportion to a side, however thin the photo
# They are told by content.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # the other formats' further pictures are not frames
MAX_FRAMES = 1000  # that are looked through, while they have no more than MAX_PIXELS in all
ENOUGH = 0.8  # of the most detail: with so much, the first frame is kept, as thumbnails show it
_PILLOWS_LIMIT = threading.Lock()

register_heif_opener()


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Image.Image]:
    """Pillow's limit refuses a 200-megapixel phone's photos, and is global to the program.

    So it is ours only while a header is read, or while a photo that is past it is decoded.
    """
    file.seek(0)
    if (head := file.read(10)).startswith(b"GIF8"):  # Pillow may fill its canvas as it opens it
        check_size(*struct.unpack("<HH", head[6:].ljust(4, b"\0")))
    with _PILLOWS_LIMIT:
        programs_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = programs_limit and max(programs_limit, MAX_PIXELS)
        try:
            image = Image.open(file, formats=FORMATS)
            if is_preview(image):
                pages = ImageSequence.Iterator(image)
                image.seek(next((page.tell() for page in pages if not is_preview(page)), 0))
            check_size(*image.size)
            if programs_limit and image.width * image.height > programs_limit:
                with image:
                    yield image
                return
        finally:
            Image.MAX_IMAGE_PIXELS = programs_limit
    with image:
        yield image


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_SIDE:
        raise CaptionerError(f"longer than the limit of {MAX_SIDE:,} pixels a side")


def read_whole(file: IO[bytes], max_megabytes: int) -> bytes:
    """For a decoder that takes no file. Each piece is counted, as it may be coming unpacked."""
    file.seek(0)
    pieces = [*islice(iter(lambda: file.read(1 << 20), b""), max_megabytes + 1)]
    if len(pieces) > max_megabytes:
        raise CaptionerError(f"larger than the limit of {max_megabytes:,} MB for its format")
    return b"".join(pieces)


def is_preview(image: Image.Image) -> bool:
    """Some scanners' TIFFs start with one, and so do the RAW files that are TIFFs inside."""
    return isinstance(image, TiffImageFile) and image.tag_v2.get(ExifTags.Base.NewSubfileType) == 1


def is_animation(image: Image.Image) -> bool:
    return image.format in ANIMATED and getattr(image, "is_animated", False)


def fullest_frame(animation: Image.Image) -> Image.Image:
    """The first is often blank, or the start of a fade."""
    best = animation.copy()
    to_beat = _detail(best) / ENOUGH
    for frame in _later_frames(animation):
        if (detail := _detail(frame)) > to_beat:
            best, to_beat = frame.copy(), detail
    return best


def _later_frames(animation: Image.Image) -> Iterator[Image.Image]:
    pixels = 0
    with suppress(Exception):  # damage ends the search, and each decoder has its own errors
        for frame in islice(ImageSequence.Iterator(animation), 1, MAX_FRAMES):
            if (pixels := pixels + frame.width * frame.height) > MAX_PIXELS:
                return
            frame.load()
            yield frame


def _detail(frame: Image.Image) -> float:
    """How much neighbours differ in a thumbnail, which is too small to show dithering."""
    thumbnail = to_rgb(frame.resize((128, 128), Image.Resampling.NEAREST)).reduce(4)
    values = np.asarray(thumbnail, np.int16)
    return float(sum(np.abs(np.diff(values, axis=axis)).mean() for axis in (0, 1)))
