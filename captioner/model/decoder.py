"""The one decoder loop. Each paper's `step` and `mix` are in steps.py; search calls the same."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig
from captioner.encoders.features import Features
from captioner.model.annotators import Annotator
from captioner.model.cells import CELLS
from captioner.model.family import design
from captioner.model.grounder import Grounder
from captioner.model.hard import LOCATE, Locate, expectation
from captioner.model.heads import Head
from captioner.model.memory import Inputs, Memory
from captioner.model.packing import Packed
from captioner.model.pointer import Candidates, Pointer
from captioner.model.retrieval import Evidence
from captioner.model.speedups import Dropout, Linear, SharedDropout, gradients_at_once, linear
from captioner.model.tagger import Tagger
from captioner.model.verifier import Verifier
from captioner.words.prompts import FITS, Prompt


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
        self.pointer: Pointer | None = None
        self.verifier: Verifier | None = None
        self.style: Linear | None = None  # these come with the data's labels
        self.tagger: Tagger | None = None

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

    def prompt(self, inputs: Inputs) -> Prompt:
        """What the decoder is told by default: its first style, and the names that it retrieves."""
        values = inputs.values if isinstance(inputs, Features) else inputs
        none = torch.zeros(values.shape[0], 0, dtype=torch.long, device=values.device)
        columns = torch.arange(self.style.in_features if self.style else 0, device=values.device)
        manner = (columns == 1).float().expand(values.shape[0], -1)
        if not self.pointer:
            return Prompt(manner, none, none, none.float()[..., None].expand(-1, -1, FITS))
        with torch.autocast(values.device.type, enabled=False):
            return Prompt(manner, *self.pointer.retriever(values[:, -1]))

    def likeness(self, inputs: Inputs) -> Tensor | None:
        """Of each photo to each word, (P, V), if the model has a word bank."""
        if self.evidence and isinstance(inputs, Features):
            return self.evidence.likeness(inputs)
        return None

    def start(
        self, inputs: Inputs, slots: Tensor, width: int, prompt: Prompt | None = None
    ) -> tuple[Memory, State]:
        """Do each input's work once. h_0 and c_0 come from the summary, as in Xu §3.1.2."""
        annotations, summary, shape, mask = self.annotate(inputs)
        keys, prompt = self.attention.keys(annotations), prompt or self.prompt(inputs)
        memory = Memory(
            annotations, summary, shape, mask, keys, slots, width, self.likeness(inputs)
        )
        if self.pointer:
            candidates, gist = self.pointer(prompt, self.embedding)
            memory, summary = replace(memory, candidates=candidates), summary + gist
        size, from_mean = self.config.state_size, self.cell.from_mean
        hidden, cell = (both := self.initial_state(summary))[:, :size], both[:, size:]
        bias = from_mean(summary) if from_mean else hidden.new_zeros(hidden.shape[0], 1)
        if self.style:
            bias = bias + self.style(prompt.manner)
        feed = hidden.new_zeros(hidden.shape[0], self.feed_size)
        return memory, State(*map(memory.by_row, (hidden, cell.float(), bias, feed)))

    def embed(self, tokens: Tensor, memory: Memory) -> Word:
        """One token for each of the memory's rows. A copied name is read by its own embedding."""
        known = self.embedding.num_embeddings
        embedded = self.embedding(tokens.clamp(max=known - 1))
        if memory.candidates:
            names = Candidates(*memory.candidates).embedded
            places = memory.owners * names.shape[1] + (tokens - known).clamp(min=0)
            copies = names.flatten(0, 1).index_select(0, places)
            embedded = torch.where(tokens[:, None] < known, embedded, copies)
        embedded = self.word_dropout(embedded)
        return Word(embedded, self.cell.from_word(embedded), self.attention.cue(embedded))

    def logits(self, mixed: Tensor, memory: Memory) -> Tensor:
        """Their softmax is p(y_t | a, y_<t), over the V tokens and any C names: (N, V + C)."""
        likeness = None if memory.likeness is None else memory.by_row(memory.likeness)
        logits = self._word_logits(mixed, likeness)
        if not self.pointer:
            return logits
        _, keys, links = memory.candidates
        return self.pointer.logits(logits, mixed, memory.by_row(keys), memory.by_row(links))

    def _word_logits(self, mixed: Tensor, likeness: Tensor | None) -> Tensor:
        """L_o in Xu Eq. 7, and W_s in Luong Eq. 6: (N, V)."""
        weight = (self.output or self.embedding).weight
        logits = linear(self.dropout(mixed), weight, self.output_bias)
        if self.evidence and likeness is not None:
            return self.evidence(logits, mixed, likeness)
        return logits

    def guess(self, context: Tensor, likeness: Tensor | None = None) -> Tensor:
        """log p(y | z): the output layer with no state and no last token, (N, V)."""
        hidden = context.new_zeros(context.shape[0], self.config.state_size)
        mixed = self.mix(context.new_zeros(()), hidden, context)
        return self._word_logits(mixed, likeness).log_softmax(1)

    def forward(
        self, inputs: Inputs, captions: Packed, locate: Locate, prompt: Prompt | None = None
    ) -> Unrolled:
        """Teacher forcing: each step is given the caption's own last token."""
        memory, state = self.start(inputs, captions.slots, captions.width, prompt)
        words, running = self.embed(captions.inputs, memory.rows(captions.rows)), memory
        hiddens, glimpses = [], []
        with gradients_at_once(self.cell):
            for t, word in enumerate(map(Word, *(field.split(captions.sizes) for field in words))):
                if (size := captions.sizes[t]) < len(state.hidden):
                    state, running = state.rows(slice(size)), running.rows(slice(size))
                state, glimpse = self.step(t, word, state, running, locate)
                hiddens.append(state.hidden)
                glimpses.append(glimpse)
        hidden, seen = torch.cat(hiddens), Glimpse(*map(torch.cat, zip(*glimpses, strict=True)))
        return Unrolled(memory, hidden, seen, self.mix(words.embedded, hidden, seen.context))
