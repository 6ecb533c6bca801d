"""Between the decoder's tokens and the word bank's names, which the decoder has never read."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from captioner.config import SearchConfig
from captioner.decoding.endings import Endings
from captioner.decoding.search import Hypothesis
from captioner.decoding.steering import Steering
from captioner.text.lexicon import DROPPED, Lexicon
from captioner.text.tokenizers import END, UNKNOWN, Tokenized

Said = tuple[Hypothesis, Tokenized]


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


def finished(
    said: Sequence[Said], spelt: np.ndarray, endings: Endings, lexicon: Lexicon, steering: Steering
) -> list[Said]:
    """One photo's captions as its namer has `spelt` them, (captions, T), less any guessed ending.

    A caption that would then break the user's demands, or repeat a better one, keeps its ending.
    Failing that, it does without its name, or gives its place to the whole of another.
    """
    tokens, log_probs = np.full_like(spelt, END), np.zeros(spelt.shape)
    for row, (found, text) in enumerate(said):
        tokens[row, : len(text.tokens)] = text.tokens
        log_probs[row, : len(text.tokens)] = found.log_probs
    lengths = endings.lengths(tokens, spelt, log_probs).tolist()
    choices = []
    for own, numbers, length in zip(said, spelt.tolist(), lengths, strict=False):
        named = (_named(*own, numbers[:n], lexicon) for n in (length, len(numbers)))
        choices.append([*(each for each in named if steering.allows(each[1].words)), own])
    results: dict[tuple[str, ...], Said] = {}
    for first in choices:
        best = next(each for each in chain(first, *choices) if (*each[1].words,) not in results)
        results[(*best[1].words,)] = best
    return [*results.values()]


def _named(found: Hypothesis, text: Tokenized, numbers: Sequence[int], lexicon: Lexicon) -> Said:
    """As far as the `numbers` go."""
    words, spans = [], []
    for word, token, span, number in zip(*text, numbers, strict=False):
        if number != DROPPED:
            words += (own := [word] if number == token else lexicon.spelt(number).split())
            spans += [span] * len(own)
    return found.shortened(len(numbers)), Tokenized(words, text.tokens[: len(numbers)], spans)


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
