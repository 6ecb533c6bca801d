"""The hidden files beside a captioning job's output.

The note .FILE.job says how far the job has got. The ledger .FILE.photos has a line of JSON for
each photo, and only ever grows, as a job may have millions. Version 1 had no ledger.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from captioner.formats.note import Fingerprint, Note

VERSION = 2


class JobNote(Note):
    version: int = VERSION
    settings: dict[str, Any]  # all that decides a row
    photos: int
    names_sha256: str  # of those photos' paths
    folder: str | None = None  # where the paths start from

    @classmethod
    def load(cls, path: Path) -> "JobNote":
        return cls._read(path, "upgrade to resume", "start again with --overwrite")


class Entry(BaseModel):
    """What was done for a photo. Of several with one name, the last counts."""

    image: str
    file: Fingerprint | None
    row: str = ""  # a digest of the row as we wrote it, by which an edit shows
    caption: str = ""
    confidence: float | None = None  # of that caption, by which a review is ordered
    wrote: list[str] = []  # which of the photo's own files, such as "xmp"

    def line(self) -> str:
        """It starts with the line's end, and so never joins a line that a kill has torn."""
        return "\n" + json.dumps(self.model_dump())


def read_ledger(output: Path) -> dict[str, Entry]:
    entries = {}
    with suppress(FileNotFoundError), ledger_path(output).open("rb") as file:
        for line in file:
            with suppress(ValueError, RecursionError):
                entry = Entry.model_validate(json.loads(line))
                entries[entry.image] = entry
    return entries


def note_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.job")


def ledger_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.photos")


def lock_path(output: Path) -> Path:
    """A job and a review of its output both hold this."""
    return output.with_name(f".{output.name}.lock")
