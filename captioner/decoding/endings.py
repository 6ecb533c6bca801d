"""Leaving off an ending that the decoder only guessed.

Its training captions run to ten words, so it fills out a plain photo's with a phrase such as "on
top of a table". The noun of such a phrase is seldom one that it thought likely.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from captioner.text.english import DESCRIBING, opens_a_phrase

SHORTEST = 3  # words, since "a man" says too little

Array = Any
"""NumPy's, or torch's for an exported file. Only what both can do is used."""


class Endings(NamedTuple):
    nouns: Array  # (V,) 1 for a token that names a thing, or 0
    openers: Array  # (V,) 1 for a token that starts a new phrase after a noun, or 0
    least: float = -math.inf  # the log-probability below which a noun is a guess

    @classmethod
    def of(cls, words: Sequence[str], nouns: np.ndarray) -> "Endings":
        openers = np.array([*map(opens_a_phrase, words)], np.int64)
        nouns = nouns & [word not in DESCRIBING for word in words]  # "brown" can be a noun
        return cls(nouns.astype(np.int64), openers)

    def trimming(self, trim: float) -> "Endings":
        return self._replace(least=math.log(trim) if trim else -math.inf)

    def lengths(self, tokens: Array, spelt: Array, log_probs: Array) -> Array:
        """The tokens to keep of each of N captions, (N, T), that close with an end token: (N,).

        A caption stops with the last whole phrase before its first guess. With no guess, it keeps
        all T. A name that a namer has `spelt` into it always stays.
        """
        nouns, opened = self.nouns[tokens[:, :-1]], self.openers[tokens[:, 1:]]
        names, ones = nouns * (spelt != tokens)[:, :-1], 0 * nouns + 1
        stops = nouns * opened * (ones.cumsum(1) >= SHORTEST) * ~_more_after(names)
        guesses = nouns * (log_probs[:, :-1] < self.least) * (stops.cumsum(1) > stops)
        safe = stops * (guesses.cumsum(1) == 0)
        return 1 + (ones * (_more_after(safe) | (guesses.sum(1) == 0)[:, None])).sum(1)


def _more_after(marks: Array) -> Array:
    return marks.cumsum(1) < marks.sum(1)[:, None]
