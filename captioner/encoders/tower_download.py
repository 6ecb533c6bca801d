"""Downloading one tower of a model whose two towers are published as one safetensors file.

Such a file is the length of its header in 8 bytes, a JSON header that says where each tensor lies,
and the tensors. The hub's client caches only whole files, so we choose the bytes that it is to
fetch, and put them under a new header.
"""

import io
import json
import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import huggingface_hub as hub
from filelock import FileLock, Timeout
from huggingface_hub import constants
from huggingface_hub.file_download import http_get, repo_folder_name
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    are_progress_bars_disabled,
    build_hf_headers,
    hf_raise_for_status,
)
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from captioner.encoders.downloads import ANNOUNCEMENT, HUB_WEIGHTS, cached_file, fetched, public_url
from captioner.errors import CaptionerError

log = logging.getLogger(__name__)

VISION, TEXT = "vision_model.", "text_model."  # start the names of each tower's tensors
MAX_HEADER = 100_000_000  # bytes: the format's own limit

# The hub has a hash only of the whole file. These are the CRC-32 of a tower's tensors, by revision.
CHECKSUMS = {
    ("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", VISION): 0x20B2ED62,  # siglip
    ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", VISION): 0x7B5F7EB0,  # siglip2
    ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", TEXT): 0xED4133C8,
}


@dataclass(frozen=True)
class HubTower:
    """The tensors whose names start with `prefix`, in one revision of a repository."""

    name: str  # the encoder's, for messages
    repository: str
    revision: str
    prefix: str

    def file(self) -> Path:
        """From the cache, or else downloaded. It may be the whole model's, with both towers."""
        if path := self._cached_whole(self.revision) or self._cached_tower():
            return path
        source = public_url(self.repository, self.revision)
        if path := fetched(self._download, self.name, source, "HF_HUB_CACHE"):
            return path
        raise CaptionerError(
            f"{self.name}'s weights arrived damaged twice: run this again, "
            f"or fetch {source} elsewhere and pass it as --encoder-weights FILE"
        )

    @property
    def _folder(self) -> Path:
        name = repo_folder_name(repo_id=self.repository, repo_type="model")
        return Path(constants.HF_HUB_CACHE, name)

    @property
    def _path(self) -> Path:
        """In the revision's snapshot, where `hf cache` lists and deletes it with the rest."""
        return (
            self._folder / "snapshots" / self.revision / "captioner" / f"{self.prefix}safetensors"
        )

    @property
    def _checksum(self) -> int | None:
        return CHECKSUMS.get((self.revision, self.prefix))

    def _cached_whole(self, revision: str) -> Path | None:
        path = cached_file(self.repository, revision)
        return path if path and _is_sound(path) else None

    def _cached_tower(self) -> Path | None:
        """Older caches hold it beside the snapshots, and it is read where it lies."""
        places = self._path, self._folder / "captioner" / self.revision / self._path.name
        return next((path for path in places if _is_sound(path, self._checksum)), None)

    def _download(self) -> Path | None:
        """None if it arrives damaged twice."""
        url = hub.hf_hub_url(self.repository, HUB_WEIGHTS, revision=self.revision)
        try:
            header_length = _header_length(url)
        except Exception:  # a copy of `main` may serve: a checkpoint checks the weights' hash
            if whole := self._cached_whole("main"):
                return whole
            raise
        if header_length is None:  # this server would send the whole file in any case
            return Path(hub.hf_hub_download(self.repository, HUB_WEIGHTS, revision=self.revision))
        header, spans = _plan(url, header_length, self.prefix)
        if not spans:
            raise CaptionerError(
                f"{self.name}: {self.repository} has no weights named {self.prefix}*"
            )
        with self._turn():
            if path := self._cached_tower():  # another process was quicker
                return path
            self._path.unlink(missing_ok=True)
            partial = self._path.with_suffix(".partial")
            for _ in range(2):  # the second starts afresh
                self._complete(partial, url, header, spans)
                if _is_sound(partial, self._checksum):
                    return partial.replace(self._path)
                partial.unlink()
        return None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One process downloads while the others wait. A killed one's lock goes with it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._path.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            log.info("%s: waiting for another process, which is downloading its weights", self.name)
            held = lock.acquire()
        with held:
            yield

    def _complete(self, partial: Path, url: str, header: bytes, spans: list[range]) -> None:
        """The file only grows, so its size says where to go on."""
        total = len(header) + sum(map(len, spans))
        with partial.open("a+b") as file:
            file.seek(0)
            if file.read(len(header)) != header:
                file.truncate(0)
                file.write(header)
            done, start = file.seek(0, os.SEEK_END), len(header)
            megabytes = max(total - done, 0) / 1e6
            log.info(ANNOUNCEMENT, self.name, megabytes)
            hidden = are_progress_bars_disabled() or None  # None hides it from a pipe
            with tqdm(
                desc=self.name, total=total, initial=done, unit="B", unit_scale=True, disable=hidden
            ) as bar:
                for span in spans:
                    _copy(url, span[max(done - start, 0) :], file, bar)
                    start += len(span)
            file.flush()
            os.fsync(file.fileno())


def _is_sound(path: Path, checksum: int | None = None) -> bool:
    try:
        with safe_open(path, "numpy"):  # which checks the header against the file's size
            if checksum is None:
                return True
        with path.open("rb") as file:
            file.seek(8 + int.from_bytes(file.read(8), "little"))
            crc = 0
            while chunk := file.read(1 << 18):
                crc = zlib.crc32(chunk, crc)
        return crc == checksum
    except (OSError, SafetensorError):
        return False


def _header_length(url: str) -> int | None:
    """None from a server that ignores ranges. It asks once, so with no network it fails at once."""
    headers, timeout = _asking_for(range(8)), constants.HF_HUB_DOWNLOAD_TIMEOUT
    with hub.get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        if response.status_code != 206:
            return None
        length = int.from_bytes(response.read(), "little")
    if not 0 < length <= MAX_HEADER:  # as when a hotel's network answers with its own page
        raise ValueError("not a safetensors file")
    return length


def _plan(url: str, header_length: int, prefix: str) -> tuple[bytes, list[range]]:
    """The tower's header, and the bytes of the whole file that are to follow it."""
    data_start, whole_header = 8 + header_length, io.BytesIO()
    _copy(url, range(8, data_start), whole_header, tqdm(disable=True))
    entries = json.loads(whole_header.getvalue())
    wanted = {name: entry for name, entry in entries.items() if name.startswith(prefix)}
    spans: list[range] = []
    size = 0
    for entry in sorted(wanted.values(), key=lambda entry: entry["data_offsets"]):
        start, stop = (data_start + offset for offset in entry["data_offsets"])
        entry["data_offsets"] = size, size + stop - start
        size += stop - start
        if spans and spans[-1].stop == start:  # neighbours share a request
            start = spans.pop().start
        spans.append(range(start, stop))
    header = json.dumps(wanted).encode()
    header += b" " * (-len(header) % 8)  # which aligns the tensors
    return len(header).to_bytes(8, "little") + header, spans


def _copy(url: str, span: range, file: BinaryIO, bar: "tqdm[Any]") -> None:
    """The hub's client makes a broken connection again, and waits out a rate limit."""
    same_bar = cast(Any, lambda **_: nullcontext(bar))  # a new one would count the whole file
    http_get(url, file, headers=_asking_for(span), expected_size=len(span), tqdm_class=same_bar)


def _asking_for(span: range) -> dict[str, str]:
    wanted = {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
    return build_hf_headers() | wanted
