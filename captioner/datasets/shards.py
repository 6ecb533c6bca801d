"""Shards: files that hold many photos, which are read where they lie."""

import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from captioner.errors import CaptionerError
from captioner.files import cache_root

MAX_PHOTO_BYTES = 64 << 20
# Photos hardly compress, so what grows by more than both of these is something else.
MAX_GROWTH, MAX_RATIO = 64 << 20, 100
PAST_GROWTH = "is past the limit for compressed data, 64 MB plus 100 times its size"


def check_photo_size(size: int) -> None:
    if size > MAX_PHOTO_BYTES:
        raise CaptionerError("is past the limit for a photo in a shard, 64 MB")


def grows_too_much(stored: int, unpacked: int) -> bool:
    return unpacked > MAX_GROWTH + MAX_RATIO * stored


class Packed(NamedTuple):
    """Where a photo is in its shard."""

    shard: "Shard"
    start: int  # a byte or a row
    size: int = 0  # in bytes, if the shard says
    name: str = ""  # what the shard calls it, if anything


@dataclass(frozen=True, eq=False)
class Shard(ABC):
    path: Path
    seekable: bool  # whether it is cheap to read its photos in any order
    column: str = ""  # which of its columns the photos are in, if it has columns

    @abstractmethod
    def reader(self) -> AbstractContextManager[Callable[[Packed], bytes]]:
        """For one thread. It is quickest if it is asked for the photos in their order."""


class Spool(Shard):
    """A temporary file with no name, for photos that their own shards give only in order."""

    def __init__(self) -> None:
        super().__init__(cache_root(), seekable=True)
        self.path.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=self.path)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> Packed:
        start = self._file.seek(0, 2)
        return Packed(self, start, self._file.write(content))

    @contextmanager
    def reader(self) -> Iterator[Callable[[Packed], bytes]]:
        yield self._read

    def _read(self, photo: Packed) -> bytes:
        with self._lock:
            self._file.seek(photo.start)
            return self._file.read(photo.size)
