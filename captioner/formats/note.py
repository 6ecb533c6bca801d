"""What the notes of a job and a review share. Each says how far it has got, with which photos."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from captioner import files
from captioner.errors import CaptionerError, cause


class Note(BaseModel):
    """A hidden JSON file."""

    version: int  # each kind of note gives its newest as the default

    def save(self, path: Path) -> None:
        files.write(path, json.dumps(self.model_dump()))

    @classmethod
    def _read(cls, path: Path, if_newer: str, if_damaged: str, optional: bool = False) -> Self:
        """The texts tell the user what to do. An `optional` note that is missing is a blank one."""
        newest = cls.model_fields["version"].default
        try:
            note = json.loads(path.read_bytes())
            if note["version"] > newest:
                raise CaptionerError(f"{path}: begun by a newer captioner; {if_newer}")
            return cls(**note)
        except OSError as error:
            if optional and isinstance(error, FileNotFoundError):
                return cls(version=newest)
            raise CaptionerError(f"{path}: {cause(error)}") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise CaptionerError(f"{path}: damaged; {if_damaged}") from None


class Fingerprint(NamedTuple):
    """Tells whether a file is still the one that it was, wherever it has moved."""

    size: int
    sha256: str
    stamp: str  # while this stays the same, the file need not be read

    @classmethod
    def of(cls, path: str | Path) -> Self | None:
        """None unless it is a plain file that can be read."""
        if not os.path.isfile(path):
            return None
        try:
            status = os.stat(path)
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError:
            return None
        return cls(status.st_size, digest, _stamp(status))

    def is_untouched(self, path: str | Path) -> bool:
        return os.path.isfile(path) and _stamp(os.stat(path)) == self.stamp

    def fits(self, path: str | Path) -> bool:
        if not (os.path.isfile(path) and os.path.getsize(path) == self.size):
            return False
        now = self if self.is_untouched(path) else self.of(path)
        return now is not None and now.sha256 == self.sha256


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
