"""The word bank: words in the space of the encoder's photos.

It has n words. The first V are the decoder's vocabulary, under the same numbers, and the rest are
names that the decoder has never read. C is the width of an embedding, and K that of its code.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntFlag
from functools import cached_property
from itertools import pairwise

import numpy as np

from captioner.words.language import UNKNOWN_LANGUAGE, Language
from captioner.words.splitting import fold, split_words
from captioner.words.tokenizers import START, UNKNOWN

LONGEST = 4  # words in one name
MAX_LINE = 200  # characters
LEVELS = 127
CONTEXT = 4  # words that ask where a thing is: its name, and those before it
NEIGHBOURS = 5  # names that vote on a new name's kind


class Role(IntFlag):
    THING = 1  # it names something that a box can be drawn round
    NAME = 2  # it may be offered to the decoder, to copy
    ADDED = 4  # by a user
    PLURAL = 8


@dataclass(frozen=True, eq=False)
class WordBank:
    words: tuple[str, ...]
    codes: np.ndarray  # (n, K) int8
    roles: np.ndarray  # (n,) uint8
    parents: np.ndarray  # (n,) int32: what each is a kind of, or -1
    prior: np.ndarray  # (n,) float16: log p that a name is wanted, up to a constant
    basis: np.ndarray  # (K, C) the principal axes of the embeddings
    steps: np.ndarray  # (K,) what one unit of each code stands for
    mean_word: np.ndarray  # (C,)
    mean_photo: np.ndarray  # (C,) of the training photos' unit embeddings
    language: Language = UNKNOWN_LANGUAGE

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:-1]}

    @classmethod
    def checked(
        cls, words: Sequence[str], arrays: Mapping[str, np.ndarray], language: Language
    ) -> "WordBank":
        """From a file, which may be damaged."""
        bank = cls(tuple(words), **arrays, language=language)
        n, (k, c) = len(words), bank.basis.shape
        shapes = [(n, k), (n,), (n,), (n,), (k, c), (k,), (c,), (c,)]
        stored = bank.arrays().values()
        fits = [array.shape for array in stored] == shapes and {*map(type, words)} == {str}
        whole = all(array.dtype.kind in "iu" for array in (bank.roles, bank.parents))
        finite = all(np.isfinite(array).all() for array in stored)
        if not (fits and whole and finite and bank.parents.max() < n):
            raise ValueError("the parts of its word bank do not fit each other")
        return bank

    def coded(self, embeddings: np.ndarray) -> np.ndarray:
        """(words, C) to (words, K)."""
        exact = (embeddings - self.mean_word) @ self.basis.T.astype("f") / self.steps
        return exact.round().clip(-LEVELS, LEVELS).astype(np.int8)

    @cached_property
    def vectors(self) -> np.ndarray:
        """Each embedding less the mean one, along the principal axes: (n, K)."""
        return self.codes * self.steps.astype("f")

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.linalg.norm(self.vectors, axis=1).clip(1e-6)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {fold(word): number for number, word in reversed([*enumerate(self.words)])}

    def has(self, role: Role) -> np.ndarray:
        """(n,)"""
        return self.roles & role.value > 0

    @cached_property
    def offered(self) -> np.ndarray:
        """Whether a photo may retrieve each word, (n,)."""
        return self.has(Role.NAME) | (self.has(Role.THING) & ~self.has(Role.PLURAL))

    def kind(self, number: int, known: int) -> int:
        """Of the first `known` words, the nearest more general one, or UNKNOWN."""
        last = self.numbers.get(fold(self.words[number]).rpartition(" ")[2], number)
        general = (last, *self.kinds(number), *self.kinds(last))
        return next((kind for kind in general if kind != number and kind < known), UNKNOWN)

    def kinds(self, number: int) -> list[int]:
        """The word, and then ever more general ones."""
        lineage: list[int] = []
        while number >= 0 and number not in lineage:
            lineage.append(number)
            number = int(self.parents[number])
        return lineage

    def singular(self, number: int) -> int:
        """A plural in the vocabulary has its singular for a parent."""
        is_plural = self.roles[number] & Role.PLURAL and self.parents[number] >= 0
        return int(self.parents[number]) if is_plural else number

    def likely_kind(self, number: int) -> int:
        """The most specific kind that most of the names nearest to this one share, or -1."""
        voters = np.flatnonzero(self.has(Role.NAME) & ~self.has(Role.ADDED) & (self.parents >= 0))
        near = (self.vectors @ self.vectors[number] / self.lengths)[voters]
        votes = Counter(
            kind for n in voters[np.argsort(-near)[:NEIGHBOURS]] for kind in self.kinds(n)
        )
        shared = (kind for kind, count in votes.items() if 2 * count > NEIGHBOURS)
        return int(max(shared, key=lambda kind: len(self.kinds(kind)), default=-1))

    def stand_in(self, number: int, known: int) -> int:
        """Of the first `known` words, this one's nearest kind, or else the thing most like it."""
        if kinds := [kind for kind in self.kinds(number) if kind < known]:
            return kinds[0]
        vectors = self.vectors[number] @ self.vectors[:known].T
        single = self.has(Role.THING)[:known] & ~self.has(Role.PLURAL)[:known]
        return int(np.where(single, vectors / self.lengths[:known], -np.inf).argmax())

    def spelt(self, number: int) -> str:
        """The n words' plurals follow them, as the numbers from n on."""
        is_plural, singular = divmod(number, len(self.words))
        return self.language.plural(self.words[singular]) if is_plural else self.words[singular]

    def number_of(self, text: str) -> int:
        """What `spelt` takes to give this folded text, or UNKNOWN."""
        if text in self.numbers:
            return self.numbers[text]
        singular = self._number(text)
        if singular != UNKNOWN and self.language.plural(self.words[singular]) == text:
            return singular + len(self.words)
        return UNKNOWN

    def entries(self, words: Sequence[str]) -> Iterator[tuple[range, int]]:
        """Cut a caption into the longest entries: each one's places, and its number."""
        folded, start = [*map(fold, words)], 0
        while start < len(folded):
            for end in range(min(start + LONGEST, len(folded)), start, -1):
                if (number := self._number(" ".join(folded[start:end]))) != UNKNOWN:
                    break
            yield range(start, end), number
            start = end

    def things(self, entries: Sequence[tuple[range, int]]) -> list[bool]:
        """A noun before another only describes it, as in "a street sign"."""
        nouns = [self.is_noun(number) for _, number in entries]
        return [noun and not after for noun, after in pairwise([*nouns, False])]

    def is_noun(self, number: int) -> bool:
        """Whether it could name a thing. What a user has added always does."""
        role, name = int(self.roles[number]), fold(self.words[number])
        return bool(role & Role.ADDED) or self.language.is_thing(name, bool(role & Role.THING))

    def _number(self, text: str) -> int:
        """A name is also found by its plural or its possessive."""
        if text in self.numbers:
            return self.numbers[text]
        stems = self.language.stems(text)
        numbers = (self.numbers[stem] for stem in stems if stem in self.numbers)
        return next((number for number in numbers if self.roles[number] & Role.THING), UNKNOWN)


def name_and_kind(line: str) -> tuple[str, str]:
    """From `name`, or `name = its kind`."""
    name, _, kind = (" ".join(split_words(part)) for part in line[:MAX_LINE].partition("="))
    if len(line) > MAX_LINE or not 0 < len(name.split()) <= LONGEST:
        raise ValueError(f"{line[:40]!r}: a name has from 1 to {LONGEST} words")
    return name, kind


def questions(numbers: Sequence[int]) -> list[list[int]]:
    """What a grounder reads for each of a caption's entries."""
    padded = [*[START] * (CONTEXT - 1), *numbers]
    return [padded[first : first + CONTEXT] for first in range(len(numbers))]
