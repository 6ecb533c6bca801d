"""Dropout that is cheap on a CPU, where torch's own spends a random draw on every element."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Cuts each 64-bit draw into four, so the rate is exact to 1 in 65,536."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        count = values.numel()
        draws = torch.empty(count // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[:count] >= round((self.p - 0.5) * 2**16)
        return values * kept.view(values.shape).to(values.dtype).div_(1 - self.p)


class SharedDropout(Dropout):
    """One draw serves all of axis 1: a channel in every cell, or a word's whole embedding."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p):
            return values
        return values * super().forward(torch.ones_like(values[:, :1]))
