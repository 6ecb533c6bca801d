"""Cameras' RAW files, through LibRaw: the camera's own preview, or else a quick development."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import ImageFileDirectory_v1

from captioner.errors import CaptionerError
from captioner.photos.colours import to_rgb
from captioner.photos.hdr import HEAD
from captioner.photos.opening import check_size, opened, read_whole
from captioner.photos.orientation import turned

if TYPE_CHECKING:
    from rawpy import RawPy

MAX_MEGABYTES = 1024
TINY = 512  # pixels on the longer side: a smaller preview is only a thumbnail
MAX_PIXELS_A_BYTE = 16  # no camera packs its sensor's values so tightly
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, by LibRaw's `flip`
SENSOR_VALUES = (32803, 34892)  # a TIFF's photometric interpretations: a mosaic, and linear RAW
_SIGNATURE = re.compile(
    rb"""II\*\0.{4}CR | .{4}ftypcrx | II.{4}HEAPCCDR  # Canon
       | FUJIFILM | IIR[OS] | MMOR | IIU\0 | \0MRM  # Fuji, Olympus, Panasonic, Minolta
       | FOVb | (II|MM).{6}(IIII|MMMM)  # Sigma, Phase One
    """,
    re.DOTALL | re.VERBOSE,
)
# Makers keep their tags in TIFF's way: from the start, in a box, or in a preview's EXIF.
_TAGS = re.compile(rb"(?:\A|CMT[12]|Exif\0\0|\0TTW.{4})(?=II|MM)", re.DOTALL)
_TIFF = {b"II": b"II*\0", b"MM": b"MM\0*"}


class UnreadableRaw(CaptionerError):
    def __init__(self) -> None:
        super().__init__("the RAW file is damaged, or is of a kind that LibRaw cannot read")


class Developed(NamedTuple):
    picture: Image.Image  # upright
    orientation: int
    is_thumbnail: bool = False


def is_raw(file: IO[bytes]) -> bool:
    """Many are TIFFs, and so are their exports, which LibRaw can mistake for a sensor's values."""
    file.seek(0)
    if _SIGNATURE.match(head := file.read(16)):
        return True
    if head[:4] not in _TIFF.values():
        return False
    with suppress(Exception):  # junk fails in many ways, and the TIFF decoder will say so
        tags = _first_tags(file)
        if Base.DNGVersion in tags:
            return True
        if tags.get(Base.PhotometricInterpretation, (0,))[0] in SENSOR_VALUES:
            return True
        is_cover = tags.get(Base.NewSubfileType) == (1,) and Base.SubIFDs in tags
        return Base.Make in tags and (is_cover or Base.ImageWidth not in tags)
    return False


def developed(file: IO[bytes], at_least: int) -> Developed:
    import rawpy

    data = read_whole(file, MAX_MEGABYTES)
    preview = None
    with suppress(rawpy.LibRawError):
        with rawpy.imread(io.BytesIO(data)) as raw:
            sizes = raw.sizes
            check_size(sizes.raw_width, sizes.raw_height)
            orientation = ORIENTATIONS[sizes.flip]
            with suppress(rawpy.LibRawError, NotImplementedError, OSError, SyntaxError):
                preview = _preview(raw, orientation, at_least)
        # LibRaw makes a picture of noise out of some files that have lost their sensor's values.
        has_values = sizes.width * sizes.height <= MAX_PIXELS_A_BYTE * len(data)
        if has_values and (not preview or preview.is_thumbnail):
            with rawpy.imread(io.BytesIO(data)) as raw:  # anew, as a preview's fault would linger
                pixels = raw.postprocess(half_size=True, use_camera_wb=True)  # and upright
                return Developed(_from_pixels(pixels), orientation)
    if not preview:
        raise UnreadableRaw
    return preview


def _preview(raw: "RawPy", orientation: int, at_least: int) -> Developed:
    stored, sensor = raw.extract_thumb().data, raw.sizes
    if isinstance(stored, bytes):
        with opened(io.BytesIO(stored)) as image:
            width, height = image.size
            if max(width, height) >= TINY:
                image.draft(None, (at_least, at_least))
            picture = to_rgb(image)
    else:
        picture = _from_pixels(stored)
        width, height = picture.size
    # Most previews lie as the sensor does, but some have been stood upright already.
    is_upright = orientation > 4 and height > width and sensor.width > sensor.height
    upright = picture if is_upright else turned(picture, orientation)
    return Developed(upright, orientation, max(width, height) < TINY)


def _from_pixels(pixels: np.ndarray) -> Image.Image:
    """(rows, columns, channels), of which a monochrome camera has one."""
    return to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def describing_part(file: IO[bytes]) -> IO[bytes]:
    """The file itself, but for Fuji's: all that describes one is in the JPEG that it points to."""
    file.seek(0)
    if not (head := file.read(92)).startswith(b"FUJIFILM"):
        return file
    file.seek(int.from_bytes(head[84:88]))
    return io.BytesIO(file.read(min(int.from_bytes(head[88:]), MAX_MEGABYTES << 20)))


def metadata(file: IO[bytes]) -> Iterator[dict[str, bytes]]:
    """The EXIF, IPTC and XMP of each set of tags. LibRaw gives none of them."""
    data = read_whole(file, MAX_MEGABYTES)
    for start in _TAGS.finditer(data, 0, HEAD):
        place = start.end()
        tiff = _TIFF[data[place : place + 2]] + data[place + 4 :]  # some makers change the mark
        with suppress(Exception):
            stored = _first_tags(io.BytesIO(tiff)).tagdata
            iptc = stored.get(Base.IPTCNAA) or stored.get(Base.ImageResources, b"")
            yield {"exif": tiff, "iptc": iptc, "xmp": stored.get(Base.XMLPacket, b"")}


def _first_tags(tiff: IO[bytes]) -> ImageFileDirectory_v1:
    tiff.seek(0)
    tags = ImageFileDirectory_v1(tiff.read(8))
    tiff.seek(tags.next)
    tags.load(tiff)
    return tags
