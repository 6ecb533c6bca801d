"""What a decoder is given, and what it attends to."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captioner.encoders.features import Features

Inputs = Features | Tensor
"""Photos' features, or sentences' tokens, (P, L), with PADDING after each sentence."""


@dataclass(frozen=True)
class Memory:
    """It is computed once for each input, and that input's rows share it."""

    annotations: Tensor  # (P, L, D) a_i
    summary: Tensor  # (P, D) the whole photo in one vector, or a sentence reader's last state
    shape: tuple[int, ...]  # of a map: a photo's rows and columns, or the sentences' length
    mask: Tensor | None  # (P, L) true where attention may fall; None if that is everywhere
    keys: Tensor  # (P, L, A) what `Head.keys` made of the annotations
    slots: Tensor  # (N,) each row's place in a P × width table
    width: int
    likeness: Tensor | None = None  # (P, V) of each photo to each word, with a word bank
    candidates: tuple[Tensor, ...] = ()  # a pointer's `Candidates`

    @property
    def owners(self) -> Tensor:
        """Each row's input, (N,)."""
        return self.slots // self.width

    def rows(self, index: Tensor | slice) -> "Memory":
        return replace(self, slots=self.slots[index])

    def by_row(self, values: Tensor) -> Tensor:
        """A copy of each row's input's values: (P, ...) to (N, ...)."""
        # The gradient of plain indexing would sum in no fixed order across threads.
        return values.index_select(0, self.owners)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Σ_i w_i a_i, (N, L) to (N, D)."""
        return self._times(weights, self.annotations)

    def match(self, query: Tensor) -> Tensor:
        """qᵀk_i, (N, A) to (N, L)."""
        return self._times(query, self.keys.transpose(1, 2))

    def _times(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row times its input's matrix: one product an input, with no copy of it per row."""
        table = rows.new_zeros(matrices.shape[0] * self.width, rows.shape[1])
        table = table.index_copy(0, self.slots, rows).view(-1, self.width, rows.shape[1])
        return (table @ matrices).flatten(0, 1).index_select(0, self.slots)

    def places(self) -> Tensor:
        """Each location's row and column in a photo, (L, 2), or place in a sentence, (L, 1)."""
        axes = (torch.arange(size, device=self.slots.device) for size in self.shape)
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)

    def extent(self) -> Tensor:
        """How far each row's input reaches along each axis of `places`: (N, 2) or (N, 1)."""
        ends = self.places() + 1
        if self.mask is None:
            return ends[-1].expand(self.slots.shape[0], -1)
        return self.by_row((ends * self.mask[:, :, None]).amax(1))
