"""Between the decoder's tokens and the word bank's names, which the decoder has never read."""

from collections.abc import Sequence

import numpy as np

from captioner.config import SearchConfig
from captioner.decoding.search import Hypothesis
from captioner.decoding.steering import Steering
from captioner.text.lexicon import DROPPED, Lexicon
from captioner.text.tokenizers import END, UNKNOWN, Tokenized


def needed(config: SearchConfig) -> np.ndarray:
    """The certainty for a namer. A belief that rounds to 1 must not pass for that setting."""
    return np.array(config.certainty if config.certainty < 1 else np.inf, np.float32)


def padded(captions: Sequence[Sequence[Sequence[int]]]) -> np.ndarray:
    """Each photo's captions, with at least one end token after each: (P, captions, T)."""
    longest = max(len(tokens) for own in captions for tokens in own)
    table = np.full((len(captions), max(map(len, captions)), longest + 1), END)
    for rows, own in zip(table, captions, strict=True):
        for row, tokens in zip(rows, own, strict=False):
            row[: len(tokens)] = tokens
    return table


def named(
    said: Sequence[tuple[Hypothesis, Tokenized]],
    spelt: np.ndarray,
    lexicon: Lexicon,
    steering: Steering,
) -> list[tuple[Hypothesis, Tokenized]]:
    """One photo's captions as its namer has `spelt` them, (captions, T).

    A caption stays as it was if it would break the user's demands, or repeat another.
    """
    results = [*said]
    for rank, ((found, text), numbers) in enumerate(zip(said, spelt.tolist(), strict=False)):
        words, spans = [], []
        for word, token, span, number in zip(*text, numbers, strict=False):
            if number != DROPPED:
                words += (own := [word] if number == token else lexicon.spelt(number).split())
                spans += [span] * len(own)
        if steering.allows(words) and all(words != other.words for _, other in results):
            results[rank] = found, Tokenized(words, text.tokens, spans)
    return results


def generalised(text: Tokenized, lexicon: Lexicon, known: int) -> Tokenized:
    """A name that is not among the `known` tokens is read as one that is, as "lynx" is as "cat"."""
    if UNKNOWN not in text.tokens:
        return text
    tokens: list[int] = []
    spans = []
    for places, number in lexicon.entries(text.words):
        own = text.tokens[places.start : places.stop]
        if UNKNOWN in own and number != UNKNOWN:
            spans += [range(len(tokens), len(tokens) + 1)] * len(own)
            tokens.append(lexicon.stand_in(number, known))
        else:
            spans += [range(len(tokens) + i, len(tokens) + i + 1) for i in range(len(own))]
            tokens += own
    return Tokenized(text.words, tokens, spans)
