"""Reading a job's output back, which a kill may have torn and its user may have edited."""

import csv
import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from captioner.datasets.readers.columns import unguarded
from captioner.outputs.records import csv_cell

# Our fields that hold text. A spreadsheet rewrites the others, though nobody has edited them.
_TEXTS = re.compile(r"caption(_\d+)?|error|keywords|alternatives")
_OTHERS = ("image", "log_prob", "confidence", "truncated", "words", "region", "kind")


class Content(NamedTuple):
    caption: str = ""
    digest: str = ""  # of our fields in which a person may have typed
    failed: bool = False


class Row(NamedTuple):
    text: str
    image: str | None  # None unless it is a whole row of ours
    content: Content = Content()


class Ending(NamedTuple):
    """How to end a file so that more rows can follow."""

    keep: int  # bytes
    then: str


def read(file: IO[bytes], header: str) -> Iterator[Row]:
    """Their texts make up the whole file. A CSV file has a `header`, and JSON Lines has none."""
    return _csv_rows(file, header) if header else map(_json_row, _lines(file))


def content(text: str, header: str) -> Content:
    """Of one row, as it would be read back."""
    *_, row = read(io.BytesIO((header + text).encode(errors="backslashreplace")), header)
    return row.content


def renewed(old: str, new: str, header: str) -> str:
    """The new row, with any columns or fields that its user added to the old one."""
    if not header:
        fields = json.loads(old.removeprefix("\ufeff"))
        added = {name: value for name, value in fields.items() if not _is_ours(name)}
        return json.dumps(json.loads(new) | added) + "\n"
    (ours,), (theirs,) = (csv.reader([text]) for text in (new, old))
    row = io.StringIO()
    csv.writer(row).writerow(ours + theirs[len(ours) :])
    return row.getvalue()


def _is_ours(field: str) -> bool:
    return field in _OTHERS or bool(_TEXTS.fullmatch(field))


def name_key(image: str) -> str:
    """The same for a photo's name, and for its cell with or without the guarding apostrophe."""
    return csv_cell(image).encode(errors="backslashreplace").decode().lstrip("'")


def survey(
    path: Path, header: str, waiting: Sequence[str]
) -> tuple[dict[str, list[Content]], Ending]:
    """Each photo's rows, and how to end the file.

    Only the torn start of a row for one of the `waiting` photos is not kept. Raises ValueError
    if more rows would not fit with those in the file.
    """
    by_photo = defaultdict(list)
    size, last = 0, Row("\n", None)
    with path.open("rb") as file:
        for last in read(file, header):
            size += len(last.text.encode())
            if last.image:
                by_photo[name_key(last.image)].append(last.content)
    text = last.text
    if last.image is None and not text.endswith("\n") and _is_torn(text, header, waiting):
        size, text = size - len(text.encode()), "\n"
    elif header and text.count('"') % 2:
        raise ValueError("a quotation mark is not closed")
    if not size:
        return dict(by_photo), Ending(0, header)
    line_end = "\r\n" if header and not text.endswith("\r") else "\n"
    return dict(by_photo), Ending(size, "" if text.endswith("\n") else line_end)


def _is_torn(text: str, header: str, waiting: Sequence[str]) -> bool:
    if header and (header.startswith(text) or (text.count('"') % 2 and "\n" not in text)):
        return True
    said = text.replace('"', "").lstrip("'") if header else text
    starts = (
        name_key(image).replace('"', "") + "," if header else json.dumps({"image": image})[:-1]
        for image in waiting
    )
    return any(start.startswith(said) or said.startswith(start) for start in starts)


def _lines(file: IO[bytes]) -> Iterator[str]:
    for number, line in enumerate(file, 1):
        try:
            yield line.decode()
        except UnicodeError as error:
            if error.args[-1] != "unexpected end of data":
                raise ValueError(f"line {number} is not UTF-8") from None
            yield line.decode(errors="ignore")  # torn within a letter


def _json_row(line: str) -> Row:
    try:
        fields = json.loads(line.removeprefix("\ufeff"))
        image = fields["image"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return Row(line, None)
    return Row(line, image if isinstance(image, str) else None, _content(fields))


def _content(fields: dict[str, Any]) -> Content:
    typed = {name: value for name, value in fields.items() if value and _TEXTS.fullmatch(name)}
    digest = hashlib.sha256(json.dumps(typed, sort_keys=True).encode()).hexdigest()[:12]
    caption = str(fields.get("caption") or "").strip()
    return Content(caption, digest, not caption and "error" in typed)


def _csv_rows(file: IO[bytes], header: str) -> Iterator[Row]:
    columns, taken = header.removeprefix("\ufeff").strip().split(","), []

    def lines() -> Iterator[str]:
        for line in _lines(file):
            taken.append(line)
            yield line.removeprefix("\ufeff")

    try:
        for number, cells in enumerate(csv.reader(lines())):
            text = "".join(taken)
            taken.clear()
            if not number and cells[: len(columns)] != columns and not header.startswith(text):
                raise ValueError(f"its first line is not {','.join(columns)}")
            whole = number and len(cells) >= len(columns) and not text.count('"') % 2
            fields = dict(zip(columns, map(unguarded, cells), strict=False))
            yield Row(text, cells[0] if whole else None, _content(fields))
    except csv.Error:
        raise ValueError("it is no longer plain CSV") from None
