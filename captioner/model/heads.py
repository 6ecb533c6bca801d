"""Attention heads: from the decoder's state to the weights α_t.

P inputs, N rows (captions or beams), L locations, A attention width.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig
from captioner.model.linear import Linear
from captioner.model.memory import Memory

TYPICAL_CAPTION = 12  # steps


class Query(NamedTuple):
    hidden: Tensor  # (N, H) h_{t-1} or h_t
    cue: Tensor  # (N, A) what `Head.cue` made of the last word
    time: int  # t, from 0


class Head(nn.Module):
    """A new head defines `scores`, and `keys` for the work that depends on the input alone."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__()

    def keys(self, annotations: Tensor) -> Tensor:
        """The annotations' share of the score, (P, L, A)."""
        return annotations

    def cue(self, embedded: Tensor) -> Tensor:
        """The last word's share of the score, (N, A)."""
        return embedded[:, :0]

    def scores(self, query: Query, memory: Memory) -> Tensor:
        """e_t, (N, L)."""
        raise NotImplementedError

    def forward(self, query: Query, memory: Memory) -> Tensor:
        """α_t, (N, L)."""
        return normalise(self.scores(query, memory), memory)


def normalise(scores: Tensor, memory: Memory) -> Tensor:
    """softmax(e_t), with no weight on padding."""
    if memory.padding is not None:
        scores = scores.masked_fill(memory.padding[memory.owners], -math.inf)
    return scores.softmax(1, dtype=torch.float32)


class Uniform(Head):
    """No attention: all locations score alike."""

    def scores(self, query: Query, memory: Memory) -> Tensor:
        return query.hidden.new_zeros(len(query.hidden), memory.keys.shape[1])


class Additive(Head):
    """e_ti = vᵀ tanh(W h + U a_i), and with `query_word` also W_y E y_{t-1} inside.

    It is the score of Bahdanau et al. and of Xu et al., and Luong's `concat`.
    """

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        size = config.attention_size
        self.from_state = Linear(config.state_size, size, bias=False)  # W
        self.from_annotation = Linear(annotation_size, size)  # U
        # The current state has seen the last word already.
        cued = config.query_word and config.design.query == "previous"
        self.from_word = Linear(config.embedding_size, size, bias=False) if cued else None
        self.score = Linear(size, 1, bias=False)  # v

    # tanh x = 2σ(2x) − 1, and a CPU computes σ several times faster. The keys and the query
    # carry the inner 2; the −1 shifts all scores alike, which softmax ignores.

    def keys(self, annotations: Tensor) -> Tensor:
        return 2 * self.from_annotation(annotations)

    def cue(self, embedded: Tensor) -> Tensor:
        return self.from_word(embedded) if self.from_word else super().cue(embedded)

    def scores(self, query: Query, memory: Memory) -> Tensor:
        asked = self.from_state(query.hidden)
        if self.from_word:
            asked = asked + query.cue
        keys = memory.keys.index_select(0, memory.owners)  # (N, L, A), a copy that we may reuse
        return self.score(keys.add_(2 * asked[:, None]).sigmoid_()).squeeze(2) * 2


class Dot(Head):
    """e_ti = hᵀa_i."""

    def scores(self, query: Query, memory: Memory) -> Tensor:
        return memory.match(query.hidden)


class General(Dot):
    """e_ti = hᵀW a_i."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        self.from_annotation = Linear(annotation_size, config.state_size, bias=False)  # W

    def keys(self, annotations: Tensor) -> Tensor:
        return self.from_annotation(annotations)


class Local(General):
    """The general score, within R of a centre p_t along each axis."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        self.radius = config.window

    def within(self, offsets: Tensor, query: Query, memory: Memory) -> Tensor:
        """The softmax over the window. `offsets` is i − p_t, (N, L, axes)."""
        outside = (offsets.abs() > self.radius).any(2)
        return normalise(self.scores(query, memory).masked_fill(outside, -math.inf), memory)


class Monotonic(Local):
    """p_t = min(t, S − 1). On a photo it strides, to cross the grid in a typical caption."""

    def forward(self, query: Query, memory: Memory) -> Tensor:
        places = memory.places()
        stride = max(1, round(len(places) / TYPICAL_CAPTION)) if memory.padding is None else 1
        centre = places[(memory.extent().prod(1) - 1).clamp(max=stride * query.time)]
        return self.within(places - centre[:, None], query, memory)


class Predictive(Local):
    """p_t = S σ(v_pᵀ tanh(W_p h)), and α_t is damped by exp(−(i − p_t)² / 2σ²), with σ = R / 2."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        size = config.attention_size
        self.centre = nn.Sequential(  # a row and a column; a sentence needs only the first
            Linear(config.state_size, size, bias=False), nn.Tanh(), Linear(size, 2, bias=False)
        )

    def forward(self, query: Query, memory: Memory) -> Tensor:
        extent = memory.extent()
        centre = extent * self.centre(query.hidden)[:, : extent.shape[1]].float().sigmoid()
        offsets = memory.places() - centre[:, None]
        gaussian = (-offsets.square().sum(2) / (2 * (self.radius / 2) ** 2)).exp()
        return self.within(offsets, query, memory) * gaussian
