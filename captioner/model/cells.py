"""The decoder's recurrent cells. N rows, H state width.

A cell's input comes in three parts, since each can be computed at its own pace: the last word's
for all steps at once, the summary's once an input, and what attention read at each step.
"""

import torch
from torch import Tensor, nn

from captioner.config import ModelConfig
from captioner.model.linear import Linear


class Cell(nn.Module):
    gates: int
    states: int  # h alone, or h and c

    def __init__(self, config: ModelConfig, annotation_size: int, feed_size: int) -> None:
        super().__init__()
        size = self.gates * config.state_size
        self.from_word = Linear(config.embedding_size, size)
        self.from_mean = Linear(annotation_size, size, bias=False) if config.feed_mean else None


class LSTM(Cell):
    gates, states = 4, 2

    def __init__(self, config: ModelConfig, annotation_size: int, feed_size: int) -> None:
        super().__init__(config, annotation_size, feed_size)
        self.from_step = Linear(feed_size + config.state_size, 4 * config.state_size, bias=False)

    def forward(
        self, known: Tensor, feed: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """h_t and c_t. `known` is the word's and the summary's share of the gates, (N, 4H)."""
        i, f, o, g = (known + self.from_step(torch.cat([feed, hidden], 1))).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.to(o.dtype).tanh(), cell


class GRU(Cell):
    gates, states = 3, 1

    def __init__(self, config: ModelConfig, annotation_size: int, feed_size: int) -> None:
        super().__init__(config, annotation_size, feed_size)
        size = config.state_size
        self.from_feed = Linear(feed_size, 3 * size, bias=False) if feed_size else None
        self.from_state = Linear(size, 3 * size, bias=False)

    def forward(
        self, known: Tensor, feed: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """h_t, and `cell` as it came: a GRU has no c."""
        r, u, n = (known + self.from_feed(feed) if self.from_feed else known).chunk(3, 1)
        past_r, past_u, past_n = self.from_state(hidden).chunk(3, 1)
        reset, update = (r + past_r).sigmoid(), (u + past_u).sigmoid()
        return torch.lerp((n + reset * past_n).tanh(), hidden, update), cell


CELLS: dict[str, type[Cell]] = {"lstm": LSTM, "gru": GRU}
