"""Text as spreadsheets, pandas and people save it, cut into a header and rows.

The `csv` module does the cutting, but no sniffer says how, as they go by the text's shape alone:
`csv.Sniffer` takes the commas of captions for separators, and clevercsv takes the quotes of some
valid files for text. We know more: what the columns are called, and which cells name real photos.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from captioner.datasets.dataset import Hints
from captioner.datasets.readers import columns
from captioner.datasets.readers.caption_file import TITLE_ROWS
from captioner.datasets.readers.columns import Table, is_photo, plain_header
from captioner.errors import CaptionerError
from captioner.files import MAX_TEXT_BYTES
from captioner.photos.finding import SUFFIXES

SEPARATORS = ",\t;|"
_SUFFIX = f"(?i:{'|'.join(map(re.escape, SUFFIXES))})"
# A photo's name and the spaces after it, on a line with no tab.
_SPACED = re.compile(rf"^(?!.*\t) *+(\S+#\d+|[^,;|\n]+?{_SUFFIX}(?:#\d+)?)[ \xa0]+", re.MULTILINE)


def from_delimited(text: str, hints: Hints, exists: Callable[[str], bool]) -> Table:
    """The separator is the one under which a header, or else a photo and a caption, comes first.

    `exists` says whether there is a photo of some name.
    """
    under = partial(table_under, hints=hints, exists=exists)
    top = list(islice(io.StringIO(text), TITLE_ROWS))
    for number, line in enumerate(top):
        for separator in SEPARATORS:
            cells = cells_of(line, separator)
            if columns.candidates(cells, hints):
                return under(text, separator, cells, skip=number + 1)
        if any(is_photo(cell) for s in SEPARATORS for cell in cells_of(line, s)):
            break  # the data has begun
    filled = [line for line in top if line.strip(SEPARATORS + " \n")]
    if not filled:
        raise CaptionerError("holds no captions")
    for separator in SEPARATORS:
        name, *rest = cells_of(filled[0], separator)
        if is_photo(name) and len(rest) == 1:
            text = _SPACED.sub("\\1\t", text) if separator == "\t" else text
            return under(text, separator, plain_header(hints), skip=0)
    # A token file with spaces for its tabs, perhaps under a header of two words.
    headed = len(words := filled[0].split()) == 2 and columns.candidates(words, hints)
    if any(map(_SPACED.match, filled[1:2] if headed else filled[:1])):
        skip = top.index(filled[0]) + 1 if headed else 0
        return under(_SPACED.sub("\\1\t", text), "\t", plain_header(hints), skip=skip)
    raise columns.not_found(max((cells_of(filled[0], s) for s in SEPARATORS), key=len))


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
    """The rows that follow the first `skip` lines, each as wide as the header."""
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

    pieces, done, start = [], 0, 0
    while cell := opening.search(text, start):
        closed = quoted.match(text, cell.start(1))
        if holds_rows(closed) if closed else lax:
            pieces += [text[done : cell.start()], '"', cell[1].replace('"', '""'), '"']
            done = start = cell.end()
        else:
            start = (closed or cell).end()
    return "".join([*pieces, text[done:]])


def _rows(text: str, separator: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line."""
    lines = islice(io.StringIO(text), skip, None)
    # In `a.jpg, "A dog"` the space is layout; in `a.jpg,A dog, running` it is the caption's.
    first = next((line for line in islice(io.StringIO(text), skip, None) if line.strip()), "")
    spaced = first.partition(separator)[2].startswith(" ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    line = skip + 1
    # The limit is the whole program's. The checks name a caption that is too long.
    former_limit = csv.field_size_limit(MAX_TEXT_BYTES)
    try:
        for cells in reader:
            yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise CaptionerError(f"line {line}: a quote is not closed, or stray ({error})") from None
    finally:
        csv.field_size_limit(former_limit)
