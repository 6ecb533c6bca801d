"""From the search's tokens to the user's words, each of which may be several tokens."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from captioner.search.beam import Hypothesis
from captioner.words.keywords import keywords
from captioner.words.language import UNKNOWN_LANGUAGE, Language
from captioner.words.splitting import as_sentence, join_words
from captioner.words.tokenizers import Tokenized


class Said(NamedTuple):
    """What the search found, and its words."""

    hypothesis: Hypothesis
    text: Tokenized


@dataclass(frozen=True, eq=False)
class Result:
    """What a model said, and where it looked for each word."""

    words: list[str]
    probabilities: list[float] = field(repr=False)
    attention: np.ndarray = field(repr=False)
    """(words, rows, columns) over the whole upright photo, or (words, source words)."""
    log_prob: float
    """Of the words and the end of the text."""
    unknown: list[bool] = field(repr=False)
    """Marks the words that the model does not know: given ones, or ones copied from the source."""
    alternatives: list["Result"] = field(default_factory=list, repr=False)
    """The next best, best first."""
    gates: list[float] = field(default_factory=list, repr=False)
    """β for each word: near 0, the model made little use of where it looked. [] with no gate."""
    truncated: bool = field(default=False, repr=False)
    """Whether the limit on its length cut it off."""
    _language: Language = field(default=UNKNOWN_LANGUAGE, repr=False, kw_only=True)
    _expected: Mapping[str, float] = field(default_factory=dict, repr=False, kw_only=True)
    _things: Sequence[str] | None = field(default=None, repr=False, kw_only=True)
    _usable: float | None = field(default=None, repr=False, kw_only=True)
    _typed: str = field(default="", repr=False, kw_only=True)  # its words, as a person wrote them
    _frame: Callable[[str], str] | None = field(default=None, repr=False, kw_only=True)

    @property
    def text(self) -> str:
        return self.framed(self.bare_text)

    @property
    def bare_text(self) -> str:
        """Without the literal text of any template."""
        return self._typed or join_words(self.words)

    @property
    def sentence(self) -> str:
        """With a capital and a full stop. A template's own text stays as it is."""
        return self.framed(as_sentence(self.bare_text))

    def framed(self, text: str) -> str:
        return self._frame(text) if self._frame else text

    @cached_property
    def keywords(self) -> list[str]:
        """Up to ten, likeliest first."""
        named = self.words if self._things is None else self._things
        return keywords(named, self._expected, self._language)

    @property
    def confidence(self) -> float:
        """From 0 to 1: the chance that a person would publish the text as it is.

        A model with no verifier gives the geometric mean probability of its words and their end.
        """
        if self._usable is not None:
            return self._usable
        return math.exp(self.log_prob / (len(self.words) + 1))


def by_word(hypothesis: Hypothesis, text: Tokenized) -> dict[str, Any]:
    """A `Result`'s fields. A word's probability is its tokens' product, and its map their mean."""
    return {
        "words": text.words,
        "probabilities": [float(np.exp(hypothesis.log_probs[span].sum())) for span in text.spans],
        "attention": text.by_word(hypothesis.maps),
        "log_prob": hypothesis.log_prob,
        "unknown": text.unknown,
        "gates": text.by_word(hypothesis.gates).ravel().tolist(),
        "truncated": hypothesis.truncated,
        "_usable": hypothesis.usable,
    }


def total(values: np.ndarray, spans: Sequence[range], axis: int = 0) -> np.ndarray:
    """The sum over each word's tokens. The last word takes all that is left, such as padding."""
    return np.add.reduceat(values, [span.start for span in spans], axis)
