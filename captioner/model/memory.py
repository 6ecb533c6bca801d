"""What the decoder attends to.

P inputs (photos or sentences), N rows (captions or beams), L locations, D annotation width.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Memory:
    """It is computed once for each input, and that input's rows share it."""

    annotations: Tensor  # (P, L, D) a_i
    summary: Tensor  # (P, D) the whole photo in one vector, or a sentence reader's last state
    keys: Tensor  # (P, L, A) the head's view of the annotations
    padding: Tensor | None  # (P, L) the places past a sentence's end; a photo has none
    slots: Tensor  # (N,) each row's place in a P × width table
    width: int

    @property
    def owners(self) -> Tensor:
        """Each row's input, (N,)."""
        return self.slots // self.width

    def rows(self, index: Tensor | slice) -> "Memory":
        return replace(self, slots=self.slots[index])

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Σ_i w_i a_i, (N, L) to (N, D)."""
        return self._times(weights, self.annotations)

    def match(self, query: Tensor) -> Tensor:
        """qᵀk_i, (N, A) to (N, L)."""
        return self._times(query, self.keys.mT)

    def _times(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row times its input's matrix: one product an input, with no copy of it per row."""
        table = rows.new_zeros(len(matrices) * self.width, rows.shape[1])
        table = table.index_copy(0, self.slots, rows).unflatten(0, (-1, self.width))
        return (table @ matrices).flatten(0, 1).index_select(0, self.slots)

    def places(self) -> Tensor:
        """Each location's row and column in a photo, (L, 2), or place in a sentence, (L, 1)."""
        index = torch.arange(self.keys.shape[1], device=self.slots.device)
        if self.padding is not None:
            return index[:, None]
        side = math.isqrt(len(index))
        return torch.stack([index // side, index % side], 1)

    def extent(self) -> Tensor:
        """S along each axis of `places`, for each row: (N, 2) or (N, 1)."""
        if self.padding is not None:
            return (~self.padding).sum(1, keepdim=True)[self.owners]
        return self.slots.new_full((len(self.slots), 2), math.isqrt(self.keys.shape[1]))
