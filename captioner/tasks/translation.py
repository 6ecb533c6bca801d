"""Sentences and their translations."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from matplotlib.figure import Figure

from captioner.api import translation, translations
from captioner.config import Config, DataConfig, SearchConfig
from captioner.data.batches import Example
from captioner.data.dataset import SPLITS, WHOLE, Hints
from captioner.data.inputs import Sentences
from captioner.data.readers.parallel import Pair, read_pairs
from captioner.errors import UsageError
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.metrics.translations import TranslationScorer
from captioner.runtime.distributed import ALONE, World
from captioner.runtime.model import Model
from captioner.tasks.base import (
    NO_EXTRAS,
    Corpus,
    EvalSet,
    Extras,
    Labelled,
    Task,
    fingerprint,
    search_batches,
)
from captioner.text.tokenizers import SentenceTokenizer
from captioner.text.words import fold, split_sentence
from captioner.visual.alignment import alignments

log = logging.getLogger(__name__)


class Translating(Task):
    unit, tokenizer = "sentences", SentenceTokenizer()

    def __init__(
        self, paths: Sequence[Path], hints: Hints, config: Config, styles: Sequence[str] = ()
    ) -> None:
        super().__init__(paths, hints, config)
        self.pairs = read_pairs(paths, config.data)
        self.splits = [split for split in SPLITS if self.pairs[split]]

    def eval_set(self, split: str) -> "SentenceSet":
        pairs = [pair for own in self.splits if split in (own, WHOLE) for pair in self.pairs[own]]
        return SentenceSet(pairs, self.config.data)

    def corpus(
        self,
        parent: Checkpoint | None = None,
        device: torch.device | str = "cpu",
        world: World = ALONE,
        extras: Extras = NO_EXTRAS,
    ) -> Corpus:
        limits = self.config.data
        pairs = [[*map(self._words, pair)] for pair in self.pairs["train"]]
        train = [pair for pair in pairs if max(map(len, pair)) <= limits.max_words]
        if long := len(pairs) - len(train):  # cutting them would leave words untranslated
            log.warning("left out %d pairs longer than data.max_words = %d", long, limits.max_words)
        val = self.pairs["val"][: limits.max_val]
        self.check_splits(len(train), len(val))

        sources, targets = zip(*train, strict=True)
        source = self.extend(parent.source_tokenizer if parent else None, sources)
        target = self.extend(parent.tokenizer if parent else None, targets)
        return Corpus(
            Checkpoint(self.config, target, source),
            Sentences([source.encode(words).tokens for words in sources]),
            [Example(i, [target.encode(words).framed], [1.0]) for i, words in enumerate(targets)],
            SentenceSet(val, limits),
            fingerprint(train, [tuple(pair) for pair in val]),
            self.record(sentences=len(train)),
        )

    def _words(self, text: str) -> list[str]:
        return [sys.intern(fold(word)) for word in self.tokenizer.split(text)]


class SentenceSet(EvalSet):
    def __init__(self, pairs: Sequence[Pair], languages: DataConfig) -> None:
        self.pairs, self.languages = pairs, languages
        self.sources = [split_sentence(pair.source) for pair in pairs]
        self.scorer = TranslationScorer([pair.target for pair in pairs])

    def __len__(self) -> int:
        return len(self.pairs)

    def prepared(
        self, model: Model, encoder_weights: PathLike | None, fast: bool | None = None
    ) -> Self:
        if fast:
            raise UsageError("--fast speeds up the photo encoder, and this model translates")
        return self

    def predict(
        self, model: Model, search: SearchConfig, items: Sequence[int], style: str | None = None
    ) -> list[str]:
        texts: dict[int, str] = {}
        for batch in search_batches(sorted(items, key=lambda i: len(self.sources[i])), search):
            results = translations(model, [self.sources[item] for item in batch], search)
            texts |= {item: result.text for item, result in zip(batch, results, strict=True)}
        return [texts[item] for item in items]

    def facts(self) -> dict[str, Any]:
        languages = self.languages
        return {"sentences": len(self), "source": languages.source, "target": languages.target}

    def results_file(self, texts: Sequence[str]) -> str:
        return "".join(f"{text}\n" for text in texts)

    def source_lengths(self) -> np.ndarray:
        return np.array([len(source) for source in self.sources])

    def reference_maps(self, model: Model, search: SearchConfig, item: int) -> np.ndarray:
        (source,), inputs = model.sources([self.sources[item]])
        target = model.tokenizer.encode(split_sentence(self.pairs[item].target))
        return translation(source, *model.follow(inputs, target.words, search.location)).attention

    def maps_figure(self, item: int, maps: Labelled) -> Figure:
        return alignments(self.sources[item], split_sentence(self.pairs[item].target), maps)
