"""Sentences to tokens and back. Unlike a caption, a sentence keeps its punctuation."""

import html
import unicodedata
from collections.abc import Iterable

import regex

from captioner.data.text import WORD, join_words

# Checkpoints record this, so other rules need another name.
TOKENIZER = {"name": "sentences-v1", "settings": {"lowercase": True, "normalization": "NFC"}}

# These rules give the same tokens for ordinary text and for text that Moses has tokenised.
_ESCAPED = regex.compile(r"&(?:amp|apos|quot|lt|gt|#124|#91|#93);")
_QUOTES = str.maketrans(dict.fromkeys("“”„«»", '"') | dict.fromkeys("‘’‚", "'"))
_CLITIC = r"'(?i:s|re|m|ll|ve|d|t)\b"
_TOKEN = regex.compile(rf"{_CLITIC}|{WORD}|(?![\p{{Cf}}\p{{Cc}}])(?=\S)\X")
_ATTACHED_CLITIC = regex.compile(rf"(?<=\w)(?={_CLITIC})")
_SPARE_SPACE = regex.compile(
    rf" (?=[.,;:!?%…)\]。、，！？]|{_CLITIC})|(?<=[(\[¿¡。、，！？]) ",
)
_QUOTED = regex.compile(r'" (.*?) "')


def unescape(text: str) -> str:
    """Undo the escapes that the Moses tokeniser writes, as in `man &apos;s`."""
    return _ESCAPED.sub(lambda found: html.unescape(found[0]), text)


def split_tokens(text: str) -> list[str]:
    """Words as they were written, clitics, and each mark of punctuation."""
    text = unicodedata.normalize("NFC", unescape(text)).translate(_QUOTES)
    return _TOKEN.findall(_ATTACHED_CLITIC.sub(" ", text))


def join_tokens(tokens: Iterable[str]) -> str:
    return _SPARE_SPACE.sub("", _QUOTED.sub(r'"\1"', join_words(tokens)))
