"""The order in which training meets its captions."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

POOL = 16  # batches sorted together: alike in length, yet mixed anew each epoch


class Target(NamedTuple):
    """Where one word should look."""

    caption: int  # which of its example's
    time: int
    cover: np.ndarray  # (rows, columns) the share of each cell that is inside the word's boxes


class Example(NamedTuple):
    """Captions that share one photo's annotations, or a sentence's translation."""

    item: int  # which of the inputs
    captions: list[list[int]]  # each from the start token to the end token
    weights: list[float]  # how much each caption counts in the loss
    targets: Sequence[Target] = ()

    def mirrored(self) -> "Example":
        return self._replace(targets=[t._replace(cover=t.cover[:, ::-1]) for t in self.targets])


def shows_mirror(item: int, epoch: int) -> bool:
    """With `data.mirror`, each photo alternates between its two sides from epoch to epoch."""
    return (item + epoch) % 2 == 1


def epoch_batches(examples: Sequence[Example], size: int, seed: str) -> list[list[Example]]:
    """Batches of about `size` captions of similar length. The same seed gives the same batches."""
    rng = random.Random(seed)
    batches: list[list[Example]] = []
    for pool in _fill(rng.sample(examples, len(examples)), POOL * size):
        batches += _fill(sorted(pool, key=lambda e: max(map(len, e.captions))), size)
    rng.shuffle(batches)
    return batches


def _fill(examples: Sequence[Example], size: int) -> list[list[Example]]:
    """Cut into even runs of about `size` captions, so that none is a small remainder."""
    total = sum(len(example.captions) for example in examples)
    runs: list[list[Example]] = [[] for _ in range(max(1, round(total / size)))]
    before = 0
    for example in examples:
        runs[before * len(runs) // total].append(example)
        before += len(example.captions)
    return [run for run in runs if run]
