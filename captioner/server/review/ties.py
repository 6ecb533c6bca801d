"""Keeping each decision with its own photo, which is known by its content and not by its name."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from captioner.errors import CaptionerError
from captioner.formats import job_note
from captioner.formats.note import Fingerprint
from captioner.formats.review import Record, ReviewNote, pixel_digest
from captioner.outputs.rows import name_key
from captioner.server.review.sheet import Known, Row


def whereabouts(sheet: Path, note: ReviewNote) -> tuple[list[str], dict[str, Known]]:
    """The folders that the names have started from, and the photos that they have meant."""
    folders = [note.folder] if note.folder else []
    known = {
        name_key(record.name): Known(record.path, record.file)
        for record in note.records
        if record.path
    }
    with suppress(CaptionerError, OSError):  # the file may have come without its job's notes
        if folder := job_note.JobNote.load(job_note.note_path(sheet)).folder:
            folders.insert(0, folder)
            for name, entry in job_note.read_ledger(sheet).items():
                known[name_key(name)] = Known(os.path.join(folder, name), entry.file)
    return folders, known


def pinned(record: Record, path: str) -> Record:
    """To the file that is at `path` now."""
    if record.file and record.file.is_untouched(path) and path == record.path:
        return record
    is_same = record.file and record.file.fits(path)
    paths = (*(other for other in record.paths if other != path), path)
    pixels = record.pixels if is_same else pixel_digest(path)
    return record.but(paths=paths, file=Fingerprint.of(path), pixels=pixels)


def tied(records: Sequence[Record], rows: Sequence[Row], turn: int) -> list[Record]:
    """Each at the path where its photo is now. `turn` is given to those that return."""
    by_name = {name_key(row.name): row.photo for row in rows}
    names = {row.photo: row.name for row in rows}

    @cache
    def by_size() -> dict[int, list[str]]:
        sizes = defaultdict(list)
        for photo in filter(os.path.isfile, names):
            sizes[os.path.getsize(photo)].append(photo)
        return sizes

    def likely(record: Record) -> list[str]:
        """A listed copy comes before a file that is no longer listed."""
        listed = by_name.get(name_key(record.name), "")
        return [record.path, listed] if record.path in names else [listed, record.path]

    def renamed(record: Record) -> list[str]:
        return by_size().get(record.file.size, []) if record.file else []

    result: dict[int, Record] = {}
    taken: set[str] = set()
    # Of two records that fit one file, the later decision has it.
    order = sorted(range(len(records)), key=lambda i: (records[i].displaced, -records[i].turn))
    for places in (likely, renamed):
        for i in (i for i in order if i not in result):
            record = records[i]
            free = (path for path in places(record) if path not in taken)
            if path := next((path for path in free if _is_at(record, path)), None):
                taken.add(path)
                record = record.but(displaced=False, turn=turn) if record.displaced else record
                result[i] = pinned(record, path).but(name=names.get(path, record.name))
    for i in (i for i in order if i not in result):  # its photo has gone, or has been replaced
        record = records[i]
        path = record.path or by_name.get(name_key(record.name), "")
        displaced = record.displaced or path in taken or os.path.isfile(path)
        paths = record.paths or ((path,) if path else ())
        result[i] = record.but(paths=paths, displaced=displaced)
        taken.add(path)
    return [result[i] for i in range(len(records))]


def has_changed(record: Record) -> bool:
    """A quick look. `tied` tells what has become of its photo."""
    is_untouched = record.file and record.file.is_untouched(record.path)
    return os.path.isfile(record.path) and not is_untouched


def _is_at(record: Record, path: str) -> bool:
    if not os.path.isfile(path):
        return False
    if Known(record.path, record.file).may_be(path):
        return True
    return bool(record.pixels) and record.pixels == pixel_digest(path)
