"""Downloading only some tensors of a safetensors file on Hugging Face, such as one tower of two.

Such a file is the length of its header in 8 bytes, a JSON header that says where each tensor lies,
and the tensors. So a part is a new header and some ranges of the old file's bytes.
"""

import json
import logging
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import huggingface_hub as hub
from filelock import FileLock, Timeout
from huggingface_hub import constants
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    are_progress_bars_disabled,
    build_hf_headers,
    hf_raise_for_status,
)
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from captioner.encoders.downloads import HUB_WEIGHTS, PAUSES, cached_file, fetched, public_url
from captioner.errors import CaptionerError

log = logging.getLogger(__name__)

VISION, TEXT = "vision_model.", "text_model."  # start the names of each tower's tensors
MAX_HEADER = 100_000_000  # bytes: the format's own limit

# The hub has a hash only of the whole file. These are the CRC-32 of a part's tensors, by revision.
CHECKSUMS = {
    ("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", VISION): 0x20B2ED62,  # siglip
    ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", VISION): 0x7B5F7EB0,  # siglip2
    ("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", TEXT): 0xED4133C8,
}


def hub_part(name: str, repository: str, revision: str, prefix: str) -> Path:
    """A file with the tensors whose names start with `prefix`. It has others if it is the whole."""
    if whole := _whole(repository, revision):
        return whole
    path, checksum = part_path(repository, revision, prefix), CHECKSUMS.get((revision, prefix))
    if _is_sound(path, checksum):
        return path
    url = hub.hf_hub_url(repository, HUB_WEIGHTS, revision=revision)

    def fetch() -> Path | None:
        try:
            header, spans = _plan(url, prefix)
        except Exception:  # a copy of `main` may serve: a checkpoint checks the weights' hash
            if whole := _whole(repository, "main"):
                return whole
            raise
        if not spans:
            raise CaptionerError(f"{name}: {repository} has no weights named {prefix}*")
        with _turn(name, path):
            if _is_sound(path, checksum):  # another process was quicker
                return path
            path.unlink(missing_ok=True)
            partial = path.with_suffix(".partial")
            for _ in range(2):  # the second starts afresh
                _download(name, url, header, spans, partial)
                if _is_sound(partial, checksum):
                    return partial.replace(path)
                partial.unlink()
        return None

    source = public_url(repository, revision)
    if found := fetched(fetch, name, source, "HF_HUB_CACHE"):
        return found
    raise CaptionerError(
        f"{name}'s weights arrived damaged twice: run this again, "
        f"or fetch {source} elsewhere and pass it as --encoder-weights FILE"
    )


def part_path(repository: str, revision: str, prefix: str) -> Path:
    """In the model's folder of the hub's cache, so that it is moved and deleted with the rest."""
    folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
    return folder / "captioner" / revision / f"{prefix.rstrip('.')}.safetensors"


def _whole(repository: str, revision: str) -> Path | None:
    path = cached_file(repository, revision)
    return path if path and _is_sound(path) else None


def _is_sound(path: Path, checksum: int | None = None) -> bool:
    try:
        with safe_open(path, "numpy"):  # which checks the header against the file's size
            if checksum is None:
                return True
        with path.open("rb") as file:
            file.seek(8 + int.from_bytes(file.read(8), "little"))
            found = 0
            while chunk := file.read(1 << 18):
                found = zlib.crc32(chunk, found)
        return found == checksum
    except (OSError, SafetensorError):
        return False


def _lock_file(path: Path) -> Path:
    """In a folder that now exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parents[2] / "snapshots").mkdir(exist_ok=True)  # or the hub's tools call it corrupted
    return path.with_suffix(".lock")


@contextmanager
def _turn(name: str, path: Path) -> Iterator[None]:
    """One process downloads while the others wait. A killed one's lock goes with it."""
    lock = FileLock(_lock_file(path))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        log.info("%s: waiting for another process, which is downloading its weights", name)
        held = lock.acquire()
    with held:
        yield


def _plan(url: str, prefix: str) -> tuple[bytes, list[range]]:
    """The part's header, and the bytes of the whole file that follow it."""
    length = int.from_bytes(b"".join(_read(url, range(8))), "little")
    if not 0 < length <= MAX_HEADER:  # as when a hotel's network answers with its own page
        raise ValueError("not a safetensors file")
    listed = json.loads(b"".join(_read(url, range(8, 8 + length))))
    wanted = {k: v for k, v in listed.items() if k.startswith(prefix) and k != "__metadata__"}
    spans: list[range] = []
    size = 0
    for entry in sorted(wanted.values(), key=lambda entry: entry["data_offsets"]):
        start, stop = (8 + length + offset for offset in entry["data_offsets"])
        entry["data_offsets"] = size, (size := size + stop - start)
        if spans and spans[-1].stop == start:
            start = spans.pop().start
        spans.append(range(start, stop))
    header = json.dumps(wanted).encode()
    header += b" " * (-len(header) % 8)  # which aligns the tensors
    return len(header).to_bytes(8, "little") + header, spans


def _download(name: str, url: str, header: bytes, spans: list[range], partial: Path) -> None:
    """The file only grows, so its size says where to go on."""
    total = len(header) + sum(map(len, spans))
    with partial.open("a+b") as file:
        file.seek(0)
        if file.read(len(header)) != header:
            file.truncate(0)
            file.write(header)
        done, start = file.seek(0, os.SEEK_END), len(header)
        log.info("%s: downloading %.0f MB of weights, once", name, max(total - done, 0) / 1e6)
        hidden = are_progress_bars_disabled() or None  # None hides it from a pipe
        with tqdm(
            desc=name, total=total, initial=done, unit="B", unit_scale=True, disable=hidden
        ) as bar:
            for span in spans:
                _append(url, span[max(done - start, 0) :], file, bar.update)
                start += len(span)
        file.flush()
        os.fsync(file.fileno())


def _append(url: str, span: range, file: IO[bytes], advance: Callable[[int], object]) -> None:
    """A connection that breaks is made again, for as long as that brings more bytes."""
    pauses = list(PAUSES)
    while span:
        try:
            for chunk in _read(url, span):
                file.write(chunk)
                advance(len(chunk))
                span, pauses = span[len(chunk) :], list(PAUSES)
        except OSError:  # the disk's, or a refusal, which `fetched` knows what to do with
            raise
        except Exception:  # each HTTP client has its own family of errors
            if not pauses:
                raise
            time.sleep(pauses.pop(0))


def _read(url: str, span: range) -> Iterator[bytes]:
    """Just these bytes, even from a server that ignores the range and sends the whole file."""
    headers = build_hf_headers()
    headers |= {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with hub.get_session().stream(
        "GET", url, headers=headers, timeout=timeout, follow_redirects=True
    ) as response:
        hf_raise_for_status(response)
        sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        place = int(sent[1]) if sent else 0
        if place <= span.start:
            for chunk in response.iter_bytes():
                if wanted := chunk[max(span.start - place, 0) : span.stop - place]:
                    yield wanted
                if (place := place + len(chunk)) >= span.stop:
                    return
    raise EOFError("the server did not send the bytes that were asked for")
