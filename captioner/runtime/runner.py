"""All that a model does with its inputs, whether torch or ONNX Runtime does the arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from captioner.config import SearchConfig
from captioner.decoding import names
from captioner.decoding.endings import Endings
from captioner.decoding.filters import Filter, NoEndAfter, NoStutter, NoThingTwice, Suppress
from captioner.decoding.names import Said
from captioner.decoding.search import Hypothesis, Stepper, follow
from captioner.decoding.steering import Steerer, Steering
from captioner.errors import CaptionerError, UsageError
from captioner.formats.checkpoint import Checkpoint
from captioner.model.family import design
from captioner.runtime.grounding import Grounding, asked, inferred
from captioner.text.english import LINKS, nouns
from captioner.text.lexicon import questions
from captioner.text.tokenizers import SPECIALS, START, UNKNOWN, Tokenized

FREE = Steering()
EXPECTED = 100  # words

Inputs = Any
"""Photos' features or sentences' tokens, in the runtime's own kind of array."""


class Runner(ABC):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.lexicon = checkpoint, checkpoint.lexicon
        self.config, self.tokenizer = checkpoint.config, checkpoint.tokenizer

    @abstractmethod
    def stepper(
        self, inputs: Inputs, location: str, hints: np.ndarray | None = None
    ) -> Stepper: ...

    @abstractmethod
    def run(self, part: str, inputs: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        """One of the functions in parts.py."""

    def write(
        self,
        inputs: Inputs,
        config: SearchConfig,
        top: int = 1,
        steering: Steering = FREE,
        unknown: bool = False,
    ) -> list[list[Said]]:
        """Each input's `top` best, with their words. Only `unknown` allows the unknown token."""
        steerer = Steerer(steering, self.tokenizer)
        chosen, hints, likeness = self._choose(inputs, config)
        merits = None
        if likeness is not None:
            merits = np.where(self.noun_forms[:, 0] >= 0, config.rerank * likeness, -1)
        filters: list[Filter] = [] if unknown else [Suppress([UNKNOWN])]
        if config.tidy:
            wanted = [token for phrase in steerer.phrases for token in phrase.tokens]
            filters += [
                NoThingTwice(self.noun_forms, wanted),
                NoEndAfter(self.links),
                NoStutter(self.joins),
            ]
        stepper = self.stepper(inputs, config.location, hints)
        found = steerer.search(stepper, config, top, filters, merits)
        if steering != FREE and not all(found):
            raise UsageError("the model's words allow no caption that meets all these demands")
        said = [[(each, steerer.decode(each.tokens)) for each in self._some(own)] for own in found]
        if not self.lexicon or chosen is None:
            return said
        tokens = names.padded([[text.tokens for _, text in own] for own in said])
        each = zip(said, self.run("spell", inputs, chosen, tokens)[0], strict=True)
        endings = self.endings.trimming(config.trim)
        return [names.finished(*own, endings, self.lexicon, steering) for own in each]

    def follow(self, inputs: Inputs, text: Tokenized, location: str) -> Hypothesis:
        _, hints, _ = self._choose(inputs, self.config.search)
        return self._some(follow(self.stepper(inputs, location, hints), text.tokens))[0]

    def _choose(self, inputs: Inputs, config: SearchConfig) -> Sequence[np.ndarray | None]:
        """With a word bank: the photos' names, their hints, and each word's likeness to them."""
        return self.run("choose", inputs, names.needed(config)) if self.lexicon else [None] * 3

    def read(self, words: Sequence[str]) -> Tokenized:
        """A given caption, as the decoder follows it."""
        text = self.tokenizer.encode(words)
        return names.generalised(text, self.lexicon, len(self.tokenizer)) if self.lexicon else text

    def ground_one(
        self, photo: Inputs, texts: Sequence[Tokenized], used: Sequence[np.ndarray]
    ) -> list[Grounding]:
        """`used` has the weights that each text's tokens were said with, (T, rows, columns)."""
        if self.lexicon and self.config.model.grounder_size:
            entries = [[*self.lexicon.entries(text.words)] for text in texts]
            words = [row for own in entries for row in questions([number for _, number in own])]
            answers = zip(*(a[0] for a in self.run("ask", photo, np.array([words]))), strict=True)
            each = zip(texts, entries, used, strict=True)
            return [asked(self.lexicon, *own, answers) for own in each]
        found = []
        for text, weights in zip(texts, used, strict=True):
            posterior = self._posterior(photo, text.tokens, weights.reshape(len(weights), -1))
            found.append(inferred(posterior.reshape(weights.shape), text, self._nouns))
        return found

    def _posterior(self, photo: Inputs, tokens: Sequence[int], used: np.ndarray) -> np.ndarray:
        """(T, L)"""
        if not design(self.config.model).hard:
            return self.run("guess_cells", photo, np.array(tokens), used)[0]
        rows, state = [], self.run("start", photo)
        for time, pair in enumerate(pairwise([START, *tokens])):
            given = np.array(time), np.array(pair), used[time]
            posterior, *state[-4:] = self.run("try_cells", photo, *given, *state[-4:])
            rows.append(posterior)
        return np.stack(rows)

    def expected_words(self, inputs: Inputs) -> list[dict[str, float]]:
        """The likeliest words of each input's captions, with their shares, from its summary alone.

        Only the bag-of-words loss teaches a model that.
        """
        if not self.config.loss.bag_of_words:
            return [{} for _ in range(len(inputs))]
        shares = self.run("guess", inputs)[0][:, len(SPECIALS) :]
        words = self.tokenizer.vocabulary[len(SPECIALS) :]
        likeliest = zip((-shares).argsort(1)[:, :EXPECTED].tolist(), shares, strict=True)
        return [{words[t]: float(own[t]) for t in tokens} for tokens, own in likeliest]

    @cached_property
    def links(self) -> list[int]:
        return sorted({*self.tokenizer.encode([*LINKS]).tokens} - {UNKNOWN})

    @cached_property
    def joins(self) -> list[int]:
        return sorted({*self.tokenizer.encode(["and", "or"]).tokens} - {UNKNOWN})

    @cached_property
    def noun_forms(self) -> np.ndarray:
        """For `NoThingTwice`."""
        if self.lexicon:
            return self.lexicon.noun_forms(len(self.tokenizer))
        words = enumerate(self.tokenizer.vocabulary)
        return np.array([[token if word in self._nouns else -1] * 2 for token, word in words])

    @cached_property
    def endings(self) -> Endings:
        return Endings.of(self.tokenizer.vocabulary, self.noun_forms[:, 0] >= 0)

    @cached_property
    def _nouns(self) -> frozenset[str]:
        return frozenset(nouns(self.tokenizer.vocabulary))

    def _some(self, found: list[Hypothesis]) -> list[Hypothesis]:
        if not found:
            raise CaptionerError(f"{self.checkpoint.name or 'the model'}: its output is not finite")
        return found
