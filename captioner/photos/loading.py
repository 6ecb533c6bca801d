"""The one photo loader: training, captioning and drawing all see the same upright RGB picture."""

import io
import logging
import os
import re
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile
from pillow_heif import register_heif_opener

from captioner.errors import CaptionerError, cause
from captioner.photos.colours import OVERSHOOT, is_exported, levels, to_bytes, to_rgb
from captioner.photos.frames import fullest_frame, is_animation
from captioner.photos.hdr import HEAD, colour_codes
from captioner.photos.orientation import recorded_orientation
from captioner.photos.regions import WHOLE, Box
from captioner.photos.repair import repaired

log = logging.getLogger(__name__)


class TensorLike(Protocol):
    def detach(self) -> Any: ...


class _Upright(NamedTuple):
    picture: Image.Image
    applied: int  # the file's own orientation


Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | TensorLike

MAX_PIXELS = 256_000_000
MAX_SIDE = 1_000_000  # resizing takes memory in proportion to a side, however thin the photo
# They are told by content.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
CHANNELS = (1, 3, 4)  # of an array: grey, RGB or RGBA
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
UNDOING = {6: 8, 8: 6}  # each other turn undoes itself
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's raw modes, with their byte order
_DAMAGE = (OSError, ValueError, SyntaxError, IndexError, RuntimeError)
_GIVEN = threading.Lock()  # an image given twice would have two threads read its one file
_LIMIT = threading.Lock()

register_heif_opener()


def describe(source: object) -> str:
    """What to call a photo in a message."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, bytes | Image.Image):
        return "<bytes>" if isinstance(source, bytes) else "<image>"
    return f"<{type(source).__name__}>"


def load_photo(source: Source, at_least: int) -> Image.Image:
    """A JPEG is decoded at the smallest scale that leaves `at_least` pixels a side."""
    try:
        if isinstance(source, Image.Image):
            _check_size(*source.size)
            with _GIVEN:
                _load_unmapped(source)
                return _turned(to_rgb(source), _orientation(source))
        if hasattr(source, "shape"):
            return to_rgb(_from_array(source))
        recorded = recorded_orientation(source) if isinstance(source, str | os.PathLike) else None
        with _seekable(source) as file:
            picture, applied = _from_file(file, at_least, describe(source))
        if recorded in (None, applied):
            return picture
        # A sidecar's orientation takes the place of the file's own.
        return _turned(_turned(picture, UNDOING.get(applied, applied)), recorded)
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise CaptionerError(f"{describe(source)}: larger than the limit of {limit}") from None
    except UnidentifiedImageError:
        raise CaptionerError(f"{describe(source)}: not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds, in words meant for programmers
        plain = isinstance(error, CaptionerError | MemoryError) or getattr(error, "strerror", None)
        is_file = isinstance(source, str | os.PathLike | bytes)
        reason = "the file is damaged or truncated" if is_file and not plain else cause(error)
        raise CaptionerError(f"{describe(source)}: {reason}") from None


@contextmanager
def _seekable(source: Any) -> Iterator[IO[bytes]]:
    """Never a path: given one, Pillow maps the file, and scrambles a TIFF that has to be turned."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    else:
        yield io.BytesIO(source) if isinstance(source, bytes) else source


def _load_unmapped(image: Any) -> None:
    """The same care for a TIFF that the caller has opened."""
    if isinstance(image, TiffImageFile):
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name


def _from_file(file: IO[bytes], at_least: int, name: str) -> _Upright:
    try:
        return _decoded(file, {}, at_least, name)
    except _DAMAGE:
        with suppress(*_DAMAGE):  # the first error is the one to tell
            if second := repaired(file, _opened):
                return _decoded(*second, at_least, name)
        raise


def _decoded(file: IO[bytes], info: dict[Any, bytes], at_least: int, name: str) -> _Upright:
    file.seek(0)
    head = file.read(HEAD)
    with _opened(file) as image:
        if _is_preview(image):
            log.warning("%s: only its preview of %d×%d pixels can be read", name, *image.size)
        if isinstance(image, JpegImageFile):  # a HEIC's draft would be its thumbnail
            image.draft(None, (at_least, at_least))
        # These two decoders turn the picture themselves, and then no longer show the tag.
        is_tiff = isinstance(image, TiffImageFile)
        done = _orientation(image) if is_tiff else image.info.get("original_orientation")
        low_bytes = _low_byte_tiles(image)
        image.load()
        image.info |= info | (colour_codes(head) if image.format in ("AVIF", "PNG") else {})
        if is_animation(image):
            return _upright(fullest_frame(image), done)
        if is_exported(image) or not (low_bytes and np.asarray(image)[..., :3].max() < 64):
            return _upright(image, done)
        high = np.asarray(image)
    # Pillow keeps the high byte of 16-bit colour, which is nearly empty if 12 bits are in use.
    with _opened(file) as again:
        again.tile = low_bytes  # type: ignore[attr-defined]
        values = high[..., :3].astype(np.uint16) << 8 | np.asarray(again)[..., :3]
    black, white = levels(values)
    if white < 65535:
        image.paste(Image.fromarray(np.dstack([to_bytes(values, black, white), high[..., 3:]])))
    return _upright(image, done)


