"""The accepted captions, in a CSV file that is at every moment a dataset for `captioner train`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from captioner import files
from captioner.datasets.dataset import split_by_name
from captioner.datasets.readers.columns import plain
from captioner.errors import CaptionerError
from captioner.formats.review import COLUMNS, Record
from captioner.outputs.records import csv_row
from captioner.server.review.sheet import read_table


class Line(NamedTuple):
    image: str
    caption: str
    listed_as: str


class ResultFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._folder = path.parent.resolve()
        self._lines: list[Line] = []  # what the file holds
        self._stamp: tuple[int, int] | None = None
        self._read: tuple[list[Line], tuple[int, int] | None] = [], None
        self._text = cache(csv_row)  # all but one are as last time
        self._portable = cache(self._relative)

    def changes(self) -> list[Line] | None:
        """Its lines with absolute paths, if it has been saved since it was `taken` or written."""
        if (stamp := self._stamp_now()) == self._stamp:
            return None
        if not stamp:  # deleting the file takes back no decision
            self._lines, self._stamp = [], None
            return None
        header, rows = read_table(self.path)
        if {*map(plain, header)} - {"split"} != {*map(plain, COLUMNS)}:
            raise self._foreign(f"its columns are not {', '.join(COLUMNS)}")
        lines = [Line(row["image"], row["caption"], row["listedas"]) for row in rows]
        photos = {(line.image, line.listed_as) for line in lines if line.listed_as}
        if len(photos) < len(lines):
            raise self._foreign("its rows do not each have a listed_as of their own")
        self._read = lines, stamp
        return [line._replace(image=self._absolute(line.image)) for line in lines]

    def taken(self) -> None:
        """Once the `changes` are safely in the record."""
        self._lines, self._stamp = self._read

    def write(self, records: Sequence[Record]) -> None:
        lines = [
            Line(self._portable(record.path), record.decision.caption, record.name)
            for record in records
            if record.decision.caption and not record.displaced
        ]
        if lines == self._lines:
            return
        rows = [COLUMNS, *map(list, lines)]
        if not all(_has(split, lines) for split in ("train", "val")):
            # So few photos that their names leave training without one of its two splits.
            splits = ["split", "train", "val", *["train"] * len(rows)]
            rows = [[*row, split] for row, split in zip(rows, splits, strict=False)]
        text = "\ufeff" + "".join(self._text(tuple(row)) for row in rows)
        files.write(self.path, text.encode(errors="backslashreplace"))
        self._lines, self._stamp = lines, self._stamp_now()

    def _relative(self, photo: str) -> str:
        """So that the file moves with its photos, unless they share no folder but a root."""
        with suppress(ValueError):
            if Path(os.path.commonpath([photo, self._folder])).name:
                path = Path(os.path.relpath(photo, self._folder)).as_posix()
                # A spreadsheet would run `=1.jpg`, and readers strip a leading space.
                return path if path[0].isalnum() or path[0] in "._" else f"./{path}"
        return photo

    def _absolute(self, image: str) -> str:
        return image and os.path.normpath(os.path.join(self._folder, image))

    def _stamp_now(self) -> tuple[int, int] | None:
        if not os.path.exists(self.path):
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def _foreign(self, why: str) -> CaptionerError:
        return CaptionerError(f"{self.path}: review would replace it, but {why}; mend or move it")


def _has(split: str, lines: Sequence[Line]) -> bool:
    return any(split_by_name(Path(line.image)) == split for line in lines)
