"""Making a model's word bank, from its vocabulary and a list of names."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from captioner.encoders.words import WordEncoder
from captioner.text.english import DETERMINERS, FUNCTION_WORDS, NO_THING, singular
from captioner.text.lexicon import LEVELS, Lexicon, Role
from captioner.text.tokenizers import SPECIALS
from captioner.text.wordnet import WordNet

log = logging.getLogger(__name__)

# The shares of its uses in which a noun follows a determiner, and in which it ends its phrase.
OPENED, CLOSED = 0.015, 0.15


def make_lexicon(
    vocabulary: Sequence[str],
    captions: Iterable[Sequence[str]],
    embed: WordEncoder,
    width: int,
    mean_photo: np.ndarray,
    wordnet: WordNet | None = None,
    parent: Lexicon | None = None,
) -> Lexicon:
    """A `parent` keeps all that it has, and only the new words are embedded."""
    things = {word for word in used_as_nouns(captions) & {*vocabulary} if _is_thing(word, wordnet)}
    kinds = wordnet.names({*vocabulary}) if wordnet else {}
    rarity = {word: embed.rarity(word) for word in kinds}
    kinds = {
        word: above
        for word, above in kinds.items()
        if word in things or (word not in vocabulary and rarity[word] <= 1 + (" " not in word))
    }
    old = {word: number for number, word in enumerate(parent.words)} if parent else {}
    words = [*dict.fromkeys([*vocabulary, *old, *kinds])]
    new = [word for word in words[len(SPECIALS) :] if word not in old]
    log.info("embedding %d words for the word bank", len(new))
    embeddings = embed(new) if new else np.zeros((0, len(mean_photo)), np.float32)
    space = parent or _space(embeddings, width, mean_photo)

    numbers = {word: number for number, word in enumerate(words)}
    codes = np.zeros((len(words), len(space.basis)), np.int8)
    roles, rare = np.zeros((2, len(words)), np.uint8)
    parents = np.full(len(words), -1, np.int32)
    codes[[numbers[word] for word in new]] = space.coded(embeddings)
    for word in new:
        number, above = numbers[word], kinds.get(word, [])
        roles[number] = Role.THING * (word in things) | (Role.THING | Role.NAME) * (word in kinds)
        if word in things and (one := singular(word)) != word:
            roles[number], above = Role.THING | Role.PLURAL, [one]
        parents[number] = next((numbers[kind] for kind in above if kind in numbers), -1)
        rare[number] = rarity.get(word, 0)
    if parent:
        moved = np.array([*(numbers[word] for word in parent.words), -1])
        own = moved[:-1]
        codes[own], roles[own], rare[own] = parent.codes, parent.roles, parent.rarity
        parents[own] = moved[parent.parents]
    fixed = space.basis, space.steps, space.mean_word, space.mean_photo
    return Lexicon(tuple(words), codes, roles, parents, rare, *fixed)


def used_as_nouns(captions: Iterable[Sequence[str]]) -> set[str]:
    """A verb seldom follows "a" or "the", and an adjective seldom ends a phrase."""
    pairs = Counter(pair for words in captions for pair in pairwise(["", *words, ""]))
    uses, opened, closed = Counter[str](), Counter[str](), Counter[str]()
    for (first, second), count in pairs.items():
        uses[first] += count
        opened[second] += count * (first in DETERMINERS or first == "of")
        ends = not second or second.endswith("ing") or second in FUNCTION_WORDS
        closed[first] += count * (ends and second != "and")
    found = {w for w, n in uses.items() if opened[w] >= OPENED * n and closed[w] >= CLOSED * n}
    return found - FUNCTION_WORDS - NO_THING - {""}


def _is_thing(word: str, wordnet: WordNet | None) -> bool:
    return not wordnet or wordnet.is_thing(word) or wordnet.is_thing(singular(word))


def _space(embeddings: np.ndarray, width: int, mean_photo: np.ndarray) -> Lexicon:
    """A bank with no words yet, whose axes are the embeddings' first principal ones."""
    mean = embeddings.mean(0)
    centred = embeddings - mean
    basis = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:width].astype(np.float16, order="C")
    # Room is left for words that a user may add, which can lie farther out.
    steps = 1.5 * np.abs(centred @ basis.T.astype("f")).max(0).clip(1e-3) / LEVELS
    none = np.zeros(0)
    return Lexicon((), none, none, none, none, basis, steps, mean, mean_photo)
