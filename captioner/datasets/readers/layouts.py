"""The table of dataset layouts, and the way from the paths that a user gives to a dataset."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from captioner.datasets.dataset import SPLIT_NAMES, SPLITS, Dataset, Hints, Photo, tails
from captioner.datasets.readers import (
    folders,
    label_studio,
    llava,
    parquet,
    published,
    sidecars,
    tables,
    webdataset,
    workbook,
)
from captioner.datasets.readers.caption_file import CaptionFile, naming
from captioner.errors import CaptionerError

log = logging.getLogger(__name__)

Reader = Callable[[CaptionFile, Hints], Dataset | None]  # None: the file is not of this layout


class Layout(NamedTuple):
    read: Reader
    names: str = ""  # a pattern for its files' paths within a folder
    choose: folders.Choice = folders.only_one  # of several such files
    turn: int = 0  # in a folder, the patterns are tried in this order
    beside: str = ""  # a pattern for more files, which count only if `names` has found some
    yields_to: str = ""  # a pattern for files that are read instead, if these lead to no photos


_SPLIT = f"({'|'.join(name for name in SPLIT_NAMES if not name.startswith('eval'))})"
_TABLE = r"\.(csv|tsv|jsonl|ndjson)"
_KARPATHY = r"dataset(?!_(infos?|dict)\.)_\w+\.json"  # Hugging Face writes `dataset_info.json`
_SELF_CONTAINED = rf".*\.(parquet|tar|tar\.gz|tgz)|.*/metadata{_TABLE}"

# A file goes to the first reader that accepts its content, whatever it is called, so the binary
# layouts come first and the general ones last. In a folder, the first pattern to match chooses
# the files. Those that a folder of other captions could hold by chance have late turns.
LAYOUTS = [
    Layout(webdataset.read, r".*\.(tar|tar\.gz|tgz)", folders.by_split, turn=8),
    Layout(parquet.read, r".*-\d{5}-of-\d{5}[^/]*\.parquet", folders.by_split, turn=6),
    Layout(parquet.read, r".*\.parquet", folders.by_split, turn=9),  # tars have these beside them
    Layout(workbook.read, r"(captions|metadata)\.xlsx", turn=6),
    Layout(published.read_flickr8k, r"(flickr8k_text/)?flickr8k\.token\.txt"),
    Layout(published.read_coco, r"(annotations/)?captions_\w+\.json", folders.of_one_year, turn=1),
    Layout(
        published.read_coco,
        rf"(annotations/)?{_SPLIT}\.json",
        folders.by_split,
        turn=7,
        beside=r"eval\w*\.json",
    ),
    # Karpathy's split overrides COCO's own.
    Layout(published.read_karpathy, _KARPATHY, folders.with_photos),
    Layout(
        published.read_karpathy, rf"[^/]+/{_KARPATHY}|dataset\.json", folders.with_photos, turn=7
    ),
    Layout(published.read_textcaps, r"(.*/)?textcaps_[^/]+\.json", folders.of_one_year, turn=7),
    Layout(label_studio.read),
    Layout(llava.read),
    Layout(tables.read_by_name),
    Layout(
        tables.read,
        rf"{_SPLIT}(/metadata)?{_TABLE}",
        folders.by_split,
        turn=2,
        beside=rf"[^/]+(/metadata)?{_TABLE}",
    ),
    Layout(
        tables.read,
        rf"(captions|metadata)({_TABLE}|\.json|\.txt)|(flickr30k_images/)?results\.csv",
        turn=3,
    ),
    Layout(tables.read, rf"[^/]+{_TABLE}", turn=4, yields_to=_SELF_CONTAINED),
    Layout(tables.read, rf".*/(metadata|captions|{_SPLIT}){_TABLE}", folders.by_split, turn=6),
    Layout(tables.read, r"[^/]+\.(json|xlsx|xlsm|txt|token)", folders.with_photos, turn=10),
    Layout(sidecars.read, r"\.", turn=5),  # the folder itself
]


def read_datasets(
    paths: Sequence[Path], hints: Hints | None = None, limit: int = 0, styles: Sequence[str] = ()
) -> Dataset:
    """The datasets joined. `limit` keeps the first photos of each one's splits."""
    joined = Dataset()
    for path, style in zip(paths, styles or [""] * len(paths), strict=False):
        dataset = _read(path, hints or Hints())
        dataset.photos = [photo.styled(style) for photo in dataset.photos]
        if dataset.photos and not _has_photos(dataset):
            raise CaptionerError(
                f"{path}: found none of its photos, such as {dataset.photos[0].path}; "
                "name their folder with --images"
            )
        dataset.photos = [p for split in SPLITS for p in dataset.split(split)[: limit or None]]
        joined.add(dataset)
    _refuse_empty(joined)
    joined.photos = _with_distinct_ids(joined.photos)
    return joined


