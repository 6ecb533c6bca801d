"""Flickr8k: a table of captions, with the official lists of each split's photos beside it."""

from captioner.datasets.dataset import Dataset, Hints
from captioner.datasets.readers import tables
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.files import read_text

LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    """In the lists' order. Photos that they do not name take no part."""
    lists = {split: file.path.parent / name for split, name in LISTS.items()}
    if not (any(path.exists() for path in lists.values()) and file.text) or file.index:
        return None
    locator = tables.locator_for(file, hints)
    dataset, captions = tables.read_captions(file, hints, locator)
    names = {split: read_text(path).split() for split, path in lists.items()}
    listed = [(locator.find(name), split) for split in names for name in names[split]]
    if not any((photo, None) in captions for photo, _ in listed):
        return None
    dataset.formats = ["flickr8k"]
    in_splits: tables.Captions = {key: captions.get((key[0], None), []) for key in listed}
    return tables.with_photos(dataset, in_splits)
