"""Linear layers that meet few distinct shapes.

In bfloat16 a CPU compiles a kernel for each shape of matrix product, which costs milliseconds and
is kept in memory. Packed batches have every number of rows, so we round that number up.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_STEP = 8  # rows


def round_rows(values: Tensor) -> Tensor:
    """Add rows of zeros, up to one of 16 sizes between each power of two and the next."""
    if not (values.is_cpu and torch.is_autocast_enabled("cpu")):
        return values
    extra = -len(values) % max(LEAST_STEP, 1 << len(values).bit_length() >> 5)
    return torch.cat([values, values.new_zeros(extra, *values.shape[1:])]) if extra else values


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rounded = round_rows(values)
    result = F.linear(rounded, weight, bias)
    return result if rounded is values else result[: len(values)]


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)