def _low_byte_tiles(image: Any) -> list[Any]:
    """How to decode 16-bit colour in the wrong byte order. Other photos have no such tiles."""
    tiles = []
    for tile in image.tile if image.format in ("PNG", "TIFF") else []:
        mode, *rest = [tile.args] if isinstance(tile.args, str) else tile.args
        if found := _DEEP_COLOUR.fullmatch(mode):
            big = found[2] == "B" or (found[2] == "N" and sys.byteorder == "big")
            tiles.append(tile._replace(args=(found[1] + ("L" if big else "B"), *rest)))
    return tiles


def _upright(image: Image.Image, done: int | None) -> _Upright:
    left = _orientation(image)
    return _Upright(_turned(to_rgb(image), left), done or left)


def _orientation(image: Image.Image) -> int:
    """Pillow's `exif_transpose` also rewrites the EXIF, and fails on a fault in any part of it."""
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
        return found if found in TURNS else 1
    except Exception:  # junk fails in many ways, and says nothing of which way is up
        return 1


def _turned(picture: Image.Image, orientation: int | None) -> Image.Image:
    return picture.transpose(TURNS[orientation]) if orientation in TURNS else picture


def _is_preview(image: Image.Image) -> bool:
    """Some scanners' TIFFs start with one, and so do the RAW files that are TIFFs inside."""
    return isinstance(image, TiffImageFile) and image.tag_v2.get(ExifTags.Base.NewSubfileType) == 1


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_SIDE:
        raise CaptionerError(f"longer than the limit of {MAX_SIDE:,} pixels a side")


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Image.Image]:
    """Pillow's limit refuses a 200-megapixel phone's photos, and is global to the program.

    So it is ours only while a header is read, or while a photo that is past it is decoded.
    """
    file.seek(0)
    if (head := file.read(10)).startswith(b"GIF8"):  # Pillow may fill its canvas as it opens it
        _check_size(*struct.unpack("<HH", head[6:].ljust(4, b"\0")))
    with _LIMIT:
        theirs = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = theirs and max(theirs, MAX_PIXELS)
        try:
            image = Image.open(file, formats=FORMATS)
            if _is_preview(image):
                pages = ImageSequence.Iterator(image)
                image.seek(next((page.tell() for page in pages if not _is_preview(page)), 0))
            _check_size(*image.size)
            if theirs and image.width * image.height > theirs:
                with image:
                    yield image
                return
        finally:
            Image.MAX_IMAGE_PIXELS = theirs
    with image:
        yield image


opened = _opened  # for those who read a photo's metadata


def channels_last(values: Any) -> Any:
    """(rows, columns, channels). If either end could be the channels, NumPy's are last."""
    if values.ndim == 2:
        return values[..., None]
    first, last = (values.ndim == 3 and values.shape[end] in CHANNELS for end in (0, -1))
    if not (first or last):
        raise ValueError(
            f"a photo has 1, 3 or 4 channels, first or last, not {tuple(values.shape)}"
        )
    if last and (isinstance(values, np.ndarray) or not first):
        return values
    return values.swapaxes(0, 1).swapaxes(1, 2)


def _from_array(source: Any) -> Image.Image:
    values = channels_last(source)
    _check_size(*values.shape[:2])
    if hasattr(values, "detach"):  # a tensor, on any device
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    if not values.size:
        raise ValueError("it has no pixels")
    if values.dtype != np.uint8:
        whole = values.dtype.kind in "iu"
        white = (65535 if values.dtype == np.uint16 else 255) if whole else 1
        low, high, slack = values.min(), values.max(), 0 if whole else OVERSHOOT
        if not -slack <= low <= high <= white + slack:
            raise ValueError(f"its values must be from 0 to {white}, not {low:.3g} to {high:.3g}")
        values = to_bytes(values, 0, white)
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def load_pixels(source: Source, size: int, resize: str = "bicubic") -> np.ndarray:
    """The photo, squeezed into the encoder's square: (size, size, 3) bytes."""
    return _squeezed(load_photo(source, size), size, WHOLE, resize)


def load_region(
    source: Source, size: int, region: Box, maskable: bool, resize: str = "bicubic"
) -> tuple[np.ndarray, bool]:
    """The region's pixels and False; or the whole photo's and True, if it is better masked.

    That is so for a photo of under twice the encoder's size, whose crop would only be a blur.
    """
    narrowest = max(1 / MAX_SIDE, min(region.right - region.left, region.bottom - region.top, 0.5))
    photo = load_photo(source, round(size / narrowest))
    masked = maskable and photo.width * photo.height < (2 * size) ** 2
    return _squeezed(photo, size, WHOLE if masked else region, resize), masked


def _squeezed(photo: Image.Image, size: int, region: Box, resize: str) -> np.ndarray:
    left, top, right, bottom = np.multiply(region, 2 * photo.size).tolist()
    square = photo.resize(
        (size, size), Image.Resampling[resize.upper()], (left, top, right, bottom)
    )
    return np.asarray(square)
