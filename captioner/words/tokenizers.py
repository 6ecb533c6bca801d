"""Users read words, and a model reads tokens. Only a tokeniser knows how the two relate."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np

from captioner.words.splitting import (
    fold,
    join_sentence,
    join_words,
    split_list,
    split_sentence,
    split_words,
)

END, START, UNKNOWN = 0, 1, 2
PADDING = START  # which no source sentence holds
SPECIALS = ("<end>", "<start>", "<unknown>")  # splitting cuts at < and >, so no word clashes


class Tokenized(NamedTuple):
    words: list[str]
    tokens: list[int]  # with no start or end token
    spans: list[range]  # each word's places among the tokens

    @property
    def framed(self) -> list[int]:
        return [START, *self.tokens, END]

    @property
    def unknown(self) -> list[bool]:
        """For each word."""
        return [UNKNOWN in self.tokens[span.start : span.stop] for span in self.spans]

    def by_word(self, values: np.ndarray) -> np.ndarray:
        """The mean over each word's tokens: (tokens, ...) to (words, ...)."""
        return np.stack([values[span.start : span.stop].mean(0) for span in self.spans])

    def items(self, typed: str) -> list["Tokenized"]:
        """Cut where the `typed` caption has its commas. Each part keeps all of the tokens."""
        lengths = filter(None, (len(split_words(item)) for item in split_list(typed)))
        cuts = (slice(span.start, span.stop) for span in _spans(lengths))
        return [Tokenized(self.words[cut], self.tokens, self.spans[cut]) for cut in cuts]


@dataclass(frozen=True)
class Tokenizer:
    """Lower-cased words without punctuation, each of them one token.

    A tokeniser that cuts words into pieces overrides `pieces` and `regroup`.
    """

    # Checkpoints record these, so other rules need another name.
    name: ClassVar = "words-v1"
    settings: ClassVar = {"lowercase": True, "normalization": "NFC"}
    split = staticmethod(split_words)
    join = staticmethod(join_words)

    vocabulary: tuple[str, ...] = SPECIALS

    def pieces(self, word: str) -> list[str]:
        """A word as the vocabulary spells it."""
        return [fold(word)]

    def regroup(self, pieces: Sequence[str]) -> list[tuple[str, int]]:
        """Undo `pieces`: each word, and the number of pieces that it took."""
        return [(piece, 1) for piece in pieces]

    def encode(self, words: Sequence[str]) -> Tokenized:
        spelt = [self.pieces(word) for word in words]
        tokens = [self._numbers.get(piece, UNKNOWN) for pieces in spelt for piece in pieces]
        return Tokenized([*words], tokens, _spans(map(len, spelt)))

    def decode(self, tokens: Sequence[int]) -> Tokenized:
        grouped = self.regroup([self.vocabulary[token] for token in tokens])
        return Tokenized([word for word, _ in grouped], [*tokens], _spans(n for _, n in grouped))

    def extended(self, texts: Iterable[Sequence[str]], min_count: int, size: int) -> Self:
        """With the texts' `size` commonest pieces added. Every known token keeps its number."""
        counts = Counter(piece for words in texts for word in words for piece in self.pieces(word))
        common = sorted(counts, key=lambda piece: (-counts[piece], piece))[:size]
        new = (p for p in common if counts[p] >= min_count and p not in self._numbers)
        return type(self)((*self.vocabulary, *new))

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.vocabulary)}


class SentenceTokenizer(Tokenizer):
    """For translation: clitics and marks of punctuation are words too."""

    name: ClassVar = "sentences-v1"
    split = staticmethod(split_sentence)
    join = staticmethod(join_sentence)


TOKENIZERS = {kind.name: kind for kind in (Tokenizer, SentenceTokenizer)}


def _spans(lengths: Iterable[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
