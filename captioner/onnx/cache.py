"""ONNX graphs in the cache folder. Any that is missing, damaged or outdated is built again.

A set of graphs has a folder. Its manifest is written last, and says what built each file and what
the file then held.
"""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from captioner import files
from captioner.errors import CaptionerError, EngineError, cause

MANIFEST = "manifest.json"
BUILDING = "building the engine, which later runs will reuse"
SOURCES = ("encoders", "model", "onnx", "words")  # the packages whose code decides a graph
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)  # of a manifest


class Graphs:
    def __init__(self, name: str, build: Callable[[], Mapping[str, bytes]]) -> None:
        """`build` gives the contents of each file."""
        self.folder, self.build = engines() / name, build
        self.sessions: dict[str, Session] = {}
        self._checksum = cache(lambda path, stamp: _checksum(path))

    def __getitem__(self, graph: str) -> "Session":
        """A graph of the decoder's, which shares the cores with the encoding of later photos."""
        if graph not in self.sessions:
            path = self.ready() / f"{graph}.onnx"
            self.sessions[graph] = Session(path, threads(), spins=False)
        return self.sessions[graph]

    def ready(self) -> Path:
        """A second process waits for the first, and then has nothing left to build."""
        if self._is_sound():
            return self.folder
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            notice = tqdm(bar_format=BUILDING, leave=False, disable=None)
            with notice, FileLock(self.folder / "lock"):
                if not self._is_sound():
                    self._write(self.build())
        except OSError as error:
            raise EngineError(f"{self.folder}: cannot write it ({cause(error)})") from None
        return self.folder

    def _write(self, contents: Mapping[str, bytes]) -> None:
        files.remove_scraps(self.folder)
        marks = {}
        try:
            for name, content in contents.items():
                # A sound file may be mapped by a session, and Windows cannot then replace it.
                if not (path := self.folder / name).is_file() or path.read_bytes() != content:
                    files.write(path, content)
                marks[name] = zlib.crc32(content)
            files.write(self.folder / MANIFEST, json.dumps({"builder": builder(), "files": marks}))
        except CaptionerError as error:  # a full disk need not stop torch
            raise EngineError(str(error)) from None

    def _is_sound(self) -> bool:
        """Decay changes no size or time, so each file is read once, and again if it is touched."""
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            marks = {self.folder / name: mark for name, mark in manifest["files"].items()}
            return manifest["builder"] == builder() and all(
                self._checksum(path, _stamp(path)) == checksum for path, checksum in marks.items()
            )
        except _UNREADABLE:
            return False


class Session:
    def __init__(
        self, path: Path, thread_count: int, brief: bool = False, spins: bool = True
    ) -> None:
        self.inner = open_graph(path, thread_count, brief, spins)
        self.places = {entry.name: place_of(entry.name) for entry in self.inner.get_inputs()}

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        feed = {name: np.asarray(inputs[place]) for name, place in self.places.items()}
        return self.inner.run(None, feed)


def open_graph(path: Path, thread_count: int, brief: bool = False, spins: bool = True) -> Any:
    """For `brief` use, weights are not first rearranged to suit the processor.

    A thread that `spins` between two operators starts the next sooner, but keeps its core busy.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors alone
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    # Between calls its threads would spin on the cores that other graphs and photos need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_prepacking", str(int(brief)))
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def place_of(name: str) -> int:
    """An input's name ends in its place, since tracing drops those that a model has no use for."""
    return int(name.rpartition("_")[2])


def engines() -> Path:
    return files.cache_root() / "engines"


def built_files(folder: Path) -> set[str]:
    """The names of those that this release, or an earlier one, wrote in the folder."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return {MANIFEST, *manifest["files"]} if manifest["builder"] else set()
    except _UNREADABLE:
        return set()


def plain(name: str) -> str:
    """Fit for a folder's name."""
    return re.sub(r"[^\w-]", "-", name)[:40]


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@cache
def builder() -> str:
    """It changes with the code, so that no one has to remember to raise a version."""
    package = Path(__file__).parent.parent
    paths = sorted(path for name in SOURCES for path in (package / name).rglob("*.*"))
    return short_hash([zlib.crc32(p.read_bytes()) for p in paths if p.suffix != ".pyc"])


def _stamp(path: Path) -> tuple[int, int]:
    return (status := path.stat()).st_size, status.st_mtime_ns


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def threads() -> int:
    """With 0, ONNX Runtime takes each of the machine's cores, even those that are denied to it."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    import joblib

    allowed = joblib.cpu_count()  # under the affinity mask, and a container's limit
    return 0 if allowed == os.cpu_count() else allowed
