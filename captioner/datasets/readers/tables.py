"""Tables that pair a photo's name with its captions: CSV, TSV, JSON Lines and JSON lists."""

import os
import re
from collections import defaultdict
from pathlib import Path

from captioner.datasets.dataset import Dataset, Hints, Notes, Photo, Problem, split_by_name
from captioner.datasets.readers import columns
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.datasets.readers.delimited import Table, from_delimited, from_records
from captioner.datasets.readers.locating import Locator

SAMPLE = 50  # rows that decide which column names the photos

Captions = dict[tuple[Path, str | None], list[str]]  # by photo, and by its split if it has one


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    if file.path.is_dir():
        return None
    return with_photos(*read_captions(file, hints, locator_for(file, hints)))


def from_table(table: Table, layout: str, file: CaptionFile, hints: Hints) -> Dataset:
    """For the layouts that are a table once they are unwrapped."""
    return with_photos(*_captions(table, layout, file, hints, locator_for(file, hints)))


def locator_for(file: CaptionFile, hints: Hints) -> Locator:
    path = file.path
    root = path.parent.parent if path.parent.name == "Flickr8k_text" else path.parent
    folders = [path.stem, f"images/{path.stem}"] if file.split else []
    return Locator(root, hints.images, folders, file.within)


def with_photos(dataset: Dataset, captions: Captions) -> Dataset:
    for (photo, given), texts in captions.items():
        split, notes = given or split_by_name(photo), dataset.notes.get(photo, Notes())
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
    found = columns.candidates(table.header, hints)
    if not found:
        raise columns.not_found(table.header)
    columns.refuse_rival_captions([table.header[i] for i in found.captions])
    photo_column = _photo_column(table, found.photos, locator)

    dataset, noted = Dataset([layout]), columns.of_notes(table.header)
    is_review = "listed_as" in table.header and not hints.images
    paths: dict[str, Path] = {}
    captions: Captions = defaultdict(list)
    for place, cells in table.rows:
        name = re.sub(r"(?<=\w)#\d+$", "", str(cells[photo_column]))
        texts = [text for i in found.captions for text in columns.texts(cells[i])]
        if not (name and texts):
            lack = "caption" if name else "photo"
            dataset.problems.append(Problem("row", f"{file.path}: {place} has no {lack}"))
            continue
        if name not in paths:
            # A review's paths are exact. If a photo has left its folder, a namesake is not it.
            is_exact = is_review and os.path.isabs(name) and os.path.isdir(os.path.dirname(name))
            paths[name] = Path(name) if is_exact else locator.find(name)
        split = columns.split_in("" if found.split is None else str(cells[found.split]), place)
        captions[paths[name], split or file.split] += texts
        if noted:
            own = columns.notes({key: cells[i] for key, i in noted.items()}, texts)
            dataset.notes[paths[name]] = dataset.notes.get(paths[name], Notes()).joined(own)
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
