"""What a grounder learns from: questions about a photo, each with its answer."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from captioner.datasets.boxes import Grounded, Phrase
from captioner.photos.regions import Box, Region
from captioner.words.bank import CONTEXT, Role, WordBank, questions
from captioner.words.tokenizers import UNKNOWN

MOST = 24  # of a photo's things in one batch
STRANGERS = 6  # other photos' things that each photo is also asked for


class Thing(NamedTuple):
    question: tuple[int, ...]
    cover: np.ndarray  # (rows, columns)
    box: Box

    def mirrored(self) -> "Thing":
        left, top, right, bottom = self.box
        return Thing(self.question, self.cover[:, ::-1], Box(1 - right, top, 1 - left, bottom))


class Quiz(NamedTuple):
    """Q questions for each of P photos."""

    words: Tensor  # (P, Q, CONTEXT)
    covers: Tensor  # (P, Q, L), all 0 for a thing that is not there
    boxes: Tensor  # (P, Q, 4)
    asked: Tensor  # (P, Q) 1, or 0 for padding

    def map(self, change: Callable[[Tensor], Tensor]) -> "Quiz":
        return Quiz(*map(change, self))


def things_of(
    captions: Sequence[Grounded],
    categories: Mapping[str, Region],
    word_bank: WordBank,
    grid: tuple[int, int],
) -> list[Thing]:
    """Each word of each phrase that has boxes, and each of the photo's `categories` by its name."""
    article = word_bank.language.articles[0]
    named = [
        Grounded(words := f"{article} {name}".split(), [Phrase(range(len(words)), region)])
        for name, region in categories.items()
    ]
    regions: dict[tuple[int, ...], Region] = {}
    for words, phrases in (*named, *captions):
        # What is being done is where the first thing is, which is most often the one that does it.
        actions = [place for place, word in enumerate(words) if word_bank.language.is_action(word)]
        where = dict.fromkeys(actions[:1], phrases[0].region)
        where |= {place: region for places, region in phrases for place in places}
        entries = [*word_bank.entries(words)]
        asked = questions([number for _, number in entries])
        for (places, number), question in zip(entries, asked, strict=True):
            if number == UNKNOWN or word_bank.words[number] in word_bank.language.function_words:
                continue
            if places[-1] in where:
                regions.setdefault(tuple(question), where[places[-1]])
    covers = {region: region.cover(grid).astype(np.float16) for region in {*regions.values()}}

    def box(question: tuple[int, ...], region: Region) -> Box:
        """A category has a box for each of its kind, and "a dog" is then the largest."""
        several = not categories or word_bank.roles[question[-1]] & Role.PLURAL
        corners = np.array(region.boxes)
        if several:
            return Box(*corners[:, :2].min(0), *corners[:, 2:].max(0))
        return region.boxes[(corners[:, 2:] - corners[:, :2]).prod(1).argmax()]

    return [
        Thing(question, covers[region], box(question, region))
        for question, region in regions.items()
    ]


def quiz(things: Sequence[Sequence[Thing]], rng: random.Random, fixed: bool = False) -> Quiz | None:
    """A photo is taken to lack another's thing if none of its own has that word."""
    if not (everything := [thing for of_photo in things for thing in of_photo]):
        return None
    size = len(things), (MOST if fixed else min(MOST, max(map(len, things)))) + STRANGERS
    words, boxes = np.zeros((*size, CONTEXT), np.int64), np.zeros((*size, 4), np.float32)
    covers, asked = np.zeros((*size, everything[0].cover.size), np.float32), np.zeros(size, "f")
    for p, of_photo in enumerate(things):
        for q, (question, cover, box) in enumerate(rng.sample(of_photo, min(MOST, len(of_photo)))):
            words[p, q], covers[p, q], boxes[p, q], asked[p, q] = question, cover.ravel(), box, 1
        held = {thing.question[-1] for thing in of_photo}
        for q, (question, _, _) in enumerate(rng.choices(everything, k=STRANGERS), -STRANGERS):
            words[p, q], asked[p, q] = question, bool(of_photo) and question[-1] not in held
    return Quiz(*map(torch.from_numpy, (words, covers, boxes, asked)))
