"""A model that runs on torch: the decoder that a checkpoint describes, with its tokenisers."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from captioner.data.inputs import Sentences
from captioner.devices import to_arrays, to_tensors
from captioner.encoders.base import Encoder
from captioner.encoders.table import find_encoder, make_encoder
from captioner.errors import CaptionerError, UsageError, cause
from captioner.formats.checkpoint import FORMAT, Checkpoint
from captioner.model.annotators import Annotator, PhotoAnnotator, SentenceAnnotator
from captioner.model.decoder import Decoder
from captioner.model.family import FAMILY
from captioner.model.lexical import Evidence, Grounder
from captioner.model.memory import Features, Inputs
from captioner.model.packing import pack
from captioner.model.pointer import Pointer
from captioner.model.speedups import Linear
from captioner.model.steps import make_decoder
from captioner.model.tagger import Tagger
from captioner.model.verifier import Verifier
from captioner.runtime.grounding import Grounding
from captioner.runtime.int8 import Int8Encoder
from captioner.runtime.parts import PARTS
from captioner.runtime.runner import Runner
from captioner.runtime.stepper import TorchStepper
from captioner.text.prompts import Prompt
from captioner.text.tokenizers import START, Tokenized


class Model(Runner):
    def __init__(self, checkpoint: Checkpoint, decoder: Decoder) -> None:
        super().__init__(checkpoint)
        self.decoder = decoder

    @classmethod
    def load(cls, checkpoint: Checkpoint, device: torch.device | str = "cpu") -> "Model":
        check_weights(checkpoint)
        with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
            decoder = new_decoder(checkpoint)
        decoder.load_state_dict(to_tensors(checkpoint.weights))
        return cls(checkpoint, decoder.eval().to(device))

    @property
    def device(self) -> torch.device:
        return self.decoder.output_bias.device

    def snapshot(self) -> Checkpoint:
        """With the decoder's weights as they now are."""
        return replace(self.checkpoint, weights=to_arrays(self.decoder.state_dict()))

    def sources(self, sentences: Sequence[Sequence[str]]) -> tuple[list[Tokenized], torch.Tensor]:
        """A translation model's input, from each sentence's words."""
        assert self.checkpoint.source_tokenizer
        encoded = [*map(self.checkpoint.source_tokenizer.encode, sentences)]
        return encoded, Sentences([own.tokens for own in encoded]).batch(range(len(encoded)))

    def placed(self, encoder: Encoder, fast: bool) -> Encoder | Int8Encoder:
        """A CPU's bfloat16 is not used, as its rounding changes with the number of photos."""
        if fast:
            return Int8Encoder(encoder)
        return encoder.in_float32() if self.device.type == "cpu" else encoder.to(self.device)

    def encoding(self, encoder: Encoder, fast: bool) -> Callable[..., Features]:
        encode = self.placed(encoder, fast)
        return lambda *given: encode(*map(torch.tensor, given))

    def stepper(self, inputs: Inputs, location: str, prompt: Prompt) -> TorchStepper:
        told = prompt.map(lambda own: torch.tensor(own, device=self.device))
        return TorchStepper(self.decoder, inputs.to(self.device), location, told)

    @torch.no_grad()
    def run(self, part: str, inputs: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        given = (torch.tensor(array, device=self.device) for array in arrays)
        with torch.autocast(self.device.type, enabled=False):
            found = PARTS[part](self.decoder, inputs.to(self.device), *given)
        return [tensor.numpy(force=True) for tensor in found]

    @torch.no_grad()
    def ground(
        self, features: Features, captions: Sequence[Sequence[Sequence[str]]], location: str
    ) -> list[list[Grounding]]:
        """Where the words of each photo's captions are."""
        texts = [[*map(self.read, own)] for own in captions]
        packed = pack([[[START, *text.tokens] for text in own] for own in texts]).to(self.device)
        features = features.to(self.device)
        seen = self.decoder(features, packed, self.decoder.locator(location)).seen
        maps = seen.weights.unflatten(1, features.grid).numpy(force=True)
        found = []
        for p, own in enumerate(texts):
            used = [maps[packed.steps(p, c)] for c in range(len(own))]
            found.append(self.ground_one(features[p : p + 1], own, used))
        return found


def new_decoder(checkpoint: Checkpoint) -> Decoder:
    """With random weights."""
    config, source = checkpoint.config.model, checkpoint.source_tokenizer
    annotator: Annotator
    if source:
        annotator = SentenceAnnotator(config, len(source))
    else:
        annotator = PhotoAnnotator(config, checkpoint.encoder["width"])
    decoder = make_decoder(config, annotator, len(checkpoint.tokenizer))
    if lexicon := checkpoint.lexicon:
        decoder.evidence = Evidence(config, lexicon, len(checkpoint.tokenizer))
        if config.grounder_size:
            decoder.grounder = Grounder(config, lexicon, checkpoint.encoder["width"])
        if config.names:
            decoder.pointer = Pointer(config, lexicon, len(checkpoint.tokenizer), annotator.size)
        if config.verifier:
            decoder.verifier = Verifier()
    styles, kinds, tags = map(len, checkpoint.labels)
    if styles:
        decoder.style = Linear(1 + styles, decoder.cell.from_word.out_features, bias=False)
        torch.nn.init.normal_(decoder.style.weight, std=0.1)
    if kinds or tags:
        decoder.tagger = Tagger(checkpoint.encoder["width"], kinds, tags)
    return decoder


def check_weights(checkpoint: Checkpoint) -> None:
    # A checkpoint holds only its head's name: we never import code because a file says so.
    if (head := checkpoint.config.model.attention) not in FAMILY:
        raise _unregistered(checkpoint, "head", head)
    try:
        with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
            blank = new_decoder(checkpoint).state_dict()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise FORMAT.damaged(checkpoint.name, cause(error)) from None
    if _shapes(checkpoint.weights) != _shapes(blank):
        raise FORMAT.damaged(checkpoint.name, "its weights do not fit its settings and vocabulary")


def load_encoder(checkpoint: Checkpoint, weights: str | os.PathLike[str] | None = None) -> Encoder:
    """The very encoder that the decoder was trained on: other weights would give nonsense."""
    config, stored = checkpoint.config.encoder, checkpoint.encoder_weights
    try:
        find_encoder(config.name)
    except UsageError:
        raise _unregistered(checkpoint, "encoder", config.name) from None
    if weights:
        config = replace(config, weights=os.fspath(weights))
    encoder: Encoder = make_encoder(config, None if weights else to_tensors(stored))
    trained_with = checkpoint.encoder.get("weights_sha256"), checkpoint.encoder.get("width")
    if (encoder.weights_hash, encoder.width) != trained_with:
        advice = "it holds its own" if stored else "pass those as --encoder-weights FILE"
        raise CaptionerError(
            f"{config.weights or config.name}: not the encoder weights that this model was "
            f"trained with; {advice}"
        )
    return encoder


def _unregistered(checkpoint: Checkpoint, part: str, name: str) -> CaptionerError:
    return CaptionerError(
        f"{checkpoint.name}: needs the {part} {name!r}, which is not registered; call "
        f"captioner.register_{part} first, or upgrade if a newer captioner wrote it"
    )


def _shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in weights.items()}
