"""ONNX graphs in the cache folder. Any that is missing, damaged or outdated is built again.

A set of graphs has a folder. Its manifest is written last, and says what built each file and what
the file then held.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from captioner import files
from captioner.errors import CaptionerError, EngineError, cause

MANIFEST = "manifest.json"
SOURCES = ("encoders", "model", "runtime", "text")  # the packages whose code decides a graph


class Graphs:
    def __init__(self, name: str, build: Callable[[], Mapping[str, bytes]]) -> None:
        """`build` gives the contents of each file."""
        self.folder, self.build = engines() / name, build
        self.sessions: dict[str, Session] = {}

    def __getitem__(self, graph: str) -> "Session":
        if graph not in self.sessions:
            self.open(graph)
        return self.sessions[graph]

    def open(self, graph: str, brief: bool = False) -> None:
        self.sessions[graph] = Session(self.ready() / f"{graph}.onnx", brief)

    def ready(self) -> Path:
        """A second process waits for the first, and then has nothing left to build."""
        if self._is_sound():
            return self.folder
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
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
                marks[name] = _stamp(path), zlib.crc32(content)
            files.write(self.folder / MANIFEST, json.dumps({"builder": builder(), "files": marks}))
        except CaptionerError as error:  # a full disk need not stop torch
            raise EngineError(str(error)) from None

    def _is_sound(self) -> bool:
        """Only a file that has been touched is read."""
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            marks = {self.folder / name: own for name, own in manifest["files"].items()}
            return manifest["builder"] == builder() and all(
                _stamp(path) == stamp or zlib.crc32(path.read_bytes()) == checksum
                for path, (stamp, checksum) in marks.items()
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return False


class Session:
    def __init__(self, path: Path, brief: bool = False) -> None:
        """For `brief` use, weights are not first rearranged to suit the processor."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors alone
        options.intra_op_num_threads = _threads()
        # Between calls its threads would spin on the cores that other graphs and photos need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.disable_prepacking", str(int(brief)))
        self.inner = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        # An input is named for its place. Tracing drops those that a model has no use for.
        self.places = {
            own.name: int(own.name.rpartition("_")[2]) for own in self.inner.get_inputs()
        }

    def __call__(self, *given: Any) -> list[np.ndarray]:
        return self.inner.run(None, {k: np.asarray(given[at]) for k, at in self.places.items()})


def engines() -> Path:
    return files.cache_root() / "engines"


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@cache
def builder() -> str:
    """It changes with the code, so that no one has to remember to raise a version."""
    package = Path(__file__).parent.parent
    paths = sorted(path for name in SOURCES for path in (package / name).rglob("*.*"))
    return short_hash([zlib.crc32(p.read_bytes()) for p in paths if p.suffix != ".pyc"])


def _stamp(path: Path) -> list[int]:
    return [(status := path.stat()).st_size, status.st_mtime_ns]


def _threads() -> int:
    """As many as torch would take. With 0, ONNX Runtime takes one for each core."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else 0
