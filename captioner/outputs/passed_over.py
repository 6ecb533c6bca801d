"""The end of a run over folders: how many of their files were no photos, and what they were."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from captioner.errors import counted
from captioner.formats import job_note
from captioner.photos.finding import OVERLAY_MARK, UNREADABLE, Contents
from captioner.visual.page import MARK

log = logging.getLogger(__name__)

VIDEOS = (
    *(".3gp", ".avi", ".braw", ".flv", ".insv", ".lrv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".r3d", ".webm", ".wmv"),
)
SOUNDS = (".aac", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav", ".wma")
DOCUMENTS = (".doc", ".docx", ".htm", ".html", ".md", ".odt", ".pdf", ".pptx", ".txt", ".xlsx")
KINDS = {  # by what one of them is called
    "video": VIDEOS,
    "unreadable picture": (*UNREADABLE, ".raw", ".ico", ".eps", ".ai"),
    "sound file": SOUNDS,
    "document": DOCUMENTS,
}
OTHER = "other file"
SIDECARS = (".xmp", ".aae", ".acr", ".arp", ".caption", ".dop", ".on1", ".pp3", ".thm")
SIDECARS_BY_NAME = (".txt", ".json")  # these are sidecars only beside a photo of their name
HIDDEN_ON_WINDOWS = ("thumbs.db", "desktop.ini")
MAX_SUFFIXES = 4  # that are named for each kind
ENDS = 1 << 16  # bytes at each end of a file, in which our mark would stand


def report_passed_over(folders: Iterable[Contents]) -> None:
    by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    for path in dict.fromkeys(path for folder in folders for path in _passed_over(folder)):
        suffix = path.suffix.lower()
        kind = next((kind for kind, suffixes in KINDS.items() if suffix in suffixes), OTHER)
        by_kind[kind][suffix or "no suffix"] += 1
    if by_kind:
        total = sum(suffixes.total() for suffixes in by_kind.values())
        kinds = (_listed(kind, by_kind[kind]) for kind in (*KINDS, OTHER) if kind in by_kind)
        log.info("passed over %s: %s", counted(total, "file"), ", ".join(kinds))


def _passed_over(folder: Contents) -> Iterator[Path]:
    names = {name for photo in folder.photos for name in (photo, photo.with_suffix(""))}
    for path in folder.others:
        suffix = path.suffix.lower()
        is_named_after_one = suffix in SIDECARS_BY_NAME and path.with_suffix("") in names
        is_sidecar = suffix in SIDECARS or is_named_after_one
        if not (is_sidecar or path.name.lower() in HIDDEN_ON_WINDOWS or _is_ours(path)):
            yield path


def _is_ours(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".jsonl"):
        return path.name.endswith(".reviewed.csv") or os.path.exists(job_note.note_path(path))
    if suffix in (".html", ".htm", ".pdf") and os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            start = file.read(ENDS)
            file.seek(max(0, path.stat().st_size - ENDS))
            return MARK.encode() in start or f"({OVERLAY_MARK} ".encode() in file.read()
    return suffix in (".png", ".gif", ".svg")  # only our overlays are no photos


def _listed(kind: str, suffixes: Counter[str]) -> str:
    commonest = [suffix for suffix, _ in suffixes.most_common(MAX_SUFFIXES)]
    more = " and more" * (len(suffixes) > MAX_SUFFIXES)
    return f"{counted(suffixes.total(), kind)} ({', '.join(commonest)}{more})"
