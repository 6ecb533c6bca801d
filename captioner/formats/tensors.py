"""What checkpoints and run states share: a safetensors file of arrays, with one JSON header."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from captioner import files
from captioner.errors import CaptionerError, UsageError, cause

Arrays = Mapping[str, np.ndarray]

METADATA_KEY = "captioner"
NEWER = "written by a newer captioner; upgrade to open it"
MAX_BYTES = 2 << 30
RENAMED_IN_2 = {"lstm_from_": "cell.from_", "project.": "annotate."}


@dataclass(frozen=True)
class Format:
    kind: str
    version: int
    renamed: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # by the new version

    def write(self, path: Path, arrays: Arrays, header: Mapping[str, Any]) -> None:
        files.write(path, self.as_bytes(arrays, header))

    def as_bytes(self, arrays: Arrays, header: Mapping[str, Any]) -> bytes:
        text = json.dumps({"format": self.kind, "version": self.version, **header})
        in_order = {name: np.asarray(value, order="C") for name, value in arrays.items()}
        return safetensors.numpy.save(in_order, {METADATA_KEY: text})

    @contextmanager
    def read(self, path: Path) -> Iterator[tuple[Arrays, dict[str, Any]]]:
        """The arrays, under today's names, and the header, for the block to make sense of."""
        arrays, header = self._open(path)
        for version, changes in self.renamed.items():
            if header["version"] < version:
                arrays = renamed(arrays, changes)
        try:
            yield arrays, header
        except (KeyError, TypeError, ValueError, AttributeError, UsageError) as error:
            raise self.damaged(path, cause(error)) from None

    def damaged(self, path: Path | str, reason: str) -> CaptionerError:
        return CaptionerError(f"{path}: a damaged {self.kind} ({reason})")

    def _open(self, path: Path) -> tuple[Arrays, dict[str, Any]]:
        try:
            if (size := path.stat().st_size) > MAX_BYTES:
                limit = MAX_BYTES >> 20
                raise CaptionerError(f"{path}: {size >> 20} MB is past the limit of {limit}")
            with safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[METADATA_KEY])
                if header["format"] != self.kind:
                    raise CaptionerError(f"{path}: holds a {header['format']}, not a {self.kind}")
                if header["version"] > self.version:
                    raise CaptionerError(f"{path}: {NEWER}")
                return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
        except OSError as error:
            raise CaptionerError(f"{path}: {cause(error)}") from None
        except SafetensorError:
            raise CaptionerError(
                f"{path}: cut short, or not a safetensors file (pickles are never opened)"
            ) from None
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
            raise CaptionerError(f"{path}: not a {self.kind} of captioner's") from None


def renamed(arrays: Arrays, changes: Mapping[str, str]) -> Arrays:
    for old, new in changes.items():
        arrays = {name.replace(old, new): value for name, value in arrays.items()}
    return arrays


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {prefix + name: value for name, value in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): value for k, value in arrays.items() if k.startswith(prefix)}


def weights_hash(weights: Arrays) -> str:
    """SHA-256 of the values, so the same weights match whatever file they came in."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(weights[name], np.float32).data)
    return digest.hexdigest()
