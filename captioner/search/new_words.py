"""Saying a user's word that the model lacks, such as a name.

Each gets a number past the vocabulary. The model scores it, and then reads it, as a stand-in: the
likeliest noun at that step if the word ends its phrase, and otherwise the unknown token.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from captioner.search.beam import Stepper
from captioner.search.constraints import holds
from captioner.search.filters import LogProbs, Prefixes, ends_with
from captioner.words.tokenizers import UNKNOWN


class WithNewWords:
    """A stepper with the tokens `new` added. Those in `heads` stand for one of `nouns`."""

    def __init__(
        self, stepper: Stepper, new: range, heads: Sequence[int], nouns: Sequence[int]
    ) -> None:
        self.stepper, self.heads, self.nouns = stepper, heads, np.array(nouns or [UNKNOWN])
        self.start, self.best, self.glimpses = stepper.start, stepper.best, stepper.glimpses
        self.aliases = np.array([*range(new.start), *[UNKNOWN] * len(new)])
        self.likeliest = np.zeros(0, int)  # noun of each of the last step's rows

    def step(self, slots: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> LogProbs:
        read, is_head = self.aliases[tokens], np.isin(tokens, self.heads)
        read[is_head] = self.likeliest[parents[is_head]]
        log_probs = self.stepper.step(slots, parents, read)[:, self.aliases]
        self.likeliest = self.nouns[self.best(log_probs[:, self.nouns], 1)[1][:, 0]]
        for head in self.heads:
            log_probs[:, head] = log_probs[np.arange(len(slots)), self.likeliest]
        return log_probs


@dataclass(frozen=True)
class OnlyInPhrase:
    """A new word comes only within its phrase, which comes whole and once."""

    phrase: Sequence[int]
    new: range
    after: Sequence[int] | None  # the tokens that a name may follow, if it is not the first word

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        done, committed = holds(said.tokens, self.phrase), False
        for place, token in enumerate(self.phrase):
            is_next = ends_with(said.tokens, self.phrase[:place]) & ~done
            if committed:
                rows = np.flatnonzero(is_next)
                log_probs[rows, :token] = log_probs[rows, token + 1 :] = -math.inf
            if token in self.new:
                if place == 0 and said.time and self.after:
                    is_next &= np.isin(said.tokens[:, -1], self.after)
                log_probs[np.flatnonzero(~is_next), token] = -math.inf
                committed = True
