"""Self-critical training (Rennie et al. 2017): raise the CIDEr-D of the model's own captions.

P photos, K captions drawn for each.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from captioner.config import Config, SearchConfig
from captioner.data.batches import Example
from captioner.data.text import END, START, UNKNOWN, Vocabulary
from captioner.evaluation.metrics import Cider, Sentence
from captioner.model.decoder import Decoder
from captioner.model.packing import pack
from captioner.model.search import Sampling, beam_search
from captioner.training.losses import log_likelihoods
from captioner.training.team import ALONE, Team

NEVER = -1e4  # a logit


class SelfCritic:
    def __init__(
        self,
        config: Config,
        examples: Sequence[Example],
        vocabulary: Vocabulary,
        team: Team = ALONE,
    ) -> None:
        self.config, self.vocabulary, self.team = config.loss, vocabulary, team
        self.search = SearchConfig(beam_size=1, max_words=config.search.max_words, no_repeat=0)
        self.cider = Cider(self._sentences(example.captions) for example in examples)

    def _sentences(self, captions: Sequence[list[int]]) -> list[Sentence]:
        """The end token counts as a word, or "with a" would be a well-paid way to end."""
        return [Sentence.of(self.vocabulary.decode(tokens[1:])) for tokens in captions]

    def rewards(self, captions: Sequence[list[list[int]]], batch: Sequence[Example]) -> Tensor:
        """r(y), (P, K)."""
        pairs = zip(captions, (example.captions for example in batch), strict=True)
        return torch.tensor([self.cider.each(*map(self._sentences, pair)) for pair in pairs])

    def write(
        self, decoder: Decoder, inputs: Tensor, sampling: Sampling | None
    ) -> list[list[list[int]]]:
        """Each photo's drawn captions, or its greedy one. One that was cut has no end token."""
        training = decoder.training
        found = beam_search(
            decoder.eval(),
            inputs,
            self.search,
            start=START,
            end=END,
            banned=[UNKNOWN],
            sampling=sampling,
        )
        decoder.train(training)
        limit, draws = self.search.max_words, len(found) // len(inputs)
        captions = [[START, *only.words, END][: limit + 1] for (only,) in found]
        return [captions[first : first + draws] for first in range(0, len(captions), draws)]

    def _as_drawn(self, logits: Tensor, first_steps: int) -> Tensor:
        """With search's bans, or what is taken from bad captions would go to the unknown word."""
        logits = logits / self.config.temperature
        logits[:, [START, UNKNOWN]] = logits[:first_steps, END] = NEVER
        return logits

    def __call__(
        self, decoder: Decoder, inputs: Tensor, batch: Sequence[Example], counts: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The mean of −(r(y) − b) log p(y), and of r(y), over all ranks as `Objective` does it."""
        config = self.config
        drawn = self.write(decoder, inputs, Sampling(config.draws, config.temperature))
        rewards = self.rewards(drawn, batch)
        if config.baseline == "greedy":
            baseline = self.rewards(self.write(decoder, inputs, None), batch)
        else:  # the photo's other draws (Luo 2020)
            baseline = (rewards.sum(1, keepdim=True) - rewards) / (config.draws - 1)

        captions = pack(drawn, inputs.device)
        memory, state = decoder.start(inputs, captions.slots, captions.width)
        mixed, _ = decoder.unroll(memory, state, captions, decoder.locate(self.search.location))
        policy = partial(self._as_drawn, first_steps=captions.sizes[0])
        log_probs, _ = log_likelihoods(decoder, mixed, captions, policy)
        advantages = (rewards - baseline).flatten().to(inputs.device)[captions.slots]
        totals = counts * advantages.new_tensor([len(advantages), rewards.sum()])
        rows, reward = self.team.total(totals)
        return -counts * self.team.size * (advantages * log_probs).sum() / rows, reward / rows
