"""The one photo loader: training, captioning and drawing all see the same upright RGB picture."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from captioner.errors import CaptionerError, cause

Source = str | os.PathLike[str] | bytes | Image.Image

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}


def describe(source: Source) -> str:
    """What to call a photo in a message."""
    if isinstance(source, bytes):
        return "<bytes>"
    return "<image>" if isinstance(source, Image.Image) else os.fspath(source)


def load_photo(source: Source, at_least: int) -> Image.Image:
    """A JPEG is decoded at the smallest scale that leaves `at_least` pixels a side."""
    try:
        if isinstance(source, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(source))
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            image.draft(None, (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise CaptionerError(f"{describe(source)}: not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise CaptionerError(f"{describe(source)}: {cause(error)}") from None


def load_pixels(source: Source, size: int) -> np.ndarray:
    """The whole photo squeezed into the encoder's square, never cropped: (size, size, 3) bytes."""
    return np.asarray(load_photo(source, size).resize((size, size), Image.Resampling.BICUBIC))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def find_photos(folder: Path) -> list[Path]:
    """Every photo under a folder, in a stable order, leaving out hidden files and folders."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return found
