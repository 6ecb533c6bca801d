"""A held-out split that a model answers freely. Validation, `evaluate` and `compare` all use it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor
from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.config import SearchConfig
from captioner.data.features import Features
from captioner.data.loading import ahead
from captioner.data.parallel import Pair
from captioner.data.pixels import Pixels
from captioner.data.sentences import split_tokens
from captioner.data.text import END, START, UNKNOWN, join_words
from captioner.evaluation.metrics import CaptionScorer, Scorer
from captioner.evaluation.sacre import TranslationScorer
from captioner.model.search import beam_search
from captioner.translation import translate

BEAMS_AT_ONCE = 300


class Exam(Protocol):
    scorer: Scorer

    def __len__(self) -> int: ...

    def answers(self, model: Checkpoint, search: SearchConfig, items: Sequence[int]) -> list[str]:
        """The best caption or translation of each item."""


class PhotoExam:
    def __init__(
        self, inputs: Features | Pixels, encode: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """Pixels need `encode`; cached features need none."""
        self.inputs, self.encode = inputs, encode
        self.scorer: Scorer = CaptionScorer([photo.captions for photo in inputs.photos])

    def __len__(self) -> int:
        return len(self.inputs)

    @torch.no_grad()
    def answers(self, model: Checkpoint, search: SearchConfig, items: Sequence[int]) -> list[str]:
        captions = []
        for batch in ahead(self.inputs.batch, _batches(items, search), depth=1):
            features = (self.encode(batch) if self.encode else batch.to(model.device)).float()
            found = beam_search(
                model.decoder, features, search, start=START, end=END, banned=[UNKNOWN], top=1
            )
            captions += [join_words(model.vocabulary.decode(best.words)) for (best,) in found]
        return captions


class TranslationExam:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.sources = [split_tokens(pair.source) for pair in pairs]
        self.scorer: Scorer = TranslationScorer([pair.target for pair in pairs])

    def __len__(self) -> int:
        return len(self.pairs)

    def answers(self, model: Checkpoint, search: SearchConfig, items: Sequence[int]) -> list[str]:
        texts: dict[int, str] = {}
        for batch in _batches(sorted(items, key=lambda item: len(self.sources[item])), search):
            results = translate(model, [self.sources[item] for item in batch], search)
            texts |= {item: result.text for item, result in zip(batch, results, strict=True)}
        return [texts[item] for item in items]


def _batches(items: Sequence[int], search: SearchConfig) -> Iterator[Sequence[int]]:
    size = max(1, BEAMS_AT_ONCE // search.beam_size)
    for first in tqdm(range(0, len(items), size), "decoding", leave=False, disable=None):
        yield items[first : first + size]
