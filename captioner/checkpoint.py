"""A trained model as one safetensors file that describes itself."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from captioner.config import Config
from captioner.data import sentences, text
from captioner.data.text import SPECIALS, Vocabulary
from captioner.errors import CaptionerError, UsageError, cause
from captioner.model.decoder import Decoder
from captioner.model.encoder import Encoder
from captioner.model.encoders import make_encoder
from captioner.naming import find_checkpoint
from captioner.storage import NEWER, read_tensors, write_tensors

KIND = "checkpoint"
TOKENIZERS = {"captioning": text.TOKENIZER, "translation": sentences.TOKENIZER}
NO_WORDS = Vocabulary([])


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    vocabulary: Vocabulary
    decoder: Decoder
    encoder: dict[str, Any]  # the photo encoder's identity; a translation model has none
    training: dict[str, Any] = field(default_factory=dict)  # the data, epoch and scores
    encoder_weights: Mapping[str, Tensor] = field(default_factory=dict)  # if tuned, or on request
    source_vocabulary: Vocabulary = NO_WORDS

    @property
    def device(self) -> torch.device:
        return self.decoder.output_bias.device

    def save(self, path: Path) -> None:
        """The decoder is stored in half precision."""
        vocabularies = {"source": self.source_vocabulary.words, "target": self.vocabulary.words}
        header = {
            "task": self.config.task,
            "config": self.config.settings(),
            "vocabularies": {side: words for side, words in vocabularies.items() if words},
            "tokenizer": TOKENIZERS[self.config.task],
            "encoders": [self.encoder] if self.encoder else [],
            "training": self.training,
        }
        tensors = {f"decoder.{k}": value.half() for k, value in self.decoder.state_dict().items()}
        tensors |= {f"encoder.{k}": value for k, value in self.encoder_weights.items()}
        write_tensors(path, KIND, tensors, header)

    @classmethod
    def load(cls, name_or_path: str | os.PathLike[str], task: str | None = None) -> "Checkpoint":
        """With a `task`, a model for the other one is refused."""
        path = find_checkpoint(name_or_path)
        tensors, header = read_tensors(path, KIND)
        try:
            known = header["config"].keys() <= Config().settings().keys()
            if not known or header["tokenizer"] != TOKENIZERS.get(header["task"]):
                raise CaptionerError(f"{path}: {NEWER}")
            config = Config().updated(header["config"])
            vocabulary = _vocabulary(header["vocabularies"]["target"])
            encoder, source = {}, NO_WORDS
            if config.translates:
                source = _vocabulary(header["vocabularies"]["source"])
            else:
                (encoder,) = header["encoders"]
            with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
                size = len(source) or encoder["width"]
                decoder = Decoder(config.model, size, len(vocabulary), config.translates)
            weights = _under("decoder.", tensors)
            if _shapes(weights) != _shapes(decoder.state_dict()):
                raise ValueError("its weights do not fit its settings and vocabulary")
            if not all(value.isfinite().all() for value in weights.values()):
                raise ValueError("its weights are not finite")
            decoder.load_state_dict(weights, assign=True)
            training, stored = dict(header["training"]), _under("encoder.", tensors)
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, UsageError) as error:
            raise CaptionerError(f"{path}: a damaged checkpoint ({cause(error)})") from None
        if task not in (None, config.task):
            raise UsageError(f"{path}: a model for {config.task}, not for {task}")
        return cls(config, vocabulary, decoder.eval(), encoder, training, stored, source)

    def load_encoder(self, weights: str | os.PathLike[str] | None = None) -> Encoder:
        """The very encoder that the decoder was trained on: other weights would give nonsense."""
        config = self.config.encoder
        if weights is not None:
            config = replace(config, weights=os.fspath(weights))
        encoder = make_encoder(config, None if weights else self.encoder_weights)
        if (encoder.weights_hash, encoder.width) != (
            self.encoder.get("weights_sha256"),
            self.encoder["width"],
        ):
            advice = "pass those as --encoder-weights FILE"
            raise CaptionerError(
                f"{config.weights or config.name}: not the encoder weights that this model was "
                f"trained with; {'it holds its own' if self.encoder_weights else advice}"
            )
        return encoder


def _vocabulary(words: list[str]) -> Vocabulary:
    if tuple(words[: len(SPECIALS)]) != SPECIALS:
        raise ValueError("its vocabulary lacks the special tokens")
    if len(words) == len(SPECIALS) or {*map(type, words)} != {str}:
        raise ValueError("its vocabulary is not a list of words")
    return Vocabulary(words)


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v.float() for k, v in tensors.items() if k.startswith(prefix)}


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}
