"""What a photo model is trained on: features from the cache, or else pixels."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from captioner.datasets.dataset import Photo
from captioner.datasets.feature_cache import Backlog, FeatureCache, views_of
from captioner.datasets.fetching import in_any_order
from captioner.datasets.inputs import CachedFeatures, InputSet, Pixels
from captioner.encoders.base import Encoder
from captioner.encoders.convnets import ConvNet
from captioner.encoders.loading import load_encoder
from captioner.encoders.table import make_encoder
from captioner.errors import EngineError
from captioner.evaluation.photo_set import PhotoSet
from captioner.inference.engine_encoder import EngineEncoder
from captioner.training.corpus import Setup

Splits = tuple[CachedFeatures | Pixels, PhotoSet]  # for training, and for validation

MANY = 1000  # photos, which repay the seconds that it takes to build an engine


class PhotoInputs:
    def __init__(self, train: list[Photo], val: list[Photo], setup: Setup) -> None:
        config = setup.config
        self.train, self.val, self.data, self.world = train, val, config.data, setup.world
        self.pixels = partial(Pixels, size=config.encoder.size, resize=config.encoder.resize)
        self.encoder = _encoder(setup).to(setup.device)
        self.cache = _cache(self.encoder, setup, len(train) + len(val)) if config.cached else None

    def begin(self) -> Backlog | None:
        """Encode for a moment, and give what is then left, if anything is."""
        views = [*views_of(self.train, self.data.mirror), *views_of(self.val, False)]
        return self.cache.begin(views) if self.cache else None

    def draft(self) -> Splits:
        """As large as `finish` will give them, but made of the features that exist so far."""
        assert self.cache
        inputs = self.cache.placeholders(self.train) if self.train else self.pixels([])
        return inputs, PhotoSet(self.val, inputs=self.cache.placeholders(self.val))

    def finish(self) -> Splits:
        train, val, data, world = self.train, self.val, self.data, self.world
        if not self.cache:
            validation = PhotoSet(val, inputs=self.pixels(in_any_order(val)), encoder=self.encoder)
            return self.pixels(in_any_order(train), crop=data.crop, mirror=data.mirror), validation
        if world.size > 1:
            self.cache.fill(train, data.mirror, world.rank, world.size)
            self.cache.fill(val, False, world.rank, world.size)
            world.wait()
        inputs = self.cache.features(train, data.mirror) if train else self.pixels([])
        held_out = self.cache.features(val)
        return inputs, PhotoSet(held_out.photos, inputs=held_out)


def _encoder(setup: Setup) -> Encoder:
    config, parent = setup.config, setup.parent
    encoder = (
        load_encoder(parent, setup.encoder_weights) if parent else make_encoder(config.encoder)
    )
    encoder.config = replace(encoder.config, resize=config.encoder.resize)
    return encoder.thawed(config.train.frozen_stages) if config.train.encoder_lr else encoder


def _cache(encoder: Encoder, setup: Setup, photos: int) -> FeatureCache:
    """On a CPU, the engine gives a convolutional network's features about a third faster."""
    if setup.config.data.fast:
        rounded = EngineEncoder(encoder, "int8")
        return FeatureCache(rounded, rounded.cache_identity())

    @cache  # so that it is built only once a photo has to be encoded
    def engine() -> Encoder | EngineEncoder:
        try:
            return EngineEncoder(encoder, "exact")
        except EngineError:  # as for a grid that ONNX cannot average down to
            return encoder

    features = FeatureCache(encoder, encoder.cache_identity())
    if setup.device.type == "cpu" and isinstance(encoder, ConvNet) and photos >= MANY:
        features.encode = lambda pixels: engine()(pixels)
    return features


@torch.no_grad()
def embeddings(inputs: InputSet, encoder: Encoder, count: int) -> Tensor:
    """The pooled vectors of `count` evenly spread photos, each of length 1."""
    items = np.linspace(0, len(inputs), count, endpoint=False).astype(int).tolist()
    if isinstance(inputs, CachedFeatures):
        return normalize(inputs.pooled(items).float(), dim=1)
    batches = (inputs.batch(items[first : first + 64]) for first in range(0, count, 64))
    pooled = [encoder(batch).pooled[:, 0].float().cpu() for batch in batches]
    return normalize(torch.cat(pooled), dim=1)
