"""Photos read anew at each use, for training with no feature cache."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from captioner.data.batches import shows_mirror
from captioner.data.dataset import Photo
from captioner.data.images import load_photo


@dataclass(frozen=True)
class Pixels:
    photos: list[Photo]
    size: int
    crop: float = 0.0  # the largest share of the width, and of the height, that is cut off
    mirror: bool = False

    def __len__(self) -> int:
        return len(self.photos)

    def batch(self, items: Sequence[int], epoch: int = 0) -> Tensor:
        """Bytes, (P, size, size, 3)."""
        return torch.from_numpy(np.stack([self._view(item, epoch) for item in items]))

    def _view(self, item: int, epoch: int) -> np.ndarray:
        rng = random.Random(f"{item}/{epoch}")  # so that a resumed run sees the same crops
        photo = load_photo(self.photos[item].path, math.ceil(self.size / (1 - self.crop)))
        cut_x, cut_y = (side * rng.uniform(0, self.crop) for side in photo.size)
        left, top = rng.uniform(0, cut_x), rng.uniform(0, cut_y)
        box = (left, top, photo.width - (cut_x - left), photo.height - (cut_y - top))
        view = np.asarray(photo.resize((self.size, self.size), Image.Resampling.BICUBIC, box))
        return view[:, ::-1] if self.mirror and shows_mirror(item, epoch) else view
