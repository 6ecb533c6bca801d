"""The one photo loader: training, captioning and drawing all see the same upright RGB picture."""

import io
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from captioner.errors import CaptionerError, cause
from captioner.photos import raw, svg
from captioner.photos.colours import OVERSHOOT, is_exported, levels, to_bytes, to_rgb
from captioner.photos.hdr import HEAD, colour_codes
from captioner.photos.jpeg_xl import is_jpeg_xl, opened_jpeg_xl
from captioner.photos.opening import (
    MAX_PIXELS,
    MAX_SIDE,
    check_size,
    fullest_frame,
    is_animation,
    is_preview,
    opened,
)
from captioner.photos.orientation import exif_orientation, recorded_orientation, turned, turned_back
from captioner.photos.regions import WHOLE, Box
from captioner.photos.repair import repaired

log = logging.getLogger(__name__)


class TensorLike(Protocol):
    def detach(self) -> Any: ...


class _Upright(NamedTuple):
    picture: Image.Image
    applied: int  # the file's own orientation


Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | TensorLike

CHANNELS = (1, 3, 4)  # of an array: grey, RGB or RGBA
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's raw modes, with their byte order
_DAMAGE = (OSError, ValueError, SyntaxError, IndexError, RuntimeError)
_ONLY_PREVIEW = "%s: only its preview of %d×%d pixels can be read"
_CALLERS_IMAGE = threading.Lock()  # or one that is passed twice has two threads read its file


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
            check_size(*source.size)
            with _CALLERS_IMAGE:
                _load_unmapped(source)
                return turned(to_rgb(source), exif_orientation(source))
        if hasattr(source, "shape"):
            return to_rgb(_from_array(source))
        recorded = recorded_orientation(source) if isinstance(source, str | os.PathLike) else None
        with _seekable(source) as file:
            picture, applied = _from_file(file, at_least, describe(source))
        if recorded in (None, applied):
            return picture
        # A sidecar's orientation takes the place of the file's own.
        return turned(turned_back(picture, applied), recorded)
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
    """Its content says which decoder it needs."""
    file.seek(0)
    head = file.read(HEAD)
    if is_jpeg_xl(head):
        return _from_jpeg_xl(file, at_least)
    if svg.is_svg(head):
        drawing = svg.drawn(file, at_least)
        if drawing.lacks_pictures:
            log.warning("%s: drawn without the pictures that it links to", name)
        return _Upright(to_rgb(drawing.picture), 1)
    return (_from_raw if raw.is_raw(file) else _from_pillow)(file, at_least, name)


def _from_jpeg_xl(file: IO[bytes], at_least: int) -> _Upright:
    with opened_jpeg_xl(file) as image:
        image.draft(None, (at_least, at_least))
        if applied := image.info.get("original_orientation"):  # its EXIF's does not count
            return _Upright(to_rgb(image), applied)
        return _upright(image, None)


def _from_raw(file: IO[bytes], at_least: int, name: str) -> _Upright:
    try:
        picture, orientation, is_thumbnail = raw.developed(file, at_least)
    except raw.UnreadableRaw:
        with suppress(*_DAMAGE):  # one that is a TIFF inside may start with a preview
            return _from_pillow(file, at_least, name)
        raise
    if is_thumbnail:
        log.warning(_ONLY_PREVIEW, name, *picture.size)
    return _Upright(picture, orientation)


def _from_pillow(file: IO[bytes], at_least: int, name: str) -> _Upright:
    try:
        return _decoded(file, {}, at_least, name)
    except _DAMAGE:
        with suppress(*_DAMAGE):  # the first error is the one to tell
            if second_try := repaired(file):
                return _decoded(second_try.file, second_try.info, at_least, name)
        raise


def _decoded(file: IO[bytes], info: dict[Any, bytes], at_least: int, name: str) -> _Upright:
    file.seek(0)
    head = file.read(HEAD)
    with opened(file) as image:
        if isinstance(image, JpegImageFile):  # a HEIC's draft would be its thumbnail
            image.draft(None, (at_least, at_least))
        # These two decoders turn the picture themselves, and then no longer show the tag.
        is_tiff = isinstance(image, TiffImageFile)
        by_decoder = exif_orientation(image) if is_tiff else image.info.get("original_orientation")
        low_bytes = _low_byte_tiles(image)
        image.load()
        if is_preview(image):
            log.warning(_ONLY_PREVIEW, name, *image.size)
        image.info |= info | (colour_codes(head) if image.format in ("AVIF", "PNG") else {})
        if is_animation(image):
            return _upright(fullest_frame(image), by_decoder)
        may_be_shallow = low_bytes and not is_exported(image)
        if not (may_be_shallow and np.asarray(image)[..., :3].max() < 64):
            return _upright(image, by_decoder)
        high = np.asarray(image)
    # Pillow keeps the high byte of 16-bit colour, which is nearly empty if 12 bits are in use.
    with opened(file) as again:
        again.tile = low_bytes  # type: ignore[attr-defined]
        values = high[..., :3].astype(np.uint16) << 8 | np.asarray(again)[..., :3]
    black, white = levels(values)
    if white < 65535:
        image.paste(Image.fromarray(np.dstack([to_bytes(values, black, white), high[..., 3:]])))
    return _upright(image, by_decoder)


def _low_byte_tiles(image: Any) -> list[Any]:
    """How to decode 16-bit colour in the wrong byte order. Other photos have no such tiles."""
    tiles = []
    for tile in image.tile if image.format in ("PNG", "TIFF") else []:
        mode, *rest = [tile.args] if isinstance(tile.args, str) else tile.args
        if deep := _DEEP_COLOUR.fullmatch(mode):
            channels, order = deep.groups()
            is_big = order == "B" or (order == "N" and sys.byteorder == "big")
            tiles.append(tile._replace(args=(channels + ("L" if is_big else "B"), *rest)))
    return tiles


def _upright(image: Image.Image, by_decoder: int | None) -> _Upright:
    pending = exif_orientation(image)
    return _Upright(turned(to_rgb(image), pending), by_decoder or pending)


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
    check_size(*values.shape[:2])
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
