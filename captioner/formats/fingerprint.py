"""Telling whether a file is still the one that it was, wherever it has moved."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, Self


class Fingerprint(NamedTuple):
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
        return self.is_untouched(path) or (self.of(path) or ())[:2] == self[:2]


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"
