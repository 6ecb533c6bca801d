"""JSON whose keys are the photos: `{"dog.jpg": "A dog"}`, and kohya's `{"dog": {"caption": …}}`."""

from json import JSONDecoder
from typing import Any

from captioner.datasets.dataset import Dataset, Hints
from captioner.datasets.readers import columns, tables
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.datasets.readers.delimited import from_records, is_photo, plain_header


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    if not file.json or file.records is not file.json or not _keys_are_photos(file, hints):
        return None
    photo, caption = plain_header(hints)
    records = [
        (f"the entry {name!r}", {photo: name} | (v if isinstance(v, dict) else {caption: v}))
        for name, v in _entries(file)
    ]
    return tables.from_table(from_records(records), "json", file, hints)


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
