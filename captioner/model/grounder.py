"""The grounder, which finds where a word of the word bank is. It is in none of the papers.

K is the width of a word's vector, G that of the grounder, and Q the number of words asked about.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import ModelConfig
from captioner.encoders.features import Features
from captioner.model.annotators import SCALE
from captioner.model.speedups import Dropout, Linear, autocast
from captioner.words.bank import CONTEXT, WordBank

SHARP = 2.0  # the power that turns "inside the box" into a likelihood


class Found(NamedTuple):
    logits: Tensor  # (P, Q, L) that each cell is inside the thing's box
    log_likelihood: Tensor  # (P, Q, L) of the word given each cell, up to a constant
    boxes: Tensor  # (P, Q, 4) left, top, right and bottom, by the vote of the likely cells


class Mixer(nn.Module):
    """Each cell hears its neighbours and the whole photo."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.near, self.norm = nn.Conv2d(size, size, 5, padding=2, groups=size), nn.LayerNorm(size)
        self.whole = Linear(size, size, bias=False)
        self.mix = nn.Sequential(Linear(size, size), nn.ReLU(), Linear(size, size))

    def forward(self, cells: Tensor) -> Tensor:
        """(P, rows, columns, G)"""
        near = self.near(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return cells + self.mix(self.norm(near + self.whole(cells.mean((1, 2), keepdim=True))))


class Grounder(nn.Module):
    """A head that is queried by the word itself, and not by the state that came before it."""

    vectors: Tensor  # (n, K)

    def __init__(self, config: ModelConfig, word_bank: WordBank, feature_size: int) -> None:
        super().__init__()
        size, vectors = config.grounder_size, self.scaled(word_bank)
        self.register_buffer("vectors", vectors, persistent=False)
        self.from_cell, self.from_place = Linear(feature_size, size), Linear(2, size, bias=False)
        self.mixers = nn.Sequential(Mixer(size), Mixer(size), Mixer(size), nn.LayerNorm(size))
        self.from_words = nn.Sequential(
            Linear(CONTEXT * vectors.shape[1], 2 * size),
            nn.ReLU(),
            Dropout(0.1),
            Linear(2 * size, 5 * size),
        )

    @staticmethod
    def scaled(word_bank: WordBank) -> Tensor:
        return torch.tensor(4 * word_bank.vectors / word_bank.lengths[:, None])

    def forward(self, features: Features, words: Tensor) -> Found:
        """Each photo is asked Q questions, (P, Q, CONTEXT)."""
        sides = ((torch.arange(n, device=words.device) + 0.5) / n for n in features.grid[::-1])
        centres = torch.stack(torch.meshgrid(*sides, indexing="xy"), 2)  # x and y of each cell
        cells = autocast(features.cells).unflatten(1, features.grid)
        cells = self.from_cell(F.layer_norm(cells, [self.from_cell.in_features]))
        cells = self.mixers(SCALE * cells + self.from_place(centres - 0.5)).flatten(1, 2)
        # Each question scores each cell five times: is the thing here, and how far is each edge?
        queries = self.from_words(self.vectors[words].flatten(2)).unflatten(2, (5, -1))
        scores = torch.einsum("pqkg,plg->pqlk", queries, cells).float() / cells.shape[2] ** 0.5 - 1
        logits, reach, centres = scores[..., 0], scores[..., 1:].sigmoid(), centres.flatten(0, 1)
        votes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 3)
        likelihood = SHARP * F.logsigmoid(logits)
        return Found(logits, likelihood, (likelihood.softmax(2)[..., None] * votes).sum(2))
