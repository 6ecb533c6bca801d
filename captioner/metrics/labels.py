"""For photos that have a label in place of captions: does the caption name the thing?"""

from collections.abc import Sequence
from statistics import fmean

from captioner.text.english import COLOURS, FUNCTION_WORDS, plurals
from captioner.text.words import folded_words

SIZES = {"big", "large", "great", "giant", "huge", "small", "little", "tiny", "lesser", "miniature"}

SHORTEST = 3  # letters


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
