"""The chance that a caption is usable, learnt from verdicts on the model's own captions.

One false word spoils a caption. So each word gets a risk r_t ≥ 0, and p(usable) = exp(−Σ_t r_t).
Each of P photos has R captions of T places, which end tokens fill out.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.model.retrieval import NEVER, Retriever
from captioner.model.speedups import Dropout
from captioner.words.tokenizers import END, START

SIGNS, SIZE = 14, 48
AXES = 48  # the word bank's first, which are all that a few thousand verdicts can teach


class Grounds(NamedTuple):
    """What a verdict rests on."""

    signs: Tensor  # (P, R, T, SIGNS) of doubt, which mean the same for any word
    meanings: Tensor  # (P, R, T, 3 × AXES) of the word, the word before it, and the photo
    real: Tensor  # (P, R, T) 1 up to the first end token


class Verifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_signs = nn.Linear(SIGNS, SIZE)
        self.from_meanings = nn.Sequential(Dropout(0.3), nn.Linear(3 * AXES, SIZE, bias=False))
        self.risk = nn.Linear(SIZE, 1)

    def forward(self, signs: Tensor, meanings: Tensor, real: Tensor) -> Tensor:
        """log p(usable), (P, R)."""
        hidden = (self.from_signs(signs) + self.from_meanings(meanings)).relu()
        return -(F.softplus(self.risk(hidden)[..., 0] - 3) * real).sum(-1)


def grounds(
    bank: Retriever, photos: Tensor, words: Tensor, log_probs: Tensor, expected: Tensor
) -> Grounds:
    """`photos` are embeddings, and `expected` is log p(word | photo) with no caption, (P, V)."""
    numbers, known = words % bank.prior.shape[0], expected.shape[1]

    def of_words(table: Tensor, places: Tensor) -> Tensor:
        return table.gather(1, places.flatten(1)).view_as(places)

    likeness = bank.logits(photos)
    gap = of_words(likeness - likeness.amax(1, keepdim=True), numbers)
    unusual = of_words(likeness - likeness.mean(1, keepdim=True), numbers)
    ends, copied = words == END, words >= known
    real = (ends.long().cumsum(2) <= 1).float()
    places = real.cumsum(2)
    earlier = places[..., None] > places[..., None, :]
    again = ((numbers[..., None] == numbers[..., None, :]) & earlier).float().amax(3)
    before = torch.cat([torch.full_like(words[..., :1], START), numbers[..., :-1]], 2)
    small, article, vowel = bank.grammar[numbers][..., 0], bank.grammar[before], bank.forms[words]
    clashes = (article[..., 1] & vowel[..., 0]) | (article[..., 2] & ~vowel[..., 0])
    signs = [
        log_probs / 2,
        log_probs.exp(),
        (log_probs * real).cumsum(2) / places,
        gap / 10,
        unusual / 5,
        of_words(expected, words.clamp(max=known - 1)) * ~copied / 4,
        (expected.exp() * expected).sum(1)[:, None, None].expand_as(real) / 2 + 2,
        places / 8,
        3 * again * ~small,
        3 * clashes.float(),
        *(flag.float() for flag in (small, ends, copied, bank.prior[numbers] > NEVER)),
    ]
    scene = F.normalize(bank.along(photos), dim=1)[:, None, None].expand(*words.shape, -1)
    meanings = (bank.vectors(words), bank.vectors(before), scene)
    first = [
        F.pad(vectors[..., :AXES], (0, max(0, AXES - len(bank.basis)))) for vectors in meanings
    ]
    return Grounds(torch.stack(signs, 3), 4 * torch.cat(first, 3), real)
