"""Captions laid out step by step with no padding, so that no work goes to finished rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Packed:
    """N captions of P photos, with W steps in all.

    A caption is a *row*. Rows are sorted longest first, so those still running at step t are the
    first `sizes[t]`. Tensors of length W hold step 0 of every row, then step 1, and so on.
    """

    inputs: Tensor  # (W,) y_{t-1}
    targets: Tensor  # (W,) y_t
    rows: Tensor  # (W,) the row that each step belongs to
    sizes: list[int]
    lengths: Tensor  # (N,) T, which counts the end token
    slots: Tensor  # (N,) photo * width + the caption's place among its photo's
    width: int  # the most captions that one photo has
    places: dict[int, np.ndarray]  # by slot, where each of a row's steps is among the W

    def steps(self, photo: int, caption: int) -> np.ndarray:
        return self.places[photo * self.width + caption]

    def sum_steps(self, values: Tensor) -> Tensor:
        """Σ_t for each row: (W, ...) to (N, ...)."""
        total = values.new_zeros(len(self.lengths), *values.shape[1:])
        return total.index_add(0, self.rows, values)


def pack(captions: Sequence[Sequence[Sequence[int]]], device: torch.device) -> Packed:
    """`captions[p]` are the captions of photo p, each from its start token to its end token."""
    width = max(map(len, captions))
    by_slot = {p * width + c: ids for p, own in enumerate(captions) for c, ids in enumerate(own)}
    slots = sorted(by_slot, key=lambda slot: -len(by_slot[slot]))
    lengths = np.array([len(by_slot[slot]) - 1 for slot in slots])
    tokens = np.zeros((lengths[0] + 1, len(slots)), np.int64)  # (T + 1, N)
    for row, slot in enumerate(slots):
        tokens[: lengths[row] + 1, row] = by_slot[slot]
    running = np.arange(lengths[0])[:, None] < lengths  # (T, N)
    places = running.cumsum().reshape(running.shape) - 1

    def tensor(values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=device)

    return Packed(
        inputs=tensor(tokens[:-1][running]),
        targets=tensor(tokens[1:][running]),
        rows=tensor(running.nonzero()[1]),
        sizes=running.sum(1).tolist(),
        lengths=tensor(lengths),
        slots=tensor(slots),
        width=width,
        places={slot: places[: lengths[row], row] for row, slot in enumerate(slots)},
    )
