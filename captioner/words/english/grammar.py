"""The small words of English, and the forms of its nouns.

`singular`, `plurals` and `forms` ask the inflect library. `plural`, `stems` and `takes_an` do not:
every plain caption needs them, and inflect takes a second to import. A model that copies was also
trained on their very answers, so other answers would change what it writes.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

FUNCTION_WORDS = frozenset(
    """a about above across after against along alongside among an and another are around as at atop
    away be been before behind being below beneath beside between both but by down during each few
    for from front has have he her hers herself him himself his in inside into is it its itself many
    middle near nearby next not of off on one onto or other others out outside over past several she
    side some something that the their them there these they this three through to together top
    toward towards two four five six under underneath up very was were what where which while who
    whilst with within without do does doing wear wears wearing""".split()  # noqa: SIM905
)
DETERMINERS = frozenset({"a", "an", "the", "his", "her", "its", "their", "some", "two", "three"})
COLOURS = frozenset(
    {"black", "white", "gray", "grey", "brown", "red", "orange", "yellow", "green", "blue"}
    | {"purple", "pink", "silver", "gold", "golden", "tan", "beige"}
)
BEFORE_A_NAME = ("with", "at", "near", "by", "beside", "behind", "past", "toward", "towards")
# They have plurals, yet call for another noun after them.
NO_THING = {"group", "couple", "crowd", "pair", "bunch", "green", "orange", "white", "black"}
# The shares of its uses in which a noun follows a determiner, and in which it ends its phrase.
OPENED, CLOSED = 0.015, 0.15
_VOWEL_SOUND = re.compile(r"(?!eu|ewe|one\b|u[bkrst][aeiou]|uni)[aeiou]|hour|x-|8|suv\b")
ENDINGS = (  # of a singular, and of its plural
    ("(?<=[^aeiou])y", "ies"),
    ("(s|x|z|ch|sh|tomato|potato)", r"\1es"),
    ("(l|ea|oa|ar)f", r"\1ves"),
    ("knife", "knives"),
    ("(?<!mon)goose", "geese"),
    ("mouse", "mice"),
    ("(?<!cai)man", "men"),
)


def nouns(vocabulary: Sequence[str]) -> list[str]:
    """The singular nouns, as far as spelling tells: they have a plural there, and no -ing form."""
    known = {*vocabulary} - FUNCTION_WORDS - NO_THING

    def is_noun(word: str) -> bool:
        plural = {f"{word}s", f"{word}ren", f"{word[:-1]}ies", word.replace("man", "men")} - {word}
        verb = {f"{stem}ing" for stem in (word, word.removesuffix("e"), word + word[-1:])}
        return word in known and bool(known & plural) and not known & verb

    return [*filter(is_noun, vocabulary)]


def things(words: Sequence[str], nouns: Collection[str]) -> list[bool]:
    def is_noun(word: str) -> bool:
        return word in nouns or word.removesuffix("s").replace("men", "man") in nouns

    def names(before: str, word: str, after: str) -> bool:
        closed = not after or after in FUNCTION_WORDS or after.endswith("ing")
        alone = before in DETERMINERS and closed and after != "and"  # unlike "a black and"
        plain = word not in FUNCTION_WORDS and word not in NO_THING
        return plain and (alone or (is_noun(word) and not is_noun(after)))

    return [*map(names, ["", *words], words, [*words[1:], ""])]


@cache
def _inflector() -> Any:
    import inflect  # slow to import, and most calls need none

    return inflect.engine()


@cache
def singular(word: str) -> str:
    """inflect takes any word for a plural noun, so its answer must lead back to the word."""
    engine = _inflector()
    one = word.isalpha() and not word.endswith("ss") and engine.singular_noun(word)
    return one if one and word in plurals(one) else word


@cache
def plural(name: str) -> str:
    """By the regular rules alone."""
    if name.endswith(("fish", "deer", "sheep", "moose", "bison")) or re.search("[^suai]s$", name):
        return name
    for ending, many in ENDINGS:
        if re.search(f"{ending}$", name):
            return re.sub(f"{ending}$", many, name)
    return f"{name}s"


def plurals(word: str) -> set[str]:
    """With the regular one, as in "persons" beside "people"."""
    regular = word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")
    return {regular, _inflector().plural_noun(word)}


def forms(word: str) -> set[str]:
    """A folded word, its singular and its plural, each also as a possessive."""
    if word in FUNCTION_WORDS:
        return {word}
    plain = {word, singular(word)}
    plain |= {plural for form in plain for plural in plurals(form)} - FUNCTION_WORDS
    return plain | {f"{form}'s" for form in plain}


def takes_an(word: str) -> bool:
    return bool(_VOWEL_SOUND.match(word.lower()))


def stems(name: str) -> Iterator[str]:
    endings = (("'s", ""), ("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("men", "man"))
    return (name[: -len(old)] + new for old, new in endings if name.endswith(old))


def without_possessive(word: str) -> str:
    return word.removesuffix("'s")


def is_action(word: str) -> bool:
    return word.endswith("ing")


def used_as_nouns(captions: Iterable[Sequence[str]]) -> set[str]:
    """A verb seldom follows "a" or "the", and an adjective seldom ends a phrase."""
    pairs = Counter(pair for words in captions for pair in pairwise(["", *words, ""]))
    uses, opened, closed = Counter[str](), Counter[str](), Counter[str]()
    for (first, second), count in pairs.items():
        uses[first] += count
        opened[second] += count * (first in DETERMINERS or first == "of")
        ends = not second or second.endswith("ing") or second in FUNCTION_WORDS
        closed[first] += count * (ends and second != "and")
    likely = {w for w, n in uses.items() if opened[w] >= OPENED * n and closed[w] >= CLOSED * n}
    return likely - FUNCTION_WORDS - NO_THING - {""}


# Things that can be said to read something.
WRITTEN = frozenset(
    {"banner", "button", "heading", "label", "lettering", "logo", "plaque", "poster", "sign"}
    | {"text", "title", "word", "wordmark", "writing"}
)


def before_a_quote(words: Sequence[str]) -> list[str]:
    """A caption with one "with" does not get another, nor one with "and" after it a second."""
    last = words[-1] if words else ""
    if last in WRITTEN:
        return ["that", "reads"]
    if last in ("letters", "words"):
        return ["that", "read"]
    if "with" not in words:
        return ["with", "the", "text"]
    is_listing = "and" in words[words.index("with") :]
    return ["as", "well", "as", "the", "text"] if is_listing else ["and", "the", "text"]
