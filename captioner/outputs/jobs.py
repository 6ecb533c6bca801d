"""The --output file of a captioning job, which a killed job resumes.

Rows are appended a batch at a time. Hidden files beside it record which photos are done, under
which settings, and what they were. The user may edit and reorder the rows: a job replaces only
those that are still as it wrote them.
"""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from captioner import files
from captioner.errors import CaptionerError, UsageError, cause
from captioner.formats.job_note import (
    Entry,
    JobNote,
    ledger_path,
    lock_path,
    note_path,
    read_ledger,
)
from captioner.formats.note import Fingerprint
from captioner.formats.paths import (
    BEST_1_ADVICE,
    BEST_1_FILE,
    DEFAULT,
    EARLIER_DEFAULTS,
    bundled,
    file_digest,
)
from captioner.outputs import rows
from captioner.outputs.rows import Content, Ending, name_key
from captioner.photos.finding import is_master

log = logging.getLogger(__name__)


def settings_to_resume(path: Path) -> dict[str, Any]:
    """Those of the job in this file, if it holds one."""
    is_job = path.exists() and note_path(path).exists()
    return JobNote.load(note_path(path)).settings if is_job else {}


def model_to_resume(path: Path) -> str | None:
    """The bundled model that the job in this file began with, by the name that it had then."""
    if (digest := settings_to_resume(path).get("checkpoint")) is None:
        return None
    if digest == BEST_1_FILE:
        raise _needs_best_1(path)
    if digest in EARLIER_DEFAULTS:
        return DEFAULT
    for name in bundled():
        if file_digest(name) == digest:
            return name
    raise UsageError(f"{path}: cannot resume: give the --checkpoint that it began with")


def _needs_best_1(path: Path) -> UsageError:
    return UsageError(f"{path}: cannot resume: it needs {BEST_1_ADVICE} as --checkpoint")


def _is_upgrade(before: object, now: object) -> bool:
    """Whether these digests are of an earlier `best` and of today's."""
    return before != now and before in EARLIER_DEFAULTS and now == file_digest(DEFAULT)


class Outcome(NamedTuple):
    image: str
    row: str
    wrote: Sequence[str] = ()  # which of the photo's own files
    confidence: float | None = None


