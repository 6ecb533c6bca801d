"""A review under way: its rows, what has been decided, and where the person is."""

import logging
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from captioner import files
from captioner.config import MAX_CHARACTERS
from captioner.errors import CaptionerError, refuse
from captioner.formats.job_note import lock_path
from captioner.formats.review import (
    UNDECIDED,
    Decision,
    Record,
    ReviewNote,
    Step,
    note_path,
    result_path,
)
from captioner.server.review.merging import merged
from captioner.server.review.result import ResultFile
from captioner.server.review.sheet import read_rows
from captioner.server.review.ties import has_changed, pinned, tied, whereabouts
from captioner.words.splitting import has_words, one_line

log = logging.getLogger(__name__)

MAX_UNDO = 100


class ConflictError(CaptionerError):
    """A change would replace a decision that its maker has not seen."""


class Review:
    """Each change is on disk when its method returns. The reviewed file is only ever read."""

    def __init__(self, path: Path, images: Path | None) -> None:
        self.path, self.result = path, ResultFile(result_path(path))
        self.notices: list[str] = []  # for the page, which empties the list
        self._note = ReviewNote.load(note_path(path))
        self._number: dict[str, int] = {}  # of each path's record
        self._take_in_result()
        folders, known = whereabouts(path, self._note)
        self.rows, self.folder = read_rows(path, images, folders, known)
        self._index = {row.photo: i for i, row in enumerate(self.rows)}
        self._named = {row.name: i for i, row in enumerate(self.rows)}
        self._tie(folder=str(self.folder))
        self._write_result()

    @classmethod
    @contextmanager
    def claimed(cls, path: Path, images: Path | None = None) -> Iterator["Review"]:
        """Under the lock of `caption --output`, which keeps out that command and other reviews."""
        if not os.path.isfile(path):
            raise CaptionerError(f"{path}: no such file")
        path = path.resolve() if path.is_symlink() else path
        with files.claimed(path, lock_path(path)):
            review = cls(path, images)
            try:
                yield review
            finally:
                review.refresh()  # so that training does not read a spreadsheet's older copy

    @property
    def place(self) -> int:
        place = self._named.get(self._note.place or "")
        return (self.undecided_after(-1) or 0) if place is None else place

    @property
    def turn(self) -> int:
        return self._note.turn

    @property
    def accepted(self) -> set[str]:
        return {record.name for record in self._listed() if record.decision.caption}

    @property
    def rejected(self) -> set[str]:
        return {record.name for record in self._listed() if record.decision.rejected}

    @property
    def disputed(self) -> set[str]:
        return {record.name for record in self._listed() if record.rivals}

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable())

    def delivery(self) -> str:
        """The command that sends the accepted captions on, from whichever folder it is run."""
        folders = {*filter(os.path.isdir, {os.path.dirname(row.photo) for row in self.rows})}
        try:
            shared = os.path.commonpath([*folders])
        except ValueError:  # on Windows, they may be on different drives
            shared = ""
        places = [shared] if Path(shared).name else sorted(folders)
        call = ["captioner", "caption", *places, "--from", str(self.result.path.absolute())]
        return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*call, "--xmp"])

    def decision(self, index: int) -> Decision:
        return self._record(index).decision

    def rivals(self, index: int) -> list[str]:
        """Captions that another program saved for this photo, and that did not replace ours."""
        return [*self._record(index).rivals]

    def earlier(self, index: int) -> list[str]:
        """Every caption that this photo has been accepted with, the first one first."""
        captions = self._record(index).captions
        return sorted(captions, key=captions.__getitem__)

    def displaced(self, index: int) -> list[str]:
        """The captions of earlier pictures at this photo's path, until it is decided."""
        if self.decision(index) != UNDECIDED:
            return []
        photo = self.rows[index].photo
        earlier = (old for old in self._note.records if old.displaced and old.path == photo)
        return [text for old in earlier for text in (old.decision.caption, *old.rivals) if text]

    def undecided_after(self, index: int) -> int | None:
        """Or in dispute. Past the last row, it goes round to those that were skipped."""
        count = len(self.rows)
        onward = ((index + step) % count for step in range(1, count + 1))
        return next((i for i in onward if self.decision(i) == UNDECIDED or self.rivals(i)), None)

    def refresh(self) -> None:
        """Bring the record and the result into agreement. A failure only gives a notice."""
        try:
            self._take_in_result()
        except CaptionerError as error:
            return self._tell(str(error))
        self._write_result()

    def go(self, index: int) -> None:
        self._look(index)
        self._save(place=self.rows[index].name)

    def decide(
        self,
        index: int,
        decision: Decision,
        shown: Decision | None = None,
        onward: int | None = None,
    ) -> None:
        """Also moves `onward`, or to the next undecided photo.

        `shown` is what its maker saw it replace.
        """
        decision = _checked(decision)
        self._look(index)
        row, record = self.rows[index], self._record(index)
        if shown is not None and record.decision not in (shown, decision):
            self.go(index)
            now = f"{row.name} was changed elsewhere, and is now {_in_words(record.decision)}"
            raise ConflictError(f"{now}. Decide again to replace that.")
        number = self._number.get(row.photo, len(self._note.records))
        if os.path.isfile(row.photo):
            record = pinned(record, row.photo)
        history = [*self._note.history, Step(number, record.decision)]
        if onward is None:
            onward = self.undecided_after(index)
        self._apply(
            number, record.but(rivals=()), decision, history, index if onward is None else onward
        )

    def undo(self, turn: int | None = None) -> Decision:
        """Returns the decision that it takes back. `turn` is the last that its maker saw."""
        self._take_in_result()
        if turn not in (None, self.turn):
            raise ConflictError("the last decision was made elsewhere. Undo again to take it back.")
        refuse([(not self.can_undo, "there is nothing to undo")])
        history = [*self._note.history]
        number, before = history.pop(self._undoable()[-1])
        record = self._note.records[number]
        self._apply(number, record, before, history, self._index[record.path])
        return record.decision

    def _record(self, index: int) -> Record:
        row = self.rows[index]
        if (number := self._number.get(row.photo)) is None:
            return Record(name=row.name, paths=(row.photo,))
        return self._note.records[number]

    def _listed(self) -> Iterator[Record]:
        return (self._note.records[i] for path, i in self._number.items() if path in self._index)

    def _undoable(self) -> list[int]:
        records = (self._note.records[step.record] for step in self._note.history)
        return [
            i
            for i, record in enumerate(records)
            if record.path in self._index and not record.displaced
        ]

    def _apply(
        self, number: int, record: Record, decision: Decision, history: list[Step], place: int
    ) -> None:
        turn, records = self.turn + 1, [*self._note.records]
        captions = ({decision.caption: turn} if decision.caption else {}) | record.captions
        records[number : number + 1] = [record.but(decision=decision, turn=turn, captions=captions)]
        name = self.rows[place].name
        self._save(records=records, history=history[-MAX_UNDO:], turn=turn, place=name)
        self._write_result()
        files.flush_folder(self.path.parent)

    def _look(self, index: int) -> None:
        """At what other programs have done to the result, and to this photo."""
        self._take_in_result()
        if self.rows[index].photo in self._number and has_changed(self._record(index)):
            self._tie()
        self._write_result()

    def _tie(self, **changes: object) -> None:
        before, turn = self._note.records, self.turn + 1
        records = tied(before, self.rows, turn)
        self._save(records=records, turn=turn, **changes)
        for old, new in zip(before, records, strict=True):
            if new.displaced and new.decision.caption and not old.displaced:
                self._tell(f"{new.path}: is another picture now, so it needs a new decision")

    def _take_in_result(self) -> None:
        if (lines := self.result.changes()) is None:
            return
        records, steps, overruled = merged(self._note.records, lines)
        if records != self._note.records:
            history = [*self._note.history, *steps][-MAX_UNDO:]
            self._save(records=records, history=history, turn=self.turn + 1)
        self.result.taken()
        if overruled:
            self._tell(
                f"{self.result.path}: was saved from what may be an older copy, which conflicts "
                f"with {overruled} of the decisions; those decisions stand"
            )

    def _write_result(self) -> None:
        """Decisions are safe in the note, so a spreadsheet that locks the result stops nothing."""
        try:
            self.result.write(self._note.records)
        except CaptionerError as error:
            self._tell(f"{error}; the decisions are saved, and it will get them when it can")

    def _tell(self, notice: str) -> None:
        if notice not in self.notices:
            log.warning("%s", notice)
            self.notices.append(notice)

    def _save(self, **changes: object) -> None:
        note = self._note.model_copy(update=changes)
        note.save(note_path(self.path))
        self._note = note
        self._number = {
            record.path: i for i, record in enumerate(note.records) if not record.displaced
        }


def _in_words(decision: Decision) -> str:
    if decision.caption:
        return f"accepted as “{decision.caption}”"
    return "rejected" if decision.rejected else "undecided"


def _checked(decision: Decision) -> Decision:
    """With its caption on one line."""
    if decision.caption is None:
        refuse([(not decision.rejected, "a decision needs a caption or a rejection")])
        return decision
    caption = one_line(decision.caption)
    rules = (
        (decision.rejected, "a rejected photo takes no caption"),
        (len(caption) > MAX_CHARACTERS, f"a caption may have {MAX_CHARACTERS:,} characters"),
        (not has_words(caption), "a caption needs at least one word"),
    )
    refuse(rules)
    return Decision(caption=caption)
