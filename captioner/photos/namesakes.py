"""Whose XMP sidecar a file is. `dog.xmp` may be of `dog.jpg`, or of a namesake like `dog.nef`."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from captioner.files import PathLike
from captioner.photos.finding import DRAWINGS, RAW, SUFFIXES, UNREADABLE, is_photo

MAX_SIDECAR_BYTES = 64 << 20
# Who has the first claim to `dog.xmp`. Lightroom keeps it for a RAW file, but writes into a DNG.
_CLAIMS = ({*RAW} - {".dng"}, {".dng"}, {*UNREADABLE}, {*SUFFIXES, ".jxl"})
_SPELLINGS = {"jpeg": "jpg", "tiff": "tif", "heif": "heic"}


class SidecarName(NamedTuple):
    photo: str
    stem: str  # all that comes before `.xmp`

    @property
    def paths(self) -> tuple[str, str]:
        return f"{self.stem}.xmp", f"{self.stem}.XMP"

    @property
    def is_short(self) -> bool:
        return self.stem != self.photo

    def is_the_photos(self, for_extension: str, has_rival: Callable[[Path], bool]) -> bool:
        """A sidecar may state the extension of its photo. If it does not, its name has to tell."""
        if for_extension:
            return _kind(for_extension) == _kind(os.path.splitext(self.photo)[1])
        return not (self.is_short and has_rival(Path(self.photo)))


def sidecar_names(photo: PathLike) -> tuple[SidecarName, SidecarName]:
    """`dog.jpg.xmp`, which darktable and digiKam read, then `dog.xmp`, as Adobe's programs do."""
    path = os.fspath(photo)
    return SidecarName(path, path), SidecarName(path, os.path.splitext(path)[0])


def _kind(extension: str) -> str:
    kind = extension.strip(". ").lower()
    return _SPELLINGS.get(kind, kind)


def has_namesake(photo: Path) -> bool:
    """One with as good a claim. The loader sees one photo, and cannot afford to list its folder."""
    stem, suffix = os.path.splitext(photo)
    others = set[str]().union(*_CLAIMS[: _claim(photo) + 1]) - {suffix.lower()}
    return any(os.path.exists(stem + other) for other in (*others, *map(str.upper, others)))


class Namesakes:
    """The other pictures that `dog.xmp` could describe, whether or not they are being captioned."""

    def __init__(self) -> None:
        self._by_stem = cache(_by_stem)

    def of(self, photo: Path) -> list[Path]:
        same = self._by_stem(photo.parent).get(photo.stem.casefold(), [])
        others = (path for path in same if path != photo and path.suffix.lower() not in DRAWINGS)
        return [path for path in others if path.suffix.lower() in UNREADABLE or is_photo(path)]

    def outrank(self, photo: Path) -> bool:
        """Whether one of them comes before the photo. Those with the same claim go by name."""
        place = _claim(photo), photo
        others = self.of(photo)
        return any((_claim(path), path) < place or path.name == photo.stem for path in others)

    def contest(self, photo: Path) -> bool:
        """Whether a new `dog.xmp` would be taken for another's. A RAW file's JPEG has no say."""
        return self.outrank(photo) if photo.suffix.lower() in RAW else bool(self.of(photo))


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    """`dog.jpg` is also under its whole name, as `dog.jpg.png` must leave it `dog.jpg.xmp`."""
    paths = defaultdict(list)
    for name in next(os.walk(folder), ("", [], []))[2]:  # none if it cannot be listed
        for stem in {name, os.path.splitext(name)[0]}:
            paths[stem.casefold()].append(folder / name)
    return paths


def _claim(path: Path) -> int:
    """The lowest is the best."""
    suffix = path.suffix.lower()
    return next((rank for rank, kinds in enumerate(_CLAIMS) if suffix in kinds), len(_CLAIMS))
