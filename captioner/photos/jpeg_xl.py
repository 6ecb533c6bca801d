"""JPEG XL, through libjxl.

Its binding decodes a file as soon as it is opened, so the size is first read from the header here.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import IO, Any

from PIL import Image

from captioner.errors import CaptionerError
from captioner.photos.opening import check_size, opened, read_whole

MAX_MEGABYTES = 1024
CODESTREAM, CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
HEADER_BYTES = 16  # enough for the signature, the size and the orientation
RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # of width to height
COLOUR_SPACE = slice(16, 20)  # of an ICC profile
_COLOUR_CODES = re.compile(rb"cicp\0\0\0\0(.)(.)", re.DOTALL)  # in an ICC profile


def is_jpeg_xl(head: bytes) -> bool:
    return head.startswith((CODESTREAM, CONTAINER))


@contextmanager
def opened_jpeg_xl(file: IO[bytes]) -> Iterator[Image.Image]:
    """The JPEG that it was packed from, if it was. Any other comes upright from the decoder."""
    if not find_spec("pillow_jxl"):  # it may have been left out for its licence
        raise CaptionerError("JPEG XL needs a decoder: pip install pillow-jxl-plugin")
    import pillow_jxl

    data = read_whole(file, MAX_MEGABYTES)
    width, height, orientation = header(data)
    check_size(width, height)
    decoder: Any = pillow_jxl.Decoder()
    is_jpeg, layout, pixels, profile, boxes = decoder(data)
    if is_jpeg:
        with opened(io.BytesIO(pixels)) as image:
            yield image
        return
    if profile[COLOUR_SPACE] == b"CMYK":  # the binding would drop its black ink
        raise CaptionerError("a JPEG XL file in CMYK cannot be read; export it in RGB")
    mode = "F" if layout.mode == "F;16" else layout.mode  # those come widened
    image = Image.frombytes(mode, (layout.width, layout.height), pixels)
    stored = {bytes(box.box_type): bytes(box.data) for box in boxes}
    exif = stored.get(b"Exif", b"")
    image.info = {
        "icc_profile": bytes(profile),
        "original_orientation": orientation,
        "exif": exif[4 + int.from_bytes(exif[:4]) :],
        "xmp": stored.get(b"xml ", b""),
    }
    if codes := _COLOUR_CODES.search(profile):
        primaries, transfer = map(ord, codes.groups())
        image.info["nclx_profile"] = {
            "color_primaries": primaries,
            "transfer_characteristics": transfer,
        }
    yield image


def header(data: bytes) -> tuple[int, int, int]:
    """The stored width and height, and the orientation as in EXIF (ISO/IEC 18181-1, annex D)."""
    bits = int.from_bytes(_codestream_start(data)[len(CODESTREAM) :], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, taken = divmod(bits, 1 << count)
        return taken

    def side() -> int:
        return 8 * (1 + take(5)) if in_eighths else 1 + take((9, 13, 18, 30)[take(2)])

    in_eighths = take(1)
    height = side()
    if ratio := take(3):
        across, down = RATIOS[ratio - 1]
        width = height * across // down
    else:
        width = side()
    has_orientation = not take(1) and take(1)  # not all is as by default, and extra fields follow
    return width, height, 1 + take(3) if has_orientation else 1


def _codestream_start(data: bytes) -> bytes:
    """A container holds it whole in one box, or in numbered pieces."""
    if data.startswith(CODESTREAM):
        return data[:HEADER_BYTES]
    start, place = b"", 0
    while place < len(data) and len(start) < HEADER_BYTES:
        size, kind = int.from_bytes(data[place : place + 4]), data[place + 4 : place + 8]
        body = place + 8
        if size == 1:
            size, body = int.from_bytes(data[body : body + 8]), body + 8
        place = max(place + size, body) if size else len(data)
        if kind in (b"jxlc", b"jxlp"):
            body += 4 * (kind == b"jxlp")
            start += data[body : min(place, body + HEADER_BYTES)]
    return start
