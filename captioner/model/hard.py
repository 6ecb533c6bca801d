"""The rules by which hard attention picks one location. N rows, L locations."""

from collections.abc import Callable

import torch
from torch import Tensor

Locate = Callable[[Tensor], Tensor]
"""Turns α_t into the weights that the context is read with; both are (N, L)."""


def expectation(alpha: Tensor) -> Tensor:
    return alpha


def likeliest(alpha: Tensor) -> Tensor:
    return torch.zeros_like(alpha).scatter_(1, alpha.argmax(1, keepdim=True), 1.0)


def sample(alpha: Tensor) -> Tensor:
    """s_t ~ Categorical(α_t), one-hot: the winner of a race with exponential times of rate α."""
    return likeliest(alpha.detach() / torch.empty_like(alpha).exponential_())


LOCATE: dict[str, Locate] = {"likeliest": likeliest, "sample": sample, "expectation": expectation}
