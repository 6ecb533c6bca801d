"""All that a model does with its inputs, whether torch or ONNX Runtime does the arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from captioner.config import SearchConfig
from captioner.errors import CaptionerError, UsageError
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.grounding import Grounding, asked, inferred
from captioner.model.family import design
from captioner.search.beam import Hypothesis, Stepper, follow
from captioner.search.filters import Suppress
from captioner.search.result import Said
from captioner.search.steerers import CopyingSteerer, Steerer
from captioner.search.steering import Steering
from captioner.search.verdicts import merit, tables
from captioner.words.bank import WordBank, questions
from captioner.words.prompts import Prompt, copied, generalised, manner
from captioner.words.splitting import fold
from captioner.words.tokenizers import SPECIALS, START, UNKNOWN, Tokenized

FREE = Steering()
EXPECTED = 100  # words
LEAST_TAG = 0.05  # the share of a photo's tags that one needs

Inputs = Any
"""Photos' features or sentences' tokens, in the runtime's own kind of array."""


class Impression(NamedTuple):
    """Of a photo, apart from any caption."""

    kind: str | None
    shares: dict[str, float]  # of its likely tags


class Lookahead(NamedTuple):
    """How later photos are encoded on the cores that a search leaves idle."""

    encode: Callable[[np.ndarray, np.ndarray | None], np.ndarray]  # one photo, on one thread
    threads: int


