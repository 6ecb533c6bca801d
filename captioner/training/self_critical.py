"""Self-critical training (Rennie et al. 2017): raise the CIDEr-D of the model's own captions.

P photos, K captions sampled for each.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from captioner.config import Config, SearchConfig
from captioner.datasets.batches import Batch, Example
from captioner.evaluation.metrics.captions import Cider, Sentence
from captioner.inference.torch_stepper import SamplingStepper, TorchStepper
from captioner.model.decoder import Decoder
from captioner.model.packing import pack
from captioner.model.retrieval import NEVER
from captioner.search.beam import beam_search
from captioner.search.filters import Filter, MinLength, Suppress, Within
from captioner.training.distributed import ALONE, World
from captioner.training.losses import log_likelihoods
from captioner.words.prompts import manner
from captioner.words.tokenizers import END, SPECIALS, START, UNKNOWN, Tokenizer


class SelfCritic:
    def __init__(
        self,
        config: Config,
        examples: Sequence[Example],
        tokenizer: Tokenizer,
        world: World = ALONE,
    ) -> None:
        self.config, self.tokenizer, self.world = config.loss, tokenizer, world
        self.search = SearchConfig(beam_size=1, max_words=config.search.max_words)
        self.cider = Cider([*map(self._sentence, example.captions)] for example in examples)

    def _sentence(self, tokens: list[int]) -> Sentence:
        """The end token counts as a word, or "with a" would be a well-paid way to end."""
        ended = tokens[-1] == END
        words = self.tokenizer.decode(tokens[1 : len(tokens) - ended]).words
        return Sentence.of(words + [SPECIALS[END]] * ended)

    def rewards(self, captions: Sequence[list[list[int]]], examples: Sequence[Example]) -> Tensor:
        """r(y), (P, K)."""
        return torch.tensor(
            [
                self.cider.each(
                    [*map(self._sentence, written)], [*map(self._sentence, example.captions)]
                )
                for written, example in zip(captions, examples, strict=True)
            ]
        )

    def write(self, stepper: TorchStepper) -> list[list[list[int]]]:
        """Each photo's captions, with no dropout. One that was cut has no end token."""
        training = stepper.decoder.training
        stepper.decoder.eval()
        filters: list[Filter] = [Suppress([START, UNKNOWN]), Within(len(self.tokenizer))]
        beams = beam_search(stepper, self.search, [*filters, MinLength(1)])
        stepper.decoder.train(training)
        limit, draws = self.search.max_words, stepper.draws
        captions = [[START, *only.tokens, END][: limit + 1] for (only,) in beams]
        return [captions[first : first + draws] for first in range(0, len(captions), draws)]

    def _as_sampled(self, logits: Tensor, first_steps: int) -> Tensor:
        """With `write`'s filters, or what bad captions lose would go to the unknown token."""
        logits = logits / self.config.temperature
        logits[:, [START, UNKNOWN]] = logits[:first_steps, END] = NEVER
        logits[:, len(self.tokenizer) :] = NEVER
        return logits

    def __call__(self, decoder: Decoder, batch: Batch) -> tuple[Tensor, Tensor]:
        """The mean of −(r(y) − b) log p(y), and of r(y), over all ranks as `Objective` does it."""
        config, inputs = self.config, batch.inputs[: len(batch.examples)]
        prompt = decoder.prompt(inputs)
        if decoder.style:
            rows = [
                manner(decoder.style.in_features - 1, example.style) for example in batch.examples
            ]
            prompt = prompt._replace(manner=torch.tensor(np.stack(rows), device=inputs.device))
        sampler = SamplingStepper(decoder, inputs, config.draws, config.temperature, prompt)
        sampled = self.write(sampler)
        rewards = self.rewards(sampled, batch.examples)
        if config.baseline == "greedy":
            greedy = self.write(TorchStepper(decoder, inputs, prompt=prompt))
            baseline = self.rewards(greedy, batch.examples)
        else:  # the photo's other samples (Luo 2020)
            baseline = (rewards.sum(1, keepdim=True) - rewards) / (config.draws - 1)

        captions = pack(sampled).to(inputs.device)
        run = decoder(inputs, captions, decoder.locator(self.search.location), prompt)
        policy = partial(self._as_sampled, first_steps=captions.sizes[0])
        log_probs = captions.sum_steps(log_likelihoods(decoder, run, captions, policy)[0][:, 0])
        advantages = (rewards - baseline).flatten().to(inputs.device)[captions.slots]
        counts = batch.counts[0]
        rows, reward = self.world.total(
            counts * counts.new_tensor([len(advantages), rewards.sum()])
        )
        return -counts * self.world.size * (advantages * log_probs).sum() / rows, reward / rows
