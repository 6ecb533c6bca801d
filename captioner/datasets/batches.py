"""Training's batches: their order, and their tensors, which the loader builds ahead."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from captioner.datasets.things import Quiz, Thing, quiz
from captioner.model.memory import Inputs
from captioner.model.packing import Packed, pack
from captioner.words.prompts import Prompt
from captioner.words.tokenizers import START

POOL = 16  # batches sorted together: alike in length, yet mixed anew each epoch


class Target(NamedTuple):
    """Where one token should look."""

    caption: int  # which of its example's
    time: int
    cover: np.ndarray  # (rows, columns) the share of each cell that is inside its word's boxes


class Example(NamedTuple):
    """Captions that share one photo's annotations, or a sentence's translation."""

    item: int  # which of the inputs
    captions: list[list[int]]  # each from the start token to the end token
    weights: list[float]  # how much each caption counts in the loss
    targets: Sequence[Target] = ()
    things: Sequence[Thing] = ()  # for a grounder
    words: Sequence[Sequence[str]] = ()  # of each caption, for a `Prompter`
    style: int = 0
    kinds: Sequence[int] = ()  # the photo's one, if it is known
    tags: Sequence[int] = ()
    unusable: Sequence[bool] = ()  # of each caption, if these are judged ones

    def mirrored(self) -> "Example":
        targets = [target._replace(cover=target.cover[:, ::-1]) for target in self.targets]
        return self._replace(targets=targets, things=[*map(Thing.mirrored, self.things)])


@dataclass(frozen=True)
class Batch:
    """P inputs, N captions, W steps and L locations, with any padding."""

    examples: Sequence[Example]  # those that are not padding
    inputs: Inputs  # or pixels, if they are yet to be encoded
    captions: Packed
    weights: Tensor  # (N,)
    counts: Tensor  # (N,) 1, or 0 for a caption that only fills a place
    covers: Tensor | None  # (W, L) m_t, which is all 0 for a token with no boxes
    quiz: Quiz | None = None
    prompt: Prompt | None = None
    unusable: Tensor | None = None  # (N,) 1 for a caption that was judged so
    labels: tuple[Tensor, ...] = ()  # 1 for each photo's kind, (P, kinds), and tags, (P, tags)

    def map(self, change: Callable[[Any], Any]) -> "Batch":
        """With each tensor changed, as by a move to a device."""
        changed = {}
        for name in ("inputs", "weights", "counts", "covers", "unusable"):
            if (tensor := getattr(self, name)) is not None:
                changed[name] = change(tensor)
        for name in ("captions", "quiz", "prompt"):
            if group := getattr(self, name):
                changed[name] = group.map(change)
        return replace(self, labels=tuple(map(change, self.labels)), **changed)

    def labelled(self, kinds: int, tags: int) -> "Batch":
        """With the examples' labels, of which a model has so many."""
        of_kinds, of_tags = (torch.zeros(len(self.inputs), max(size, 1)) for size in (kinds, tags))
        for p, example in enumerate(self.examples):
            of_kinds[p, [*example.kinds]] = 1
            of_tags[p, [*example.tags]] = 1
        return replace(self, labels=(of_kinds, of_tags))


def collate(
    examples: Sequence[Example],
    inputs: Inputs,
    copies: int = 1,
    counts: bool = True,
    fixed: bool = False,
    prompt: Prompt | None = None,
) -> Batch:
    """`inputs` has a row for each example, and each caption stands `copies` times.

    A CPU is fastest with no padding. An accelerator meets `fixed` batches, which have few shapes.
    """
    captions, steps = [example.captions * copies for example in examples], None
    width, real = max(map(len, captions)), sum(map(len, captions))
    if fixed:  # empty captions of spare inputs fill the rows
        spare = _rounded(real) - real
        captions += [[[START]] * min(width, spare - first) for first in range(0, spare, width)]
        captions += [[]] * (_rounded(len(captions)) - len(captions))
        rows = [*islice(cycle(range(len(examples))), len(captions))]
        inputs, prompt = inputs[rows], prompt and prompt.map(lambda tensor: tensor[rows])
        steps = _rounded(max(map(len, chain(*captions))) - 1)
    packed = pack(captions, steps)

    def by_caption(per_example: Iterable[Sequence[float]]) -> Tensor:
        """(N,), in the packed order. A copy gets its caption's number, and padding gets 0."""
        table = np.zeros((len(captions), width), np.float32)
        table[: len(examples)] = [[*islice(cycle(row or [0]), width)] for row in per_example]
        return torch.from_numpy(table).flatten()[packed.slots]

    things = [example.things for example in examples] + [()] * (len(captions) - len(examples))
    rng = random.Random(str([example.item for example in examples]))
    return Batch(
        examples=examples,
        inputs=inputs,
        captions=packed,
        weights=by_caption(example.weights for example in examples),
        counts=counts * (packed.lengths > 0).float(),
        covers=_covers(examples, packed, copies),
        quiz=quiz(things, rng, fixed),
        prompt=prompt,
        unusable=by_caption(verdicts) if any(verdicts := [e.unusable for e in examples]) else None,
    )


def _rounded(size: int) -> int:
    """Up to the next of 16, 24, 32, 48, 64, 96 and so on."""
    step = max(8, 1 << (size - 1).bit_length() >> 2)
    return max(16, size + -size % step)


def _covers(examples: Sequence[Example], captions: Packed, copies: int) -> Tensor | None:
    first = next((target for example in examples for target in example.targets), None)
    if not first:
        return None
    covers = np.zeros((len(captions.targets), first.cover.size), np.float32)
    for p, example in enumerate(examples):
        for (caption, time, cover), copy in product(example.targets, range(copies)):
            step = captions.steps(p, copy * len(example.captions) + caption)[time]
            covers[step] = cover.ravel()
    return torch.from_numpy(covers)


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
