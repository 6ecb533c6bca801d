"""Finding a checkpoint that is named as a bundled model, a file or a run's folder."""

import hashlib
import os
from pathlib import Path

from captioner.errors import CaptionerError

BEST, STATE, METRICS = "best.safetensors", "state.safetensors", "metrics.jsonl"  # in a run's folder
DEFAULT = "best"  # of the bundled models
EARLIER_DEFAULTS = ("ae915bd912a4", "15fbbcd0109f")  # the `file_digest` of each that it replaced

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the bundled models inside the package; a checkout holds them beside it.
_FOLDERS = (_PACKAGE / "bundled", _PACKAGE.parent / "checkpoints")


def bundled() -> dict[str, Path]:
    folder = next(filter(Path.is_dir, _FOLDERS), _FOLDERS[0])
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def is_bundled(path: Path) -> bool:
    return any(path.samefile(own) for own in bundled().values())


def is_checkpoint(name: str) -> bool:
    return name in bundled() or os.path.isfile(Path(name, BEST))


def is_exported(name_or_path: str | os.PathLike[str]) -> bool:
    return Path(name_or_path).suffix.lower() == ".onnx" and not os.path.isdir(name_or_path)


def find_checkpoint(name_or_path: str | os.PathLike[str]) -> Path:
    """A bare name means the bundled model; `./soft` means the file or folder."""
    models = bundled()
    if isinstance(name_or_path, str) and name_or_path in models:
        return models[name_or_path]
    path = Path(name_or_path)
    if os.path.isdir(path):
        path /= BEST
    if not os.path.isfile(path):
        raise CaptionerError(f"{path}: no such checkpoint (bundled models: {', '.join(models)})")
    return path


def file_digest(name_or_path: str | os.PathLike[str]) -> str:
    """What a job's note knows a checkpoint by."""
    with find_checkpoint(name_or_path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
