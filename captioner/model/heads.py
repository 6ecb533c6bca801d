"""Attention heads: from the decoder's state to the weights α_t."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig
from captioner.model.family import design
from captioner.model.memory import Memory
from captioner.model.speedups import Linear

TYPICAL_CAPTION = 12  # steps


class Query(NamedTuple):
    hidden: Tensor  # (N, H) h_{t-1} or h_t
    cue: Tensor  # (N, A) what `Head.cue` made of the last token
    time: int  # t, from 0


class Head(nn.Module):
    """A new head defines `scores`, and `keys` for the work that depends on the input alone."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__()

    def keys(self, annotations: Tensor) -> Tensor:
        """The annotations' share of the score, (P, L, A)."""
        return annotations

    def cue(self, embedded: Tensor) -> Tensor:
        """The last token's share of the score, (N, A)."""
        return embedded[:, :0]

    def scores(self, query: Query, memory: Memory) -> Tensor:
        """e_t, (N, L): Xu Eq. 4."""
        raise NotImplementedError

    def forward(self, query: Query, memory: Memory) -> Tensor:
        """α_t, (N, L)."""
        return normalise(self.scores(query, memory), memory)


def normalise(scores: Tensor, memory: Memory) -> Tensor:
    """α_t = softmax(e_t) over the unmasked locations: Xu Eq. 5, Bahdanau Eq. 6, Luong Eq. 7."""
    if memory.mask is not None:
        scores = scores.masked_fill(~memory.by_row(memory.mask), -math.inf)
    return scores.softmax(1, dtype=torch.float32)


class Uniform(Head):
    """No attention, as in Cho §2.2: all locations score alike, so the context never changes."""

    def scores(self, query: Query, memory: Memory) -> Tensor:
        return query.hidden.new_zeros(query.hidden.shape[0], memory.keys.shape[1])


class Additive(Head):
    """e_ti = vᵀ tanh(W h + U a_i): Bahdanau §A.1.2, f_att in Xu Eq. 4, and `concat` in Luong §3.1.

    With `query_word`, which is our addition, W_y E y_{t-1} joins the sum inside.
    """

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        size = config.attention_size
        self.from_state = Linear(config.state_size, size, bias=False)  # W
        self.from_annotation = Linear(annotation_size, size)  # U
        # The current state has seen the last token already.
        cued = config.query_word and design(config).query == "previous"
        self.from_word = Linear(config.embedding_size, size, bias=False) if cued else None  # W_y
        self.score = Linear(size, 1, bias=False)  # v

    def keys(self, annotations: Tensor) -> Tensor:
        return self.from_annotation(annotations)

    def cue(self, embedded: Tensor) -> Tensor:
        return self.from_word(embedded) if self.from_word else super().cue(embedded)

    def ask(self, query: Query) -> Tensor:
        """W h + W_y E y_{t-1}, (N, 1, A)."""
        asked = self.from_state(query.hidden)
        return (asked + query.cue if self.from_word else asked)[:, None]

    def scores(self, query: Query, memory: Memory) -> Tensor:
        return self.score(torch.tanh(self.ask(query) + memory.by_row(memory.keys))).squeeze(2)


class AdditiveBySigmoid(Additive):
    """The same α_t, faster: tanh x = 2σ(2x) − 1, and a CPU computes σ several times as fast.

    The keys and the query carry the inner 2. The −1 shifts all scores alike, so softmax ignores it.
    """

    def keys(self, annotations: Tensor) -> Tensor:
        return 2 * super().keys(annotations)

    def scores(self, query: Query, memory: Memory) -> Tensor:
        doubled = 2 * self.ask(query)
        return 2 * self.score(memory.by_row(memory.keys).add_(doubled).sigmoid_()).squeeze(2)


class Dot(Head):
    """e_ti = hᵀa_i: `dot` in Luong §3.1."""

    def scores(self, query: Query, memory: Memory) -> Tensor:
        return memory.match(query.hidden)


class General(Dot):
    """e_ti = hᵀW a_i: `general` in Luong §3.1."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        self.from_annotation = Linear(annotation_size, config.state_size, bias=False)  # W

    def keys(self, annotations: Tensor) -> Tensor:
        return self.from_annotation(annotations)


class Local(General):
    """Luong §3.2: the general score, within R of a centre p_t along each axis."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        self.radius = config.window

    def within(self, offsets: Tensor, query: Query, memory: Memory) -> Tensor:
        """The softmax over the window. `offsets` is i − p_t, (N, L, axes)."""
        outside = (offsets.abs() > self.radius).any(2)
        return normalise(self.scores(query, memory).masked_fill(outside, -math.inf), memory)


class Monotonic(Local):
    """local-m in Luong §3.2: p_t = min(t, S − 1). It strides a grid, to cross it in a caption."""

    def forward(self, query: Query, memory: Memory) -> Tensor:
        places = memory.places()
        stride = max(1, round(len(places) / TYPICAL_CAPTION)) if len(memory.shape) == 2 else 1
        centre = places[(memory.extent().prod(1) - 1).clamp(max=stride * query.time)]
        return self.within(places - centre[:, None], query, memory)


class Predictive(Local):
    """local-p: Luong Eq. 9 predicts the centre, and Eq. 10 damps α_t by a Gaussian round it."""

    def __init__(self, config: ModelConfig, annotation_size: int) -> None:
        super().__init__(config, annotation_size)
        size = config.attention_size
        self.centre = nn.Sequential(  # a row and a column; a sentence needs only the first
            Linear(config.state_size, size, bias=False), nn.Tanh(), Linear(size, 2, bias=False)
        )

    def forward(self, query: Query, memory: Memory) -> Tensor:
        share = self.centre(query.hidden)[:, : len(memory.shape)].float().sigmoid()
        centre = memory.extent() * share  # p_t = S σ(v_pᵀ tanh(W_p h))
        offsets = memory.places() - centre[:, None]
        gaussian = (-offsets.square().sum(2) / (2 * (self.radius / 2) ** 2)).exp()  # σ = R / 2
        return self.within(offsets, query, memory) * gaussian
