"""Finding the photos under a folder."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from captioner.errors import cause
from captioner.files import PathLike

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp"),
    *(".gif", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
)
RAW = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc"),
    *(".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl"),
    *(".sr2", ".srf", ".srw", ".x3f"),
)
DRAWINGS = (".svg", ".svgz")
# Files of these kinds often lie beside a photo of the same name, which was exported from them.
MASTERS = (*RAW, ".jxl", *DRAWINGS)
UNREADABLE = (
    *(".gpr", ".jxr", ".wdp", ".psd", ".psb", ".xcf", ".exr", ".hdr", ".tga", ".pcx", ".qoi"),
    ".dcm",
)
OVERLAY_MARK = "captioner overlay"  # near the start of each PNG, GIF and SVG that we draw
# Where file servers, systems and photo libraries keep thumbnails, snapshots and deleted files.
# It is matched against `parent/folder`.
_HOUSEKEEPING = re.compile(
    r""".*/( @eaDir | @__thumb | @Recycle | @Recently-Snapshot | \#recycle | \#snapshot | ~snapshot
           | \$RECYCLE\.BIN | RECYCLER | System\ Volume\ Information | lost\+found
           | __MACOSX | Network\ Trash\ Folder | .*\.lrdata )
      | .*\.(photoslibrary|photolibrary|aplibrary)/(resources|private|scopes|thumbnails|previews)
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Contents(NamedTuple):
    photos: list[Path]
    others: list[Path]


def survey(folder: Path) -> Contents:
    """Every file under a folder that is not hidden, in a stable order."""
    contents = Contents([], [])
    for path in sorted(_files(folder), key=lambda path: (path.parts[:-1], path.name)):
        (contents.photos if is_photo(path) else contents.others).append(path)
    return contents


def find_photos(folder: Path) -> list[Path]:
    """Every photo under a folder, in a stable order. It warns of those that it has to leave out."""
    photos, others = survey(folder)
    if unreadable := [path for path in others if path.suffix.lower() in UNREADABLE]:
        kinds = ", ".join(sorted({path.suffix.lower() for path in unreadable}))
        more = f" and {len(unreadable) - 1} more" * (len(unreadable) > 1)
        text = "left out %s%s: %s files cannot be read; export them as JPEG"
        log.warning(text, unreadable[0], more, kinds)
    return photos


def is_photo(path: Path) -> bool:
    """By its name, unless it is a picture that we drew of another photo."""
    if path.suffix in (".png", ".gif", ".svg"):
        return not re.search(OVERLAY_MARK.encode() + rb" [0-9a-f]{8}", _start(path))
    if path.suffix.lower() == ".raw":  # so are sounds and disks called. A camera's is like a TIFF.
        return _start(path).startswith((b"II", b"MM"))
    return path.suffix.lower() in SUFFIXES or is_master(path)


def is_master(path: PathLike) -> bool:
    return os.path.splitext(path)[1].lower() in MASTERS


def _start(path: Path) -> bytes:
    if os.path.isfile(path):  # and not a pipe
        with suppress(OSError), path.open("rb") as file:
            return file.read(2048)
    return b""


def _files(root: Path) -> Iterator[Path]:
    """Each folder is read once. Links wait until last, so that it is read under its own name."""
    waiting, seen = deque([root]), set(Path(os.path.realpath(root)).parents)
    while waiting:
        folder = waiting.popleft()
        if (real := Path(os.path.realpath(folder))) in seen:
            continue
        seen.add(real)
        for entry in _entries(folder):
            path = folder / entry.name
            if entry.is_symlink() and not os.path.exists(path):
                if path.suffix:
                    yield path  # if it is a photo, loading it says what is wrong
                else:
                    log.warning("left out %s: the link leads nowhere", path)
            elif not entry.is_dir():
                yield path
            elif _HOUSEKEEPING.fullmatch(f"{real.name}/{entry.name}"):
                continue
            elif not entry.is_symlink():
                waiting.appendleft(path)
            elif Path(os.path.realpath(path)) not in real.parents:  # or it is a loop
                waiting.append(path)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Those that are not hidden, by name."""
    try:
        with os.scandir(folder) as entries:
            shown = [entry for entry in entries if not entry.name.startswith(".")]
        return sorted(shown, key=lambda entry: entry.name)
    except OSError as error:
        log.warning("left out %s: %s", folder, cause(error))
        return []
