"""The frame that stands for an animation. The first is often blank, or the start of a fade."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
from PIL import Image, ImageSequence

from captioner.photos.colours import to_rgb

ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # the other formats' further pictures are not frames
MAX_FRAMES, MAX_PIXELS = 1000, 256_000_000  # that are looked through
ENOUGH = 0.8  # of the most detail: with so much, the first frame is kept, as thumbnails show it


def is_animation(image: Image.Image) -> bool:
    return image.format in ANIMATED and getattr(image, "is_animated", False)


def fullest_frame(animation: Image.Image) -> Image.Image:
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
