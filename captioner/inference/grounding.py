"""Where a caption's words are: a map for each, and a box for each thing.

α_t is chosen before y_t, so it cannot tell "the cup" from "the spoon". By Bayes' rule,
p(s_t = i | y_t, y_<t, a) ∝ α_ti p(y_t | s_t = i, y_<t, a), which can. T is a caption's tokens.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from captioner.photos.regions import Box, placed, spread
from captioner.words.bank import WordBank
from captioner.words.tokenizers import Tokenized

TRUST = 0.1  # the power of α_t beside a grounder, which has itself learnt where things tend to be
PRESENT = -2.2  # a thing is absent if no cell's logit reaches this
SPREAD, SHARP = 0.85, 8.0  # see `log_likelihood`
FLAT = 0.4  # the power that spreads a decoder's sharp posterior over the whole of a thing
FAINTEST = 1e-30  # keeps log α finite


class Grounding(NamedTuple):
    maps: np.ndarray  # (words, rows, columns), each of which sums to 1
    boxes: list[Box | None]
    absent: list[bool]

    def blanked(self, words: Sequence[bool]) -> "Grounding":
        """With those words nowhere in particular."""
        maps = self.maps.copy()
        maps[np.array(words, bool)] = 1 / maps[0].size
        boxes = [None if blank else box for box, blank in zip(self.boxes, words, strict=True)]
        return Grounding(maps, boxes, self.absent)

    def within(self, region: Box) -> "Grounding":
        """What was found in a region, as it lies in the whole photo."""
        boxes = [box and placed(box, region) for box in self.boxes]
        return Grounding(spread(self.maps, region), boxes, self.absent)


def inferred(posterior: np.ndarray, text: Tokenized, things: Sequence[bool]) -> Grounding:
    """From the decoder's own posterior for each token, (T, rows, columns)."""
    maps = text.by_word(posterior)
    named = zip(maps, things, strict=True)
    boxes = [box_round(weights) if thing else None for weights, thing in named]
    return Grounding(maps, boxes, [False] * len(maps)).blanked(text.unknown)


def asked(
    word_bank: WordBank,
    text: Tokenized,
    entries: Sequence[tuple[range, int]],
    used: np.ndarray,
    answers: Iterator[tuple[np.ndarray, ...]],
) -> Grounding:
    """From a grounder, whose next `answers` are those for the text's `entries` in the word bank."""
    priors, rows = np.log(text.by_word(used) + FAINTEST), []
    answered = [*islice(answers, len(entries))]
    nowhere = word_bank.language.function_words
    somewhere = [i for i, (_, n) in enumerate(entries) if word_bank.words[n] not in nowhere]
    for i, ((places, _), thing) in enumerate(zip(entries, word_bank.things(entries), strict=True)):
        # A function word goes with the next word that is somewhere, or else with the last.
        host = next((later for later in somewhere if later >= i), max(somewhere, default=i))
        logits, corners = answered[host]
        scores = TRUST * priors[places[-1]] + log_likelihood(logits.reshape(priors.shape[1:]))
        weights, box = np.exp(scores - scores.max()), as_box(corners) if thing else None
        absent = thing and bool(logits.max() < PRESENT)
        rows += [(weights / weights.sum(), box, absent)] * len(places)
    maps, boxes, missing = zip(*rows, strict=True)
    return Grounding(np.stack(maps), [*boxes], [*missing]).blanked(missing).blanked(text.unknown)


def log_likelihood(logits: np.ndarray) -> np.ndarray:
    """Of a word given each cell, up to a constant, from the logits that the cell is in its box.

    A blur of SPREAD cells lets no lone cell win, and the power SHARP makes up for the blur.
    """

    def blur(cells: int) -> np.ndarray:
        weights = np.exp(-0.5 * (np.subtract(*np.indices((cells, cells))) / SPREAD) ** 2)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    down, across = map(blur, logits.shape)
    return SHARP * np.log(down @ np.exp(-np.logaddexp(0, -logits)) @ across.T + FAINTEST)


def box_round(weights: np.ndarray) -> Box:
    """The rectangle that has the mean and the variance of a flattened map, (rows, columns)."""
    flat, sides = weights**FLAT / (weights**FLAT).sum(), []
    for shares in (flat.sum(0), flat.sum(1)):
        centres = np.arange(len(shares)) + 0.5
        mean = shares @ centres
        reach = np.sqrt(3 * (shares @ (centres - mean) ** 2 + 1 / 12))  # a cell is itself 1 wide
        sides.append(np.array([mean - reach, mean + reach]) / len(shares))
    return as_box(np.transpose(sides).ravel())


def as_box(corners: np.ndarray) -> Box:
    return Box(*corners.clip(0, 1).tolist())
