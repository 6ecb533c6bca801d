"""Text as spreadsheets, pandas and people save it, cut into a header and rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from captioner.datasets.dataset import Hints
from captioner.datasets.readers import columns
from captioner.datasets.readers.caption_file import TITLE_ROWS
from captioner.errors import CaptionerError
from captioner.files import MAX_TEXT_BYTES
from captioner.photos.finding import SUFFIXES

SEPARATORS = ",\t;|"
_SUFFIX = f"(?i:{'|'.join(map(re.escape, SUFFIXES))})"
# A photo's name and the spaces after it, on a line with no tab.
_SPACED = re.compile(rf"^(?!.*\t) *+(\S+#\d+|[^,;|\n]+?{_SUFFIX}(?:#\d+)?)[ \xa0]+", re.MULTILINE)

Cell = str | list[str]  # JSON may give a photo's captions as a list


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[str, Sequence[Cell]]]  # each with its place, such as "line 7"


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

    return Table(header, [(at, [cell(record.get(k)) for k in header]) for at, record in records])


def from_delimited(text: str, hints: Hints, exists: Callable[[str], bool]) -> Table:
    """The separator is the one under which a header, or else a photo and a caption, comes first.

    `exists` says whether there is a photo of some name.
    """
    top = list(islice(io.StringIO(text), TITLE_ROWS))
    for number, line in enumerate(top):
        for separator in SEPARATORS:
            cells = cells_of(line, separator)
            if columns.candidates(cells, hints):
                return table_under(text, separator, cells, number + 1, hints, exists)
        if any(is_photo(cell) for s in SEPARATORS for cell in cells_of(line, s)):
            break  # the data has begun
    filled = [line for line in top if line.strip(SEPARATORS + " \n")]
    if not filled:
        raise CaptionerError("holds no captions")
    for separator in SEPARATORS:
        name, *rest = cells_of(filled[0], separator)
        if is_photo(name) and len(rest) == 1:
            text = _SPACED.sub("\\1\t", text) if separator == "\t" else text
            return table_under(text, separator, plain_header(hints), 0, hints, exists)
    # A token file with spaces for its tabs, perhaps under a header of two words.
    headed = len(words := filled[0].split()) == 2 and columns.candidates(words, hints)
    if any(map(_SPACED.match, filled[1:2] if headed else filled[:1])):
        skip = top.index(filled[0]) + 1 if headed else 0
        return table_under(
            _SPACED.sub("\\1\t", text), "\t", plain_header(hints), skip, hints, exists
        )
    raise columns.not_found(max((cells_of(filled[0], s) for s in SEPARATORS), key=len))


def plain_header(hints: Hints) -> list[str]:
    """For rows of a photo and a caption that come with none."""
    return [hints.image_column or "image", hints.caption_column or "caption"]


def is_photo(cell: str) -> bool:
    """Flickr8k's token file numbers a photo's captions: `dog.jpg#0`."""
    return re.sub(r"#\d+$", "", cell).lower().endswith(SUFFIXES)


def cells_of(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells] or [""]


def table_under(
    text: str,
    separator: str,
    header: list[str],
    skip: int,
    hints: Hints,
    exists: Callable[[str], bool],
) -> Table:
    while not header[-1]:
        header = header[:-1]
    rows = _rows(_quote_plain_cells(text, separator, len(header), exists), separator, skip)

    photos = columns.of_photos(header, hints)
    captions = [i for i in columns.of_captions(header, hints) if i not in photos]
    last_is_caption = captions == [len(header) - 1]

    table = Table(header, [])
    for line, cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
        if len(cells) > len(header):
            if not last_is_caption:
                raise CaptionerError(
                    f"line {line} has more cells than the header; quote its caption"
                )
            cells[len(header) - 1 :] = [separator.join(cells[len(header) - 1 :])]  # typed unquoted
        cells = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
        if any(cells) and cells != header:  # files that were joined repeat their header
            table.rows.append((f"line {line}", cells))
    return table


def _quote_plain_cells(text: str, separator: str, width: int, exists: Callable[[str], bool]) -> str:
    """Quote the cells that merely begin with a quote, so that they swallow no rows.

    Files with tabs or bars often quote nothing, so there a cell is quoted only if its closing quote
    ends it. With any separator, it is not quoted if other photos' rows lie between the quotes.
    """
    ends, lax = re.escape(separator) + "\n", separator not in ",;"
    opening = re.compile(rf'(?<![^{ends}]) *+("[^{ends}]*)')
    quoted = re.compile(rf'"((?:[^"]++|"")*+)"(?![^{ends}])')
    bare = not re.search(_SUFFIX, text[:10_000])  # the photos are named without their suffixes

    def holds_rows(span: re.Match[str]) -> bool:
        cells = [cell.strip() for cell in re.split(f"[{ends}]", span[1])]
        if lax and any(map(is_photo, cells[:-1])):
            return True
        if "\n" not in span[1]:
            return False
        first, last = text.rfind("\n", 0, span.start()) + 1, text.find("\n", span.end())
        lines = filter(str.strip, text[first : last if last > 0 else None].split("\n"))
        names = (cell for cell in cells[1:-1] if bare or is_photo(cell))
        return all(line.count(separator) >= width - 1 for line in lines) and any(map(exists, names))

    parts, done, start = [], 0, 0
    while cell := opening.search(text, start):
        closed = quoted.match(text, cell.start(1))
        if holds_rows(closed) if closed else lax:
            parts += [text[done : cell.start()], '"', cell[1].replace('"', '""'), '"']
            done = start = cell.end()
        else:
            start = (closed or cell).end()
    return "".join([*parts, text[done:]])


def _rows(text: str, separator: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line."""
    lines = islice(io.StringIO(text), skip, None)
    # In `a.jpg, "A dog"` the space is layout; in `a.jpg,A dog, running` it is the caption's.
    first = next((line for line in islice(io.StringIO(text), skip, None) if line.strip()), "")
    spaced = first.partition(separator)[2].startswith(" ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    line = skip + 1
    # The limit is the whole program's. The checks name a caption that is too long.
    theirs = csv.field_size_limit(MAX_TEXT_BYTES)
    try:
        for cells in reader:
            yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise CaptionerError(f"line {line}: a quote is not closed, or stray ({error})") from None
    finally:
        csv.field_size_limit(theirs)
