"""Which of a dataset's categories a caption names, in the manner of Rohrbach et al. (2018)."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from captioner.words.english.coco_synonyms import NO_CATEGORY, SYNONYMS
from captioner.words.english.grammar import COLOURS, FUNCTION_WORDS, plurals, without_possessive
from captioner.words.splitting import folded_words

# Before the name of another thing these only describe it, as in "a baby elephant".
DESCRIBING = frozenset({"baby", "adult", "mother", "mom", "male", "female", "passenger", "child"})
BEFORE_A_COLOUR = frozenset({"in", "is", "are", "wearing", "painted", "bright"})
AFTER_A_FRUIT = FUNCTION_WORDS | {"sits", "sitting", "cut", "sliced", "hanging", "lying", "laying"}


def mentions(words: Sequence[str], categories: Iterable[str]) -> list[tuple[range, str]]:
    """The places in a caption's folded words that name a category, from left to right.

    Give all of a dataset's categories, since the longest name wins: "wine glass" over "wine".
    """
    names, longest = _names(frozenset(categories))
    plain = tuple(map(without_possessive, words))
    mentioned: list[tuple[range, str]] = []
    start = 0
    while start < len(plain):
        stop = min(len(plain), start + longest.get(plain[start], 0))
        while stop > start and plain[start:stop] not in names:
            stop -= 1
        category = names.get(plain[start:stop])
        if category and not (plain[start:stop] == ("orange",) and _is_colour(plain, start)):
            first = start
            if (
                mentioned
                and mentioned[-1][0].stop == start
                and words[start - 1] == plain[start - 1]
            ):
                if mentioned[-1][1] == category:  # "a laptop computer" is one thing
                    first = mentioned.pop()[0].start
                elif plain[start - 1] in DESCRIBING:
                    mentioned.pop()
            mentioned.append((range(first, stop), category))
        start = max(stop, start + 1)
    return mentioned


@lru_cache(maxsize=256)
def _names(categories: frozenset[str]) -> tuple[dict[tuple[str, ...], str | None], dict[str, int]]:
    """Each name's category, and for each first word the length of its longest name."""
    rows: list[tuple[str, str | None]] = [(name, None) for name in NO_CATEGORY]
    rows += [(name, c) for c in sorted(categories) for name in SYNONYMS.get(c.lower(), ())]
    rows += [(category, category) for category in sorted(categories)]  # later rows win
    spelt = [(tuple(words), category) for name, category in rows if (words := folded_words(name))]
    names = {(*w[:-1], plural): category for w, category in spelt for plural in _plurals(w[-1])}
    names |= spelt
    return names, {name[0]: len(name) for name in sorted(names, key=len)}


_plurals = lru_cache(maxsize=None)(plurals)


def _is_colour(words: Sequence[str], place: int) -> bool:
    """Of "orange": it is the fruit only where a noun phrase ends with it."""
    before, after = words[max(0, place - 2) : place], words[place + 1 : place + 3]
    if after and after[0] not in AFTER_A_FRUIT:
        return True
    if before and (before[-1] in BEFORE_A_COLOUR or before[-1] in COLOURS):
        return True
    return any("and" in pair and not COLOURS.isdisjoint(pair) for pair in (before, after))
