"""The feature cache: each photo passes through a frozen encoder once, for all datasets and runs.

One folder per encoder holds two files that only grow. `rows` has the features in half precision.
`keys` has a digest of each row's photo, written after the row is on disk, so a row with a key is
whole and a killed run resumes where it stopped. A checksum of both follows each key, and a photo
whose row fails it is encoded again.
"""

import hashlib
import json
import logging
import math
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from tqdm import tqdm

from captioner.datasets.dataset import Photo
from captioner.datasets.fetching import Fetched, fetch, part_of, storage_order
from captioner.datasets.inputs import CachedFeatures
from captioner.datasets.progress import tracked
from captioner.encoders.features import Features
from captioner.errors import CaptionerError, cause
from captioner.files import cache_root
from captioner.photos.loading import load_pixels
from captioner.photos.orientation import recorded_orientation
from captioner.prefetch import loaded_ahead

log = logging.getLogger(__name__)

VERSION = 3  # of the files, and of how a photo becomes pixels
KEY_BYTES, CHECKSUM_BYTES = 16, 4
ENTRY_BYTES = KEY_BYTES + CHECKSUM_BYTES
COMMIT_EVERY = 64  # photos
TRIAL_SECONDS = 2


class View(NamedTuple):
    photo: Photo
    mirrored: bool


def views_of(photos: Iterable[Photo], mirror: bool) -> list[View]:
    return [View(photo, side) for photo in photos for side in (False, True)[: 1 + mirror]]


class Backlog(NamedTuple):
    """The encoding that is yet to be done."""

    photos: int
    seconds: float
    size: int  # in bytes
    folder: Path


