"""Finding the photos under a folder."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from captioner.errors import cause

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp"),
    *(".gif", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
)
UNREADABLE = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".rwl", ".sr2", ".srf", ".srw", ".x3f"),  # so far, cameras' RAW files
    *(".jxl", ".jxr", ".wdp", ".psd", ".psb", ".xcf", ".exr", ".hdr", ".tga", ".pcx", ".qoi"),
    ".dcm",
)
OVERLAY_MARK = "captioner overlay"  # near the start of each PNG and GIF that we draw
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


def find_photos(folder: Path) -> list[Path]:
    """Every photo under a folder, in a stable order. It warns of those that it has to leave out."""
    paths = sorted(_files(folder), key=lambda path: (path.parts[:-1], path.name))
    if unreadable := [path for path in paths if path.suffix.lower() in UNREADABLE]:
        kinds = ", ".join(sorted({path.suffix.lower() for path in unreadable}))
        more = f" and {len(unreadable) - 1} more" * (len(unreadable) > 1)
        text = "left out %s%s: %s files cannot be read; export them as JPEG"
        log.warning(text, unreadable[0], more, kinds)
    return [path for path in paths if is_photo(path)]


def is_photo(path: Path) -> bool:
    """By its name, unless it is a picture that we drew of another photo."""
    if path.suffix in (".png", ".gif") and os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return not re.search(OVERLAY_MARK.encode() + rb" [0-9a-f]{8}", file.read(2048))
    return path.suffix.lower() in SUFFIXES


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
