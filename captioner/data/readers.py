"""From the paths that a user gives to a dataset, whatever the format."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from captioner.data import tables
from captioner.data.coco import read_coco_or_karpathy
from captioner.data.dataset import SPLIT_NAMES, SPLITS, Dataset, Hints
from captioner.data.pairs import read_sidecars, read_table
from captioner.errors import CaptionerError
from captioner.files import read_text

_SPLIT = f"({'|'.join(SPLIT_NAMES)})"
_TABLE = r"\.(csv|tsv|jsonl|ndjson)"
# A folder is read by the first pattern that any of its files match; True lets several match.
LAYOUTS = (
    (r"(flickr8k_text/)?flickr8k\.token\.txt", False),
    (r"dataset_\w+\.json", False),  # Karpathy's split overrides COCO's own
    (r"(annotations/)?captions_\w+\.json", True),
    (rf"{_SPLIT}(/metadata)?{_TABLE}", True),
    (rf"(captions|metadata)({_TABLE}|\.json|\.txt)|(flickr30k_images/)?results\.csv", False),
    (rf"[^/]+{_TABLE}", False),
)


def read_datasets(paths: Sequence[Path], hints: Hints | None = None, limit: int = 0) -> Dataset:
    """The datasets joined. `limit` keeps the first photos of each one's splits."""
    joined = Dataset()
    for path in paths:
        dataset = _read(path, hints or Hints())
        dataset.photos = [p for split in SPLITS for p in dataset.split(split)[: limit or None]]
        joined.add(dataset)
    return joined


def _read(path: Path, hints: Hints) -> Dataset:
    files = _caption_files(path) if path.is_dir() else [path]
    dataset = Dataset() if files else read_sidecars(path)
    for file in files:
        text = read_text(file)
        try:
            dataset.add(_parse(text, file, hints))
        except CaptionerError as error:
            raise type(error)(f"{file}: {error}") from None
    if not (files or dataset.photos):
        raise CaptionerError(f"{path}: found no caption file, nor a .txt beside any photo")
    if not any(any(photo.captions) for photo in dataset.photos):
        raise CaptionerError(f"{path}: holds no captions")
    if not any(os.path.isfile(photo.path) for photo in dataset.photos):
        raise CaptionerError(
            f"{path}: found none of its photos, such as {dataset.photos[0].path}; "
            "name their folder with --images"
        )
    return dataset


def _parse(text: str, path: Path, hints: Hints) -> Dataset:
    """The content tells the format, whatever the file is called."""
    if not re.match(r"\s*(\{|\[\s*[{\]])", text):
        return read_table(tables.from_delimited(text, hints), path, hints, "table")
    values = _json_values(text)
    _, first = values[0]
    if len(values) == 1 and isinstance(first, dict) and isinstance(first.get("images"), list):
        return read_coco_or_karpathy(first, path, hints)
    if len(values) == 1 and isinstance(first, list):
        values = [(f"item {number}", item) for number, item in enumerate(first, 1)]
    if not values:
        raise CaptionerError("holds no captions")
    return read_table(tables.from_records(values), path, hints, "json")


def _json_values(text: str) -> list[tuple[str, Any]]:
    """One JSON value, or many in a row as in JSON Lines, each with the line that it starts on."""
    decoder, visible = json.JSONDecoder(), re.compile(r"\S")
    values, line, counted, end = [], 1, 0, 0
    while start := visible.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise CaptionerError(f"not valid JSON ({error})") from None
        values.append((f"line {line}", value))
    return values


def _caption_files(folder: Path) -> list[Path]:
    inside = {file.relative_to(folder).as_posix(): file for file in _two_levels(folder)}
    for pattern, several in LAYOUTS:
        names = sorted(name for name in inside if re.fullmatch(pattern, name, re.IGNORECASE))
        # COCO's years hold the same photos under other splits.
        years = {year for name in names for year in re.findall(r"(\d{4})\.json", name)}
        if len(years) > 1 or (len(names) > 1 and not several):
            listed = ", ".join(names[:8])
            raise CaptionerError(
                f"{folder}: holds several datasets ({listed}); name the file to use"
            )
        if names:
            return [inside[name] for name in names]
    return []


def _two_levels(folder: Path) -> list[Path]:
    files = (file for pattern in ("*", "*/*") for file in folder.glob(pattern))
    return [file for file in files if not file.name.startswith((".", "~$"))]
