"""The trained layers that turn a photo's features, or a sentence's tokens, into annotations a_i."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from captioner.config import ModelConfig
from captioner.encoders.features import Features
from captioner.model.family import annotation_width, design
from captioner.model.speedups import Dropout, Linear, SharedDropout, autocast
from captioner.words.tokenizers import PADDING

SCALE = 0.3  # AdamW moves a wide layer's output fast; smaller inputs slow it to suit the rest


class Annotated(NamedTuple):
    annotations: Tensor  # (P, L, D)
    summary: Tensor  # (P, D)
    shape: tuple[int, ...]
    mask: Tensor | None = None  # (P, L)


def reader(config: ModelConfig, input_size: int, size: int) -> nn.GRU:
    """Bahdanau §3.2: a GRU whose states, joined if it runs both ways, are `size` wide."""
    both = design(config).reader == "both"
    return nn.GRU(input_size, size // (1 + both), batch_first=True, bidirectional=both)


class PhotoAnnotator(nn.Module):
    """Xu §3.1.1: an annotation for each cell of the encoder's grid.

    We normalise and narrow the features. With `annotation_size` 0 they pass as in the paper.
    """

    def __init__(self, config: ModelConfig, feature_size: int) -> None:
        super().__init__()
        width = annotation_width(config)
        self.size = size = width or feature_size
        self.dropout = SharedDropout(config.channel_dropout)
        self.linear = Linear(feature_size, size) if width else None
        self.summary = config.summary
        # A transformer's pooled output is not in the same space as its patches.
        separate = self.linear and self.summary == "pooled"
        self.from_pooled = Linear(feature_size, size) if separate else None
        self.reader = reader(config, size, size) if design(config).reader != "none" else None

    def forward(self, features: Features) -> Annotated:
        # A channel goes from the whole photo at once, or neighbouring cells would restore it.
        # The norm comes after, which leaves the photo a little louder outside training.
        features = Features(self.dropout(autocast(features.values)), features.grid)
        cells = features.cells
        if self.summary == "pooled":
            summary = _project(self.from_pooled, features.pooled)
        else:  # averaged before it is normalised, so that strong cells count for more
            summary = _project(self.linear, cells.sum(1, keepdim=True) / cells.shape[1])
        if self.summary == "none":
            summary = torch.zeros_like(summary)
        annotations = _project(self.linear, cells)
        if self.reader:  # over the grid in reading order
            annotations = autocast(self.reader(annotations)[0])
        return Annotated(annotations, summary.squeeze(1), features.grid)


def _project(linear: Linear | None, values: Tensor) -> Tensor:
    if not linear:
        return values
    scale = torch.full([linear.in_features], SCALE, dtype=values.dtype, device=values.device)
    return linear(F.layer_norm(values, [linear.in_features], scale))


class SentenceAnnotator(nn.Module):
    """Bahdanau §3.2: the states of a GRU that reads the source. Cho §2.2 keeps only the last."""

    def __init__(self, config: ModelConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.size = annotation_width(config) or config.state_size
        self.attends = design(config).attends
        self.embedding = nn.Embedding(vocabulary_size, config.embedding_size)
        self.dropout = Dropout(config.channel_dropout)
        self.reader = reader(config, config.embedding_size, self.size)
        nn.init.normal_(self.embedding.weight, std=config.embedding_size**-0.5)

    def forward(self, tokens: Tensor) -> Annotated:
        mask, shape = tokens != PADDING, (tokens.shape[1],)
        # Packing the places, and not the tokens, also tells where each state belongs.
        places = torch.arange(tokens.numel(), device=tokens.device).view_as(tokens)
        packed = pack_padded_sequence(places, mask.sum(1).cpu(), True, enforce_sorted=False)
        embedded = self.embedding(tokens.flatten()[packed.data]) * self.embedding.embedding_dim**0.5
        states, last = self.reader(PackedSequence(self.dropout(embedded), *packed[1:]))
        summary = torch.cat([*last], 1)
        if not self.attends:  # the fixed vector stands in every place
            fixed = autocast(self.dropout(summary))
            return Annotated(fixed[:, None].expand(*tokens.shape, -1), summary, shape, mask)
        read = autocast(self.dropout(states.data))
        annotations = read.new_zeros(tokens.numel(), self.size).index_copy(0, packed.data, read)
        return Annotated(annotations.view(*tokens.shape, -1), summary, shape, mask)


Annotator = PhotoAnnotator | SentenceAnnotator
