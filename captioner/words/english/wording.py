"""Faults in an English caption's wording, and whether it names a label. All words are folded.

These only measure. The search must not ban their words, or they could never find a fault.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise

from captioner.words.english.grammar import COLOURS, FUNCTION_WORDS, plurals, without_possessive

# They leave a caption hanging. Those such as "by" and "over" can end one.
LINKS = frozenset(
    {"a", "an", "the", "his", "its", "their", "and", "or", "while", "is", "are"}
    | {"at", "for", "from", "in", "into", "near", "next", "of", "on", "onto", "to", "with"}
)
ARTICLES = frozenset({"a", "an", "the", "his", "her", "its", "their"})
TELLING = ("another", "other", "the")  # they say that it is a second thing, or the same one again
NO_NOUN = COLOURS | FUNCTION_WORDS
SIZES = {"big", "large", "great", "giant", "huge", "small", "little", "tiny", "lesser", "miniature"}
SHORTEST = 3  # letters


def ends_badly(words: Sequence[str]) -> bool:
    return not words or words[-1] in LINKS


def repeats(words: Sequence[str]) -> bool:
    """A pair of words comes twice, other than one like "in a"."""
    pairs = Counter(pair for pair in pairwise(words) if not LINKS.issuperset(pair))
    return any(count > 1 for count in pairs.values())


def names_twice(words: Sequence[str]) -> bool:
    """Two phrases end in one noun, and the later adds nothing, as "a brown dog" would."""
    return any(
        first[-1] == later[-1] and {*later} <= {*first}
        for first, later in combinations(_noun_phrases(words), 2)
    )


def _noun_phrases(words: Sequence[str]) -> list[list[str]]:
    """By spelling alone, so that every model's captions are cut alike, whatever words it knows."""
    phrases: list[list[str]] = [[]]
    singular = False  # the phrase began with "a"
    for before, word in pairwise(["", *words]):
        opens = before in ARTICLES or before in COLOURS  # so "building" is a noun here
        if word in FUNCTION_WORDS or (word.endswith("ing") and not opens):
            phrases.append([word] if word in TELLING else [])
            singular = word in ("a", "an", "another")
        elif word.endswith("s") and not word.endswith(("ss", "us", "is", "'s")):
            # It ends a phrase: as its plural noun or, after "a cat", as the verb.
            phrases[-1] += [] if singular else [word]
            phrases.append([])
            singular = False
        else:
            phrases[-1].append(word)
    return [phrase for phrase in phrases if phrase and phrase[-1] not in NO_NOUN]


def names_label(words: Sequence[str], label: Sequence[str]) -> bool:
    """They hold a word of the label or that word's plural. "Grey" does not name a grey owl."""
    said, wanted = {*map(without_possessive, words)}, {*map(without_possessive, label)}
    telling = {word for word in wanted - NO_NOUN - SIZES if len(word) >= SHORTEST}
    # A label such as "orange" or "ox" has no other word to go by.
    return any(word in said or plurals(word) & said for word in telling or wanted)
