"""The forms of words, by which a page's search for "dogs" finds "dog"."""

import re

from captioner.words.english import ENGLISH

_WORD = re.compile(r"(?<![^\W_])[a-z]{3,20}(?![^\W_])")


def word_forms(text: str) -> list[list[str]]:
    """Each word's singular and plural. In another language they merely find nothing more."""
    groups = {frozenset(ENGLISH.forms(word)) for word in {*_WORD.findall(text.lower())}}
    return sorted(sorted(filter(str.isalpha, group)) for group in groups if len(group) > 1)
