"""Phrases that a caption must hold: constrained beam search (Anderson et al. 2017).

Beams compete only with those that have got as far through the phrases. As in Post and Vilar 2018,
such a group, a bank, is known by its count of the phrases' tokens, so banks grow only linearly.
"""

import math
from collections.abc import Sequence

import numpy as np

from captioner.search.filters import LogProbs, Prefixes, ends_with
from captioner.words.tokenizers import END


class Required:
    """As a filter, it lets no caption end before it holds every phrase."""

    def __init__(self, phrases: Sequence[Sequence[int]] = ()) -> None:
        self.phrases = phrases
        self.tokens = np.unique([token for phrase in phrases for token in phrase]).astype(int)
        self.last_bank = sum(map(len, phrases))

    def met(self, said: np.ndarray) -> np.ndarray:
        """Whether each of N beams holds every phrase."""
        met = np.ones(len(said), bool)
        for phrase in self.phrases:
            met &= holds(said, phrase)
        return met

    def __call__(self, log_probs: LogProbs, said: Prefixes) -> None:
        log_probs[np.flatnonzero(~self.met(said.tokens)), END] = -math.inf

    def banks(self, said: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """After each candidate token, (N, k): the tokens of whole phrases, and of one begun."""
        whole, begun = np.zeros((2, *candidates.shape), int)
        for phrase in self.phrases:
            reached = np.zeros_like(whole)
            for count, token in enumerate(phrase):
                goes_on = ends_with(said, phrase[:count])[:, None] & (candidates == token)
                reached[goes_on] = count + 1
            done = holds(said, phrase)[:, None] | (reached == len(phrase))
            whole, begun = whole + done * len(phrase), np.maximum(begun, reached * ~done)
        return whole + begun


def holds(said: np.ndarray, phrase: Sequence[int]) -> np.ndarray:
    """Whether the phrase is anywhere in each row, (N,)."""
    if said.shape[1] < len(phrase):
        return np.zeros(len(said), bool)
    windows = np.lib.stride_tricks.sliding_window_view(said, len(phrase), 1)
    return (windows == phrase).all(2).any(1)
