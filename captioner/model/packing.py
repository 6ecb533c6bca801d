"""Captions laid out step by step, so that one time loop runs them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captioner.words.tokenizers import PADDING


@dataclass(frozen=True)
class Packed:
    """N captions of P inputs, with W steps in all.

    A caption is a *row*. Rows are sorted longest first, so those still running at step t are the
    first `sizes[t]`. Tensors of length W hold step 0 of every row, then step 1, and so on.
    """

    inputs: Tensor  # (W,) y_{t-1}
    targets: Tensor  # (W,) y_t
    rows: Tensor  # (W,) the row that each step belongs to
    times: Tensor  # (W,) t
    real: Tensor  # (W,) 1, or 0 for a step of padding
    sizes: list[int]
    lengths: Tensor  # (N,) T, which counts the end token
    slots: Tensor  # (N,) input * width + the caption's place among its input's
    width: int  # the most captions that one input has
    places: dict[int, np.ndarray]  # by slot, where each of a row's steps is among the W

    def steps(self, item: int, caption: int) -> np.ndarray:
        return self.places[item * self.width + caption]

    def sum_steps(self, values: Tensor) -> Tensor:
        """Σ_t for each row: (W, ...) to (N, ...)."""
        total = values.new_zeros(len(self.lengths), *values.shape[1:])
        return total.index_add(0, self.rows, values * self.real.view(-1, *[1] * (values.dim() - 1)))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Packed":
        moved: dict[str, Any] = {k: change(v) for k, v in vars(self).items() if torch.is_tensor(v)}
        return replace(self, **moved)

    def to(self, device: torch.device) -> "Packed":
        return self.map(lambda values: values.to(device))


def pack(captions: Sequence[Sequence[Sequence[int]]], steps: int | None = None) -> Packed:
    """`captions[p]` are the captions of input p, each from its start token to its end token.

    A row stops with its caption, so no work is wasted. With `steps`, all rows run that many.
    """
    width = max(map(len, captions))
    by_slot = {
        p * width + c: ids for p, texts in enumerate(captions) for c, ids in enumerate(texts)
    }
    slots = sorted(by_slot, key=lambda slot: -len(by_slot[slot]))
    lengths = np.array([len(by_slot[slot]) - 1 for slot in slots])
    tokens = np.zeros(((steps or lengths[0]) + 1, len(slots)), np.int64)  # (T + 1, N)
    for row, slot in enumerate(slots):
        tokens[: lengths[row] + 1, row] = by_slot[slot]
    real = np.arange(len(tokens) - 1)[:, None] < lengths  # (T, N)
    running = np.ones_like(real) if steps else real
    places = running.cumsum().reshape(running.shape) - 1
    return Packed(
        inputs=torch.from_numpy(tokens[:-1][running]),
        targets=torch.from_numpy(tokens[1:][running]),
        rows=torch.tensor(running.nonzero()[1]),
        times=torch.tensor(running.nonzero()[0]),
        real=torch.from_numpy(real[running]),
        sizes=running.sum(1).tolist(),
        lengths=torch.from_numpy(lengths),
        slots=torch.tensor(slots),
        width=width,
        places={slot: places[: lengths[row], row] for row, slot in enumerate(slots)},
    )


def padded(sentences: Sequence[Sequence[int]]) -> Tensor:
    """Source sentences as one table of tokens, (P, L)."""
    length = max(map(len, sentences))
    return torch.tensor([[*tokens, *[PADDING] * (length - len(tokens))] for tokens in sentences])
