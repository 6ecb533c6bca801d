"""Where a caption's words are: a map for each, and a box for each thing.

α_t is chosen before y_t, so it cannot tell "the cup" from "the spoon". By Bayes' rule,
p(s_t = i | y_t, y_<t, a) ∝ α_ti p(y_t | s_t = i, y_<t, a), which can. T is a caption's tokens.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from captioner.photos.regions import Box, placed, spread
from captioner.words.bank import WordBank
from captioner.words.language import Language
from captioner.words.splitting import fold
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

    @classmethod
    def joined(cls, parts: Iterable["Grounding"]) -> "Grounding":
        """Of a caption, from those of its runs of words."""
        maps, boxes, absent = zip(*parts, strict=True)
        return cls(np.concatenate(maps), [*chain(*boxes)], [*chain(*absent)])

    def blanked(self, words: Sequence[bool]) -> "Grounding":
        """With those words in no one place: they have even maps and no boxes."""
        maps = self.maps.copy()
        maps[np.array(words, bool)] = 1 / maps[0].size
        boxes = [None if blank else box for box, blank in zip(self.boxes, words, strict=True)]
        return Grounding(maps, boxes, self.absent)

    def within(self, region: Box) -> "Grounding":
        """What was found in a region, as it lies in the whole photo."""
        boxes = [box and placed(box, region) for box in self.boxes]
        return Grounding(spread(self.maps, region), boxes, self.absent)


def inferred(
    posterior: np.ndarray, text: Tokenized, things: Sequence[bool], language: Language
) -> Grounding:
    """From the decoder's own posterior for each token, (T, rows, columns)."""
    maps = text.by_word(posterior)
    named = zip(maps, things, strict=True)
    boxes = [box_round(weights) if thing else None for weights, thing in named]
    whole = language.whole_scene([*map(fold, text.words)])
    return Grounding(maps, boxes, [False] * len(maps)).blanked(whole).blanked(text.unknown)


def asked(
    word_bank: WordBank,
    text: Tokenized,
    entries: Sequence[tuple[range, int]],
    used: np.ndarray,
    answers: Iterator[tuple[np.ndarray, ...]],
    tags: Collection[str] = (),
) -> Grounding:
    """From a grounder, whose next `answers` are those for the text's `entries` in the word bank.

    `tags` are what the model sees in the photo as a whole, so none of them is absent.
    """
    priors, answered = np.log(text.by_word(used) + FAINTEST), [*islice(answers, len(entries))]
    language, words = word_bank.language, [*map(fold, text.words)]
    whole, opening = language.whole_scene(words), language.about_the_picture(words)
    things, found = word_bank.things(entries), [logits.max() >= PRESENT for logits, _ in answered]
    hosts, rows = _hosts(word_bank, entries, things, found), []
    for (places, number), thing, host in zip(entries, things, hosts, strict=True):
        (logits, corners), last = answered[host], entries[host][0][-1]
        scores = TRUST * priors[last] + log_likelihood(logits.reshape(priors.shape[1:]))
        weights, box = np.exp(scores - scores.max()), as_box(corners) if thing else None
        sure = last < opening or word_bank.words[word_bank.singular(number)] in tags
        missed = thing and not (found[host] or sure)
        of_the_scene = places[-1] < opening or whole[last]
        rows += [(weights / weights.sum(), box, missed, of_the_scene)] * len(places)
    maps, boxes, missing, everywhere = zip(*rows, strict=True)
    grounding = Grounding(np.stack(maps), [*boxes], [*missing])
    return grounding.blanked(missing).blanked(everywhere).blanked(text.unknown)


def _hosts(
    word_bank: WordBank,
    entries: Sequence[tuple[range, int]],
    things: Sequence[bool],
    found: Sequence[bool],
) -> list[int]:
    """For each entry, the one whose map it shows. All of "on a red sign" show the sign's.

    The grounder reads no further than the word that it is asked about, so it could only guess at
    "red". A noun that it finds keeps its own map, as "train" does in "a train station".
    """
    language, hosts = word_bank.language, list[int]()
    in_phrase = False  # of the thing that comes next
    for i, (_, number) in reversed([*enumerate(entries)]):
        word = word_bank.words[number]
        is_setting = word in language.settings
        is_seen = found[i] and word_bank.is_noun(number) and not is_setting
        if word in language.function_words:
            in_phrase = False
        elif things[i] or is_seen or language.is_action(word) or not in_phrase:
            hosts.insert(0, i)
            in_phrase = things[i] or is_seen or is_setting
    return [next((j for j in hosts if j >= i), max(hosts, default=i)) for i in range(len(entries))]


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
