"""Faults of wording that the caption metrics miss, and that training on a metric can teach."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import fmean

from captioner.text.english import COLOURS, FUNCTION_WORDS
from captioner.text.words import folded_words

# They leave a caption hanging. Those such as "by" and "over" can end one.
LINKS = frozenset(
    {"a", "an", "the", "his", "its", "their", "and", "or", "while", "is", "are"}
    | {"at", "for", "from", "in", "into", "near", "next", "of", "on", "onto", "to", "with"}
)
ARTICLES = frozenset({"a", "an", "the", "his", "her", "its", "their"})
TELLING = ("another", "other", "the")  # they say that it is a second thing, or the same one again
NO_NOUN = COLOURS | FUNCTION_WORDS


def wording(captions: Sequence[str]) -> dict[str, float]:
    """Percentages of the captions: that have each fault, and that differ."""
    said = [folded_words(caption) for caption in captions]
    return {
        "bad_endings": 100 * fmean(not words or words[-1] in LINKS for words in said),
        "repeats": 100 * fmean(map(_repeats, said)),
        "named_twice": 100 * fmean(map(_names_twice, said)),
        "distinct": 100 * len(set(captions)) / len(captions),
    }


def _repeats(words: Sequence[str]) -> bool:
    """A pair of words comes twice, other than one like "in a"."""
    pairs = Counter(pair for pair in pairwise(words) if not LINKS.issuperset(pair))
    return any(count > 1 for count in pairs.values())


def _names_twice(words: Sequence[str]) -> bool:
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
