"""What a decoder is told beside its photo: a manner of writing, and the names that it may copy.

Each of P photos is offered C candidates. Their tokens follow the V of the vocabulary.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from captioner.words.bank import LONGEST, WordBank
from captioner.words.splitting import fold
from captioner.words.tokenizers import UNKNOWN, Tokenized, Tokenizer

FITS = 4  # figures that tell how well a name fits its photo


class Offer(IntEnum):
    NONE = 0  # an empty place
    FOUND = 1  # retrieved from the word bank by the photo
    HIDDEN = 2  # in training: found, and struck from the vocabulary, so that it must be copied
    WANTED = 3  # a user's word, which the caption must hold
    PROPER = 4  # a user's name for someone, of which the word bank knows nothing


class Prompt(NamedTuple):
    """NumPy's arrays, or torch's. A model that lacks styles or copying has none of that width."""

    manner: Any  # (P, 1 + styles) whether the caption is neutral, and then 1 for its style
    names: Any  # (P, C) numbers for `WordBank.spelt`
    offers: Any  # (P, C) an `Offer` each
    fits: Any  # (P, C, FITS)

    @classmethod
    def plain(cls, manner: np.ndarray) -> "Prompt":
        """With no names."""
        none = np.zeros((len(manner), 0), np.int64)
        return cls(manner, none, none, np.zeros((len(manner), 0, FITS), np.float32))

    def map(self, change: Callable[[Any], Any]) -> "Prompt":
        return Prompt(*map(change, self))

    def widened(self, count: int) -> "Prompt":
        """A copy with so many empty places more."""
        wider = (np.pad(array, [(0, 0), (0, count), (0, 0)][: array.ndim]) for array in self[1:])
        return Prompt(self.manner.copy(), *wider)

    def give(self, photos: Any, place: int, number: int, offer: Offer) -> None:
        """Put a user's word in an empty place. It is then no longer among the names found."""
        self.offers[photos] *= (self.names[photos] != number) | (self.offers[photos] > Offer.HIDDEN)
        self.names[photos, place], self.offers[photos, place] = number, offer

    def candidates(self, photo: int, word_bank: WordBank | None) -> list[str]:
        """Each one's text; "" for an empty place or a name that only the user knows."""
        pairs = zip(self.names[photo].tolist(), self.offers[photo].tolist(), strict=True)
        return [
            word_bank.spelt(n) if word_bank and offer and n != UNKNOWN else "" for n, offer in pairs
        ]


def manner(styles: int, style: int = 0, neutral: bool = False) -> np.ndarray:
    """One row of `Prompt.manner`."""
    return np.array([neutral, *(np.arange(styles) == style)] if styles else [], np.float32)


def copied(
    words: Sequence[str], candidates: Sequence[str], offers: Any, tokenizer: Tokenizer
) -> Tokenized:
    """The one way to say these words: by a candidate where one fits, longest first.

    A found name that the vocabulary has too goes by its token there, which stands for both ways.
    """
    plain = tokenizer.encode(words)
    # Of two that read alike, the user's wins, since it strikes the word from the vocabulary.
    places = sorted(range(len(candidates)), key=lambda c: (offers[c], -c))
    tokens = {fold(candidates[c]): len(tokenizer) + c for c in places}
    if not tokens.keys() - {""}:
        return plain
    folded, start, text = [*map(fold, words)], 0, Tokenized([*words], [], [])
    while start < len(words):
        ends = range(min(start + LONGEST, len(words)), start, -1)
        end = next((end for end in ends if " ".join(folded[start:end]) in tokens), start + 1)
        token = tokens.get(" ".join(folded[start:end]))
        known = end == start + 1 and plain.tokens[start] != UNKNOWN
        if token is None or (known and offers[token - len(tokenizer)] == Offer.FOUND):
            token = plain.tokens[start]
        text.spans.extend([range(len(text.tokens), len(text.tokens) + 1)] * (end - start))
        text.tokens.append(token)
        start = end
    return text


def generalised(text: Tokenized, word_bank: WordBank, known: int) -> Tokenized:
    """A name that is not among the `known` tokens is read as one that is, as "lynx" is as "cat"."""
    if UNKNOWN not in text.tokens:
        return text
    tokens: list[int] = []
    spans = []
    for places, number in word_bank.entries(text.words):
        first, stop = text.spans[places[0]].start, text.spans[places[-1]].stop
        spelling, shift = text.tokens[first:stop], len(tokens) - first
        if UNKNOWN in spelling and number != UNKNOWN:
            spans += [range(len(tokens), len(tokens) + 1)] * len(places)
            tokens.append(word_bank.stand_in(number, known))
        elif first < text.spans[places[0] - 1].stop and places[0]:  # within a copied name
            return text
        else:
            moved = text.spans[places.start : places.stop]
            spans += [range(span.start + shift, span.stop + shift) for span in moved]
            tokens += spelling
    return Tokenized(text.words, tokens, spans)
