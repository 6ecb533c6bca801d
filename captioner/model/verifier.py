"""The chance that a caption is usable, learnt from verdicts on the model's own captions.

One false word spoils a caption. So each word gets a risk r_t ≥ 0, and p(usable) = exp(−Σ_t r_t).
Each of P photos has R captions of T places, which end tokens fill out.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.model.memory import Features
from captioner.model.pointer import Retriever
from captioner.text.tokenizers import END, START

SIGNS, SIZE = 12, 48
WORD_AXES, PHOTO_AXES = 48, 32  # the word bank's first, which are all that so few verdicts can teach


class Verifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_signs = nn.Linear(SIGNS, SIZE)
        self.from_words = nn.Sequential(nn.Dropout(0.3), nn.LazyLinear(SIZE, bias=False))
        self.risk = nn.Sequential(nn.ReLU(), nn.Linear(SIZE, 1), nn.Softplus())

    def forward(self, signs: Tensor, meanings: Tensor, real: Tensor) -> Tensor:
        """From the `evidence` to log p(usable), (P, R)."""
        return -(self.risk(self.from_signs(signs) + self.from_words(meanings))[..., 0] * real).sum(2)


def evidence(bank: Retriever, photos: Features, words: Tensor, log_probs: Tensor) -> tuple[Tensor, ...]:
    return words, log_probs