class Job:
    def __init__(
        self, path: Path, images: Sequence[str], settings: Mapping[str, Any], header: str = ""
    ) -> None:
        """A CSV file has a `header`, and JSON Lines has none."""
        self.path, self.images, self.settings, self.header = path, images, settings, header
        self.note, self.ledger = note_path(path), ledger_path(path)
        self.done = 0
        self._names = hashlib.sha256()  # of the photos that are done
        self._written: Counter[str] = Counter()  # rows that the file has of photos that are not
        self._ending: Ending | None = Ending(0, header)  # until writing has begun
        self._rows: dict[str, list[Content]] = {}  # as they were found on resuming
        self._entries: dict[str, Entry] = {}  # and what the ledger then said
        self._changed: set[str] = set()  # photos that are no longer those of their rows
        self._files: dict[str, Fingerprint | None] = {}  # of the photos under way

    @contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Decide where to start. Nothing is written until `append` or `renew`."""
        with files.claimed(self.path, lock_path(self.path)):
            if resume and self.path.exists() and self.note.exists():
                self._restore()
            elif self.path.exists() and not overwrite:
                advice = "--resume or " if self.note.exists() else ""
                raise UsageError(f"{self.path}: already exists; add {advice}--overwrite")
            yield

    def unfinished(self, wanted: Collection[str]) -> list[str]:
        """Photos that have a row, but failed, have changed, or lack some `wanted` file."""
        return [
            image
            for image, entry in self._entries.items()
            if self._is_outdated(image) or not {*wanted} <= {*entry.wrote}
        ]

    def watched(self, images: Iterable[str]) -> Iterator[str]:
        """Notes what each file is before the model reads it, so that no later change is missed."""
        for image in images:
            self._files[image] = Fingerprint.of(image)
            yield image

    def standing_caption(self, image: str) -> str:
        """That of a row which stays as it is."""
        stays = image in self._entries and not self._is_outdated(image)
        return self._rows[name_key(image)][0].caption if stays else ""

    def outdated_caption(self, image: str) -> str:
        """What we said of the photo that had this name before."""
        return self._entries[image].caption if image in self._changed else ""

    def append(self, outcomes: Sequence[Outcome]) -> None:
        """Of the next photos."""
        new = []
        for outcome in outcomes:
            self._written[name_key(outcome.image)] -= 1
            if self._written[name_key(outcome.image)] < 0:
                new.append(outcome)
        self._written = +self._written  # drops the counts that are not positive
        with self._writing():
            _add(self.ledger, _lines(map(self._entry, new)))  # before the rows
            _add(self.path, "".join(outcome.row for outcome in new))
        self._advance(len(outcomes))
        self._write_note()

    def renew(self, outcomes: Sequence[Outcome]) -> None:
        """Of `unfinished` photos. Their outdated rows are replaced where they stand."""
        entries = []
        texts: dict[tuple[str, Content], str] = {}
        for outcome in outcomes:
            image, old, new = outcome.image, self._entries[outcome.image], self._entry(outcome)
            if not self._is_outdated(image):
                wrote = sorted({*old.wrote, *new.wrote})
                entries.append(old.model_copy(update={"wrote": wrote}))
                continue
            stored = self._rows[name_key(image)]
            ours = [row for row in stored if row.digest in (old.row, new.row) or _is_void(row, old)]
            texts |= {(name_key(image), row): outcome.row for row in ours if row.digest != new.row}
            if ours:
                entries.append(new)
            if new.caption and len(ours) < len(stored):
                text = "%s: has changed, but its row is kept, as it may have your edits; %s"
                log.warning(text, image, "empty its caption and error to get a new one")
        with self._writing():
            if texts:
                self._replace(texts)
            _add(self.ledger, _lines(entries))

    def _is_outdated(self, image: str) -> bool:
        return image in self._changed or any(row.failed for row in self._rows[name_key(image)])

    def _entry(self, outcome: Outcome) -> Entry:
        image, content = outcome.image, rows.content(outcome.row, self.header)
        file = self._files.pop(image, None) or Fingerprint.of(image)
        return Entry(
            image=image,
            file=file,
            row=content.digest,
            caption=content.caption,
            confidence=outcome.confidence,
            wrote=[*outcome.wrote],
        )

    def _replace(self, texts: Mapping[tuple[str, Content], str]) -> None:
        with (
            files.replacing(self.path.resolve()) as scratch,
            self.path.open("rb") as old,
            scratch.open("wb") as new,
        ):
            for row in rows.read(old, self.header):
                fresh = texts.get((name_key(row.image or ""), row.content))
                text = rows.renewed(row.text, fresh, self.header) if fresh else row.text
                new.write(text.encode(errors="backslashreplace"))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            if self._ending:
                self._begin(self._ending)
            yield
        except OSError as error:
            raise CaptionerError(
                f"{self.path}: cannot write it ({cause(error)}); --resume goes on from here"
            ) from None

    def _begin(self, ending: Ending) -> None:
        if self.path.exists():
            os.truncate(self.path, ending.keep)
        files.write(self.ledger, _lines(self._entries.values()))
        self._write_note()  # before the file, so that a file without a note is never ours
        _add(self.path, ending.then)
        self._ending = None

    def _advance(self, photos: int) -> None:
        for name in self.images[self.done : self.done + photos]:
            self._names.update(os.fsencode(name) + b"\0")
        self.done += photos

    def _write_note(self) -> None:
        JobNote(
            settings=dict(self.settings),
            photos=self.done,
            names_sha256=self._names.hexdigest(),
            folder=os.getcwd(),
        ).save(self.note)

    def _restore(self) -> None:
        note = JobNote.load(self.note)
        self._advance(note.photos)
        if self._names.hexdigest() != note.names_sha256:
            # Earlier releases left RAW, JPEG XL and SVG files out, so their jobs take those last.
            self.images = sorted(self.images, key=is_master)
            self.done, self._names = 0, hashlib.sha256()
            self._advance(note.photos)
        # An older note lacks the settings that came later, which were all off.
        before = {name: None if now else now for name, now in self.settings.items()} | note.settings
        began_with, model = before.get("checkpoint"), self.settings.get("checkpoint")
        if began_with == BEST_1_FILE and model != began_with:
            raise _needs_best_1(self.path)
        if upgraded := _is_upgrade(began_with, model):
            del before["checkpoint"]
        changes = [
            _change(name, value, self.settings.get(name))
            for name, value in before.items()
            if value != self.settings.get(name)
        ]
        if self._names.hexdigest() != note.names_sha256:
            changes.append(f"the first {self.done} photos are not those that it lists")
        if changes:
            raise UsageError(f"{self.path}: cannot resume: {'; '.join(changes)}")
        try:
            self._rows, self._ending = rows.survey(self.path, self.header, self.images[self.done :])
            self._written = Counter({name: len(stored) for name, stored in self._rows.items()})
            for image in self.images[: self.done]:
                self._written[name_key(image)] -= 1
                if self._written[name_key(image)] < 0:
                    raise ValueError(f"the row of {image} has been cut or deleted")
        except ValueError as error:
            advice = "undo that edit, or start again with --overwrite"
            raise UsageError(f"{self.path}: cannot resume: {error}; {advice}") from None
        self._recall()
        if upgraded and self.done < len(self.images):
            text = "%s: began with an earlier %s, and goes on with the new one"
            log.warning(text, self.path, DEFAULT)

    def _recall(self) -> None:
        """A row that the ledger lacks is taken to be of the photo as it is now."""
        ledger = read_ledger(self.path)
        for image in (image for image in self.images if name_key(image) in self._rows):
            entry = ledger.get(image) or Entry(image=image, file=Fingerprint.of(image))
            self._entries[image] = entry
            had_failed = entry.row and not entry.caption  # a caption typed since is for its repair
            can_tell = not had_failed and os.path.isfile(image)
            if can_tell and entry.file and not entry.file.fits(image):
                self._changed.add(image)


def _change(setting: str, before: object, now: object) -> str:
    if setting == "from_sha256":
        return "its captions came from another --from file, or that file has been edited"
    return f"{setting} was {before}, is now {now}"


def _is_void(row: Content, entry: Entry) -> bool:
    """Its caption has been emptied, or it is an error from before the ledger."""
    return not (row.caption or (row.failed and entry.row))


def _lines(entries: Iterable[Entry]) -> str:
    return "".join(entry.line() for entry in entries)


def _add(path: Path, text: str) -> None:
    with path.open("ab") as file:
        size = file.tell()
        try:
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        except OSError:  # a full disk leaves no half row
            with suppress(OSError):
                file.close()
            os.truncate(path, size)
            raise
