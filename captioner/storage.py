"""Our safetensors files, checkpoints and run states: tensors, and one JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from captioner import files
from captioner.errors import CaptionerError, cause

VERSION = 2
METADATA_KEY = "captioner"
NEWER = "written by a newer captioner; upgrade to open it"
MAX_BYTES = 2 << 30
RENAMED_IN_2 = {"lstm_from_": "cell.from_", "project.": "annotate."}


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    on_cpu = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    text = json.dumps({"format": kind, "version": VERSION, **header})
    files.write(path, safetensors.torch.save(on_cpu, {METADATA_KEY: text}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Open a file of this kind. An older one's tensors get today's names."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise CaptionerError(f"{path}: {size >> 20} MB is past the limit of {MAX_BYTES >> 20}")
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            if header["format"] != kind:
                raise CaptionerError(f"{path}: holds a {header['format']}, not a {kind}")
            if header["version"] > VERSION:
                raise CaptionerError(f"{path}: {NEWER}")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None
    except SafetensorError:
        raise CaptionerError(
            f"{path}: cut short, or not a safetensors file (pickles are never opened)"
        ) from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise CaptionerError(f"{path}: not a {kind} of captioner's") from None
    return renamed(tensors, RENAMED_IN_2) if header["version"] == 1 else tensors, header


def renamed(tensors: Mapping[str, Tensor], changes: Mapping[str, str]) -> dict[str, Tensor]:
    for old, new in changes.items():
        tensors = {name.replace(old, new): value for name, value in tensors.items()}
    return dict(tensors)
