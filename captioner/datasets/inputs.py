"""A split's inputs, from which batches are cut: cached features, pixels or sentences."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from captioner.datasets.dataset import Photo
from captioner.datasets.fetching import Fetched, fetch, storage_order
from captioner.encoders.features import Features
from captioner.model.memory import Inputs
from captioner.model.packing import padded
from captioner.photos.loading import load_photo


class InputSet(Protocol):
    def __len__(self) -> int: ...

    def batch(self, items: Sequence[int], epoch: int = 0) -> Inputs: ...


def shows_mirror(item: int, epoch: int) -> bool:
    """With `data.mirror`, each photo alternates between its two sides from epoch to epoch."""
    return (item + epoch) % 2 == 1


@dataclass(frozen=True)
class CachedFeatures:
    """Photos with their features, which stay on disk until they are asked for."""

    photos: list[Photo]
    rows: np.ndarray  # (photos, sides)
    table: np.ndarray  # (rows, L, C), memory-mapped
    grid: tuple[int, int]

    def __len__(self) -> int:
        return len(self.photos)

    def batch(self, items: Sequence[int], epoch: int = 0) -> Features:
        return Features(torch.from_numpy(self.table[self._rows(items, epoch)]), self.grid)

    def pooled(self, items: Sequence[int]) -> Tensor:
        """Each photo's last vector, (P, C), for which its grid need not be read."""
        return torch.from_numpy(self.table[self._rows(items, 0), -1])

    def _rows(self, items: Sequence[int], epoch: int) -> np.ndarray:
        sides = [-1 if shows_mirror(item, epoch) else 0 for item in items]  # alike, with no mirror
        return self.rows[list(items), sides]


@dataclass(frozen=True)
class Pixels:
    """Photos that are read anew at each use, for training with no feature cache."""

    photos: list[Photo]
    size: int
    crop: float = 0.0  # the largest share of the width, and of the height, that is cut off
    mirror: bool = False
    resize: str = "bicubic"

    def __len__(self) -> int:
        return len(self.photos)

    def batch(self, items: Sequence[int], epoch: int = 0) -> Tensor:
        """Bytes, (P, size, size, 3)."""
        stored = sorted(items, key=lambda item: storage_order(self.photos[item]))
        photos = zip(stored, fetch(self.photos[item] for item in stored), strict=True)
        views = {item: self._view(photo, item, epoch) for item, photo in photos}
        return torch.from_numpy(np.stack([views[item] for item in items]))

    def _view(self, fetched: Fetched, item: int, epoch: int) -> np.ndarray:
        rng = random.Random(f"{item}/{epoch}")  # so that a resumed run sees the same crops
        photo = fetched.load(load_photo, math.ceil(self.size / (1 - self.crop)))
        cut_x, cut_y = (side * rng.uniform(0, self.crop) for side in photo.size)
        left, top = rng.uniform(0, cut_x), rng.uniform(0, cut_y)
        box = (left, top, photo.width - (cut_x - left), photo.height - (cut_y - top))
        blend = Image.Resampling[self.resize.upper()]
        view = np.asarray(photo.resize((self.size, self.size), blend, box))
        return view[:, ::-1] if self.mirror and shows_mirror(item, epoch) else view


@dataclass(frozen=True)
class Sentences:
    tokens: list[list[int]]

    def __len__(self) -> int:
        return len(self.tokens)

    def batch(self, items: Sequence[int], epoch: int = 0) -> Tensor:
        return padded([self.tokens[item] for item in items])
