"""The one decoder of the whole family. Training and search share `step` and `mix`.

P inputs (photos or sentences), N rows (captions or beams), W steps of all rows, L locations,
V words.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig
from captioner.model import heads
from captioner.model.annotators import PhotoAnnotator, SentenceAnnotator
from captioner.model.cells import CELLS
from captioner.model.dropout import Dropout, SharedDropout
from captioner.model.hard import LOCATE, Locate, expectation
from captioner.model.linear import Linear, linear
from captioner.model.memory import Memory
from captioner.model.packing import Packed


class State(NamedTuple):
    hidden: Tensor  # (N, H) h_t
    cell: Tensor  # (N, H) c_t; a GRU's has no width
    bias: Tensor  # (N, gates) the summary's share of the cell's input, the same at each step
    feed: Tensor  # (N, F) what this step hands to the next: h̃_t, z_t or nothing

    def rows(self, index: Tensor | slice) -> "State":
        return State(*(part[index] for part in self))


class Word(NamedTuple):
    """All that follows from y_{t-1} alone, and so can be computed outside the time loop."""

    embedded: Tensor  # (N, E) E y_{t-1}
    to_cell: Tensor  # (N, gates)
    cue: Tensor  # (N, A)


class Glimpse(NamedTuple):
    alpha: Tensor  # (N, L) α_t
    weights: Tensor  # (N, L) what was used: α_t, or one location
    gate: Tensor  # (N, 1) β_t, or 1 in a model with no gate
    context: Tensor  # (N, D) z_t


class Decoder(nn.Module):
    def __init__(
        self, config: ModelConfig, input_size: int, vocabulary_size: int, sentences: bool = False
    ) -> None:
        """`input_size` is the width of a photo's features, or the size of the source vocabulary."""
        super().__init__()
        self.config, self.design = config, config.design
        self.annotate = (SentenceAnnotator if sentences else PhotoAnnotator)(config, input_size)
        embedding, state, annotation = config.embedding_size, config.state_size, self.annotate.size
        cell = CELLS[self.design.cell]
        self.feed_size = config.input_feeding * (
            embedding if self.design.attentional else annotation
        )

        self.initial_state = nn.Sequential(Linear(annotation, cell.states * state), nn.Tanh())
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.word_dropout = SharedDropout(config.word_dropout)
        self.attention: heads.Head = getattr(heads, self.design.head)(config, annotation)
        self.gate = Linear(state, 1) if self.design.gate else None
        self.cell = cell(config, annotation, self.feed_size)

        self.deep_output = Linear(state + annotation, embedding)  # [L_h L_z], or Luong's W_c
        self.dropout = Dropout(config.dropout)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.output = None if config.tie_embeddings else Linear(embedding, vocabulary_size, False)
        nn.init.normal_(self.embedding.weight, std=embedding**-0.5)

    def locate(self, rule: str) -> Locate:
        """How this model reads the annotations when it decodes: only a hard one has a choice."""
        return LOCATE[rule] if self.design.hard else expectation

    def start(self, inputs: Tensor, slots: Tensor, width: int) -> tuple[Memory, State]:
        """Do each input's work once: photos' features (P, L, C), or sentences' words (P, L)."""
        annotations, summary, padding = self.annotate(inputs)
        keys = self.attention.keys(annotations)
        memory = Memory(annotations, summary, keys, padding, slots, width)
        hidden, cell = self.initial_state(summary).tensor_split([self.config.state_size], 1)
        from_mean = self.cell.from_mean
        bias = from_mean(summary) if from_mean else hidden.new_zeros(len(hidden), 1)
        per_input = hidden, cell.float(), bias, hidden.new_zeros(len(hidden), self.feed_size)
        # index_select, since the gradient of plain indexing sums in no fixed order across threads.
        return memory, State(*(part.index_select(0, memory.owners) for part in per_input))

    def embed(self, words: Tensor) -> Word:
        embedded = self.word_dropout(self.embedding(words))
        return Word(embedded, self.cell.from_word(embedded), self.attention.cue(embedded))

    def look(self, query: heads.Query, memory: Memory, locate: Locate) -> Glimpse:
        """z_t = β_t Σ_i α_ti a_i."""
        alpha = self.attention(query, memory)
        weights = locate(alpha)
        context = memory.weighted_sum(weights)
        if not self.gate:
            return Glimpse(alpha, weights, torch.ones_like(alpha[:, :1]), context)
        gate = self.gate(query.hidden).sigmoid()
        return Glimpse(alpha, weights, gate, gate * context)

    def step(
        self, time: int, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        """Advance by one word. Xu and Bahdanau look before the cell steps, and Luong after."""
        hidden, cell, bias, feed = state
        looks_first = self.design.query == "previous"
        if looks_first:
            glimpse = self.look(heads.Query(hidden, word.cue, time), memory, locate)
            if self.feed_size and not self.design.attentional:
                feed = glimpse.context
        hidden, cell = self.cell(word.to_cell + bias, feed, hidden, cell)
        if not looks_first:
            glimpse = self.look(heads.Query(hidden, word.cue, time), memory, locate)
        if self.feed_size:
            feed = glimpse.context
            if self.design.attentional:
                feed = self.mix(word.embedded, hidden, feed)
        return State(hidden, cell, bias, feed), glimpse

    def mix(self, embedded: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        """The deep output, tanh(E y_{t-1} + L_h h_t + L_z z_t); Luong's h̃_t has no first term."""
        mixed = self.deep_output(torch.cat([hidden, context], 1))
        return torch.tanh(mixed if self.design.attentional else embedded + mixed)

    def logits(self, mixed: Tensor) -> Tensor:
        """Their softmax is p(y_t | a, y_<t): (N, E) to (N, V)."""
        return linear(self.dropout(mixed), (self.output or self.embedding).weight, self.output_bias)

    def guess(self, context: Tensor) -> Tensor:
        """log p(y | z): the output layer with no state and no last word, (N, V)."""
        hidden = context.new_zeros(len(context), self.config.state_size)
        return self.logits(self.mix(context.new_zeros(()), hidden, context)).log_softmax(1)

    def forward(self, inputs: Tensor, captions: Packed, locate: Locate) -> tuple[Tensor, Glimpse]:
        """Follow given captions. Returns log-probabilities, (W, V), and the W glimpses."""
        memory, state = self.start(inputs, captions.slots, captions.width)
        mixed, seen = self.unroll(memory, state, captions, locate)
        return self.logits(mixed).log_softmax(1), seen

    def unroll(
        self, memory: Memory, state: State, captions: Packed, locate: Locate
    ) -> tuple[Tensor, Glimpse]:
        """What `mix` gives at each step, (W, E), and the glimpses."""
        words = self.embed(captions.inputs)
        hiddens, glimpses = [], []
        for t, parts in enumerate(zip(*(p.split(captions.sizes) for p in words), strict=True)):
            word = Word(*parts)
            if len(word.embedded) < len(state.hidden):
                running = slice(len(word.embedded))
                state, memory = state.rows(running), memory.rows(running)
            state, glimpse = self.step(t, word, state, memory, locate)
            hiddens.append(state.hidden)
            glimpses.append(glimpse)
        seen = Glimpse(*map(torch.cat, zip(*glimpses, strict=True)))
        return self.mix(words.embedded, torch.cat(hiddens), seen.context), seen
