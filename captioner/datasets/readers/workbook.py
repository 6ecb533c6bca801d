"""Excel's workbooks. Each visible sheet that has photos and captions is a table."""

import logging
import warnings
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from captioner.datasets.dataset import SPLIT_NAMES, Dataset, Hints
from captioner.datasets.readers import columns, tables
from captioner.datasets.readers.caption_file import TITLE_ROWS, CaptionFile
from captioner.datasets.readers.columns import Table, is_photo, plain_header
from captioner.errors import CaptionerError, cause, missing_extra

log = logging.getLogger(__name__)

MAX_ROWS, MAX_COLUMNS = 1 << 20, 1024  # the first is Excel's own
MAX_GROWTH = 128 << 20  # in bytes, as it is unpacked

Rows = list[tuple[str, list[str]]]  # those that are not empty, each with its place


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    if (sheets := tables_in(file, hints)) is None:
        return None
    dataset = Dataset()
    for table in sheets:
        dataset.add(tables.from_table(table, "xlsx", file, hints))
    return dataset


def tables_in(file: CaptionFile, hints: Hints) -> list[Table] | None:
    """None unless the file is a workbook."""
    if not (file.head.startswith(b"PK\x03\x04") and _is_workbook(file.path)):
        return None
    if not find_spec("openpyxl"):
        raise missing_extra("a workbook", "datasets")
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and other parts that it skips
            sheets = {name: rows for name, rows in _sheets(file.path) if rows}
    except Exception as error:  # the zip, its codecs and the XML each have their own
        raise CaptionerError(f"cannot read the workbook ({cause(error)})") from None
    by_sheet = {
        name: table for name, rows in sheets.items() if (table := _table(name, rows, hints))
    }
    if sheets and not by_sheet:
        raise columns.not_found(next(iter(sheets.values()))[0][1])
    for name in sheets:
        if name not in by_sheet:
            log.warning("%s: the sheet %r has no photo and caption columns", file.path, name)
    return [*by_sheet.values()]


def _is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return path.suffix.lower() in (".xlsx", ".xlsm")  # a damaged one


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > path.stat().st_size + MAX_GROWTH:
            raise ValueError("it unpacks to over 128 MB more than its size; save it as CSV UTF-8")
    with path.open("rb") as file:  # given a path, it would insist on the suffix
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs write wrong ones
            rows: Rows = []
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                if number > MAX_ROWS:
                    raise ValueError(f"a sheet is past the limit of {MAX_ROWS:,} rows")
                if row and any(cells := [*map(_text, row[:MAX_COLUMNS])]):
                    rows.append((f"row {number} of {sheet.title!r}", cells))
            yield sheet.title, rows


def _text(value: object) -> str:
    """A photo may be called 12. Excel spells the carriage return of a line break `_x000D_`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).replace("_x000D_", "").strip()


def _table(sheet: str, rows: Rows, hints: Hints) -> Table | None:
    headed = (
        i for i, (_, cells) in enumerate(rows[:TITLE_ROWS]) if columns.candidates(cells, hints)
    )
    filled = [i for i, cell in enumerate(rows[0][1]) if cell]
    if (top := next(headed, None)) is not None:
        header = rows[top][1]
        rows = [row for row in rows[top:] if row[1] != header]
    elif len(filled) == 2 and is_photo(rows[0][1][filled[0]]):
        names = dict(zip(filled, plain_header(hints), strict=True))
        header = [names.get(i, "") for i in range(filled[1] + 1)]
    else:
        return None
    # A sheet called `train` gives its split, unless a column does.
    split, width = sheet if sheet.lower() in SPLIT_NAMES else "", len(header)
    padded = [(place, [*(cells + [""] * width)[:width], split]) for place, cells in rows]
    return Table([*header, "split"], [*padded])
