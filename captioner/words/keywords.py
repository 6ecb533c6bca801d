"""A photo's keywords: its caption's content words, and others that the model expects of it."""

from collections.abc import Mapping, Sequence

from captioner.words.language import Language
from captioner.words.splitting import fold

MOST = 10
LEAST_SHARE = 0.01  # of the photo's expected words, for one that the caption does not have


def keywords(words: Sequence[str], expected: Mapping[str, float], language: Language) -> list[str]:
    """Likeliest first, with one form of each. `expected` has a word's or a phrase's share."""
    shares = {word: expected.get(fold(word), 0.0) for word in words}
    shares |= {word: share for word, share in expected.items() if share >= LEAST_SHARE}
    ranked: list[str] = []
    taken: set[str] = set()
    for keyword in sorted(shares, key=lambda word: -shares[word]):
        content = {
            *map(language.without_possessive, fold(keyword).split())
        } - language.function_words
        stems = {language.singular(word) for word in content if any(map(str.isalpha, word))}
        if stems - taken and len(ranked) < MOST:
            ranked.append(language.without_possessive(keyword))
            taken |= stems
    return ranked
