"""What a review of FILE.csv leaves beside it.

The hidden note .FILE.csv.review is the record of every decision, and FILE.reviewed.csv is written
from it. In version 1, photos went by their names in FILE.csv, and only the result had the captions.
The result's paths start from its own folder. Older results, whose paths are absolute, still open.
"""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, model_validator

from captioner.errors import CaptionerError
from captioner.formats.note import Fingerprint, Note
from captioner.photos.loading import load_photo

VERSION = 2
# `train` takes no other of these for a photo or a caption. A few photos also need `split`.
COLUMNS = ["image", "caption", "listed_as"]
PIXELS = 256  # for its digest, a JPEG is decoded at the smallest scale that leaves so many a side


class Decision(BaseModel):
    """With neither field, the photo is undecided."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    caption: str | None = None
    rejected: bool = False


UNDECIDED = Decision()


class Record(BaseModel):
    """A photo that has been decided. A change to it is a changed copy."""

    model_config = ConfigDict(frozen=True)

    name: str  # in FILE.csv
    paths: tuple[str, ...] = ()  # everywhere that it has been, the present place last
    file: Fingerprint | None = None
    pixels: str = ""  # their digest, which outlives a change to the file's metadata
    displaced: bool = False  # another picture is at its path now
    decision: Decision = UNDECIDED
    turn: int = 0  # when it was last decided
    captions: dict[str, int] = {}  # each that it has had, and from which turn
    rivals: tuple[str, ...] = ()  # captions from the result that conflict with the decision

    @property
    def path(self) -> str:
        return self.paths[-1] if self.paths else ""

    def but(self, **changes: object) -> "Record":
        return self.model_copy(update=changes)


class Step(NamedTuple):
    record: int
    before: Decision


class ReviewNote(Note):
    version: int = VERSION
    folder: str | None = None  # where the photos' names start from
    place: str | None = None  # the name of the photo on the screen
    turn: int = 0  # how many changes there have been
    records: list[Record] = Field(default_factory=list)  # none is ever removed
    history: list[Step] = Field(default_factory=list)  # what undo takes back, latest last

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, note: dict[str, Any]) -> dict[str, Any]:
        """The records get their captions from the result, and their photos from FILE.csv."""
        if note.get("version") != 1:
            return note
        rejected, history = {*note.get("rejected", [])}, note.get("history", [])
        names = sorted(rejected | {name for name, _ in history})
        records = [
            Record(name=name, decision=Decision(rejected=name in rejected)) for name in names
        ]
        steps = [(names.index(name), before) for name, before in history]
        return note | {"version": VERSION, "records": records, "history": steps}

    @model_validator(mode="after")
    def _has_every_steps_record(self) -> "ReviewNote":
        if not all(0 <= step.record < len(self.records) for step in self.history):
            raise ValueError("a step has no record")
        return self

    @classmethod
    def load(cls, path: Path) -> "ReviewNote":
        advice = "delete it, which forgets the rejections and keeps the accepted captions"
        return cls._read(path, "upgrade to go on", advice, optional=True)


def pixel_digest(path: str) -> str:
    """From the bytes, so that a turn which a library notes in a sidecar changes nothing."""
    try:
        photo = load_photo(Path(path).read_bytes(), PIXELS)
    except (CaptionerError, OSError):
        return ""
    return hashlib.sha256(photo.tobytes()).hexdigest()[:32]


def result_path(captions: Path) -> Path:
    return captions.with_name(f"{captions.stem}.reviewed.csv")


def note_path(captions: Path) -> Path:
    return captions.with_name(f".{captions.name}.review")
