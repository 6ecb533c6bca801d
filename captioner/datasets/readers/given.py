"""Captions that a person gives in a file, which review, a spreadsheet or another tool wrote."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from captioner.config import MAX_CHARACTERS
from captioner.datasets.dataset import Hints
from captioner.datasets.readers import columns, tables, workbook
from captioner.datasets.readers.caption_file import CaptionFile, naming
from captioner.datasets.readers.columns import Table, is_photo, plain, unguarded
from captioner.datasets.readers.delimited import from_delimited
from captioner.datasets.readers.locating import Locator
from captioner.datasets.readers.matching import Listed, Matcher, P
from captioner.errors import CaptionerError, UsageError
from captioner.formats import job_note, review

EXIFTOOL_COLUMN = "SourceFile"
NO_COLUMNS = "needs a column called image and one called caption"


@dataclass(frozen=True)
class GivenCaptions:
    path: Path
    rows: Sequence[Listed]  # those that have a caption
    starts: Sequence[Path]  # the folders that their names may start from, likeliest first

    def of(self, photos: Iterable[P]) -> dict[P, str]:
        """The caption of each of these photos that the file lists.

        Give all the photos in one call, as only then can namesakes be told apart.
        """
        return Matcher(self.path, self.rows, self.starts).captions(photos)


def read_given_captions(path: Path) -> GivenCaptions:
    """From CSV, TSV, JSON, JSON Lines or a workbook. Only the spaces round a caption are lost."""
    if os.path.isdir(path):
        raise CaptionerError(f"{path}: is a folder, and not a file of captions")
    file = CaptionFile(path)
    hints = Hints(image_column=EXIFTOOL_COLUMN if EXIFTOOL_COLUMN.encode() in file.head else None)
    with naming(path):
        rows = [row for table in _tables(file, hints) for row in _rows(table, hints)]
        if not rows:
            raise CaptionerError("holds no captions")
    real = path.resolve()
    starts = [real.parent, Path.cwd()]
    with suppress(CaptionerError, OSError):  # the file may have come without its hidden notes
        rows = _as_reviewed(rows, real)
    with suppress(CaptionerError, OSError):
        if folder := job_note.JobNote.load(job_note.note_path(real)).folder:
            starts.append(Path(folder))
        rows = _as_captioned(rows, real)
    return GivenCaptions(path, rows, starts)


def _tables(file: CaptionFile, hints: Hints) -> list[Table]:
    try:
        if (sheets := workbook.tables_in(file, hints)) is not None:
            return sheets
        if file.json:
            return [tables.by_name(file, hints) or tables.from_records(file.records)]
        table = from_delimited(file.text, hints, Locator(file.path.parent, None).has)
    except UsageError as error:
        if "--image-column" in str(error):  # a flag that only the commands for datasets have
            raise CaptionerError(NO_COLUMNS) from None
        raise
    rows = [(place, [unguarded(str(cell)) for cell in cells]) for place, cells in table.rows]
    return [Table(table.header, [*rows])]


def _rows(table: Table, hints: Hints) -> Iterator[Listed]:
    """Of `caption` and `caption_2`, only the first counts: to empty it is to give no caption."""
    if not (roles := columns.candidates(table.header, hints)):
        raise CaptionerError(NO_COLUMNS)
    photo_column = max(roles.photos, key=lambda column: _merit(table, column))
    caption_column = _caption_column(table.header, roles.captions)
    for place, cells in table.rows:
        name, texts = str(cells[photo_column]), columns.texts(cells[caption_column])
        if not texts:
            continue
        if not name or "\0" in name:
            raise CaptionerError(f"{place} has a caption, but names no photo")
        if len(texts[0]) > MAX_CHARACTERS:
            raise CaptionerError(f"{place}: a caption may have {MAX_CHARACTERS:,} characters")
        if texts[0].encode(errors="ignore").decode() != texts[0]:
            raise CaptionerError(f"{place}: its caption has half of a character")
        listed_as = cells[table.header.index("listed_as")] if "listed_as" in table.header else name
        yield Listed(name, texts[0], str(listed_as))


def _merit(table: Table, column: int) -> tuple[int, int]:
    """Files' names come before ids, and whole paths before names."""
    names = [str(cells[column]) for _, cells in table.rows[: tables.SAMPLE]]
    return sum(map(is_photo, names)), sum("/" in name or "\\" in name for name in names)


def _caption_column(header: Sequence[str], candidates: Sequence[int]) -> int:
    kinds = {plain(header[i]).rstrip("0123456789"): i for i in reversed(candidates)}
    if len(kinds) > 1 and "caption" not in kinds:
        names = " and ".join(repr(header[i]) for i in sorted(kinds.values()))
        raise CaptionerError(f"the columns {names} could each hold the captions; call one caption")
    return kinds.get("caption", candidates[0])


def _as_reviewed(rows: list[Listed], result: Path) -> list[Listed]:
    """A review's note says which picture each row of its result is of."""
    sheet = result.with_name(result.name.removesuffix(".reviewed.csv") + ".csv")
    if review.result_path(sheet) != result:
        return rows
    records = review.ReviewNote.load(review.note_path(sheet)).records
    records = sorted(records, key=lambda record: (not record.displaced, record.turn))
    by_name = {record.name: record for record in records}
    by_caption = {(record.name, text): record for record in records for text in record.captions}

    def with_content(row: Listed) -> Listed:
        record = by_caption.get((row.listed_as, row.caption)) or by_name.get(row.listed_as)
        return replace(row, file=record.file, pixels=record.pixels) if record else row

    return [*map(with_content, rows)]


def _as_captioned(rows: list[Listed], output: Path) -> list[Listed]:
    """A job's ledger says the same of its output. A photo that failed may since be mended."""
    ledger = job_note.read_ledger(output)
    files = {name: entry.file for name, entry in ledger.items() if entry.caption}
    return [replace(row, file=files.get(row.name)) for row in rows]
