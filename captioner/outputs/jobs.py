"""The --output file of a captioning job, which a killed job resumes.

Rows are appended a batch at a time. A hidden note beside the file then records which photos are
done, and under which settings. The user may edit and reorder the rows: a job only ever appends.
"""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from captioner import files
from captioner.errors import CaptionerError, UsageError, cause
from captioner.formats.job_note import JobNote
from captioner.formats.paths import DEFAULT, EARLIER_BEST, bundled, file_digest
from captioner.outputs.rows import key, survey

log = logging.getLogger(__name__)


def model_to_resume(path: Path) -> str | None:
    """The bundled model that the job in this file began with, by the name that it had then."""
    if not (path.exists() and _note(path).exists()):
        return None
    digest = JobNote.load(_note(path)).settings.get("checkpoint")
    for name in bundled():
        if file_digest(name) == digest:
            return DEFAULT if name == EARLIER_BEST else name
    raise UsageError(f"{path}: cannot resume: give the --checkpoint that it began with")


def _note(path: Path) -> Path:
    return path.with_name(f".{path.name}.job")


def _is_upgrade(before: object, now: object) -> bool:
    """Whether these digests are of the earlier `best` and of today's."""
    return before != now and (before, now) == (file_digest(EARLIER_BEST), file_digest(DEFAULT))


class Job:
    def __init__(
        self, path: Path, images: Sequence[str], settings: Mapping[str, Any], header: str = ""
    ) -> None:
        """A CSV file has a `header`, and JSON Lines has none."""
        self.path, self.images, self.settings, self.header = path, images, settings, header
        self.note = _note(path)
        self.done, self.failed = 0, False
        self._names = hashlib.sha256()  # of the photos that are done
        self._written: Counter[str] = Counter()  # rows that the file has of photos that are not
        self._repair: tuple[int, str] | None = (0, header)  # the bytes to keep, and what follows

    @contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Decide where to start. Nothing is written until `append`."""
        with files.claimed(self.path, self.path.with_name(f".{self.path.name}.lock")):
            if resume and self.path.exists() and self.note.exists():
                self._restore()
            elif self.path.exists() and not overwrite:
                advice = "--resume or " if self.note.exists() else ""
                raise UsageError(f"{self.path}: already exists; add {advice}--overwrite")
            yield

    def append(self, rows: Sequence[str], failed: bool) -> None:
        """The next photos' rows."""
        text = ""
        for image, row in zip(self.images[self.done : self.done + len(rows)], rows, strict=True):
            self._written[key(image)] -= 1
            text += row * (self._written[key(image)] < 0)
        self._written = +self._written
        try:
            if self._repair:
                self._begin(*self._repair)
            self._add(text)
        except OSError as error:
            raise CaptionerError(
                f"{self.path}: cannot write it ({cause(error)}); --resume goes on from here"
            ) from None
        self._advance(len(rows))
        self.failed |= failed
        self._write_note()

    def _begin(self, size: int, text: str) -> None:
        if self.path.exists():
            os.truncate(self.path, size)
        self._write_note()  # before the file, so that a file without a note is never ours
        self._add(text)
        self._repair = None

    def _add(self, text: str) -> None:
        with self.path.open("ab") as file:
            size = file.tell()
            try:
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
                os.fsync(file.fileno())
            except OSError:  # a full disk leaves no half row
                with suppress(OSError):
                    file.close()
                os.truncate(self.path, size)
                raise

    def _advance(self, photos: int) -> None:
        for name in self.images[self.done : self.done + photos]:
            self._names.update(os.fsencode(name) + b"\0")
        self.done += photos

    def _write_note(self) -> None:
        JobNote(
            settings=dict(self.settings),
            photos=self.done,
            names_sha256=self._names.hexdigest(),
            bytes=self.path.stat().st_size if self.path.exists() else 0,
            failed=self.failed,
        ).save(self.note)

    def _restore(self) -> None:
        note = JobNote.load(self.note)
        self._advance(note.photos)
        self.failed = note.failed
        # An older note lacks the settings that came later, which were all off.
        before = {name: None if now else now for name, now in self.settings.items()} | note.settings
        if upgraded := _is_upgrade(before.get("checkpoint"), self.settings.get("checkpoint")):
            del before["checkpoint"]
        changes = [
            f"{name} was {value}, is now {self.settings.get(name)}"
            for name, value in before.items()
            if value != self.settings.get(name)
        ]
        if self._names.hexdigest() != note.names_sha256:
            changes.append(f"the first {self.done} photos are not those that it lists")
        if changes:
            raise UsageError(f"{self.path}: cannot resume: {'; '.join(changes)}")
        try:
            self._written, self._repair = survey(self.path, self.header, self.images[self.done :])
            for image in self.images[: self.done]:
                self._written[key(image)] -= 1
                if self._written[key(image)] < 0:
                    raise ValueError(f"the row of {image} has been cut or deleted")
        except ValueError as error:
            advice = "undo that edit, or start again with --overwrite"
            raise UsageError(f"{self.path}: cannot resume: {error}; {advice}") from None
        if upgraded and self.done < len(self.images):
            text = "%s: began with the model that is now %s, and goes on with the new %s"
            log.warning(text, self.path, EARLIER_BEST, DEFAULT)
