"""Rules for the next token. A filter rules tokens out by setting their log-probability to −∞."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from captioner.config import SearchConfig
from captioner.words.tokenizers import END, START, UNKNOWN, Tokenizer

LogProbs = Any
"""(N, V), in the stepper's own kind of array. Filters only index it, as any kind allows."""


class Prefixes(NamedTuple):
    """What the open beams have said so far."""

    inputs: np.ndarray  # (N,) each beam's photo or sentence
    tokens: np.ndarray  # (N, t), without the start token

    @property
    def time(self) -> int:
        return self.tokens.shape[1]


Filter = Callable[[LogProbs, Prefixes], None]


@dataclass(frozen=True)
class Suppress:
    tokens: Sequence[int]

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        log_probs[:, [*self.tokens]] = -math.inf


@dataclass(frozen=True)
class MinLength:
    tokens: int

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        if said.time < self.tokens:
            log_probs[:, END] = -math.inf


@dataclass(frozen=True)
class NoRepeats:
    """No n-gram comes twice. With n = 0, any may."""

    n: int

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        if 0 < self.n <= said.time:
            grams = np.lib.stride_tricks.sliding_window_view(said.tokens, self.n, 1)
            beams, places = (grams[:, :, :-1] == grams[:, -1:, 1:]).all(2).nonzero()
            log_probs[beams, grams[beams, places, -1]] = -math.inf


@dataclass(frozen=True)
class Within:
    """No token from this one on, where the copied names begin."""

    known: int

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        log_probs[:, self.known :] = -math.inf


@dataclass(frozen=True)
class Offered:
    """Of the names that follow the `known` tokens, only those that each input is offered."""

    known: int
    offers: np.ndarray  # (P, C)

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        beams, places = (self.offers[said.inputs] == 0).nonzero()
        log_probs[beams, self.known + places] = -math.inf


@dataclass(frozen=True)
class Once:
    """A candidate is copied only once, as in any pointer network."""

    known: int
    found: int  # the retrieved names, whose plurals follow them

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        beams, times = (said.tokens >= self.known).nonzero()
        places = said.tokens[beams, times] - self.known
        others = np.where(places < 2 * self.found, (places + self.found) % (2 * self.found), places)
        log_probs[beams, self.known + places] = log_probs[beams, self.known + others] = -math.inf


@dataclass(frozen=True)
class Force:
    """The first steps may take only these tokens."""

    tokens: Sequence[int]

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        if said.time < len(self.tokens):
            token = self.tokens[said.time]
            log_probs[:, :token] = log_probs[:, token + 1 :] = -math.inf


@dataclass(frozen=True)
class Ban:
    """None of these phrases is completed."""

    phrases: Sequence[Sequence[int]]

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        latest = {*said.tokens[:, -1:].ravel().tolist()}
        for start, lasts in self._by_start.items():
            if latest.issuperset(start[-1:]):
                beams = np.flatnonzero(ends_with(said.tokens, start))
                log_probs[beams.repeat(len(lasts)), np.tile(lasts, len(beams))] = -math.inf

    @cached_property
    def _by_start(self) -> dict[tuple[int, ...], list[int]]:
        lasts: dict[tuple[int, ...], list[int]] = {}
        for *start, last in self.phrases:
            lasts.setdefault(tuple(start), []).append(last)
        return lasts


@lru_cache(8)  # each batch of a job bans the same phrases, and there may be thousands
def ban(phrases: tuple[tuple[str, ...], ...], tokenizer: Tokenizer) -> Ban:
    """Of those phrases that the model has the words to say."""
    spelt = (tokenizer.encode(words).tokens for words in phrases)
    return Ban([tokens for tokens in spelt if UNKNOWN not in tokens])


@dataclass(frozen=True)
class After:
    """Filters that leave the first steps alone."""

    time: int
    filters: Sequence[Filter]

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        for rule in self.filters if said.time >= self.time else ():
            rule(log_probs, said)


def ends_with(said: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
    """For each row of `said`, (N,)."""
    if said.shape[1] < len(tokens):
        return np.zeros(len(said), bool)
    return (said[:, said.shape[1] - len(tokens) :] == tokens).all(1)


# Every free search applies all of these. Each is made from the settings and the model's tokeniser.
FILTERS: dict[str, Callable[[SearchConfig, Tokenizer], Filter]] = {
    "no start token": lambda config, tokenizer: Suppress([START]),
    "no empty caption": lambda config, tokenizer: MinLength(1),
    "no repeats": lambda config, tokenizer: NoRepeats(config.no_repeat),
}


def standard_filters(config: SearchConfig, tokenizer: Tokenizer) -> list[Filter]:
    return [make(config, tokenizer) for make in FILTERS.values()]
