"""The trained layers that turn a photo's features, or a sentence's words, into annotations.

P inputs, L locations, C feature width, D annotation width.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from captioner.config import ModelConfig
from captioner.data.text import PADDING
from captioner.model.dropout import Dropout, SharedDropout
from captioner.model.linear import Linear

SCALE = 0.3  # AdamW moves a wide layer's output fast; smaller inputs slow it to suit the rest


class Annotated(NamedTuple):
    annotations: Tensor  # (P, L, D)
    summary: Tensor  # (P, D)
    padding: Tensor | None = None  # (P, L)


def reader(config: ModelConfig, input_size: int, size: int) -> nn.GRU:
    """A GRU whose states, joined if it runs both ways, are `size` wide."""
    both = config.design.reader == "both"
    return nn.GRU(input_size, size // (1 + both), batch_first=True, bidirectional=both)


class PhotoAnnotator(nn.Module):
    """Normalises and narrows the features. With `annotation_size` 0 they pass as they are."""

    def __init__(self, config: ModelConfig, feature_size: int) -> None:
        super().__init__()
        self.size = size = config.annotation_width or feature_size
        self.dropout = SharedDropout(config.channel_dropout)
        self.linear = Linear(feature_size, size) if config.annotation_width else None
        self.summary = config.summary
        # A transformer's pooled output is not in the same space as its patches.
        own_layer = self.linear and self.summary == "pooled"
        self.from_pooled = Linear(feature_size, size) if own_layer else None
        self.reader = reader(config, size, size) if config.design.reader != "none" else None

    def forward(self, features: Tensor) -> Annotated:
        """From the encoder's output: (P, L, C), or (P, L + 1, C) with a pooled row."""
        # A channel goes from the whole photo at once, or neighbouring cells would restore it.
        # The norm comes after, which leaves the photo a little louder outside training.
        cells, pooled = split_grid(self.dropout(features))
        if self.summary == "pooled":
            summary = _project(self.from_pooled, pooled)
        else:  # averaged before it is normalised, so that strong cells count for more
            summary = _project(self.linear, cells.sum(1, keepdim=True) / cells.shape[1])
        if self.summary == "none":
            summary = torch.zeros_like(summary)
        annotations = _project(self.linear, cells)
        if self.reader:  # over the grid in reading order
            annotations = as_products(self.reader(annotations)[0])
        return Annotated(annotations, summary.squeeze(1))


def split_grid(features: Tensor) -> tuple[Tensor, Tensor]:
    """The square grid's cells, and the pooled row after them if there is one."""
    cells = math.isqrt(features.shape[1]) ** 2
    return features[:, :cells], features[:, cells:]


def _project(linear: Linear | None, values: Tensor) -> Tensor:
    if not linear:
        return values
    scale = values.new_full(values.shape[2:], SCALE)
    return linear(F.layer_norm(values, scale.shape, scale))


class SentenceAnnotator(nn.Module):
    """The encoder of Cho et al. and Bahdanau et al.: a GRU over the source's words."""

    def __init__(self, config: ModelConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.size = config.annotation_width or config.state_size
        self.attends = config.design.attends
        self.embedding = nn.Embedding(vocabulary_size, config.embedding_size)
        self.dropout = Dropout(config.channel_dropout)
        self.reader = reader(config, config.embedding_size, self.size)
        nn.init.normal_(self.embedding.weight, std=config.embedding_size**-0.5)

    def forward(self, words: Tensor) -> Annotated:
        """From word numbers, (P, L), with PADDING after each sentence."""
        padding = words == PADDING
        # Packing the places, and not the words, also tells where each state belongs.
        places = torch.arange(words.numel(), device=words.device).view_as(words)
        packed = pack_padded_sequence(places, (~padding).sum(1).cpu(), True, enforce_sorted=False)
        embedded = self.embedding(words.flatten()[packed.data]) * self.embedding.embedding_dim**0.5
        states, last = self.reader(PackedSequence(self.dropout(embedded), *packed[1:]))
        summary = torch.cat([*last], 1)
        if not self.attends:  # the fixed vector stands in every place
            fixed = as_products(self.dropout(summary))
            return Annotated(fixed[:, None].expand(*words.shape, -1), summary, padding)
        read = as_products(self.dropout(states.data))
        annotations = read.new_zeros(words.numel(), self.size).index_copy(0, packed.data, read)
        return Annotated(annotations.view(*words.shape, -1), summary, padding)


def as_products(values: Tensor) -> Tensor:
    """In the precision of matrix products: cast once here, and not again at each step."""
    device = values.device.type
    mixed = torch.is_autocast_enabled(device)
    return values.to(torch.get_autocast_dtype(device) if mixed else torch.float32)
