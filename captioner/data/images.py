"""The one photo loader: training, captioning and drawing all see the same upright RGB picture."""

import io
import os
import threading
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from captioner.errors import CaptionerError, cause

Source = str | os.PathLike[str] | bytes | Image.Image

MAX_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")  # told by content
SUFFIXES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
)
SUFFIXES += (".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm")

_OPENED = threading.Lock()  # an image given twice would have two threads read its one file

register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit refuses a 200-megapixel phone's photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Pillow warns of metadata that it has coped with and of sizes that we refuse.
warnings.filterwarnings("ignore", module=r"PIL\.(TiffImagePlugin|JpegImagePlugin)")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def describe(source: Source) -> str:
    """What to call a photo in a message."""
    if isinstance(source, bytes):
        return "<bytes>"
    return "<image>" if isinstance(source, Image.Image) else os.fspath(source)


def load_photo(source: Source, at_least: int) -> Image.Image:
    """A JPEG is decoded at the smallest scale that leaves `at_least` pixels a side."""
    try:
        if isinstance(source, Image.Image):
            with _OPENED:
                return _to_rgb(ImageOps.exif_transpose(source))
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (at_least, at_least))
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise CaptionerError(f"{describe(source)}: larger than the limit of {limit}") from None
    except UnidentifiedImageError:
        raise CaptionerError(f"{describe(source)}: not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise CaptionerError(f"{describe(source)}: {cause(error)}") from None


def load_pixels(source: Source, size: int) -> np.ndarray:
    """The whole photo squeezed into the encoder's square, never cropped: (size, size, 3) bytes."""
    return np.asarray(load_photo(source, size).resize((size, size), Image.Resampling.BICUBIC))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255 + 0.5)
    if not image.has_transparency_data:
        return image.convert("RGB")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def find_photos(folder: Path) -> list[Path]:
    """Every photo under a folder, in a stable order, leaving out hidden files and folders."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return found
