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

from captioner.text.english import SYNONYMS, plural
from captioner.text.tokenizers import START, UNKNOWN
from captioner.text.words import fold

LONGEST = 4  # words in one name
LEVELS = 127
CONTEXT = 4  # words that ask where a thing is: its name, and those before it
NEIGHBOURS = 5  # names that vote on a new name's kind
DROPPED = -1  # among the numbers of a caption's words


class Role(IntFlag):
    THING = 1  # it names something that a box can be drawn round
    NAME = 2  # it may take the place of a more general word
    ADDED = 4  # by a user
    PLURAL = 8


@dataclass(frozen=True, eq=False)
class Lexicon:
    words: tuple[str, ...]
    codes: np.ndarray  # (n, K) int8
    roles: np.ndarray  # (n,) uint8
    parents: np.ndarray  # (n,) int32: what each is a kind of, or -1
    prior: (
        np.ndarray
    )  # (n,) float16: the log of how likely a name is to be wanted, up to a constant
    basis: np.ndarray  # (K, C) the principal axes of the embeddings
    steps: np.ndarray  # (K,) what one unit of each code stands for
    mean_word: np.ndarray  # (C,)
    mean_photo: np.ndarray  # (C,) of the training photos' unit embeddings

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def checked(cls, words: Sequence[str], arrays: Mapping[str, np.ndarray]) -> "Lexicon":
        """From a file, which may be damaged."""
        own = cls(tuple(words), **arrays)
        n, (k, c) = len(words), own.basis.shape
        shapes = [(n, k), (n,), (n,), (n,), (k, c), (k,), (c,), (c,)]
        arrays = own.arrays()
        fits = [value.shape for value in arrays.values()] == shapes and {*map(type, words)} == {str}
        whole = all(each.dtype.kind in "iu" for each in (own.roles, own.parents))
        finite = all(np.isfinite(value).all() for value in arrays.values())
        if not (fits and whole and finite and own.parents.max() < n):
            raise ValueError("the parts of its word bank do not fit each other")
        return own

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

    def kinds(self, number: int) -> list[int]:
        """The word, and then ever more general ones."""
        found: list[int] = []
        while number >= 0 and number not in found:
            found.append(number)
            number = int(self.parents[number])
        return found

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

    def noun_forms(self, known: int) -> np.ndarray:
        """Each of the first `known` words, its other number, and the same of its synonym: (V, 4).

        A word that is no thing has -1.
        """
        forms = np.where(self.has(Role.THING)[:known], np.arange(known), -1)[:, None].repeat(2, 1)
        ones = self.parents[:known]
        many = np.flatnonzero(self.has(Role.PLURAL)[:known] & (ones >= 0) & (ones < known))
        forms[many, 1] = ones[many]
        forms[ones[many]] = forms[many, ::-1]
        twins = np.arange(known)
        for pair in ([self.numbers.get(word, known) for word in own] for own in SYNONYMS):
            if max(pair) < known and forms[pair].min() >= 0:
                twins[forms[pair]] = forms[pair[::-1]]
        return np.hstack([forms, forms[twins]])

    def is_plural(self, word: str) -> bool:
        """Whether a folded word is the regular plural of a thing, unlike "lens" or "Paris"."""
        ones = (word[:-cut] for cut in (1, 2) if plural(word[:-cut]) == word)
        return any(self.roles[self.numbers.get(one, UNKNOWN)] & Role.THING for one in ones)

    def spelt(self, number: int) -> str:
        """The n words' plurals follow them, as the numbers from n on."""
        many, own = divmod(number, len(self.words))
        return plural(self.words[own]) if many else self.words[own]

    def entries(self, words: Sequence[str]) -> Iterator[tuple[range, int]]:
        """Cut a caption into the longest entries: each one's places, and its number."""
        folded, start = [*map(fold, words)], 0
        while start < len(folded):
            ends = range(min(start + LONGEST, len(folded)), start, -1)
            found = ((end, self._number(" ".join(folded[start:end]))) for end in ends)
            end, number = next((each for each in found if each[1] != UNKNOWN), (start + 1, UNKNOWN))
            yield range(start, end), number
            start = end

    def things(self, entries: Sequence[tuple[range, int]]) -> list[bool]:
        """A noun before another only describes it, as in "a tennis court"."""
        nouns = [bool(self.roles[number] & Role.THING) for _, number in entries]
        return [noun and not after for noun, after in pairwise([*nouns, False])]

    def _number(self, text: str) -> int:
        """A name is also found by its plural or its possessive."""
        if text in self.numbers:
            return self.numbers[text]
        endings = (("'s", ""), ("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("men", "man"))
        stems = (text[: -len(old)] + new for old, new in endings if text.endswith(old))
        found = (self.numbers[stem] for stem in stems if stem in self.numbers)
        return next((number for number in found if self.roles[number] & Role.THING), UNKNOWN)


def questions(numbers: Sequence[int]) -> list[list[int]]:
    """What a grounder reads for each of a caption's entries."""
    padded = [*[START] * (CONTEXT - 1), *numbers]
    return [padded[first : first + CONTEXT] for first in range(len(numbers))]