def read_captions(path: Path, hints: Hints) -> Dataset:
    """One dataset, whether or not its photos are there."""
    return _refuse_empty(_read(path, hints))


def _read(path: Path, hints: Hints) -> Dataset:
    """A damaged shard may give no photos, as it is often one of many paths."""
    dataset = (
        _read_folder(path, hints) if path.is_dir() else _read_files([CaptionFile(path)], hints)
    )
    damaged = any(problem.kind == "shard" for problem in dataset.problems)
    if not (damaged or any(any(photo.captions) for photo in dataset.photos)):
        raise CaptionerError(f"{path}: holds no captions")
    return dataset


def _refuse_empty(dataset: Dataset) -> Dataset:
    if not dataset.photos:
        raise CaptionerError(next(text for kind, text in dataset.problems if kind == "shard"))
    return dataset


def _read_files(files: list[CaptionFile], hints: Hints) -> Dataset:
    dataset = Dataset()
    while files:
        file = files.pop(0)  # so that its text is freed before the next is read
        with naming(file.path):
            dataset.add(next(filter(None, (layout.read(file, hints) for layout in LAYOUTS))))
    return dataset


def _read_folder(folder: Path, hints: Hints) -> Dataset:
    def fits(name: str) -> bool:
        with suppress(CaptionerError):
            return _has_photos(_read_files([CaptionFile(folder / name, folder)], hints))
        return False

    inside = folders.listing(folder)

    def matching(pattern: str) -> list[str]:
        return [name for name in inside if re.fullmatch(pattern, name, re.IGNORECASE)]

    for layout in sorted(LAYOUTS, key=lambda layout: layout.turn):
        if re.fullmatch(layout.names, "."):
            if dataset := layout.read(CaptionFile(folder), hints):
                return dataset
        elif names := matching(layout.names):
            if layout.yields_to and matching(layout.yields_to) and not any(map(fits, names)):
                log.warning("%s: not read, as it gives no photos: %s", folder, ", ".join(names))
                continue
            names = layout.choose(folder, matching(f"{layout.names}|{layout.beside}"), fits)
            return _read_files([CaptionFile(folder / name, folder) for name in names], hints)
    raise CaptionerError(f"{folder}: found no caption file, nor a .txt beside any photo")


def _has_photos(dataset: Dataset) -> bool:
    return any(photo.packed or os.path.isfile(photo.path) for photo in dataset.photos)


def _with_distinct_ids(photos: list[Photo]) -> list[Photo]:
    """Photos of one split that share an id are called by as much of their paths as differs."""
    firsts: dict[str, dict[int | str, Path]] = {split: {} for split in SPLITS}
    shared = {(p.split, p.id) for p in photos if firsts[p.split].setdefault(p.id, p.path) != p.path}
    if not shared:
        return photos
    rivals = {photo.path for photo in photos if (photo.split, photo.id) in shared}
    names = {path.name for path in rivals}
    namesakes = {photo.path for photo in photos if photo.path.name in names}
    counts = Counter(tail for path in namesakes for tail in tails(path))
    ids = {path: next((t for t in tails(path) if counts[t] == 1), str(path)) for path in rivals}
    return [replace(photo, id=ids[photo.path]) if photo.path in ids else photo for photo in photos]
