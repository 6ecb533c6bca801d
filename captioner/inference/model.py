"""All that a model does with its inputs, whether torch or ONNX Runtime does the arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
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
from captioner.words.bank import Role, questions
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
        found = steerer.search(
            stepper, config, config.beam_size, [Suppress([UNKNOWN] * (not unknown))]
        )
        if steering == FREE:
            found = [*map(self._some, found)]
        results = []
        for p, hypotheses in enumerate(self.judged(inputs, found, steerer.prompt)):
            # The verdicts were given on the default style.
            if self.config.model.verifier and not self.style(steering.style):
                hypotheses.sort(key=lambda each: (each.truncated, -merit(each, config)))
            distinct: dict[tuple[str, ...], Said] = {}
            for each in hypotheses:  # a name of several words may be both copied and spelt out
                text = steerer.decode(each.tokens, p)
                distinct.setdefault((*text.words,), Said(each, text))
            results.append([*distinct.values()][:top])
        if self.config.model.names and steering == steering.manner():
            for p, said in enumerate(results):
                prompt = steerer.prompt.map(itemgetter([p]))
                for r, (each, text) in enumerate(said):  # so that `follow` gives the same figures
                    if not each.truncated and self.read(text.words, prompt).tokens != text.tokens:
                        said[r] = self.follow(inputs[[p]], text.words, config.location, steering)
        return results

    def _steerer(self, inputs: Inputs, steering: Steering) -> Steerer:
        steering = replace(steering, language=self.language)
        prompt = self.prompt(inputs, steering)
        if self.word_bank and self.config.model.names:
            return CopyingSteerer(steering, self.tokenizer, prompt, self.word_bank)
        return Steerer(steering, self.tokenizer, prompt)

    def judged(
        self, inputs: Inputs, found: list[list[Hypothesis]], prompt: Prompt
    ) -> list[list[Hypothesis]]:
        """With the chance that each is usable, if the model has a verifier."""
        if not (self.config.model.verifier and any(found)):
            return found
        chances = np.exp(self.run("judge", inputs, *tables(found, prompt, len(self.tokenizer)))[0])
        return [
            [each._replace(usable=chance) for each, chance in zip(*row, strict=False)]
            for row in zip(found, chances.tolist(), strict=True)
        ]

    def follow(
        self, one: Inputs, words: Sequence[str], location: str, steering: Steering = FREE
    ) -> Said:
        """What `write` would report of these words."""
        prompt = self._steerer(one, steering).prompt
        text = self.read(words, prompt)
        found = self._some(follow(self.stepper(one, location, prompt), text.tokens))
        return Said(self.judged(one, [found], prompt)[0][0], text)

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
            entries = [[*self.word_bank.entries(text.words)] for text in texts]
            words = [row for own in entries for row in questions([number for _, number in own])]
            answers = zip(*(a[0] for a in self.run("ask", photo, np.array([words]))), strict=True)
            each = zip(texts, entries, used, strict=True)
            return [asked(self.word_bank, *own, answers) for own in each]
        found, known = [], len(self.tokenizer)
        for text, weights in zip(texts, used, strict=True):
            tokens = [token if token < known else UNKNOWN for token in text.tokens]
            posterior = self._posterior(photo, tokens, weights.reshape(len(weights), -1))
            things = self.language.things([*map(fold, text.words)], self._nouns)
            found.append(inferred(posterior.reshape(weights.shape), text, things))
        return found

    def _posterior(self, photo: Inputs, tokens: Sequence[int], used: np.ndarray) -> np.ndarray:
        """(T, L)"""
        if not design(self.config.model).hard:
            return self.run("guess_cells", photo, np.array(tokens), used)[0]
        rows, state = [], self.run("start", photo, *self.prompt(photo))
        for time, pair in enumerate(pairwise([START, *tokens])):
            given = np.array(time), np.array(pair), used[time]
            posterior, *state[-4:] = self.run("try_cells", photo, *given, *state[-4:])
            rows.append(posterior)
        return np.stack(rows)

    def impressions(self, inputs: Inputs) -> list[Impression]:
        """Each photo's kind, and its likely tags with their shares.

        A model with no tags gives the words that its bag-of-words loss has taught it to expect.
        """
        _, kinds, words = self.checkpoint.labels
        found: Sequence[str | None] = [None] * len(inputs)
        shares, least = np.zeros((len(inputs), 0)), LEAST_TAG
        if kinds or words:
            chances, shares = self.run("tag", inputs)
            found = [kinds[kind] for kind in chances.argmax(1)] if kinds else found
        if not words:
            words, shares, least = self.tokenizer.vocabulary[len(SPECIALS) :], shares[:, :0], 0
            if self.config.loss.bag_of_words:
                shares = self.run("guess", inputs)[0][:, len(SPECIALS) :]
        likeliest = zip(found, (-shares).argsort(1)[:, :EXPECTED].tolist(), shares, strict=True)
        return [
            Impression(kind, {words[n]: float(own[n]) for n in numbers if own[n] >= least})
            for kind, numbers, own in likeliest
        ]

    def things(self, words: Sequence[str]) -> list[str] | None:
        """What a caption adds to its photo's tags: the things that it names. None with no tags."""
        if not (word_bank := self.word_bank) or not self.checkpoint.labels.tags:
            return [] if self.checkpoint.labels.tags else None
        entries = [*word_bank.entries(words)]
        ones = (
            word_bank.kinds(number)[:2][-1] if word_bank.roles[number] & Role.PLURAL else number
            for (_, number), thing in zip(entries, word_bank.things(entries), strict=True)
            if thing
        )
        rare = len(self.tokenizer)
        return [word_bank.words[n] for n in ones if n >= rare or word_bank.words[n] in self._tags]

    @cached_property
    def _tags(self) -> frozenset[str]:
        return frozenset(self.checkpoint.labels.tags)

    @cached_property
    def _nouns(self) -> frozenset[str]:
        return frozenset(self.language.nouns(self.tokenizer.vocabulary))

    def _some(self, found: list[Hypothesis]) -> list[Hypothesis]:
        if not found:
            raise CaptionerError(f"{self.checkpoint.name or 'the model'}: its output is not finite")
        return found
