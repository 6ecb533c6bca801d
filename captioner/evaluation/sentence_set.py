"""Held-out sentences with their translations."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure

from captioner.config import DataConfig, SearchConfig
from captioner.datasets.readers.parallel import Pair
from captioner.errors import UsageError
from captioner.evaluation.held_out import EvalSet, Labelled, search_batches
from captioner.evaluation.metrics.translations import TranslationScorer
from captioner.files import PathLike
from captioner.inference.on_torch import TorchModel
from captioner.inference.translating import translation, translations
from captioner.visual.alignment import alignments
from captioner.words.splitting import split_sentence


class SentenceSet(EvalSet):
    def __init__(self, pairs: Sequence[Pair], languages: DataConfig) -> None:
        self.pairs, self.languages = pairs, languages
        self.sources = [split_sentence(pair.source) for pair in pairs]
        self.scorer = TranslationScorer([pair.target for pair in pairs])

    def __len__(self) -> int:
        return len(self.pairs)

    def prepared(
        self, model: TorchModel, encoder_weights: PathLike | None, fast: bool | None = None
    ) -> Self:
        if fast:
            raise UsageError("--fast speeds up the photo encoder, and this model translates")
        return self

    def predict(
        self,
        model: TorchModel,
        search: SearchConfig,
        items: Sequence[int],
        style: str | None = None,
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

    def reference_maps(self, model: TorchModel, search: SearchConfig, item: int) -> np.ndarray:
        (source,), inputs = model.sources([self.sources[item]])
        said = model.follow(inputs, split_sentence(self.pairs[item].target), search.location)
        return translation(source, said, model.language).attention

    def maps_figure(self, item: int, maps: Labelled) -> Figure:
        return alignments(self.sources[item], split_sentence(self.pairs[item].target), maps)
