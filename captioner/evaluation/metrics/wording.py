"""What the caption metrics miss in English: faults of wording, and whether a label is named."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import fmean

from captioner.words.english.grammar import COLOURS, FUNCTION_WORDS, plurals
from captioner.words.splitting import folded_words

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


def wording(captions: Sequence[str]) -> dict[str, float]:
    """Percentages of the captions that have each fault."""
    said = [folded_words(caption) for caption in captions]
    return {
        "bad_endings": 100 * fmean(not words or words[-1] in LINKS for words in said),
        "repeats": 100 * fmean(map(_repeats, said)),
        "named_twice": 100 * fmean(map(_names_twice, said)),
    }


def variety(captions: Sequence[str]) -> dict[str, float]:
    return {"distinct": 100 * len(set(captions)) / len(captions)}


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


def names_it(caption: str, label: str) -> bool:
    """It holds a word of the label or that word's plural. "Grey" does not name a grey owl."""
    words = _plain(label)
    telling = {w for w in words - COLOURS - SIZES - FUNCTION_WORDS if len(w) >= SHORTEST}
    said = _plain(caption)
    # A label such as "orange" or "ox" has no other word to go by.
    return any(word in said or plurals(word) & said for word in telling or words)


def share_named(captions: Sequence[str], labels: Sequence[Sequence[str]]) -> float:
    """A percentage. Any of a photo's labels will do."""
    pairs = zip(captions, labels, strict=True)
    return 100 * fmean(any(names_it(caption, label) for label in own) for caption, own in pairs)


def _plain(text: str) -> set[str]:
    return {word.removesuffix("'s") for word in folded_words(text)}