class Model(ABC):
    """A back end gives the three abstract methods. All the rest is the same for both."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.word_bank = checkpoint, checkpoint.word_bank
        self.config, self.tokenizer = checkpoint.config, checkpoint.tokenizer
        self.language = checkpoint.language

    @abstractmethod
    def encode(self, pixels: np.ndarray, *kept: np.ndarray) -> Inputs:
        """From bytes, (P, size, size, 3). A masked region also gives the patches to keep."""

    @abstractmethod
    def stepper(self, inputs: Inputs, location: str, prompt: Prompt) -> Stepper:
        """What the search steps."""

    @abstractmethod
    def run(self, part: str, inputs: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        """One of the functions in model/operations.py."""

    def lookahead(self) -> Lookahead | None:
        """None if the back end cannot encode a photo on one thread alone."""
        return None

    def style(self, name: str | None) -> int:
        """Its place among the model's styles."""
        styles = self.checkpoint.labels.styles
        if name is not None and name not in styles:
            has = f"the styles {' and '.join(styles)}" if styles else "no styles"
            raise UsageError(f"the style cannot be {name!r}: this model has {has}")
        return styles.index(name) if name else 0

    def prompt(self, inputs: Inputs, steering: Steering = FREE) -> Prompt:
        row = manner(
            len(self.checkpoint.labels.styles), self.style(steering.style), steering.neutral
        )
        rows = np.tile(row, (len(inputs), 1))
        if not self.config.model.names:
            return Prompt.plain(rows)
        return Prompt(rows, *self.run("offer", inputs))

    def write(
        self,
        inputs: Inputs,
        config: SearchConfig,
        top: int = 1,
        steering: Steering = FREE,
        unknown: bool = False,
    ) -> list[list[Said]]:
        """Each input's `top` best, with their words; or none, if it cannot meet the demands.

        Only `unknown` allows the unknown token.
        """
        steerer = self._steerer(inputs, steering)
        stepper = self.stepper(inputs, config.location, steerer.prompt)
        filters = [] if unknown else [Suppress([UNKNOWN])]
        beams = steerer.search(stepper, config, config.beam_size, filters)
        if steering == FREE:
            beams = [*map(self._finite, beams)]

        beams = self.judged(inputs, beams, steerer.prompt)
        in_default_style = self.style(steering.style) == 0  # on which the verdicts were given
        if self.config.model.verifier and in_default_style:
            beams = [_by_merit(beam, config) for beam in beams]
        best = [_distinct(beam, steerer, p)[:top] for p, beam in enumerate(beams)]

        if self.config.model.names and steering == steering.manner():
            as_followed = partial(self._as_followed, inputs, steerer, config.location)
            best = [[as_followed(p, said) for said in captions] for p, captions in enumerate(best)]
        return best

    def _as_followed(
        self, inputs: Inputs, steerer: Steerer, location: str, p: int, said: Said
    ) -> Said:
        """A name may be copied or spelt out. Photo p's caption is scored as `follow` says it."""
        words, prompt = said.text.words, steerer.prompt.map(itemgetter([p]))
        if said.hypothesis.truncated or self.read(words, prompt).tokens == said.text.tokens:
            return said
        return self.follow(inputs[[p]], words, location, steerer.steering)

    def _steerer(self, inputs: Inputs, steering: Steering) -> Steerer:
        steering = replace(steering, language=self.language)
        prompt = self.prompt(inputs, steering)
        if self.word_bank and self.config.model.names:
            return CopyingSteerer(steering, self.tokenizer, prompt, self.word_bank)
        return Steerer(steering, self.tokenizer, prompt)

    def judged(
        self, inputs: Inputs, beams: list[list[Hypothesis]], prompt: Prompt
    ) -> list[list[Hypothesis]]:
        """With the chance that each is usable, if the model has a verifier."""
        if not (self.config.model.verifier and any(beams)):
            return beams
        log_chances = self.run("judge", inputs, *tables(beams, prompt, len(self.tokenizer)))[0]
        return [
            [
                caption._replace(usable=chance)
                for caption, chance in zip(beam, chances, strict=False)
            ]
            for beam, chances in zip(beams, np.exp(log_chances).tolist(), strict=True)
        ]

    def follow(
        self, one: Inputs, words: Sequence[str], location: str, steering: Steering = FREE
    ) -> Said:
        """What `write` would report of these words."""
        prompt = self._steerer(one, steering).prompt
        text = self.read(words, prompt)
        beam = self._finite(follow(self.stepper(one, location, prompt), text.tokens))
        return Said(self.judged(one, [beam], prompt)[0][0], text)

    def read(self, words: Sequence[str], prompt: Prompt | None = None) -> Tokenized:
        """A given caption, as the decoder follows it. It copies what a `prompt` offers."""
        text = self.tokenizer.encode(words)
        if prompt:
            text = copied(
                words, prompt.candidates(0, self.word_bank), prompt.offers[0], self.tokenizer
            )
        return generalised(text, self.word_bank, len(self.tokenizer)) if self.word_bank else text

    def ground_one(
        self, photo: Inputs, texts: Sequence[Tokenized], used: Sequence[np.ndarray]
    ) -> list[Grounding]:
        """`used` has the weights that each text's tokens were said with, (T, rows, columns)."""
        if self.word_bank and self.config.model.grounder_size:
            return self._ask_grounder(photo, texts, used, self.word_bank)
        return [self._infer(photo, *pair) for pair in zip(texts, used, strict=True)]

    def _ask_grounder(
        self,
        photo: Inputs,
        texts: Sequence[Tokenized],
        used: Sequence[np.ndarray],
        word_bank: WordBank,
    ) -> list[Grounding]:
        """About all of the texts in one run."""
        cuts = [[*word_bank.entries(text.words)] for text in texts]
        rows = [row for entries in cuts for row in questions([number for _, number in entries])]
        logits, corners = self.run("ask", photo, np.array([rows]))
        answers = zip(logits[0], corners[0], strict=True)
        tags = self.impressions(photo)[0].shares if self.checkpoint.labels.tags else ()
        return [
            asked(word_bank, text, entries, weights, answers, tags)
            for text, entries, weights in zip(texts, cuts, used, strict=True)
        ]

    def _infer(self, photo: Inputs, text: Tokenized, used: np.ndarray) -> Grounding:
        tokens = [token if token < len(self.tokenizer) else UNKNOWN for token in text.tokens]
        posterior = self._posterior(photo, tokens, used.reshape(len(used), -1))
        things = self.language.things([*map(fold, text.words)], self._nouns)
        return inferred(posterior.reshape(used.shape), text, things, self.language)

    def _posterior(self, photo: Inputs, tokens: Sequence[int], used: np.ndarray) -> np.ndarray:
        """(T, L)"""
        if not design(self.config.model).hard:
            return self.run("guess_cells", photo, np.array(tokens), used)[0]
        rows, state = [], self.run("start", photo, *self.prompt(photo))[-4:]
        for time, pair in enumerate(pairwise([START, *tokens])):
            posterior, *state = self.run(
                "try_cells", photo, np.array(time), np.array(pair), used[time], *state
            )
            rows.append(posterior)
        return np.stack(rows)

    def impressions(self, inputs: Inputs) -> list[Impression]:
        """Each photo's kind, and its likely tags with their shares."""
        labels = self.checkpoint.labels
        if not (labels.kinds or labels.tags):
            return [Impression(None, shares) for shares in self._expected_words(inputs)]
        kind_chances, tag_shares = self.run("tag", inputs)
        kinds = [labels.kinds[n] if labels.kinds else None for n in kind_chances.argmax(1)]
        if not labels.tags:
            return [*map(Impression, kinds, self._expected_words(inputs))]
        return [*map(Impression, kinds, _likeliest(labels.tags, tag_shares, LEAST_TAG))]

    def _expected_words(self, inputs: Inputs) -> list[dict[str, float]]:
        """In place of tags: the words that a bag-of-words loss has taught the model to expect."""
        if not self.config.loss.bag_of_words:
            return [{} for _ in range(len(inputs))]
        shares = self.run("guess", inputs)[0]
        return _likeliest(self.tokenizer.vocabulary[len(SPECIALS) :], shares[:, len(SPECIALS) :])

    def things(self, words: Sequence[str]) -> list[str] | None:
        """What a caption adds to its photo's tags: the things that it names. None with no tags."""
        if not self.checkpoint.labels.tags:
            return None
        if not (word_bank := self.word_bank):
            return []
        entries = [*word_bank.entries(words)]
        named = compress((number for _, number in entries), word_bank.things(entries))
        first_rare = len(self.tokenizer)
        return [
            word_bank.words[number]
            for number in map(word_bank.singular, named)
            if number >= first_rare or word_bank.words[number] in self._tags
        ]

    @cached_property
    def _tags(self) -> frozenset[str]:
        return frozenset(self.checkpoint.labels.tags)

    @cached_property
    def _nouns(self) -> frozenset[str]:
        return frozenset(self.language.nouns(self.tokenizer.vocabulary))

    def _finite(self, beam: list[Hypothesis]) -> list[Hypothesis]:
        """With no demands to fail, a beam is empty only if the weights are broken."""
        if not beam:
            raise CaptionerError(f"{self.checkpoint.name or 'the model'}: its output is not finite")
        return beam


def _by_merit(beam: list[Hypothesis], config: SearchConfig) -> list[Hypothesis]:
    return sorted(beam, key=lambda caption: (caption.truncated, -merit(caption, config)))


def _distinct(beam: list[Hypothesis], steerer: Steerer, p: int) -> list[Said]:
    """Input p's captions with their words, less any that says the same as a better one."""
    by_words: dict[tuple[str, ...], Said] = {}
    for hypothesis in beam:
        text = steerer.decode(hypothesis.tokens, p)
        by_words.setdefault(tuple(text.words), Said(hypothesis, text))
    return [*by_words.values()]


def _likeliest(
    words: Sequence[str], shares: np.ndarray, least: float = 0
) -> list[dict[str, float]]:
    """From each photo's shares of all the words, (P, words)."""
    rankings = (-shares).argsort(1)[:, :EXPECTED].tolist()
    return [
        {words[n]: float(row[n]) for n in ranking if row[n] >= least}
        for row, ranking in zip(shares, rankings, strict=True)
    ]
