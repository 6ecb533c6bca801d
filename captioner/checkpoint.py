"""A trained model as one safetensors file that describes itself."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from captioner import files
from captioner.config import Config
from captioner.data.text import SPECIALS, TOKENIZER, Vocabulary
from captioner.errors import CaptionerError, UsageError, cause
from captioner.model.decoder import Decoder
from captioner.model.encoder import Encoder

VERSION = 1
BEST = "best.safetensors"
METADATA_KEY = "captioner"

_PACKAGE = Path(__file__).parent
# A wheel holds the bundled models inside the package; a checkout holds them beside it.
BUNDLED = (
    _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "checkpoints"
)


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    vocabulary: Vocabulary
    decoder: Decoder
    encoder: dict[str, Any]  # the identity of the frozen encoder, which is named and not stored
    training: dict[str, Any] = field(default_factory=dict)  # the data, epoch and scores

    def save(self, path: Path) -> None:
        """Weights are stored in half precision."""
        header = {
            "format": "checkpoint",
            "version": VERSION,
            "task": "captioning",
            "config": self.config.settings(),
            "vocabularies": {"target": self.vocabulary.words},
            "tokenizer": TOKENIZER,
            "encoders": [self.encoder],
            "training": self.training,
        }
        weights = self.decoder.state_dict(prefix="decoder.")
        write_tensors(path, {name: value.half() for name, value in weights.items()}, header)

    @classmethod
    def load(cls, name_or_path: str | Path) -> "Checkpoint":
        path = find(name_or_path)
        tensors, header = read_tensors(path, "checkpoint", VERSION)
        try:
            config = Config().updated(header["config"])
            vocabulary = Vocabulary(header["vocabularies"]["target"])
            if tuple(vocabulary.words[: len(SPECIALS)]) != SPECIALS:
                raise ValueError("its vocabulary lacks the special tokens")
            (encoder,) = header["encoders"]
            with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
                decoder = Decoder(config.model, encoder["width"], len(vocabulary))
            weights = {k.removeprefix("decoder."): value.float() for k, value in tensors.items()}
            if _shapes(weights) != _shapes(decoder.state_dict()):
                raise ValueError("its weights do not fit its settings and vocabulary")
            if not all(value.isfinite().all() for value in weights.values()):
                raise ValueError("its weights are not finite")
            decoder.load_state_dict(weights, assign=True)
            return cls(config, vocabulary, decoder.eval(), encoder, header["training"])
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, UsageError) as error:
            raise CaptionerError(f"{path}: a damaged checkpoint ({cause(error)})") from None

    def load_encoder(self, weights: str | os.PathLike[str] | None = None) -> Encoder:
        """The very encoder that the decoder was trained on: other weights would give nonsense."""
        config = self.config.encoder
        if weights is not None:
            config = replace(config, weights=os.fspath(weights))
        encoder = Encoder(config)
        if encoder.weights_hash != self.encoder.get("weights_sha256"):
            raise CaptionerError(
                f"{config.weights or config.name}: not the encoder weights that this model was "
                "trained with; pass those as --encoder-weights FILE"
            )
        return encoder


def find(name_or_path: str | Path) -> Path:
    """A bundled model's name, a file, or a run's folder. `./soft` means the folder."""
    bundled = {path.stem: path for path in sorted(BUNDLED.glob("*.safetensors"))}
    if isinstance(name_or_path, str) and name_or_path in bundled:
        return bundled[name_or_path]
    path = Path(name_or_path)
    if path.is_dir():
        path /= BEST
    if not path.is_file():
        raise CaptionerError(f"{path}: no such checkpoint (bundled models: {', '.join(bundled)})")
    return path


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    on_cpu = {name: value.cpu().contiguous() for name, value in tensors.items()}
    files.write(path, safetensors.torch.save(on_cpu, {METADATA_KEY: json.dumps(header)}))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Open one of our safetensors files, of this kind and of at most this version."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            if header["format"] != kind:
                raise CaptionerError(f"{path}: holds a {header['format']}, not a {kind}")
            if header["version"] > version:
                raise CaptionerError(f"{path}: written by a newer captioner; upgrade to open it")
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None
    except SafetensorError:
        raise CaptionerError(f"{path}: not a safetensors file, or cut short") from None
    except (KeyError, TypeError, ValueError):
        raise CaptionerError(f"{path}: not a {kind} of captioner's") from None


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}
