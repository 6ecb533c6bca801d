"""Cutting text into words and joining them again. A caption drops its punctuation, and a sentence
that is translated keeps it. These rules are part of what a checkpoint means.

They are the same for every language, English's clitics among them, because text must be cut before
its language can be told.
"""

import html
import unicodedata
from collections.abc import Callable, Iterable

import regex

from captioner.config import MAX_CHARACTERS, MAX_WORDS
from captioner.errors import UsageError

# Chinese and Japanese are written without spaces: each character is a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]"
# Persian and the Indic scripts spell with the zero-width joiners, U+200C and U+200D.
_RUN = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}][\p{{M}}\u200c\u200d]*)+"
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_RUN}(?:(?:['’-]|(?<=\d)[.,:](?=\d)){_RUN})*")
# Flickr's captions come with clitics split off: "a dog 's mouth".
_BEFORE_CLITIC = regex.compile(r"(?<=\w) (?=(?:['’](?:s|re|m|ll|ve|d)|n['’]t)\b)", regex.I)
_BETWEEN_ITEMS = regex.compile(r"(?<!\d),|,(?!\d)|[;，；、،]")  # "1,000" is one word
_BETWEEN_UNSPACED = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})")

# These rules cut ordinary text and text that Moses has tokenised in the same way.
_ESCAPED = regex.compile(r"&(?:amp|apos|quot|lt|gt|#124|#91|#93);")
_QUOTES = str.maketrans(dict.fromkeys("“”„«»", '"') | dict.fromkeys("‘’‚", "'"))
_CLITIC = r"'(?i:s|re|m|ll|ve|d|t)\b"
_WORD_OR_MARK = regex.compile(rf"{_CLITIC}|{_WORD.pattern}|(?![\p{{Cf}}\p{{Cc}}])(?=\S)\X")
_ATTACHED_CLITIC = regex.compile(rf"(?<=\w)(?={_CLITIC})")
_SPARE_SPACE = regex.compile(rf" (?=[.,;:!?%…)\]。、，！？]|{_CLITIC})|(?<=[(\[¿¡。、，！？]) ")
_QUOTED = regex.compile(r'" (.*?) "')


def split_words(text: str) -> list[str]:
    """A caption's words as they were written, without punctuation."""
    return _WORD.findall(_BEFORE_CLITIC.sub("", unicodedata.normalize("NFC", text)))


def split_list(text: str) -> list[str]:
    """The parts that commas or semicolons keep apart, as in "cup, spoon"."""
    return [item.strip() for item in _BETWEEN_ITEMS.split(text) if item.strip()]


def join_words(words: Iterable[str]) -> str:
    return _BETWEEN_UNSPACED.sub("", " ".join(words))


def split_sentence(text: str) -> list[str]:
    """A sentence's words as they were written, its clitics, and each mark of punctuation."""
    text = _ESCAPED.sub(lambda entity: html.unescape(entity[0]), text)  # as in `man &apos;s`
    text = unicodedata.normalize("NFC", text).translate(_QUOTES)
    return _WORD_OR_MARK.findall(_ATTACHED_CLITIC.sub(" ", text))


def join_sentence(words: Iterable[str]) -> str:
    return _SPARE_SPACE.sub("", _QUOTED.sub(r'"\1"', join_words(words)))


def fold(word: str) -> str:
    """One spelling for all the ways to write a word."""
    return word.lower().replace("’", "'")


def folded_words(text: str) -> list[str]:
    return [fold(word) for word in split_words(text)]


def space_out(text: str) -> str:
    """Put spaces round each character of an unspaced script, for metrics that count words."""
    return regex.sub(rf"{_UNSPACED}\p{{M}}*", r" \g<0> ", text)


def one_line(text: str) -> str:
    """Line breaks and control characters become single spaces. A no-break space stays."""
    return regex.sub(r"[\p{Cc}\p{Zl}\p{Zp} ]+", " ", text).strip()


def has_words(text: str) -> bool:
    return bool(regex.search(r"[\p{L}\p{N}]", text))


def given_words(text: str, split: Callable[[str], list[str]] = split_words) -> list[str]:
    """Of a caption that a user gives for a model to follow."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"a caption may have {MAX_CHARACTERS:,} characters, not {len(text):,}")
    if not 1 <= len(words := split(text)) <= MAX_WORDS:
        raise UsageError(f"a caption must have 1 to {MAX_WORDS} words, not {len(words)}")
    return words


def as_sentence(text: str) -> str:
    """With a capital and a full stop, as alt text is written."""
    stop = "。" if regex.search(rf"{_UNSPACED}\p{{M}}*$", text) else "."
    return text[:1].title() + text[1:] + stop
