"""What every reader gives: photos with their captions as written, in splits."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path
    captions: tuple[str, ...]
    split: str
    id: int | str  # what COCO's results format calls it


def split_by_name(name: str) -> str:
    """A split for a photo that was given none: 3/4 train, 1/8 val, 1/8 test, as in Flickr8k.

    It follows from the name alone, so adding photos moves no other photo.
    """
    eighth = hashlib.sha256(name.encode()).digest()[0] % 8
    return {0: "val", 1: "test"}.get(eighth, "train")


def image_folder(root: Path, *names: str) -> Path:
    """The first of the named folders in `root` that exists, or else `root` itself."""
    return next((root / name for name in names if (root / name).is_dir()), root)
