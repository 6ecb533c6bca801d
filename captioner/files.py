"""Reading text, and writing files so that a crash leaves the old one or the new, never half."""

import io
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import chardet
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from captioner.errors import CaptionerError, UsageError, cause

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 512 << 20
PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5, 1, 1, 2)  # seconds, between tries at replacing a file
SCRAPS = ".captioner-*.partial*"  # what `replacing` leaves if it is killed

PathLike = str | os.PathLike[str]


def cache_root() -> Path:
    return Path(os.environ.get("CAPTIONER_CACHE") or user_cache_path("captioner"))


def read_text(path: Path) -> str:
    """A user's text file, in any encoding that their programs save, with \\n for line ends."""
    try:
        _check_size(path.stat().st_size, path)
        with path.open("rb") as file:
            return read_stream(file, path)
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None


def read_stream(stream: IO[bytes], name: str | Path) -> str:
    """chardet names the encoding. It sees all the text, as the first accent may come late."""
    data = stream.read(MAX_TEXT_BYTES + 1)
    _check_size(len(data), name)
    if not (encoding := chardet.detect(data, max_bytes=len(data) + 1)["encoding"]):
        raise CaptionerError(f"{name}: not a text file; save a spreadsheet as CSV UTF-8")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError as error:
        raise CaptionerError(f"{name}: {cause(error)}") from None
    if not (text.isascii() or encoding.lower().startswith("utf")):
        log.warning("%s: read as %s; if letters look wrong, save it as UTF-8", name, encoding)
    return text


def _check_size(size: int, name: str | Path) -> None:
    if size > MAX_TEXT_BYTES:
        raise CaptionerError(f"{name}: is past the limit for a text file, 512 MB")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has filled it.

    A file that is replaced keeps its mode and its owner.
    """
    scratch = path.with_name(f".captioner-{os.getpid()}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if existed := path.is_file():
                scratch.touch(0o600)  # what it is to hold may be private
            yield scratch
            with scratch.open("rb+") as file:
                if existed:
                    _inherit(scratch, path)
                os.fsync(file.fileno())
            _replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def _inherit(scratch: Path, path: Path) -> None:
    """As far as the system allows: only root may give a file away, and FAT has no modes."""
    if sys.platform != "win32":
        old = path.stat()
        with suppress(OSError):
            os.chown(scratch, -1, old.st_gid)
            os.chown(scratch, old.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(path, scratch)  # with access lists and other extended attributes
        os.utime(scratch)


def _replace(scratch: Path, path: Path) -> None:
    """Windows refuses while either file is open, as it briefly is to a virus scanner."""
    for pause in PAUSES:
        try:
            return os.replace(scratch, path)
        except PermissionError:
            time.sleep(pause)
    os.replace(scratch, path)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def flush_folder(folder: Path) -> None:
    """A file that has replaced another outlives a power cut only once its folder is flushed."""
    if os.name != "posix":  # Windows cannot open a folder
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _unwritable(folder, error) from None


def _unwritable(path: Path, error: OSError) -> CaptionerError:
    return CaptionerError(f"{path}: cannot write it ({cause(error)})")


@contextmanager
def claimed(path: Path, lock: Path) -> Iterator[None]:
    """Hold a file or a folder against other processes, or refuse at once."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise CaptionerError(f"{path}: another process is writing it") from None
    except OSError as error:
        raise _unwritable(path, error) from None
    with held:
        yield


def remove_scraps(folder: Path) -> None:
    """Delete what killed writers left. Call it only on a folder that nothing else writes to."""
    for scrap in folder.glob(SCRAPS):
        scrap.unlink(missing_ok=True)


def as_paths(names: PathLike | Iterable[PathLike]) -> list[Path]:
    """From one path or several."""
    paths = [Path(names)] if isinstance(names, str | os.PathLike) else [*map(Path, names)]
    if not paths:
        raise UsageError("data must name at least one dataset")
    return paths
