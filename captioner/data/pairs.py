"""Datasets that pair a file's name with a caption: tables of all kinds, and sidecar files."""

import os
import re
from collections import defaultdict
from pathlib import Path

from captioner.data import columns
from captioner.data.dataset import SPLIT_NAMES, Dataset, Hints, Photo, Problem, split_by_name
from captioner.data.images import find_photos
from captioner.data.locating import Locator
from captioner.data.tables import Table
from captioner.errors import CaptionerError
from captioner.files import read_text

FLICKR8K_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
SAMPLE = 50  # rows that decide which column names the photos


def read_table(table: Table, path: Path, hints: Hints, format_name: str) -> Dataset:
    found = columns.candidates(table.header, hints)
    if not found:
        raise columns.not_found(table.header)
    columns.refuse_rival_captions(table.header, found)
    root = path.parent.parent if path.parent.name == "Flickr8k_text" else path.parent
    own_split = _split_of_file(path)
    locator = Locator(root, hints.images, [path.stem] if own_split else [])
    photo_column = _photo_column(table, found.photos, locator)

    dataset = Dataset([format_name])
    paths: dict[str, Path] = {}
    captions: dict[tuple[Path, str | None], list[str]] = defaultdict(list)
    for place, cells in table.rows:
        name = re.sub(r"(?<=\w)#\d+$", "", str(cells[photo_column]))
        cells_of_text = (cells[i] for i in found.captions)
        texts = [
            t for cell in cells_of_text for t in ([cell] if isinstance(cell, str) else cell) if t
        ]
        if not (name and texts):
            lack = "caption" if name else "photo"
            dataset.problems.append(Problem("row", f"{path}: {place} has no {lack}"))
            continue
        if name not in paths:
            paths[name] = locator.find(name)
        split = "" if found.split is None else str(cells[found.split])
        if split and split.lower() not in SPLIT_NAMES:
            raise CaptionerError(f"{place}: the split {split!r} is not train, val or test")
        captions[paths[name], SPLIT_NAMES.get(split.lower(), own_split)] += texts

    listed = _flickr8k_splits(path.parent, locator)
    if any((photo, None) in captions for photo, _ in listed):
        dataset.formats = ["flickr8k"]
        captions = {(photo, split): captions[photo, None] for photo, split in listed}
    for (photo, given), texts in captions.items():
        dataset.photos.append(Photo(photo, tuple(texts), given or split_by_name(photo), photo.name))
    return dataset


def read_sidecars(folder: Path) -> Dataset:
    """`dog.txt` beside `dog.jpg` holds its captions, one a line."""
    dataset = Dataset(["sidecar"])
    for photo in find_photos(folder):
        names = (photo.with_suffix(".txt"), photo.with_suffix(".TXT"), Path(f"{photo}.txt"))
        try:
            if not (sidecar := next((name for name in names if name.is_file()), None)):
                raise CaptionerError(f"{photo}: has no .txt beside it")
            lines = tuple(filter(None, map(str.strip, read_text(sidecar).split("\n"))))
        except CaptionerError as error:
            dataset.problems.append(Problem("caption", str(error)))
            continue
        split = SPLIT_NAMES.get(photo.relative_to(folder).parts[0].lower())
        dataset.photos.append(Photo(photo, lines, split or split_by_name(photo), photo.name))
    return dataset


def _split_of_file(path: Path) -> str | None:
    """`train.csv`, or Hugging Face's `train/metadata.jsonl`."""
    name = path.parent.name if path.stem.lower() == "metadata" else path.stem
    return SPLIT_NAMES.get(name.lower())


def _flickr8k_splits(folder: Path, locator: Locator) -> list[tuple[Path, str]]:
    """Flickr8k's own split, in its order. Photos that it does not list take no part."""
    lists = {split: folder / name for split, name in FLICKR8K_LISTS.items()}
    if not any(file.exists() for file in lists.values()):
        return []
    return [
        (locator.find(name), s) for s, file in lists.items() for name in read_text(file).split()
    ]


def _photo_column(table: Table, candidates: list[int], locator: Locator) -> int:
    """Of several likely columns, such as `id` and `file_name`, the one that names real files."""
    sample = [cells for _, cells in table.rows[:SAMPLE]]
    real: dict[int, list[Path]] = {}
    for i in candidates:
        paths = (locator.find(str(cells[i])) for cells in sample)
        real[i] = [path for path in paths if os.path.isfile(path)]
    best = max(candidates, key=lambda i: len(real[i]))
    if rivals := [
        i for i in candidates if 2 * len(real[i]) > len(real[best]) and real[i] != real[best]
    ]:
        names = [table.header[i] for i in sorted([best, *rivals])]
        raise columns.ambiguous(names, "photos", "--image-column")
    return best
