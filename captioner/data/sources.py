"""Source sentences as the model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captioner.data.text import PADDING


@dataclass(frozen=True)
class Sources:
    sentences: list[list[int]]

    def __len__(self) -> int:
        return len(self.sentences)

    def batch(self, items: Sequence[int], epoch: int = 0) -> Tensor:
        """Word numbers, (P, L)."""
        chosen = [self.sentences[item] for item in items]
        length = max(map(len, chosen))
        return torch.tensor([words + [PADDING] * (length - len(words)) for words in chosen])