class FeatureCache:
    def __init__(self, encode: Callable[[Tensor], Features], identity: Mapping[str, Any]) -> None:
        self.encode = encode
        self.size, self.resize = (identity["preprocessing"][key] for key in ("size", "resize"))
        trial = encode(torch.zeros(1, self.size, self.size, 3, dtype=torch.uint8))
        self.shape, self.grid = trial.values.shape[1:], trial.grid
        self.row_bytes = 2 * math.prod(self.shape)
        digest = hashlib.sha256(json.dumps([VERSION, identity], sort_keys=True).encode())
        name = re.sub(r"[^\w.-]", "-", identity["name"])
        self.folder = cache_root() / "features" / f"{name}-{digest.hexdigest()[:12]}"
        self._sound: dict[bytes, int] = {}  # the rows that have been checked, by key
        self._key = cache(_key)  # which asks the file system a dozen questions

    def features(self, photos: Sequence[Photo], mirror: bool = False) -> CachedFeatures:
        """Encode the photos that are new or changed. One that cannot be read is left out, aloud."""
        self.fill(photos, mirror)
        keys = [[*map(self._key, views_of([photo], mirror))] for photo in photos]
        with self._naming_folder():
            index = self._index(key for sides in keys for key in sides)
        kept = [i for i, sides in enumerate(keys) if all(key in index for key in sides)]
        if not kept:
            raise CaptionerError(f"{photos[0].path.parent}: none of the photos could be read")
        rows = np.array([[index[key] for key in keys[i]] for i in kept])
        return self._mapped([photos[i] for i in kept], rows)

    def placeholders(self, photos: list[Photo]) -> CachedFeatures:
        """Other photos' features, which are as costly to train on. Call `begin` first."""
        return self._mapped(photos, np.resize([*self._sound.values()], (len(photos), 1)))

    def begin(self, views: Iterable[View]) -> Backlog | None:
        """Encode for a few seconds. What is then left will go at the pace of the last batch.

        That is never the first, which also waits for the encoder to warm up and for its photos.
        """
        by_key = self._by_key(views)
        with self._encoding(by_key, [*by_key], _lock_name(0, 1)) as commits:
            began = before = time.perf_counter()
            for earlier, count in enumerate(commits):
                now, left = time.perf_counter(), len(by_key.keys() - self._sound.keys())
                if left and earlier and now - began > TRIAL_SECONDS:
                    seconds = left * (now - before) / count
                    return Backlog(left, seconds, left * self.row_bytes, self.folder)
                before = time.perf_counter()
        return None

    def fill(self, photos: Sequence[Photo], mirror: bool, part: int = 0, parts: int = 1) -> None:
        """Encode one of several parts of the photos. Other processes may be doing the rest."""
        by_key = self._by_key(views_of(photos, mirror))
        share = part_of([*by_key], part, parts)
        with self._encoding(by_key, share, _lock_name(part, parts)) as commits:
            sum(commits)

    def _by_key(self, views: Iterable[View]) -> dict[bytes, View]:
        stored = sorted(views, key=lambda view: storage_order(view.photo))
        return {self._key(view): view for view in tracked(stored, "listing", len(stored), delay=1)}

    @contextmanager
    def _encoding(
        self, views: Mapping[bytes, View], share: Sequence[bytes], lock: str
    ) -> Iterator[Iterable[int]]:
        """The work on our `share` of the views. It is done batch by batch, as it is iterated."""
        with self._naming_folder():
            if self._index(share).keys() >= set(share):
                yield ()
                return
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._turn(lock):
                index = self._index(views)
                self._check_space(len(views.keys() - index.keys()))
                missing = {key: views[key] for key in share if key not in index}
                with closing(self._readable(missing)) as photos:
                    yield map(self._commit, iter(lambda: dict(islice(photos, COMMIT_EVERY)), {}))

    def _commit(self, pixels: Mapping[bytes, np.ndarray]) -> int:
        features = self.encode(torch.from_numpy(np.stack([*pixels.values()])))
        self._append([*pixels], features.values.numpy(force=True))
        return len(pixels)

    def _mapped(self, photos: list[Photo], rows: np.ndarray) -> CachedFeatures:
        with self._naming_folder():
            shape = self._count(), *self.shape
            table = np.memmap(self.folder / "rows", np.float16, "r", shape=shape)
        return CachedFeatures(photos, rows, table, self.grid)

    @contextmanager
    def _naming_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CaptionerError(f"{self.folder}: cannot keep features ({cause(error)})") from None

    def _count(self) -> int:
        """The rows that are whole."""
        keys, rows = self.folder / "keys", self.folder / "rows"
        if not (keys.exists() and rows.exists()):
            return 0
        return min(keys.stat().st_size // ENTRY_BYTES, rows.stat().st_size // self.row_bytes)

    def _index(self, keys: Iterable[bytes]) -> Mapping[bytes, int]:
        """The sound rows. Only those of these keys are sure to be among them."""
        if (wanted := set(keys) - self._sound.keys()) and (count := self._count()):
            with (
                (self.folder / "keys").open("rb") as entries,
                (self.folder / "rows").open("rb") as rows,
            ):
                for row in tracked(range(count), "reading the cache", count, delay=1):
                    entry = entries.read(ENTRY_BYTES)
                    if (key := entry[:KEY_BYTES]) in wanted:
                        rows.seek(row * self.row_bytes)
                        if entry == _entry(key, rows.read(self.row_bytes)):
                            self._sound[key] = row
        return self._sound

    def _turn(self, name: str) -> Any:
        """A second run waits, so that it need not encode the same photos too."""
        lock = FileLock(self.folder / name)
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            log.info("waiting for another run that is writing to %s", self.folder)
            return lock.acquire()

    def _check_space(self, missing: int) -> None:
        needed, free = missing * self.row_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise CaptionerError(
                f"{self.folder}: the features need {needed / 1e9:.1f} GB and {free / 1e9:.1f} GB "
                "are free; set CAPTIONER_CACHE to a folder on a larger disk"
            )
        size = tqdm.format_sizeof(needed, "B")
        log.info("encoding %s photos: %s in %s", f"{missing:,}", size, self.folder)

    def _readable(
        self, views: Mapping[bytes, View]
    ) -> Generator[tuple[bytes, np.ndarray], None, None]:
        photos = zip(views.values(), fetch(view.photo for view in views.values()), strict=True)
        loaded = loaded_ahead(self._pixels, photos, COMMIT_EVERY)
        bar = tracked(loaded, "encoding", len(views), unit="photo")
        for key, pixels in zip(views, bar, strict=True):
            if isinstance(pixels, CaptionerError):
                log.warning("left out %s", pixels)
            else:
                yield key, pixels

    def _pixels(self, job: tuple[View, Fetched]) -> np.ndarray:
        view, photo = job
        pixels = photo.load(partial(load_pixels, resize=self.resize), self.size)
        return pixels[:, ::-1] if view.mirrored else pixels

    def _append(self, new_keys: Sequence[bytes], values: np.ndarray) -> None:
        new_rows = [row.tobytes() for row in values]
        with (
            FileLock(self.folder / "lock"),
            (self.folder / "rows").open("ab") as rows,
            (self.folder / "keys").open("ab") as keys,
        ):
            count = self._count()
            for file, whole in ((rows, count * self.row_bytes), (keys, count * ENTRY_BYTES)):
                # Only what a killed run left: Windows cannot truncate a file that is mapped.
                if os.fstat(file.fileno()).st_size > whole:
                    file.truncate(whole)
            rows.writelines(new_rows)
            rows.flush()
            os.fsync(rows.fileno())
            keys.writelines(map(_entry, new_keys, new_rows))
        self._sound |= {key: row for row, key in enumerate(new_keys, count)}


def _entry(key: bytes, row: bytes) -> bytes:
    return key + zlib.crc32(row, zlib.crc32(key)).to_bytes(CHECKSUM_BYTES)


def _lock_name(part: int, parts: int) -> str:
    return f"part-{part}-of-{parts}.lock"


def _key(view: View) -> bytes:
    """Changes when the photo does, or its shard, or the turn in its sidecar."""
    packed = view.photo.packed
    path = packed.shard.path if packed else view.photo.path
    try:
        path = Path(os.path.realpath(path))  # through a link it is still the same photo
        stat = path.stat()
        version = (stat.st_size, stat.st_mtime_ns)
    except (OSError, ValueError):
        version = None  # loading it fails too, and says why
    place = (packed.shard.column, packed.start) if packed else ()
    turn = None if packed else recorded_orientation(view.photo.path)
    identity = repr((str(path), version, *place)) + "mirrored" * view.mirrored + str(turn or "")
    return hashlib.blake2b(identity.encode(), digest_size=KEY_BYTES).digest()
