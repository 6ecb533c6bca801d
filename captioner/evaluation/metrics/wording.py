"""What the caption metrics miss: faults of wording, sameness, and whether a label is named."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from captioner.words.english import language_of
from captioner.words.english.wording import ends_badly, names_twice, repeats
from captioner.words.language import Language
from captioner.words.splitting import folded_words

FAULTS = {"bad_endings": ends_badly, "repeats": repeats, "named_twice": names_twice}


def written_in(captions: Sequence[str]) -> Language:
    return language_of(Counter(word for caption in captions for word in folded_words(caption)))


def wording(captions: Sequence[str]) -> dict[str, float]:
    """Percentages of English captions that have each fault."""
    said = [folded_words(caption) for caption in captions]
    return {fault: 100 * fmean(map(has_fault, said)) for fault, has_fault in FAULTS.items()}


def variety(captions: Sequence[str]) -> dict[str, float]:
    return {"distinct": 100 * len(set(captions)) / len(captions)}


def share_named(captions: Sequence[str], labels: Sequence[Sequence[str]]) -> float:
    """A percentage. Any of a photo's labels will do."""
    language = written_in(captions)
    return 100 * fmean(
        any(language.names_label(folded_words(caption), folded_words(label)) for label in choices)
        for caption, choices in zip(captions, labels, strict=True)
    )
