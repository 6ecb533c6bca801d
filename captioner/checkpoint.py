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
from captioner.naming import find_checkpoint

VERSION = 1
METADATA_KEY = "captioner"
NEWER = "written by a newer captioner; upgrade to open it"
MAX_BYTES = 2 << 30


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    vocabulary: Vocabulary
    decoder: Decoder
    encoder: dict[str, Any]  # the frozen encoder's identity
    training: dict[str, Any] = field(default_factory=dict)  # the data, epoch and scores
    encoder_weights: Mapping[str, Tensor] = field(default_factory=dict)  # stored only on request

    def save(self, path: Path) -> None:
        """The decoder is stored in half precision."""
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
        tensors = {f"decoder.{k}": value.half() for k, value in self.decoder.state_dict().items()}
        tensors |= {f"encoder.{k}": value for k, value in self.encoder_weights.items()}
        write_tensors(path, tensors, header)

    @classmethod
    def load(cls, name_or_path: str | Path) -> "Checkpoint":
        path = find_checkpoint(name_or_path)
        tensors, header = read_tensors(path, "checkpoint", VERSION)
        try:
            known = header["config"].keys() <= Config().settings().keys()
            if not known or (header["task"], header["tokenizer"]) != ("captioning", TOKENIZER):
                raise CaptionerError(f"{path}: {NEWER}")
            config = Config().updated(header["config"])
            vocabulary = Vocabulary(header["vocabularies"]["target"])
            if tuple(vocabulary.words[: len(SPECIALS)]) != SPECIALS:
                raise ValueError("its vocabulary lacks the special tokens")
            if len(vocabulary) == len(SPECIALS) or {*map(type, vocabulary.words)} != {str}:
                raise ValueError("its vocabulary is not a list of words")
            (encoder,) = header["encoders"]
            with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
                decoder = Decoder(config.model, encoder["width"], len(vocabulary))
            weights = _under("decoder.", tensors)
            if _shapes(weights) != _shapes(decoder.state_dict()):
                raise ValueError("its weights do not fit its settings and vocabulary")
            if not all(value.isfinite().all() for value in weights.values()):
                raise ValueError("its weights are not finite")
            decoder.load_state_dict(weights, assign=True)
            return cls(
                config,
                vocabulary,
                decoder.eval(),
                encoder,
                dict(header["training"]),
                _under("encoder.", tensors),
            )
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, UsageError) as error:
            raise CaptionerError(f"{path}: a damaged checkpoint ({cause(error)})") from None

    def load_encoder(self, weights: str | os.PathLike[str] | None = None) -> Encoder:
        """The very encoder that the decoder was trained on: other weights would give nonsense."""
        config = self.config.encoder
        if weights is not None:
            config = replace(config, weights=os.fspath(weights))
        encoder = Encoder(config, None if weights else self.encoder_weights)
        if (encoder.weights_hash, encoder.width) != (
            self.encoder.get("weights_sha256"),
            self.encoder["width"],
        ):
            raise CaptionerError(
                f"{config.weights or config.name}: not the encoder weights that this model was "
                "trained with; pass those as --encoder-weights FILE"
            )
        return encoder


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    on_cpu = {name: value.cpu().contiguous() for name, value in tensors.items()}
    files.write(path, safetensors.torch.save(on_cpu, {METADATA_KEY: json.dumps(header)}))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Open one of our safetensors files, of this kind and of at most this version."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise CaptionerError(f"{path}: {size >> 20} MB is past the limit of {MAX_BYTES >> 20}")
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            if header["format"] != kind:
                raise CaptionerError(f"{path}: holds a {header['format']}, not a {kind}")
            if header["version"] > version:
                raise CaptionerError(f"{path}: {NEWER}")
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None
    except SafetensorError:
        raise CaptionerError(
            f"{path}: cut short, or not a safetensors file (pickles are never opened)"
        ) from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise CaptionerError(f"{path}: not a {kind} of captioner's") from None


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v.float() for k, v in tensors.items() if k.startswith(prefix)}


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}
