"""One step, as each paper has it. Xu looks before the cell steps, and Luong after."""

import torch
from torch import Tensor

from captioner.config import ModelConfig
from captioner.model.annotators import Annotator
from captioner.model.decoder import Decoder, Glimpse, State, Word
from captioner.model.family import design
from captioner.model.hard import Locate
from captioner.model.heads import Query
from captioner.model.memory import Memory


class XuDecoder(Decoder):
    """Xu §3.1.2. Without the gate it is also the decoder of Bahdanau §3.1 and of Cho §2.2."""

    @property
    def feed_size(self) -> int:
        return self.annotate.size

    def step(
        self, time: int, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        seen = self.look(Query(state.hidden, word.cue, time), memory, locate)
        hidden, cell = self.cell(word.to_cell + state.bias, seen.context, state.hidden, state.cell)
        return State(hidden, cell, state.bias, state.feed[:, :0]), seen

    def look(self, query: Query, memory: Memory, locate: Locate) -> Glimpse:
        alpha = self.attention(query, memory)  # Eq. 4 and 5
        weights = locate(alpha)
        context = memory.weighted_sum(weights)  # Eq. 6: Eq. 9 if hard, and Eq. 13 if soft
        if not self.gate:
            return Glimpse(alpha, weights, alpha[:, :0], context)
        gate = self.gate(query.hidden).sigmoid()  # β_t, §4.2.1
        return Glimpse(alpha, weights, gate, gate * context)

    def mix(self, embedded: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        """The deep output of Eq. 7, E y_{t-1} + L_h h_t + L_z z_t, to which we add a tanh."""
        return torch.tanh(embedded + self.deep_output(torch.cat([hidden, context], 1)))


class LuongDecoder(Decoder):
    """Luong §3, with the input feeding of §3.3: the cell takes h̃_{t-1}."""

    @property
    def feed_size(self) -> int:
        return self.config.embedding_size

    def step(
        self, time: int, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        hidden, cell = self.cell(word.to_cell + state.bias, state.feed, state.hidden, state.cell)
        seen = self.look(Query(hidden, word.cue, time), memory)
        return State(hidden, cell, state.bias, self.mix(word.embedded, hidden, seen.context)), seen

    def look(self, query: Query, memory: Memory) -> Glimpse:
        alpha = self.attention(query, memory)  # Eq. 7, or Eq. 10
        return Glimpse(alpha, alpha, alpha[:, :0], memory.weighted_sum(alpha))

    def mix(self, embedded: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        """Eq. 5: h̃_t = tanh(W_c [z_t; h_t])."""
        return torch.tanh(self.deep_output(torch.cat([hidden, context], 1)))


class XuLookingAfter(XuDecoder):
    """`model.query=current`, which is in no paper: h_t looks, so the cell takes z_{t-1}."""

    def step(
        self, time: int, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        hidden, cell = self.cell(word.to_cell + state.bias, state.feed, state.hidden, state.cell)
        seen = self.look(Query(hidden, word.cue, time), memory, locate)
        return State(hidden, cell, state.bias, seen.context), seen


class LuongLookingFirst(LuongDecoder):
    """`model.query=previous`, which is in no paper: h_{t-1} looks."""

    def step(
        self, time: int, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        seen = self.look(Query(state.hidden, word.cue, time), memory)
        hidden, cell = self.cell(word.to_cell + state.bias, state.feed, state.hidden, state.cell)
        return State(hidden, cell, state.bias, self.mix(word.embedded, hidden, seen.context)), seen


DECODERS: dict[tuple[str, str], type[Decoder]] = {
    ("xu", "previous"): XuDecoder,
    ("xu", "current"): XuLookingAfter,
    ("luong", "current"): LuongDecoder,
    ("luong", "previous"): LuongLookingFirst,
}


def make_decoder(config: ModelConfig, annotator: Annotator, vocabulary_size: int) -> Decoder:
    chosen = design(config)
    return DECODERS[chosen.decoder, chosen.query](config, annotator, vocabulary_size)
