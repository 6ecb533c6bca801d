"""Faithfulness: does a word depend on the cells that its map shows?

N words, each with its own copy of its photo's features; L cells, C channels.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from captioner.encoders.features import Features

REMOVED = 0.2  # of the cells


def without(features: Features, removed: Tensor) -> Features:
    """The marked cells, (N, L), give way to the mean of the others. A pooled row stays as it is."""
    cells, kept = features.cells, ~removed[:, :, None]
    rest = (cells * kept).sum(1, keepdim=True) / kept.sum(1, keepdim=True).clamp(min=1)
    return Features(torch.cat([cells.where(kept, rest), features.pooled], 1), features.grid)


def falls(
    log_prob: Callable[[Features], Tensor], features: Features, alpha: Tensor, rng: torch.Generator
) -> Tensor:
    """The fall in each word's log-probability when its attended cells go, and when random ones do.

    `log_prob` gives the N words' from their features, and `alpha` is (N, L). Returns (N, 2).
    """
    count = max(1, round(REMOVED * alpha.shape[1]))
    shuffled = torch.rand(alpha.shape, generator=rng).argsort(1).to(alpha.device)
    ranks = alpha.gather(1, shuffled).argsort(dim=1, descending=True, stable=True)
    attended = shuffled.gather(1, ranks)  # equal weights come in a random order
    whole, none = log_prob(features), torch.zeros_like(alpha, dtype=torch.bool)
    removals = (none.scatter(1, order[:, :count], True) for order in (attended, shuffled))
    return torch.stack([whole - log_prob(without(features, marked)) for marked in removals], 1)
