"""What an encoder gives: P photos, L cells and C channels."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Features:
    """A photo encoder's output. It moves and is indexed as a tensor with a row for each photo."""

    values: Tensor  # (P, L, C) the cells in reading order; a pooled vector may follow, as L + 1
    grid: tuple[int, int]  # rows and columns

    @property
    def cells(self) -> Tensor:
        return self.values[:, : prod(self.grid)]

    @property
    def pooled(self) -> Tensor:
        """(P, 1, C), or (P, 0, C) from an encoder that has no pooled output."""
        return self.values[:, prod(self.grid) :]

    @property
    def device(self) -> torch.device:
        return self.values.device

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, photos: Any) -> "Features":
        return Features(self.values[photos], self.grid)

    def to(self, *args: Any, **options: Any) -> "Features":
        return Features(self.values.to(*args, **options), self.grid)

    def pin_memory(self) -> "Features":
        return Features(self.values.pin_memory(), self.grid)
