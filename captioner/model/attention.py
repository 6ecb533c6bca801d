"""Attention heads, and the rules by which hard attention picks one location.

P photos, N rows (captions or beams), L locations, D annotation width, A attention width.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig


@dataclass(frozen=True)
class Memory:
    """What the rows attend to. It is computed once per photo, and a photo's rows share it."""

    annotations: Tensor  # (P, L, D) a_i
    mean: Tensor  # (P, D)
    keys: Tensor  # (P, L, A) the head's view of them
    slots: Tensor  # (N,) each row's place in a P × width table
    width: int

    @property
    def photos(self) -> Tensor:
        return self.slots // self.width

    def rows(self, index: Tensor | slice) -> "Memory":
        return replace(self, slots=self.slots[index])

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Σ_i w_i a_i, (N, L) to (N, D): one product per photo, with no copy of a_i per row."""
        photos, locations, _ = self.annotations.shape
        table = weights.new_zeros(photos * self.width, locations).index_copy(0, self.slots, weights)
        sums = table.view(photos, self.width, locations) @ self.annotations
        return sums.flatten(0, 1).index_select(0, self.slots)


class Attention(nn.Module):
    """A head scores the locations. This one scores them alike, so the context is their mean."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__()

    def keys(self, annotations: Tensor) -> Tensor:
        """The annotations' share of the score, (P, L, A)."""
        return annotations[..., :0]

    def cue(self, embedded: Tensor) -> Tensor:
        """The last word's share of the score, (N, A)."""
        return embedded[:, :0]

    def forward(self, hidden: Tensor, cue: Tensor, memory: Memory) -> Tensor:
        """The scores e_t, (N, L)."""
        return hidden.new_zeros(len(hidden), memory.keys.shape[1])


class Additive(Attention):
    """e_ti = vᵀ tanh(W h_{t-1} + U a_i), and with `query_word` also W_y E y_{t-1} inside."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        size = config.attention_size
        self.from_state = nn.Linear(config.state_size, size, bias=False)  # W
        self.from_annotation = nn.Linear(annotation_size, size)  # U
        self.from_word = (
            nn.Linear(config.embedding_size, size, bias=False) if config.query_word else None
        )
        self.score = nn.Linear(size, 1, bias=False)  # v

    # tanh x = 2σ(2x) − 1, and a CPU computes σ several times faster. The keys and the query
    # carry the inner 2; the −1 shifts all scores alike, which softmax ignores.

    def keys(self, annotations: Tensor) -> Tensor:
        return 2 * self.from_annotation(annotations)

    def cue(self, embedded: Tensor) -> Tensor:
        return self.from_word(embedded) if self.from_word else super().cue(embedded)

    def forward(self, hidden: Tensor, cue: Tensor, memory: Memory) -> Tensor:
        query = self.from_state(hidden)
        if self.from_word:
            query = query + cue
        keys = memory.keys.index_select(0, memory.photos)  # (N, L, A), a copy that we may reuse
        return self.score(keys.add_(2 * query[:, None]).sigmoid_()).squeeze(2) * 2


HEADS: dict[str, type[Attention]] = {"soft": Additive, "hard": Additive, "none": Attention}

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
