"""Hard attention (Xu §4.1): how one location is picked, and how that choice is trained."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from captioner.config import LossConfig
from captioner.model.packing import Packed

BASELINE_DECAY = 0.9
TINY = 1e-30  # keeps log α finite where α underflows

Locate = Callable[[Tensor], Tensor]
"""Turns α_t into the weights that the context is read with; both are (N, L)."""


def expectation(alpha: Tensor) -> Tensor:
    """Xu Eq. 13, which is soft attention."""
    return alpha


def likeliest(alpha: Tensor) -> Tensor:
    return torch.zeros_like(alpha).scatter_(1, alpha.argmax(1, keepdim=True), 1.0)


def sample(alpha: Tensor) -> Tensor:
    """Xu Eq. 8, s_t ~ Categorical(α_t), as the winner of a race of exponential times of rate α."""
    return likeliest(alpha.detach() / torch.empty_like(alpha).exponential_())


LOCATE: dict[str, Locate] = {"likeliest": likeliest, "sample": sample, "expectation": expectation}


class HardTraining(nn.Module):
    """Estimates the gradient of the bound L_s = Σ_s p(s | a) log p(y | s, a): Xu Eq. 10 to 12."""

    baseline: Tensor  # b, the running mean of a token's log-likelihood

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("baseline", torch.zeros(()))

    def choose(self, captions: Packed) -> tuple[Tensor, Locate]:
        """The captions that sample their locations, (N,), and the rule. The rest take α_t."""
        sampling = torch.rand_like(captions.lengths, dtype=torch.float32) >= self.config.expectation
        return sampling, partial(self._locate, sampling)

    def _locate(self, sampling: Tensor, alpha: Tensor) -> Tensor:
        location = sample(alpha)
        if self.config.estimator == "straight-through":
            location = location + (alpha - alpha.detach())  # the same value, with α's gradient
        return torch.where(sampling[: len(alpha), None], location, alpha)

    def loss(
        self,
        sampling: Tensor,
        alpha: Tensor,
        locations: Tensor,
        captions: Packed,
        log_likelihood: Tensor,
    ) -> Tensor:
        """What Xu §4.1 adds to each caption's −log p(y | s, a): (N,), from (W, L) weights."""
        loss = -self.config.entropy * entropy(alpha, captions)  # −λ_e H
        if self.config.estimator == "reinforce":  # −λ_r (log p(y | s, a) − b) log p(s | a)
            advantage = log_likelihood.detach() - captions.lengths * self.baseline
            score = captions.sum_steps(((alpha * locations.detach()).sum(1) + TINY).log())
            loss = loss - self.config.reinforce * sampling * advantage * score
        return loss

    def observe(self, token_log_likelihood: Tensor) -> None:
        kept = BASELINE_DECAY * self.baseline
        self.baseline.copy_(kept + (1 - BASELINE_DECAY) * token_log_likelihood)


def entropy(alpha: Tensor, captions: Packed) -> Tensor:
    """H = −Σ_t Σ_i α_ti log α_ti for each caption."""
    return -captions.sum_steps((alpha * (alpha + TINY).log()).sum(1))
