"""The words that the COCO toolkit scores: Penn Treebank tokens, lower-cased, less punctuation.

The toolkit runs Stanford's tokeniser on Java. NLTK's agrees with it after the few steps here.
"""

import regex
from nltk.tokenize import NLTKWordTokenizer

from captioner.data.text import fold, space_out

_TOKENIZER = NLTKWordTokenizer()
_PUNCTUATION = regex.compile(r"""[-'`".?!,:;…–—“”‘。、，！？；：।]+""")
# NLTK expects one sentence, and splits off only the last full stop. Initials keep theirs.
_FULL_STOP = regex.compile(r"(?<=\w\w)\.(?=\s)")
_LOOSE_HYPHEN = regex.compile(r"(?<!\w)-|-(?!\w)")
_SPLIT_CLITIC = regex.compile(r"(?<=\w) (?='(?:s|re|m|ll|ve|d)\b)")


def treebank_words(text: str) -> list[str]:
    text = _SPLIT_CLITIC.sub("", space_out(fold(text)))
    text = _LOOSE_HYPHEN.sub(" ", _FULL_STOP.sub(" ", text))
    words = _TOKENIZER.tokenize(text, convert_parentheses=True)  # the toolkit scores brackets
    return [word.lower() for word in words if not _PUNCTUATION.fullmatch(word)]
