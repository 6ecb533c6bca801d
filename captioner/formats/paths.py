"""Finding a checkpoint that is named as a bundled model, a file or a run's folder."""

import hashlib
import os
from pathlib import Path

from captioner.errors import CaptionerError
from captioner.files import PathLike

BEST, STATE, METRICS = "best.safetensors", "state.safetensors", "metrics.jsonl"  # in a run's folder
DEFAULT = "best"  # of the bundled models
EARLIER_DEFAULTS = ("15fbbcd0109f",)  # the `file_digest` of each whose jobs it takes over

# A job knows `best-1` by its `file_digest`, and a run by its `Checkpoint.digest`.
BEST_1_FILE = "ae915bd912a4"
BEST_1_WEIGHTS = "1f444f0b9f5562f129ae1ef98ddfccf91bbffaff671d46e55974f2c3f4962a8d"
BEST_1_ADVICE = (
    "best-1, which is no longer bundled; in a clone, run "
    "`git show 555ce1c:checkpoints/best-1.safetensors > best-1.safetensors` and give that file"
)

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the bundled models inside the package; a checkout holds them beside it.
_FOLDERS = (_PACKAGE / "bundled", _PACKAGE.parent / "checkpoints")


def bundled() -> dict[str, Path]:
    folder = next(filter(Path.is_dir, _FOLDERS), _FOLDERS[0])
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def is_bundled(path: Path) -> bool:
    return any(map(path.samefile, bundled().values()))


def is_checkpoint(name: str) -> bool:
    return name in bundled() or os.path.isfile(Path(name, BEST))


def is_exported(name_or_path: PathLike) -> bool:
    return Path(name_or_path).suffix.lower() == ".onnx" and not os.path.isdir(name_or_path)


def find_checkpoint(name_or_path: PathLike) -> Path:
    """A bare name means the bundled model; `./soft` means the file or folder."""
    models = bundled()
    if isinstance(name_or_path, str) and name_or_path in models:
        return models[name_or_path]
    path = Path(name_or_path)
    if os.path.isdir(path):
        path /= BEST
    if not os.path.isfile(path):
        if name_or_path == "best-1":
            raise CaptionerError(f"this needs {BEST_1_ADVICE}")
        raise CaptionerError(f"{path}: no such checkpoint (bundled models: {', '.join(models)})")
    return path


def file_digest(name_or_path: PathLike) -> str:
    """What a job's note knows a checkpoint by."""
    with find_checkpoint(name_or_path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
