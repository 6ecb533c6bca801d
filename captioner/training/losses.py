"""What soft and hard attention minimise. Each term is per caption, then averaged over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from captioner.config import LossConfig
from captioner.data.batches import Example
from captioner.model.attention import Locate, Memory, expectation, sample
from captioner.model.decoder import Decoder, Glimpse
from captioner.model.packing import Packed, pack

BASELINE_DECAY = 0.9
TINY = 1e-30  # keeps log α finite where α underflows


def doubly_stochastic_penalty(alpha: Tensor, captions: Packed) -> Tensor:
    """Σ_i (1 − Σ_t α_ti)² for each caption: (W, L) to (N,)."""
    return (1 - captions.sum_steps(alpha)).square().sum(1)


def entropy(alpha: Tensor, captions: Packed) -> Tensor:
    """H = −Σ_t Σ_i α_ti log α_ti for each caption."""
    return -captions.sum_steps((alpha * (alpha + TINY).log()).sum(1))


def location_log_prob(seen: Glimpse, captions: Packed) -> Tensor:
    """log p(s | a) = Σ_t log α_{t, s_t} for each caption that sampled its locations."""
    return captions.sum_steps(((seen.alpha * seen.weights.detach()).sum(1) + TINY).log())


def bag_of_words(decoder: Decoder, memory: Memory, captions: Packed) -> Tensor:
    """−Σ_t log p(y_t | mean annotation) for each caption: its words, from the photo alone."""
    log_probs = decoder.guess(memory.mean).float()  # (P, V)
    places = memory.photos[captions.rows] * log_probs.shape[1] + captions.targets
    return -captions.sum_steps(log_probs.flatten().index_select(0, places))


class Objective(nn.Module):
    baseline: Tensor  # b, the running mean of a word's log-likelihood

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("baseline", torch.zeros(()))

    def forward(
        self, decoder: Decoder, features: Tensor, batch: Sequence[Example]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and its parts for the log. `features` has a row for each example."""
        config, kind = self.config, decoder.config.attention
        copies = config.samples if kind == "hard" else 1
        captions = pack([example.captions * copies for example in batch], features.device)
        locate: Locate = expectation
        if kind == "hard":
            draws = torch.rand(len(captions.lengths), device=features.device)
            sampling = draws >= config.expectation  # (N,)
            locate = self._sampler(sampling)

        memory, state = decoder.start(features, captions.slots, captions.width)
        log_probs, seen = decoder.unroll(memory, state, captions, locate)
        word_log_probs = log_probs.gather(1, captions.targets[:, None])[:, 0].float()
        log_likelihood = captions.sum_steps(word_log_probs)
        loss = -log_likelihood
        if smoothing := config.label_smoothing:
            any_word = captions.sum_steps(log_probs.sum(1).float()) / log_probs.shape[1]
            loss = (1 - smoothing) * loss - smoothing * any_word
        if config.bag_of_words:
            loss = loss + config.bag_of_words * bag_of_words(decoder, memory, captions)

        penalty = doubly_stochastic_penalty(seen.alpha, captions)
        spread = entropy(seen.alpha, captions)
        if kind == "soft":
            loss = loss + config.penalty * penalty
        if kind == "hard":
            loss = loss - config.entropy * spread
            if config.estimator == "reinforce":
                advantage = log_likelihood.detach() - captions.lengths * self.baseline
                score = location_log_prob(seen, captions)
                loss = loss - config.reinforce * sampling * advantage * score

        steps = len(captions.targets)
        per_word = log_likelihood.detach().sum() / steps
        self.baseline = BASELINE_DECAY * self.baseline + (1 - BASELINE_DECAY) * per_word
        parts = {"nll": -per_word, "penalty": penalty.mean(), "entropy": spread.sum() / steps}
        places = (divmod(slot, captions.width) for slot in captions.slots.tolist())
        weights = [batch[p].weights[place % len(batch[p].weights)] for p, place in places]
        return (loss * loss.new_tensor(weights)).mean(), {
            name: value.detach() for name, value in parts.items()
        }

    def _sampler(self, sampling: Tensor) -> Locate:
        """One sampled location for the rows marked in `sampling`, the expectation for the rest."""

        def locate(alpha: Tensor) -> Tensor:
            location = sample(alpha)
            if self.config.estimator == "straight-through":
                location = location + (alpha - alpha.detach())  # the same value, with α's gradient
            return torch.where(sampling[: len(alpha), None], location, alpha)

        return locate
