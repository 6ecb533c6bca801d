"""The accepted captions, in a CSV file that is at every moment a dataset for `captioner train`."""

import os
from collections.abc import Sequence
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
        self._lines: list[Line] = []  # what the file holds
        self._stamp: tuple[int, int] | None = None
        self._read: tuple[list[Line], tuple[int, int] | None] = [], None
        self._text = cache(csv_row)  # all but one are as last time

    def changes(self) -> list[Line] | None:
        """Its lines, if another program has saved it since it was last `taken` or written."""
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
        return lines

    def taken(self) -> None:
        """Once the `changes` are safely in the record."""
        self._lines, self._stamp = self._read

    def write(self, records: Sequence[Record]) -> None:
        lines = [
            Line(record.path, record.decision.caption, record.name)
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

    def _stamp_now(self) -> tuple[int, int] | None:
        if not os.path.exists(self.path):
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def _foreign(self, why: str) -> CaptionerError:
        return CaptionerError(f"{self.path}: review would replace it, but {why}; mend or move it")


def _has(split: str, lines: Sequence[Line]) -> bool:
    return any(split_by_name(Path(line.image)) == split for line in lines)
