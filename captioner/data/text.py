"""Captions to words and back, and the vocabulary that numbers the words."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import regex

END, START, UNKNOWN = 0, 1, 2
PADDING = START  # which no source sentence holds
SPECIALS = ("<end>", "<start>", "<unknown>")  # the tokeniser drops < and >, so no word clashes

# Checkpoints record this, so other rules need another name.
TOKENIZER = {"name": "words-v1", "settings": {"lowercase": True, "normalization": "NFC"}}

# Chinese and Japanese are written without spaces: each character is a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]"
# Persian and the Indic scripts spell with the zero-width joiners, U+200C and U+200D.
_RUN = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}][\p{{M}}\u200c\u200d]*)+"
WORD = rf"{_UNSPACED}\p{{M}}*|{_RUN}(?:(?:['’-]|(?<=\d)[.,:](?=\d)){_RUN})*"
# Flickr's captions come with clitics split off: "a dog 's mouth".
_BEFORE_CLITIC = regex.compile(r"(?<=\w) (?=(?:['’](?:s|re|m|ll|ve|d)|n['’]t)\b)", regex.I)
_BETWEEN_UNSPACED = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})")


@cache
def _tokenizer() -> Any:
    from nltk.tokenize import RegexpTokenizer  # slow to import, and captioning needs none

    return RegexpTokenizer(WORD)


def split_words(text: str) -> list[str]:
    """The words as they were written, without punctuation."""
    text = _BEFORE_CLITIC.sub("", unicodedata.normalize("NFC", text))
    return list(_tokenizer().tokenize(text))


def fold(word: str) -> str:
    """A word as the vocabulary spells it."""
    return word.lower().replace("’", "'")


def tokenize(text: str) -> list[str]:
    return [fold(word) for word in split_words(text)]


def join_words(words: Iterable[str]) -> str:
    return _BETWEEN_UNSPACED.sub("", " ".join(words))


def space_out(text: str) -> str:
    """Put spaces round each character of an unspaced script, for metrics that count words."""
    return regex.sub(rf"{_UNSPACED}\p{{M}}*", r" \g<0> ", text)


def has_words(text: str) -> bool:
    return bool(regex.search(r"[\p{L}\p{N}]", text))


def as_sentence(text: str) -> str:
    """With a capital and a full stop, as alt text is written."""
    stop = "。" if regex.search(rf"{_UNSPACED}\p{{M}}*$", text) else "."
    return text[:1].title() + text[1:] + stop


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)  # the special tokens come first
        self._ids = {word: i for i, word in enumerate(self.words)}

    @classmethod
    def build(cls, captions: Iterable[Sequence[str]], min_count: int, size: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption)
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return cls([*SPECIALS, *(word for word in ranked[:size] if counts[word] >= min_count)])

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """Every word here keeps its number, and the other's new words follow."""
        return Vocabulary([*self.words, *(word for word in other.words if word not in self._ids)])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[i] for i in ids]
