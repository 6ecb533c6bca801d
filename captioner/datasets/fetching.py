"""Getting at a dataset's photos in one way, whether they are files or lie in shards."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

from captioner.datasets.dataset import Photo
from captioner.datasets.shards import Spool
from captioner.errors import CaptionerError, cause
from captioner.photos.loading import Source, describe

log = logging.getLogger(__name__)

T = TypeVar("T")


class Fetched(NamedTuple):
    path: Path
    source: Path | bytes | CaptionerError  # the error says why a shard did not give the photo

    def load(self, load: Callable[[Source, int], T], size: int) -> T:
        """With `load_photo` or `load_pixels`."""
        if isinstance(self.source, CaptionerError):
            raise self.source
        try:
            return load(self.source, size)
        except CaptionerError as error:
            fault = str(error).removeprefix(describe(self.source))
            raise CaptionerError(f"{self.path}{fault}") from None


def fetch(photos: Iterable[Photo]) -> Iterator[Fetched]:
    """Photos that follow one another in a shard are read in one pass over it."""
    for shard, run in groupby(photos, lambda photo: photo.packed and photo.packed.shard):
        with ExitStack() as stack:
            read = None
            for photo in run:
                source: Path | bytes | CaptionerError = photo.path
                if shard and photo.packed:
                    try:
                        read = read or stack.enter_context(shard.reader())
                        source = read(photo.packed)
                    except Exception as error:  # each codec has its own
                        source = CaptionerError(f"{photo.path}: {cause(error)}")
                yield Fetched(photo.path, source)


def storage_order(photo: Photo) -> tuple[str, int]:
    """Sorting by this leaves files as they are, and puts each shard's photos in its order."""
    return (str(photo.packed.shard.path), photo.packed.start) if photo.packed else ("", 0)


def part_of(items: Sequence[T], part: int, parts: int) -> Sequence[T]:
    """A stretch of them, so that processes that share out photos each read their own shards."""
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]


def in_any_order(photos: Sequence[Photo]) -> list[Photo]:
    """The same photos, cheap to read at random."""
    slow = sorted(
        (p for p in photos if p.packed and not p.packed.shard.seekable), key=storage_order
    )
    moved = {}
    try:
        if slow:
            spool = Spool()
            log.info("copying %d photos to a temporary file in %s", len(slow), spool.path)
            for path, source in fetch(slow):
                if isinstance(source, bytes):
                    moved[path] = spool.add(source)
    except OSError as error:
        raise CaptionerError(
            f"cannot copy photos out of their shards ({cause(error)}); "
            "set CAPTIONER_CACHE to another folder"
        ) from None
    return [replace(p, packed=moved[p.path]) if p.path in moved else p for p in photos]
