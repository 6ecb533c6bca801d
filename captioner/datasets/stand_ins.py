"""Learning from text: a caption with no photo gets an embedding that its photo might have had.

The words of the scene's other captions are summed into a bag, which holds nothing of this caption's
order or wording. A linear map, fitted on the photos that we do have, takes the bag to a photo's
embedding. What the map fails to predict of real photos is added back as noise.

K is the width of a word's vector, and C that of a photo's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from captioner.config import DataConfig
from captioner.datasets.batches import Example
from captioner.encoders.features import Features
from captioner.words.bank import WordBank
from captioner.words.tokenizers import END, SPECIALS, START, Tokenizer

Captions = Sequence[Sequence[int]]

OTHERS = 4  # captions in a bag, at most
RIDGE = 1.0  # how far the map is held to its prior, that a bag points where its photo does
LIKENESS = 0.3  # the length of that prior's prediction, among photos' embeddings of length 1


class Bags:
    """Sums words, weighed by how rare they are."""

    def __init__(self, word_bank: WordBank, counts: np.ndarray) -> None:
        weights = np.log1p(counts.sum() / (counts + 10.0) / 10)
        weights[: len(SPECIALS)] = 0
        weights[[word in word_bank.language.function_words for word in word_bank.words]] *= 0.1
        vectors = word_bank.vectors
        centred = vectors - np.average(vectors, 0, weights * counts + 1e-9)
        self.table = torch.tensor(weights[:, None] * centred, dtype=torch.float32)

    def __call__(self, bags: Sequence[Captions]) -> Tensor:
        """Of length 1, (bags, K)."""
        tokens = [[token for caption in bag for token in caption] for bag in bags]
        starts = torch.tensor([0, *map(len, tokens[:-1])]).cumsum(0)
        joined = torch.tensor([token for bag in tokens for token in bag])
        return F.normalize(F.embedding_bag(joined, self.table, starts, mode="sum"), dim=1)


class Bridge(NamedTuple):
    """photo = mean + bag · weight + ε · noise, for standard normal ε."""

    mean: Tensor  # (C,)
    weight: Tensor  # (K, C)
    noise: Tensor  # (C, C)

    @classmethod
    def prior(cls, word_bank: WordBank, photos: Tensor) -> "Bridge":
        """With no pairs to fit it on, it knows only the photos' mean and how widely they vary."""
        mean, width = photos.mean(0), photos.shape[1]
        weight = LIKENESS * torch.tensor(word_bank.basis, dtype=torch.float32)
        return cls(mean, weight, torch.eye(width) * (photos - mean).std())

    @classmethod
    def fitted(cls, word_bank: WordBank, photos: Tensor, bags: Tensor) -> "Bridge":
        """By ridge regression. `photos` are of length 1, (P, C), and `bags` are theirs, (P, K)."""
        prior, centre = cls.prior(word_bank, photos), bags.mean(0)
        inputs, targets = (bags - centre).double(), (photos - prior.mean).double()
        gram = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1])
        weight = torch.linalg.solve(gram, inputs.T @ targets + RIDGE * prior.weight)
        errors = targets - inputs @ weight
        spread = errors.T @ errors / len(errors) + 1e-9 * torch.eye(errors.shape[1])
        noise = torch.linalg.cholesky(spread).T
        return cls(prior.mean - centre @ weight.float(), weight.float(), noise.float())


@dataclass(frozen=True)
class StandIns:
    """The inputs of captions that have no photos. An item is one caption."""

    scenes: Sequence[Captions]
    starts: np.ndarray  # each scene's first item, and then the number of items
    entries: Sequence[Captions]  # the same captions, in the word bank's numbers
    bags: Bags
    bridge: Bridge
    noise: float
    words: Sequence[Sequence[Sequence[str]]]  # of the same captions
    styles: Sequence[int]  # of each scene

    def __len__(self) -> int:
        return int(self.starts[-1])

    def example(self, item: int) -> Example:
        scene, place = self._find(item)
        words, style = [self.words[scene][place]], self.styles[scene]
        return Example(item, [[*self.scenes[scene][place]]], [1.0], words=words, style=style)

    def others(self, item: int) -> Captions:
        """A caption that is alone in its scene has only its own words to go by."""
        number, place = self._find(item)
        scene = self.entries[number]
        return [*scene[place + 1 : place + 1 + OTHERS], *scene[:place][-OTHERS:]][:OTHERS] or scene

    def _find(self, item: int) -> tuple[int, int]:
        scene = int(self.starts.searchsorted(item, "right")) - 1
        return scene, item - int(self.starts[scene])

    def batch(self, items: Sequence[int], epoch: int = 0) -> Features:
        """With one blank cell: text shows nothing of where things are."""
        mean, weight, noise = self.bridge
        rng = np.random.default_rng([epoch, *items])  # so that a resumed run meets the same noise
        draws = torch.from_numpy(rng.standard_normal((len(items), len(noise)), np.float32))
        pooled = mean + self.bags([*map(self.others, items)]) @ weight + self.noise * draws @ noise
        return Features(torch.stack([torch.zeros_like(pooled), pooled], 1), (1, 1))


def make_stand_ins(
    texts: Sequence[Sequence[Sequence[str]]],
    paired: Sequence[Sequence[Sequence[str]]],
    photos: Tensor,
    tokenizer: Tokenizer,
    word_bank: WordBank,
    config: DataConfig,
    styles: Sequence[int] = (),
) -> StandIns:
    """From scenes' captions. `paired` has those of `photos`, if these are training photos."""

    def encoded(scene: Sequence[Sequence[str]]) -> Captions:
        return [tokenizer.encode(words[: config.max_words]).framed for words in scene]

    def looked_up(scene: Sequence[Sequence[str]]) -> Captions:
        """A rare name is no token, yet it tells most of its photo."""
        entries = (word_bank.entries(words[: config.max_words]) for words in scene)
        return [[START, *(number for _, number in caption), END] for caption in entries]

    scenes, entries, pairs = (
        [*map(encoded, texts)],
        [*map(looked_up, texts)],
        [*map(looked_up, paired)],
    )
    numbers = [number for scene in entries for caption in scene for number in caption]
    bags = Bags(word_bank, np.bincount(numbers, minlength=len(word_bank.words)))
    if pairs:
        bridge = Bridge.fitted(word_bank, photos, bags([captions[:OTHERS] for captions in pairs]))
    else:
        bridge = Bridge.prior(word_bank, photos)
    return StandIns(
        scenes=scenes,
        starts=np.cumsum([0, *map(len, scenes)]),
        entries=entries,
        bags=bags,
        bridge=bridge,
        noise=config.text_noise,
        words=[[words[: config.max_words] for words in scene] for scene in texts],
        styles=styles or [0] * len(scenes),
    )
