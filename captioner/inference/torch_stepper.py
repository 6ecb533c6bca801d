"""The torch decoder, as the search steps it."""

import numpy as np
import torch
from torch import Tensor

from captioner.model.decoder import Decoder
from captioner.model.memory import Inputs
from captioner.model.operations import advance
from captioner.words.prompts import Prompt


class TorchStepper:
    draws = 1  # how often each input stands in the search

    def __init__(
        self,
        decoder: Decoder,
        inputs: Inputs,
        location: str = "likeliest",
        prompt: Prompt | None = None,
    ) -> None:
        self.decoder, self.inputs, self.locate = decoder, inputs, decoder.locator(location)
        self.prompt = prompt

    @torch.no_grad()
    def start(self, width: int) -> int:
        count = len(self.inputs) * self.draws
        slots = torch.arange(count * width, device=self.inputs.device)
        self.memory, self.state = self.decoder.start(
            self.inputs, slots, self.draws * width, self.prompt
        )
        self.seen: list[tuple[Tensor, Tensor]] = []
        return count

    @torch.no_grad()
    def step(self, slots: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        # One transfer to the device takes all three.
        places, past, last = torch.tensor(np.stack([slots, parents, tokens])).to(self.inputs.device)
        time, state, memory = len(self.seen), self.state.rows(past), self.memory.rows(places)
        log_probs, glimpse, self.state = advance(
            self.decoder, time, last, state, memory, self.locate
        )
        self.seen.append((glimpse.weights, glimpse.gate))
        return log_probs

    def best(self, log_probs: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Only these few values leave the device at each step."""
        values, tokens = self.choose(log_probs, k)
        return values.numpy(force=True), tokens.numpy(force=True)

    def choose(self, log_probs: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return log_probs.topk(k)

    def glimpses(self) -> tuple[np.ndarray, np.ndarray]:
        maps, gates = (torch.cat(part).float() for part in zip(*self.seen, strict=True))
        return maps.unflatten(1, self.memory.shape).numpy(force=True), gates.numpy(force=True)


class SamplingStepper(TorchStepper):
    """For a search of width 1: it samples each token, and writes `draws` captions of each input."""

    def __init__(
        self,
        decoder: Decoder,
        inputs: Inputs,
        draws: int,
        temperature: float,
        prompt: Prompt | None = None,
    ) -> None:
        super().__init__(decoder, inputs, prompt=prompt)
        self.draws, self.temperature = draws, temperature

    def choose(self, log_probs: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """By the inverse CDF, which costs one random number a row."""
        sums = (log_probs / self.temperature).softmax(1).cumsum(1)
        tokens = torch.searchsorted(sums, sums[:, -1:] * (1 - torch.rand_like(sums[:, :1])))
        return log_probs.gather(1, tokens), tokens
