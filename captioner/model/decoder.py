"""The one decoder loop. Each paper's `step` and `mix` are in steps.py; search calls the same."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig
from captioner.model.annotators import Annotator
from captioner.model.cells import CELLS
from captioner.model.family import design
from captioner.model.hard import LOCATE, Locate, expectation
from captioner.model.heads import Head
from captioner.model.lexical import Evidence, Grounder
from captioner.model.memory import Features, Inputs, Memory
from captioner.model.namer import Namer
from captioner.model.packing import Packed
from captioner.model.speedups import Dropout, Linear, SharedDropout, linear


class State(NamedTuple):
    hidden: Tensor  # (N, H) h_t
    cell: Tensor  # (N, H) c_t; a GRU's has no width
    bias: Tensor  # (N, gates) the summary's share of the cell's input, the same at each step
    feed: Tensor  # (N, F) what the next step's cell takes from this step, such as Luong's h̃_t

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
    gate: Tensor  # (N, 1) β_t; it has no width in a model with no gate
    context: Tensor  # (N, D) z_t


class Unrolled(NamedTuple):
    """The decoder's way through given captions, with a row for each of their W steps."""

    memory: Memory
    hidden: Tensor  # (W, H)
    seen: Glimpse
    mixed: Tensor  # (W, E) what `logits` takes


class Decoder(nn.Module):
    """The layers that the papers share. The names of their weights are part of our file formats."""

    def __init__(self, config: ModelConfig, annotate: Annotator, vocabulary_size: int) -> None:
        super().__init__()
        self.config, self.design, self.annotate = config, design(config), annotate
        embedding, state, annotation = config.embedding_size, config.state_size, annotate.size
        cell = CELLS[self.design.cell]

        self.initial_state = nn.Sequential(Linear(annotation, cell.states * state), nn.Tanh())
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.word_dropout = SharedDropout(config.word_dropout)
        self.attention: Head = self.design.head_class(config, annotation)
        self.gate = Linear(state, 1) if self.design.gate else None
        self.cell = cell(config, annotation, self.feed_size)
        self.deep_output = Linear(state + annotation, embedding)  # Xu's [L_h L_z], or Luong's W_c
        self.dropout = Dropout(config.dropout)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.output = None if config.tie_embeddings else Linear(embedding, vocabulary_size, False)
        nn.init.normal_(self.embedding.weight, std=embedding**-0.5)
        self.evidence: Evidence | None = None  # these come with a word bank
        self.grounder: Grounder | None = None
        self.namer: Namer | None = None

    @property
    def feed_size(self) -> int:
        """The width of what attention gives the cell."""
        raise NotImplementedError

    def step(
        self, time: int, word: Word, state: State, memory: Memory, locate: Locate
    ) -> tuple[State, Glimpse]:
        """Advance by one token."""
        raise NotImplementedError

    def mix(self, embedded: Tensor, hidden: Tensor, context: Tensor) -> Tensor:
        """The vector that predicts the token, (N, E)."""
        raise NotImplementedError

    def locator(self, rule: str) -> Locate:
        """How this model reads the annotations when it decodes: only a hard one has a choice."""
        return LOCATE[rule] if self.design.hard else expectation

    def start(self, inputs: Inputs, slots: Tensor, width: int) -> tuple[Memory, State]:
        """Do each input's work once. h_0 and c_0 come from the summary, as in Xu §3.1.2."""
        annotations, summary, shape, mask = self.annotate(inputs)
        keys = self.attention.keys(annotations)
        likeness, size = None, self.config.state_size
        if self.evidence and isinstance(inputs, Features):
            likeness = self.evidence.likeness(inputs)
        memory = Memory(annotations, summary, shape, mask, keys, slots, width, likeness)
        hidden, cell = (both := self.initial_state(summary))[:, :size], both[:, size:]
        from_mean = self.cell.from_mean
        bias = from_mean(summary) if from_mean else hidden.new_zeros(hidden.shape[0], 1)
        feed = hidden.new_zeros(hidden.shape[0], self.feed_size)
        return memory, State(*map(memory.by_row, (hidden, cell.float(), bias, feed)))

    def embed(self, tokens: Tensor) -> Word:
        embedded = self.word_dropout(self.embedding(tokens))
        return Word(embedded, self.cell.from_word(embedded), self.attention.cue(embedded))

    def logits(self, mixed: Tensor, likeness: Tensor | None = None) -> Tensor:
        """Their softmax is p(y_t | a, y_<t), (N, V): L_o in Xu Eq. 7, and W_s in Luong Eq. 6."""
        weight = (self.output or self.embedding).weight
        logits = linear(self.dropout(mixed), weight, self.output_bias)
        if self.evidence and likeness is not None:
            return self.evidence(logits, mixed, likeness)
        return logits

    def guess(self, context: Tensor, likeness: Tensor | None = None) -> Tensor:
        """log p(y | z): the output layer with no state and no last token, (N, V)."""
        hidden = context.new_zeros(context.shape[0], self.config.state_size)
        mixed = self.mix(context.new_zeros(()), hidden, context)
        return self.logits(mixed, likeness).log_softmax(1)

    def forward(self, inputs: Inputs, captions: Packed, locate: Locate) -> Unrolled:
        """Teacher forcing: each step is given the caption's own last token."""
        memory, state = self.start(inputs, captions.slots, captions.width)
        words, running = self.embed(captions.inputs), memory
        hiddens, glimpses = [], []
        for t, parts in enumerate(zip(*(p.split(captions.sizes) for p in words), strict=True)):
            if (size := captions.sizes[t]) < len(state.hidden):
                state, running = state.rows(slice(size)), running.rows(slice(size))
            state, glimpse = self.step(t, Word(*parts), state, running, locate)
            hiddens.append(state.hidden)
            glimpses.append(glimpse)
        hidden, seen = torch.cat(hiddens), Glimpse(*map(torch.cat, zip(*glimpses, strict=True)))
        return Unrolled(memory, hidden, seen, self.mix(words.embedded, hidden, seen.context))
