"""What training minimises. Each term is per caption, then averaged over the batch."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice, product

import numpy as np
import torch
from torch import Tensor, nn

from captioner.config import LossConfig
from captioner.data.batches import Example
from captioner.model.decoder import Decoder, Glimpse
from captioner.model.hard import Locate, expectation, sample
from captioner.model.linear import round_rows
from captioner.model.memory import Memory
from captioner.model.packing import Packed, pack
from captioner.training.likelihood import target_and_mean
from captioner.training.team import ALONE, Team

BASELINE_DECAY = 0.9
TINY = 1e-30  # keeps log α finite where α underflows


def log_likelihoods(
    decoder: Decoder,
    mixed: Tensor,
    captions: Packed,
    policy: Callable[[Tensor], Tensor] = lambda logits: logits,
) -> tuple[Tensor, Tensor]:
    """log p(y | a) for each caption, and the same for words drawn evenly, for label smoothing."""
    # Rounded here, the spare rows are cut from two vectors, and not from the (W, V) logits.
    found = target_and_mean(policy(decoder.logits(round_rows(mixed))), round_rows(captions.targets))
    said, any_word = (captions.sum_steps(values[: len(mixed)]) for values in found)
    return said, any_word


def doubly_stochastic_penalty(
    alpha: Tensor, captions: Packed, padding: Tensor | None = None
) -> Tensor:
    """Σ_i (1 − Σ_t α_ti)² for each caption: (W, L) to (N,). `padding` is (N, L)."""
    gaps = 1 - captions.sum_steps(alpha)
    return (gaps if padding is None else gaps.masked_fill(padding, 0)).square().sum(1)


def entropy(alpha: Tensor, captions: Packed) -> Tensor:
    """H = −Σ_t Σ_i α_ti log α_ti for each caption."""
    return -captions.sum_steps((alpha * (alpha + TINY).log()).sum(1))


def location_log_prob(seen: Glimpse, captions: Packed) -> Tensor:
    """log p(s | a) = Σ_t log α_{t, s_t} for each caption that sampled its locations."""
    return captions.sum_steps(((seen.alpha * seen.weights.detach()).sum(1) + TINY).log())


def bag_of_words(decoder: Decoder, memory: Memory, captions: Packed) -> Tensor:
    """−Σ_t log p(y_t | summary) for each caption: its words, from the input alone."""
    log_probs = decoder.guess(memory.summary).float()  # (P, V)
    places = memory.owners[captions.rows] * log_probs.shape[1] + captions.targets
    return -captions.sum_steps(log_probs.flatten().index_select(0, places))


def box_loss(alpha: Tensor, captions: Packed, batch: Sequence[Example], copies: int) -> Tensor:
    """−Σ_t log Σ_i α_ti m_ti for each caption, over the words that have boxes m_t."""
    inside = np.ones(alpha.shape, np.float32)
    boxed = np.zeros(len(alpha), bool)
    for photo, example in enumerate(batch):
        for (caption, time, cover), copy in product(example.targets, range(copies)):
            step = captions.steps(photo, copy * len(example.captions) + caption)[time]
            inside[step], boxed[step] = cover.flatten(), True
    shares = (alpha * alpha.new_tensor(inside)).sum(1)
    return -captions.sum_steps(alpha.new_tensor(boxed) * (shares + TINY).log())


class Objective(nn.Module):
    baseline: Tensor  # b, the running mean of a word's log-likelihood

    def __init__(self, config: LossConfig, team: Team = ALONE) -> None:
        super().__init__()
        self.config, self.team = config, team
        self.register_buffer("baseline", torch.zeros(()))

    def forward(
        self, decoder: Decoder, inputs: Tensor, batch: Sequence[Example], counts: bool = True
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and its parts for the log. `inputs` has a row for each example.

        `batch` is this rank's share. The mean of all ranks' losses is the whole batch's loss, and
        the parts and the baseline are the whole batch's. Unless it `counts`, a share adds nothing.
        """
        config, design = self.config, decoder.design
        copies = config.samples if design.hard else 1
        captions = pack([example.captions * copies for example in batch], inputs.device)
        locate: Locate = expectation
        if design.hard:
            draws = torch.rand(len(captions.lengths), device=inputs.device)
            sampling = draws >= config.expectation  # (N,)
            locate = self._sampler(sampling)

        memory, state = decoder.start(inputs, captions.slots, captions.width)
        mixed, seen = decoder.unroll(memory, state, captions, locate)
        log_likelihood, any_word = log_likelihoods(decoder, mixed, captions)
        loss = -torch.lerp(log_likelihood, any_word, config.label_smoothing)
        if config.bag_of_words:
            loss = loss + config.bag_of_words * bag_of_words(decoder, memory, captions)

        padding = None if memory.padding is None else memory.padding[memory.owners]
        penalty = doubly_stochastic_penalty(seen.alpha, captions, padding)
        spread = entropy(seen.alpha, captions)
        if design.penalised:
            loss = loss + config.penalty * penalty
        if config.boxes and any(example.targets for example in batch):
            loss = loss + config.boxes * box_loss(seen.alpha, captions, batch, copies)
        if design.hard:
            loss = loss - config.entropy * spread
            if config.estimator == "reinforce":
                advantage = log_likelihood.detach() - captions.lengths * self.baseline
                score = location_log_prob(seen, captions)
                loss = loss - config.reinforce * sampling * advantage * score

        each = [torch.ones_like(loss), captions.lengths, log_likelihood, penalty, spread]
        totals = self.team.total(counts * torch.stack(each).detach().sum(1))
        rows, steps, likelihood, penalty, spread = totals
        self.baseline = BASELINE_DECAY * self.baseline + (1 - BASELINE_DECAY) * likelihood / steps
        parts = {"nll": -likelihood / steps, "penalty": penalty / rows, "entropy": spread / steps}
        table = [[*islice(cycle(e.weights), captions.width)] for e in batch]  # (P, width)
        weights = loss.new_tensor(table).flatten()[captions.slots]
        return counts * self.team.size * (loss * weights).sum() / rows, parts

    def _sampler(self, sampling: Tensor) -> Locate:
        """One sampled location for the rows marked in `sampling`, the expectation for the rest."""

        def locate(alpha: Tensor) -> Tensor:
            location = sample(alpha)
            if self.config.estimator == "straight-through":
                location = location + (alpha - alpha.detach())  # the same value, with α's gradient
            return torch.where(sampling[: len(alpha), None], location, alpha)

        return locate
