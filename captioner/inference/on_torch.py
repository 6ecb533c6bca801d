"""A model that runs on torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from captioner.devices import to_arrays
from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.encoders.table import Pace
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.engine_encoder import EngineEncoder
from captioner.inference.grounding import Grounding
from captioner.inference.model import Model
from captioner.inference.torch_stepper import TorchStepper
from captioner.model.assembly import load_decoder
from captioner.model.decoder import Decoder
from captioner.model.memory import Inputs
from captioner.model.operations import OPERATIONS
from captioner.model.packing import pack, padded
from captioner.words.prompts import Prompt
from captioner.words.tokenizers import START, Tokenized


class TorchModel(Model):
    def __init__(
        self,
        checkpoint: Checkpoint,
        decoder: Decoder,
        encoder: Encoder | None = None,
        pace: Pace = "exact",
    ) -> None:
        """It needs no `encoder` for sentences, or for features that come from the cache."""
        super().__init__(checkpoint)
        self.decoder, self.encoder, self.pace = decoder, encoder, pace
        self._placed = placed(encoder, self.device, pace) if encoder else None

    @classmethod
    def load(cls, checkpoint: Checkpoint, device: torch.device | str = "cpu") -> "TorchModel":
        """With no encoder."""
        return cls(checkpoint, load_decoder(checkpoint).to(device))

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
        return encoded, padded([sentence.tokens for sentence in encoded])

    def encode(self, pixels: np.ndarray, *kept: np.ndarray) -> Features:
        assert self._placed
        return self._placed(*map(torch.tensor, (pixels, *kept)))

    def stepper(self, inputs: Inputs, location: str, prompt: Prompt) -> TorchStepper:
        told = prompt.map(lambda array: torch.tensor(array, device=self.device))
        return TorchStepper(self.decoder, inputs.to(self.device), location, told)

    @torch.no_grad()
    def run(self, part: str, inputs: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        tensors = (torch.tensor(array, device=self.device) for array in arrays)
        with torch.autocast(self.device.type, enabled=False):
            outputs = OPERATIONS[part](self.decoder, inputs.to(self.device), *tensors)
        return [tensor.numpy(force=True) for tensor in outputs]

    @torch.no_grad()
    def ground(
        self, features: Features, captions: Sequence[Sequence[Sequence[str]]], location: str
    ) -> list[list[Grounding]]:
        """Where the words of each photo's captions are."""
        by_photo = [[*map(self.read, of_photo)] for of_photo in captions]
        tokens = [[[START, *text.tokens] for text in texts] for texts in by_photo]
        packed = pack(tokens).to(self.device)
        features = features.to(self.device)
        seen = self.decoder(features, packed, self.decoder.locator(location)).seen
        maps = seen.weights.unflatten(1, features.grid).numpy(force=True)
        groundings = []
        for p, texts in enumerate(by_photo):
            used = [maps[packed.steps(p, c)] for c in range(len(texts))]
            groundings.append(self.ground_one(features[p : p + 1], texts, used))
        return groundings


def placed(encoder: Encoder, device: torch.device, pace: Pace) -> Encoder | EngineEncoder:
    """A CPU's bfloat16 is not used, as its rounding changes with the number of photos."""
    if pace != "exact":
        return EngineEncoder(encoder, pace)
    return encoder.in_float32() if device.type == "cpu" else encoder.to(device)
