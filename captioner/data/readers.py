"""From the paths that a user gives to photos in splits, whatever the format."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captioner.data.coco import read_json_captions
from captioner.data.dataset import SPLITS, Photo
from captioner.data.flickr import read_kaggle, read_tokens
from captioner.errors import CaptionerError

log = logging.getLogger(__name__)

# A folder is read by the first pattern that it matches. Karpathy's file overrides COCO's own split.
LAYOUTS = (
    "Flickr8k.token.txt",
    "Flickr8k_text/Flickr8k.token.txt",
    "dataset_*.json",
    "annotations/captions_*.json",
    "captions_*.json",
    "captions.txt",
)


def read_datasets(
    paths: Sequence[Path], images: Path | None = None, limit: int = 0
) -> dict[str, list[Photo]]:
    """The datasets joined, by split. `limit` keeps the first photos of each one's splits."""
    splits: dict[str, list[Photo]] = {split: [] for split in SPLITS}
    for path in paths:
        photos = _read(path, images)
        for split in SPLITS:
            splits[split] += [photo for photo in photos if photo.split == split][: limit or None]
    return _without_repeats(splits)


def _read(path: Path, images: Path | None) -> list[Photo]:
    photos = []
    for file in _caption_files(path):
        if file.suffix.lower() == ".json":
            photos += read_json_captions(file, images)
        elif file.name.lower().endswith(".token.txt"):
            photos += read_tokens(file, images)
        else:
            photos += read_kaggle(file, images)
    photos = [replace(photo, captions=tuple(filter(None, photo.captions))) for photo in photos]
    photos = [photo for photo in photos if photo.captions]
    if not photos:
        raise CaptionerError(f"{path}: holds no captions")
    if not any(photo.path.exists() for photo in photos):
        raise CaptionerError(
            f"{path}: found none of its photos, such as {photos[0].path}; "
            "name their folder with --images"
        )
    return photos


def _caption_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for pattern in LAYOUTS:
        files = sorted(path.glob(pattern))
        # COCO's years hold the same photos under other splits, and Karpathy ships three datasets.
        years = {file.stem[-4:] for file in files if file.stem[-4:].isdigit()}
        if len(years) > 1 or (pattern.startswith("dataset_") and len(files) > 1):
            names = ", ".join(file.name for file in files)
            raise CaptionerError(f"{path}: holds several datasets ({names}); name the files to use")
        if files:
            return files
    raise CaptionerError(f"{path}: no dataset here; looked for {', '.join(LAYOUTS)}")


def _without_repeats(splits: dict[str, list[Photo]]) -> dict[str, list[Photo]]:
    """A file that is listed twice counts once, on the held-out side if it is on both."""
    first: dict[Path, Photo] = {}
    for split in reversed(SPLITS):
        for photo in splits[split]:
            first.setdefault(photo.path.absolute(), photo)
    if repeats := sum(map(len, splits.values())) - len(first):
        log.warning("%d photos are listed more than once; each counts once", repeats)
    return {split: [photo for photo in first.values() if photo.split == split] for split in SPLITS}
