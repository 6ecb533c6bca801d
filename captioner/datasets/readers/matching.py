"""Which photo a row of captions is for, though it may have moved, and has namesakes.

All of a file's names start from one folder, so a photo that has gone is never made up for by one
from elsewhere. If no such folder is found, a name stands for the one photo whose path ends with
it. Where the notes of a job or a review say what a photo held, its content has the last word.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from captioner.datasets.readers.locating import Locator, loose
from captioner.formats.note import Fingerprint
from captioner.formats.review import pixel_digest

log = logging.getLogger(__name__)

P = TypeVar("P", bound=str | Path)
Parts = tuple[str, ...]

REPEATED = "has several captions, and gets the first"
AMBIGUOUS = "could be any of several photos, so none gets its caption; name its folder too"
MOVED = "is in a folder that has gone, which is taken to have moved"
CHANGED = (
    "has changed since it was listed, so is left alone; "
    "to go by names alone, pass a copy of this file under another name"
)


@dataclass(frozen=True, eq=False)
class Listed:
    """A row of the file."""

    name: str
    caption: str
    listed_as: str  # the name by which a review's note knows it
    file: Fingerprint | None = None
    pixels: str = ""


class Matcher:
    def __init__(self, path: Path, rows: Sequence[Listed], starts: Sequence[Path]) -> None:
        self.path, self.rows, self.starts = path, rows, starts
        self._real, self._pixels = cache(os.path.realpath), cache(pixel_digest)
        self._notices: dict[str, list[str]] = defaultdict(list)  # each with the names it is true of

    def captions(self, photos: Iterable[P]) -> dict[P, str]:
        keys = {photo: self._key(str(photo)) for photo in photos}
        present = [*filter(os.path.isfile, dict.fromkeys(keys.values()))]
        places = self._places(present)
        settled = {row: place for row, place in places.items() if self._shows(row, place)}
        taken = {*settled.values()}
        lost = [row for row in self.rows if row.file and row not in settled]
        settled |= self._by_content(lost, [photo for photo in present if photo not in taken])

        captions: dict[str, str] = {}
        for row in (row for row in self.rows if row in settled):
            if captions.setdefault(settled[row], row.caption) != row.caption:
                self._notices[REPEATED].append(row.name)
        bare = {*present} - captions.keys()
        for row in (row for row in lost if places.get(row) in bare):
            self._notices[CHANGED].append(row.name)
        for notice, (name, *others) in self._notices.items():
            more = f" (and {len(others):,} more)" if others else ""
            log.warning("%s: %s%s %s", self.path, name, more, notice)
        return {photo: captions[key] for photo, key in keys.items() if key in captions}

    def _key(self, path: str) -> str:
        """One spelling of a path. A link to a photo is a photo of its own."""
        folder, name = os.path.split(path)
        return os.path.join(self._real(folder), name)

    def _shows(self, row: Listed, photo: str) -> bool:
        if not row.file or row.file.fits(photo):
            return True
        return bool(row.pixels) and os.path.isfile(photo) and row.pixels == self._pixels(photo)

    def _places(self, photos: Sequence[str]) -> dict[Listed, str]:
        """The file that each row's name leads to, which need not be one of the `photos`."""
        names = self._names()
        start = self._start(names)
        places: dict[Listed, str] = {}
        endings: dict[Parts, list[Listed]] = defaultdict(list)
        for row, name in names.items():
            is_whole = start or os.path.isabs(name)
            path = self._key(os.path.join(start, name)) if is_whole else name
            if is_whole and os.path.isfile(path):
                places[row] = path
            else:  # a whole path may still be spelt in another case, or lack its suffix
                endings[_ending(path)].append(row)
        taken, by_ending = {*places.values()}, _by_ending(photos, {*map(len, endings)})
        for ending in sorted(endings, key=len, reverse=True):
            free = [photo for photo in by_ending.get(ending, ()) if photo not in taken]
            rows = endings[ending]
            if len(free) == 1:
                places |= dict.fromkeys(rows, free[0])
                taken.add(free[0])
            elif free and not rows[0].file:
                self._notices[AMBIGUOUS].append(rows[0].name)
        return places

    def _names(self) -> dict[Listed, str]:
        """An absolute path into a folder that has gone is cut down to the part that has moved."""
        names = {row: row.name.replace("\\", "/") for row in self.rows}
        absolute = {row: _parts(name) for row, name in names.items() if _is_absolute(name)}
        if any(os.path.isdir(folder) for folder in {os.path.dirname(names[r]) for r in absolute}):
            return names
        levels = zip(*(parts[:-1] for parts in absolute.values()), strict=False)
        shared = len([*takewhile(lambda level: len({*level}) == 1, levels)])
        below = {row: "/".join(parts[shared:]) for row, parts in absolute.items()}
        beside = self.starts[0]
        if not any(os.path.isfile(beside / name) for name in below.values()):
            # Unless this file has moved in that folder, the folder must have kept its name.
            below = {row: "/".join(parts[max(shared - 1, 0) :]) for row, parts in absolute.items()}
        if unproven := [row.name for row in below if not row.file]:
            self._notices[MOVED] = unproven
        return names | below

    def _start(self, names: dict[Listed, str]) -> str:
        """The first folder that has any photo under its relative name, or ""."""
        relative = [(row, name) for row, name in names.items() if not os.path.isabs(name)]
        for folder in self.starts:
            locator = Locator(folder, None)
            there = ((row, name) for row, name in relative if locator.is_under(folder, name))
            if any(self._shows(row, os.path.join(folder, name)) for row, name in there):
                return str(folder)
        return ""

    def _by_content(self, rows: Sequence[Listed], photos: Sequence[str]) -> dict[Listed, str]:
        """Photos that have been moved or renamed. Only those that could fit are read."""
        files = {row: row.file for row in rows if row.file}
        sizes, digests = {f.size for f in files.values()}, {f.sha256 for f in files.values()}
        names = {_ending(row.name)[-1:] for row in rows if row.pixels}
        holders = defaultdict(list)
        for photo in photos if rows else ():
            file = Fingerprint.of(photo) if os.path.getsize(photo) in sizes else None
            if file and file.sha256 in digests:
                holders[file.sha256].append(photo)
            elif _ending(photo)[-1:] in names:  # a library may have rewritten its metadata
                holders[self._pixels(photo)].append(photo)
        holders.pop("", None)
        wanted = defaultdict(list)
        for row, was in files.items():
            wanted[was.sha256 if was.sha256 in holders else row.pixels].append(row)
        return {
            row: photo
            for digest, alike in wanted.items()
            for row, photo in _paired(alike, holders.get(digest, [])).items()
        }


