"""The feature cache: each photo passes through a frozen encoder once, for all datasets and runs.

One folder per encoder holds two files that only grow. `rows` has the features in half precision.
`keys` has a digest of each row's photo, written after the row is on disk, so a row with a key is
whole and a killed run resumes where it stopped.
"""

import hashlib
import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from torch import Tensor
from tqdm import tqdm

from captioner.data.dataset import Photo
from captioner.data.images import load_pixels
from captioner.errors import CaptionerError, cause

log = logging.getLogger(__name__)

VERSION = 1
KEY_BYTES = 16
COMMIT_EVERY = 64  # photos


def cache_root() -> Path:
    return Path(os.environ.get("CAPTIONER_CACHE") or user_cache_path("captioner"))


@dataclass(frozen=True)
class Features:
    """Photos with their features, which stay on disk until they are asked for."""

    photos: list[Photo]
    rows: list[int]
    table: np.ndarray  # (rows, L, C), memory-mapped

    def __getitem__(self, photos: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.table[[self.rows[photo] for photo in photos]])


class FeatureCache:
    def __init__(self, encode: Callable[[Tensor], Tensor], identity: Mapping[str, Any]) -> None:
        self.encode = encode
        self.size = identity["preprocessing"]["size"]
        self.shape = encode(torch.zeros(1, self.size, self.size, 3, dtype=torch.uint8)).shape[1:]
        self.row_bytes = 2 * math.prod(self.shape)
        digest = hashlib.sha256(json.dumps([VERSION, identity], sort_keys=True).encode())
        self.folder = cache_root() / "features" / f"{identity['name']}-{digest.hexdigest()[:12]}"

    def features(self, photos: Sequence[Photo], mirrored: bool = False) -> Features:
        """Encode the photos that are new or changed. One that cannot be read is left out, aloud."""
        keys = [_key(photo.path, mirrored) for photo in photos]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self._index().keys() >= set(keys):
                with self._lock():
                    paths = {key: photo.path for key, photo in zip(keys, photos, strict=True)}
                    self._extend(paths, mirrored)
            index = self._index()
        except OSError as error:
            raise CaptionerError(f"{self.folder}: cannot keep features ({cause(error)})") from None
        kept = [i for i, key in enumerate(keys) if key in index]
        if not kept:
            raise CaptionerError(f"{photos[0].path.parent}: none of the photos could be read")
        table = np.memmap(self.folder / "rows", np.float16, "r", shape=(len(index), *self.shape))
        return Features([photos[i] for i in kept], [index[keys[i]] for i in kept], table)

    def _index(self) -> dict[bytes, int]:
        keys, rows = self.folder / "keys", self.folder / "rows"
        if not (keys.exists() and rows.exists()):
            return {}
        data = keys.read_bytes()
        whole = min(len(data) // KEY_BYTES, rows.stat().st_size // self.row_bytes)
        return {data[row * KEY_BYTES : (row + 1) * KEY_BYTES]: row for row in range(whole)}

    def _lock(self) -> Any:
        lock = FileLock(self.folder / "lock")
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            log.info("waiting for another run that is writing to %s", self.folder)
            return lock.acquire()

    def _extend(self, paths: Mapping[bytes, Path], mirrored: bool) -> None:
        index = self._index()
        missing = [(key, path) for key, path in paths.items() if key not in index]
        needed, free = len(missing) * self.row_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise CaptionerError(
                f"{self.folder}: the features need {needed / 1e9:.1f} GB and {free / 1e9:.1f} GB "
                "are free; set CAPTIONER_CACHE to a folder on a larger disk"
            )
        size = tqdm.format_sizeof(needed, "B")
        log.info("encoding %d photos: %s in %s", len(missing), size, self.folder)
        with (self.folder / "rows").open("ab") as rows, (self.folder / "keys").open("ab") as keys:
            rows.truncate(len(index) * self.row_bytes)  # what a killed run left unfinished
            keys.truncate(len(index) * KEY_BYTES)
            for pixels in self._readable(missing):
                batch = torch.from_numpy(np.stack([*pixels.values()]))
                features = self.encode(batch.flip(2) if mirrored else batch)
                rows.write(features.cpu().numpy().tobytes())
                rows.flush()
                os.fsync(rows.fileno())
                keys.write(b"".join(pixels))
                keys.flush()

    def _readable(self, photos: Sequence[tuple[bytes, Path]]) -> Iterator[dict[bytes, np.ndarray]]:
        pixels = {}
        for key, path in tqdm(photos, "encoding", unit="photo", leave=False, disable=None):
            try:
                pixels[key] = load_pixels(path, self.size)
            except CaptionerError as error:
                log.warning("left out %s", error)
            if len(pixels) == COMMIT_EVERY:
                yield pixels
                pixels = {}
        if pixels:
            yield pixels


def _key(path: Path, mirrored: bool) -> bytes:
    """Changes when the photo does."""
    try:
        path = Path(os.path.realpath(path))  # through a link it is still the same photo
        stat = path.stat()
        version = (stat.st_size, stat.st_mtime_ns)
    except (OSError, ValueError):
        version = None  # loading it fails too, and says why
    identity = repr((str(path), version)) + "mirrored" * mirrored
    return hashlib.blake2b(identity.encode(), digest_size=KEY_BYTES).digest()
