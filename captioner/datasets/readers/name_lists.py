"""The names to add to a word bank: one a line, or a table of names and their kinds."""

import csv
import io
import re
from pathlib import Path

from captioner import files
from captioner.datasets.readers.caption_file import TITLE_ROWS, unfenced
from captioner.datasets.readers.columns import plain
from captioner.errors import CaptionerError

NAME = re.compile(r"(name|word|term|label)s?")
KIND = re.compile(r"kinds?|types?|category")
_NUMBERING = re.compile(r"\d+[.)]\s+")
_SEPARATOR = re.compile(r"[\t;|]|,(?!\d{3}\b)")  # but not the comma of 1,000


def read_names(path: Path) -> list[str]:
    """Each as `name`, or as `name = kind`."""
    text = unfenced(files.read_text(path))
    if text.lstrip().startswith(("[", "{")):
        raise CaptionerError(f"{path}: looks like JSON; give one name on each line")
    try:
        rows = _rows(text)
    except csv.Error as error:
        raise CaptionerError(f"{path}: a quote is not closed, or stray ({error})") from None
    top = next((i for i, (_, row) in enumerate(rows[:TITLE_ROWS]) if _is_header(row, i)), None)
    header = ["name", "kind"] if top is None else rows[top][1]
    names = []
    for number, row in rows if top is None else rows[top:]:
        if row == header:  # files that were joined repeat theirs
            continue
        if len(row) > len(header):
            raise CaptionerError(f"{path}: line {number} has more than a name and its kind")
        name, kind = (_cell(row, header, column) for column in (NAME, KIND))
        name = name[numbering.end() :] if (numbering := _NUMBERING.match(name)) else name
        names.append(f"{name} = {kind}" if kind else name)
    return names


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """Those that are neither empty nor comments, each with the number of its line."""
    text = re.sub(r"(?m)^ *(#|//|sep=).*", "", text)
    marks = _SEPARATOR.findall(re.sub(r'"[^"]*"', "", text))
    separator = max("\t;|,", key=marks.count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows


def _is_header(row: list[str], place: int) -> bool:
    """Further down, a lone "label" is a name."""
    return bool(_cell(row, row, NAME) and (place == 0 or _cell(row, row, KIND)))


def _cell(row: list[str], header: list[str], column: re.Pattern[str]) -> str:
    cells = zip(header, row, strict=False)
    return next((cell for name, cell in cells if column.fullmatch(plain(name))), "")