def _paired(rows: Sequence[Listed], copies: Sequence[str]) -> dict[Listed, str]:
    """Copies of one picture go by as much of their paths as they have in common with a row."""
    endings = {row: _ending(row.name) for row in rows}
    pairs: dict[Listed, str] = {}
    for length in range(max(map(len, endings.values())), -1, -1):
        free: dict[Parts, list[str]] = defaultdict(list)
        for copy in sorted({*copies} - {*pairs.values()}, reverse=True):
            free[_ending(copy)[::-1][:length]].append(copy)
        for row in rows:
            if row not in pairs and (fitting := free.get(endings[row][::-1][:length])):
                pairs[row] = fitting.pop()
    return pairs


def _is_absolute(name: str) -> bool:
    return bool(PureWindowsPath(name).root)


def _parts(name: str) -> Parts:
    return tuple(part for part in re.split(r"[\\/]", name) if part not in ("", "."))


def _ending(name: str) -> Parts:
    """What a path that the name stands for ends with, on any system."""
    return tuple(loose(part) for part in _parts(name) if part != "..")


def _by_ending(photos: Sequence[str], lengths: set[int]) -> dict[Parts, list[str]]:
    """A photo also answers to its name without the suffix."""
    by_ending = defaultdict(list)
    for photo in photos if lengths else ():
        for parts in {_ending(photo), _ending(os.path.splitext(photo)[0])}:
            for length in lengths & {*range(1, len(parts) + 1)}:
                by_ending[parts[-length:]].append(photo)
    return by_ending
