"""From a dataset's photos to what the trainer consumes: features, a vocabulary and token ids."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from captioner.config import Config, DataConfig
from captioner.data.batches import Example
from captioner.data.dataset import Dataset, Photo, split_by_name
from captioner.data.features import FeatureCache, Features
from captioner.data.text import END, SPECIALS, START, Vocabulary, tokenize
from captioner.errors import CaptionerError, name_all
from captioner.evaluation.metrics import Cider, Sentence

log = logging.getLogger(__name__)

CAPTIONS_TOGETHER = 8  # of one photo, so that a photo with hundreds cannot swamp a batch
LEAST_AGREEMENT = 0.05  # so that no caption is ignored


@dataclass(frozen=True)
class Corpus:
    names: list[str]  # of the datasets' folders or files
    train: Features
    mirrored: Features | None  # the same photos, left for right
    val: Features
    vocabulary: Vocabulary
    examples: list[Example]

    def features(self, batch: Sequence[Example], epoch: int) -> Tensor:
        """With mirror images, each photo alternates between its two sides from epoch to epoch."""
        sides = [self.train, self.mirrored or self.train]
        return torch.cat([sides[(e.photo + epoch) % 2][[e.photo]] for e in batch])

    def fingerprint(self) -> dict[str, str]:
        """Tells other data from the same data in another folder."""

        def digest(photos: Sequence[Photo]) -> str:
            content = repr([(photo.path.name, photo.captions) for photo in photos])
            return hashlib.sha256(content.encode()).hexdigest()

        return {
            "training data": digest(self.train.photos),
            "validation data": digest(self.val.photos),
        }


def training_splits(
    dataset: Dataset, config: DataConfig, paths: Sequence[Path]
) -> tuple[list[Photo], list[Photo]]:
    """The photos to learn from and to validate on. Test photos take no part."""
    train, val = dataset.split("train"), dataset.split("val")
    if not val:
        val = [photo for photo in train if split_by_name(photo.path) == "val"]
        train = [photo for photo in train if split_by_name(photo.path) != "val"]
        if val:
            log.info("there is no validation split: holding out %d training photos", len(val))
    if not (train and val):
        raise CaptionerError(
            f"{name_all(paths)}: training needs photos to learn from and to validate on, "
            f"and found {len(train)} and {len(val)}"
        )
    return train, val[: config.max_val]


def build_corpus(
    train: list[Photo],
    val: list[Photo],
    cache: FeatureCache,
    config: Config,
    paths: Sequence[Path],
    known: Vocabulary | None = None,
) -> Corpus:
    """`known` is the vocabulary of the model that training starts from, if there is one."""
    limits = config.data
    words = {p.path: [tokenize(text) for text in p.captions] for p in train}
    captions = [caption for own in words.values() for caption in own]
    vocabulary = Vocabulary.build(captions, limits.min_count, limits.max_vocabulary)
    if known:
        vocabulary = known.extended(vocabulary)
    if len(vocabulary) == len(SPECIALS):
        raise CaptionerError(
            f"{name_all(paths)}: no word occurs {limits.min_count} times; lower data.min_count"
        )
    if long := sum(len(caption) > limits.max_words for caption in captions):
        log.warning("%d captions are cut at data.max_words = %d", long, limits.max_words)

    features, mirrored = cache.features(train), None
    if limits.mirror:
        mirrored = cache.features(features.photos, mirrored=True)
        features = cache.features(mirrored.photos)  # the two stay in step if a photo fails
    cider = Cider([Sentence.of(caption) for caption in own] for own in words.values())
    examples = []
    for i, photo in enumerate(features.photos):
        for first in range(0, len(words[photo.path]), CAPTIONS_TOGETHER):
            together = words[photo.path][first : first + CAPTIONS_TOGETHER]
            ids = [[START, *vocabulary.encode(c[: limits.max_words]), END] for c in together]
            examples.append(Example(i, ids, consensus(together, cider, config.loss.consensus)))
    names = [path.resolve().name for path in paths]
    return Corpus(names, features, mirrored, cache.features(val), vocabulary, examples)


def consensus(captions: Sequence[list[str]], cider: Cider, power: float) -> list[float]:
    """Weights of mean 1 for a photo's captions: one that agrees with the others counts for more."""
    if len(captions) == 1 or not power:
        return [1.0] * len(captions)
    own = [Sentence.of(caption) for caption in captions]
    agreement = [cider(sentence, own[:i] + own[i + 1 :]) for i, sentence in enumerate(own)]
    weights = [(LEAST_AGREEMENT + value) ** power for value in agreement]
    return [weight / fmean(weights) for weight in weights]
