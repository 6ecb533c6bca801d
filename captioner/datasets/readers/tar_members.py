"""Going through a tar once, from front to back, and on past any damage.

`tarfile` parses each header, but we step from one to the next. Its own loop takes a damaged header,
or a cut between two files, for the end. With `ignore_zeros` it drops the damaged file without a
word, and still gives up if that file has a pax header.
"""

import gzip
import io
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tarfile import BLOCKSIZE, TarInfo
from typing import IO, Any, cast

from captioner.datasets.shards import PAST_GROWTH, Packed, Shard, check_photo_size, grows_too_much
from captioner.errors import CaptionerError

GZIP = b"\x1f\x8b"
MAX_TEXT_BYTES = 1 << 20  # of a caption's file, or of a header
MAX_GAP = 8 << 20  # how far the next header is looked for


class Tar(Shard):
    """Only one that is not compressed is seekable."""

    @contextmanager
    def reader(self) -> Iterator[Callable[[Packed], bytes]]:
        latest = -1, b""  # to step back, even by one photo, gzip must begin again

        def read(photo: Packed) -> bytes:
            nonlocal latest
            if latest[0] != photo.start:
                check_photo_size(photo.size)
                stream.seek(photo.start)
                latest = photo.start, stream.read(photo.size)
            return latest[1]

        with self._opened() as (stream, _):
            yield read

    def members(
        self, wanted: Callable[[str], bool], report: Callable[[str], None]
    ) -> Iterator[tuple[TarInfo, bytes]]:
        """Each whole file, with its content if that is wanted and small.

        Damage is reported and passed. What cannot be passed is raised.
        """
        with self._opened() as (stream, stored):
            headers, offset = _Headers(stream), 0
            gap, damaged = 0, False  # the bytes since the last file, and whether any is not zero
            while gap <= MAX_GAP:
                if not (member := headers.at(offset)):
                    if len(headers.latest) < BLOCKSIZE:
                        if not gap:  # a whole tar ends in zeros
                            raise EOFError("it is cut short")
                        return
                    if any(headers.latest) and not damaged:
                        damaged = True
                        report(f"is damaged at byte {offset:,}")
                    gap, offset = gap + stream.tell() - offset, stream.tell()
                    continue
                size = max(0, member.size) if member.isfile() else 0
                end = member.offset_data + size + -size % BLOCKSIZE
                if not self.seekable and grows_too_much(stored.tell(), end):
                    raise CaptionerError(f"it {PAST_GROWTH}")
                small = wanted(member.name) and size <= MAX_TEXT_BYTES
                content = stream.read(size) if small else b""
                if stream.tell() < end and not (stream.seek(end - 1) and stream.read(1)):
                    raise EOFError(f"it is cut short in {member.name}")
                if member.isfile():
                    yield member, content
                offset, gap, damaged = end, 0, False
            raise CaptionerError(f"it holds no file in the 8 MB after byte {offset - gap:,}")

    @contextmanager
    def _opened(self) -> Iterator[tuple[io.BufferedIOBase, IO[bytes]]]:
        """The tar's bytes, and the file that they come from."""
        with self.path.open("rb") as file:
            yield (file if self.seekable else gzip.GzipFile(fileobj=file)), file


class _Headers:
    """The file that `tarfile` reads from, as it would trust any size that a header states."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self.stream, self.latest = stream, b""
        self.seek, self.tell = stream.seek, stream.tell

    def at(self, offset: int) -> TarInfo | None:
        self.seek(offset)
        try:
            tar = tarfile.TarFile(fileobj=cast(Any, self), encoding="utf-8")  # reads one header
        except (tarfile.ReadError, ValueError):
            return None
        return tar.firstmember  # type: ignore[attr-defined]  # `next` would read again if None

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_TEXT_BYTES:
            raise CaptionerError("a header is past the limit of 1 MB")
        self.latest = self.stream.read(size)
        return self.latest
