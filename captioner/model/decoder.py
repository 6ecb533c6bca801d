"""The LSTM decoder of Xu et al. 2015. Training and search share `step` and `predict`.

P photos, N rows (captions or beams), W steps of all rows, L locations, V words.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import ModelConfig
from captioner.model.attention import HEADS, LOCATE, Locate, Memory, expectation
from captioner.model.dropout import Dropout, SharedDropout
from captioner.model.packing import Packed
from captioner.model.projection import Projection


class State(NamedTuple):
    hidden: Tensor  # (N, H) h_t
    cell: Tensor  # (N, H) c_t
    bias: Tensor  # (N, 4H) the mean annotation's share of the LSTM's input, the same at each step

    def rows(self, index: Tensor | slice) -> "State":
        return State(*(part[index] for part in self))


class Word(NamedTuple):
    """All that follows from y_{t-1} alone, and so can be computed outside the time loop."""

    embedded: Tensor  # (N, E) E y_{t-1}
    to_lstm: Tensor  # (N, 4H)
    cue: Tensor  # (N, A)


class Glimpse(NamedTuple):
    alpha: Tensor  # (N, L) α_t
    weights: Tensor  # (N, L) what was used: α_t, or one location
    gate: Tensor  # (N, 1) β_t
    context: Tensor  # (N, D) z_t


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig, feature_size: int, vocabulary_size: int) -> None:
        super().__init__()
        self.config = config
        embedding, state = config.embedding_size, config.state_size
        annotation = config.annotation_size or feature_size

        self.project = Projection(feature_size, config)
        self.initial_state = nn.Sequential(nn.Linear(annotation, 2 * state), nn.Tanh())
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.word_dropout = SharedDropout(config.word_dropout)
        self.attention = HEADS[config.attention](config, annotation)
        self.gate = nn.Linear(state, 1)

        self.lstm_from_word = nn.Linear(embedding, 4 * state)
        self.lstm_from_mean = nn.Linear(annotation, 4 * state, False) if config.feed_mean else None
        self.lstm_from_step = nn.Linear(annotation + state, 4 * state, bias=False)

        self.deep_output = nn.Linear(state + annotation, embedding)  # [L_h L_z]
        self.dropout = Dropout(config.dropout)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.output = (
            None if config.tie_embeddings else nn.Linear(embedding, vocabulary_size, False)
        )
        nn.init.normal_(self.embedding.weight, std=embedding**-0.5)

    def locate(self, rule: str) -> Locate:
        """How this model reads the annotations when it decodes: only a hard one has a choice."""
        return LOCATE[rule] if self.config.attention == "hard" else expectation

    def start(self, features: Tensor, slots: Tensor, width: int) -> tuple[Memory, State]:
        """Do each photo's work once. `features` is the encoder's output, (P, L, C)."""
        annotations, mean = self.project(features)
        memory = Memory(annotations, mean, self.attention.keys(annotations), slots, width)
        hidden, cell = self.initial_state(mean).chunk(2, 1)
        bias = self.lstm_from_mean(mean) if self.lstm_from_mean else mean.new_zeros(len(mean), 1)
        # index_select, since the gradient of plain indexing sums in no fixed order across threads.
        per_photo = hidden, cell.float(), bias
        return memory, State(*(part.index_select(0, memory.photos) for part in per_photo))

    def embed(self, words: Tensor) -> Word:
        embedded = self.word_dropout(self.embedding(words))
        return Word(embedded, self.lstm_from_word(embedded), self.attention.cue(embedded))

    def step(
        self, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        """Look, then advance the LSTM by one word."""
        alpha = self.attention(state.hidden, word.cue, memory).softmax(1, dtype=torch.float32)
        weights = locate(alpha)
        gate = self.gate(state.hidden).sigmoid()
        context = gate * memory.weighted_sum(weights)

        step_input = self.lstm_from_step(torch.cat([context, state.hidden], 1))
        i, f, o, g = (word.to_lstm + state.bias + step_input).chunk(4, 1)
        cell = f.sigmoid() * state.cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * cell.to(o.dtype).tanh()
        return State(hidden, cell, state.bias), Glimpse(alpha, weights, gate, context)

    def predict(self, embedded: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        """The deep output layer: log p(y_t | a, y_<t), (N, V)."""
        mixed = torch.tanh(embedded + self.deep_output(torch.cat([hidden, context], 1)))
        weight = (self.output or self.embedding).weight
        return F.linear(self.dropout(mixed), weight, self.output_bias).log_softmax(1)

    def guess(self, context: Tensor) -> Tensor:
        """log p(y | z): the deep output layer with no state and no last word, (N, V)."""
        hidden = context.new_zeros(len(context), self.config.state_size)
        return self.predict(context.new_zeros(()), hidden, context)

    def forward(self, features: Tensor, captions: Packed, locate: Locate) -> tuple[Tensor, Glimpse]:
        """Follow given captions. Returns log-probabilities, (W, V), and the W glimpses."""
        return self.unroll(*self.start(features, captions.slots, captions.width), captions, locate)

    def unroll(
        self, memory: Memory, state: State, captions: Packed, locate: Locate
    ) -> tuple[Tensor, Glimpse]:
        words = self.embed(captions.inputs)
        hiddens, glimpses = [], []
        for parts in zip(*(part.split(captions.sizes) for part in words), strict=True):
            word = Word(*parts)
            running = slice(len(word.embedded))
            state, glimpse = self.step(word, state.rows(running), memory.rows(running), locate)
            hiddens.append(state.hidden)
            glimpses.append(glimpse)
        seen = Glimpse(*map(torch.cat, zip(*glimpses, strict=True)))
        return self.predict(words.embedded, torch.cat(hiddens), seen.context), seen
