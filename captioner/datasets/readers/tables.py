"""Tables that pair a photo's name with its captions: CSV, TSV, JSON Lines and plain JSON."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from json import JSONDecoder
from pathlib import Path
from typing import Any

from captioner.datasets.dataset import Dataset, Hints, Notes, Photo, Problem, split_by_name
from captioner.datasets.readers import columns
from captioner.datasets.readers.caption_file import TITLE_ROWS, CaptionFile
from captioner.datasets.readers.columns import Cell, Table, is_photo, plain_header
from captioner.datasets.readers.delimited import from_delimited
from captioner.datasets.readers.locating import Locator
from captioner.errors import CaptionerError

SAMPLE = 50  # rows that decide which column names the photos

Captions = dict[tuple[Path, str | None], list[str]]  # by photo, and by its split if it has one


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    if file.path.is_dir():
        return None
    return with_photos(*read_captions(file, hints, locator_for(file, hints)))


def read_by_name(file: CaptionFile, hints: Hints) -> Dataset | None:
    table = by_name(file, hints)
    return from_table(table, "json", file, hints) if table else None


def by_name(file: CaptionFile, hints: Hints) -> Table | None:
    """JSON whose keys are the photos: `{"dog.jpg": "A dog"}`, or kohya's `{"dog": {…}}`."""
    if not file.json or file.records is not file.json or not _keys_are_photos(file, hints):
        return None
    photo, caption = plain_header(hints)
    records = []
    for name, entry in _entries(file):
        cells = entry if isinstance(entry, dict) else {caption: entry}
        records.append((f"the entry {name!r}", {photo: name} | cells))
    return from_records(records)


def from_records(records: Sequence[tuple[str, Any]]) -> Table:
    """JSON objects, whose keys are the columns."""
    if not records:
        raise CaptionerError("holds no captions")
    for place, record in records:
        if not isinstance(record, dict):
            raise CaptionerError(f"{place} is not a JSON object")
    header = list({key: None for _, record in records[:TITLE_ROWS] for key in record})

    def cell(value: Any) -> Cell:
        if isinstance(value, list):
            return columns.texts(value)
        if isinstance(value, float) and value.is_integer():  # as pandas writes ids that have gaps
            value = int(value)
        return str(value).strip() if isinstance(value, str | int) else ""

    return Table(
        header, [(place, [cell(record.get(key)) for key in header]) for place, record in records]
    )


def from_table(table: Table, layout: str, file: CaptionFile, hints: Hints) -> Dataset:
    """For the layouts that are a table once they are unwrapped."""
    return with_photos(*_captions(table, layout, file, hints, locator_for(file, hints)))


def locator_for(file: CaptionFile, hints: Hints) -> Locator:
    path = file.path
    root = path.parent.parent if path.parent.name == "Flickr8k_text" else path.parent
    folders = [path.stem, f"images/{path.stem}"] if file.split else []
    return Locator(root, hints.images, folders, file.within)


def with_photos(dataset: Dataset, captions: Captions) -> Dataset:
    for (photo, stated_split), texts in captions.items():
        split, notes = stated_split or split_by_name(photo), dataset.notes.get(photo, Notes())
        dataset.photos.append(Photo(photo, tuple(texts), split, photo.name, notes=notes))
    return dataset


def read_captions(file: CaptionFile, hints: Hints, locator: Locator) -> tuple[Dataset, Captions]:
    """A dataset that has the table's format and problems, and the table's captions."""
    if file.json:
        return _captions(from_records(file.records), "json", file, hints, locator)
    return _captions(from_delimited(file.text, hints, locator.has), "table", file, hints, locator)


def _captions(
    table: Table, layout: str, file: CaptionFile, hints: Hints, locator: Locator
) -> tuple[Dataset, Captions]:
    roles = columns.candidates(table.header, hints)
    if not roles:
        raise columns.not_found(table.header)
    columns.refuse_rival_captions([table.header[i] for i in roles.captions])
    photo_column = _photo_column(table, roles.photos, locator)

    dataset, noted = Dataset([layout]), columns.of_notes(table.header)
    is_review = "listed_as" in table.header and not hints.images
    beside = file.path.resolve().parent
    paths: dict[str, Path] = {}
    captions: Captions = defaultdict(list)
    for place, cells in table.rows:
        name = re.sub(r"(?<=\w)#\d+$", "", str(cells[photo_column]))
        texts = [text for i in roles.captions for text in columns.texts(cells[i])]
        if not (name and texts):
            lack = "caption" if name else "photo"
            dataset.problems.append(Problem("row", f"{file.path}: {place} has no {lack}"))
            continue
        if name not in paths:
            # A review's paths are exact. If a photo has left its folder, a namesake is not it.
            exact = os.path.normpath(os.path.join(beside, name)) if is_review else ""
            is_exact = is_review and os.path.isdir(os.path.dirname(exact))
            paths[name] = Path(exact) if is_exact else locator.find(name)
        split = columns.split_in("" if roles.split is None else str(cells[roles.split]), place)
        captions[paths[name], split or file.split] += texts
        if noted:
            notes = columns.notes({key: cells[i] for key, i in noted.items()}, texts)
            dataset.notes[paths[name]] = dataset.notes.get(paths[name], Notes()).joined(notes)
    return dataset, captions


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


def _keys_are_photos(file: CaptionFile, hints: Hints) -> bool:
    """One object may also be a table of one row."""
    first = file.json[0][1]
    if not file.keys or columns.candidates(file.keys, hints):
        return False
    if len(file.json) > 1 or any(map(is_photo, file.keys)):
        return any(map(is_photo, file.keys))
    return not any(isinstance(value, str) and is_photo(value) for value in first.values())


def _entries(file: CaptionFile) -> list[tuple[str, Any]]:
    """A dict would keep only the last of a photo's entries."""
    latest: list[tuple[str, Any]] = []

    def remember(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        latest[:] = pairs  # the outermost object ends last
        return dict(pairs)

    values = file.decoded(JSONDecoder(object_pairs_hook=remember))
    return [pair for _, value in values if isinstance(value, dict) for pair in latest]
