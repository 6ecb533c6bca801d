"""Several models on the same split."""

import json
import math
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from captioner.config import SearchConfig
from captioner.evaluation.held_out import EvalSet
from captioner.evaluation.metrics.scorer import HEADLINES, standings
from captioner.formats.paths import BEST, METRICS
from captioner.inference.on_torch import TorchModel
from captioner.visual.plots import length_plot

LENGTH_QUANTILES = (0, 0.15, 0.4, 0.65, 0.85, 0.95, 1)


class Entry(NamedTuple):
    name: str
    model: TorchModel
    held_out: EvalSet
    search: SearchConfig
    tally: np.ndarray


class Comparison:
    def __init__(self, held_out: EvalSet, encoder_weights: str | None = None) -> None:
        self.held_out, self.encoder_weights = held_out, encoder_weights
        self.entries: list[Entry] = []

    def add(
        self, name: str, model: TorchModel, search: SearchConfig, style: str | None = None
    ) -> None:
        """A model that has no styles writes in its only way."""
        held_out = self._prepared(model)
        style = style if model.checkpoint.labels.styles else None
        texts = held_out.predict(model, search, range(len(held_out)), style)
        self.entries.append(Entry(name, model, held_out, search, held_out.scorer.tally(texts)))

    def _prepared(self, model: TorchModel) -> EvalSet:
        """Models that see photos alike share their features, and so load their encoder once."""
        for entry in self.entries:
            if _sight(entry.model) == _sight(model):
                return entry.held_out
        return self.held_out.prepared(model, self.encoder_weights)

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [
            {
                "run": name,
                "attention": model.config.model.attention,
                "parameters": model.checkpoint.parameters,
                "training_seconds": _training_seconds(Path(model.checkpoint.name)),
            }
            for name, model, *_ in self.entries
        ]
        scorer, tallies = self.entries[0].held_out.scorer, [entry.tally for entry in self.entries]
        for metric in filter(HEADLINES.__contains__, scorer.scores(tallies[0].sum(0))):
            for row, standing in zip(rows, standings(scorer, tallies, metric), strict=True):
                row[metric] = {name: part._asdict() for name, part in standing._asdict().items()}
        return rows

    def figure(self, item: int) -> Figure:
        """Every model follows the same reference, so that their maps are for the same words."""
        maps = [e.held_out.reference_maps(e.model, e.search, item) for e in self.entries]
        return self.entries[0].held_out.maps_figure(item, [*zip(self._labels(), maps, strict=True)])

    def by_length(self) -> Figure:
        lengths, scorer = self.held_out.source_lengths(), self.held_out.scorer
        edges = np.quantile(lengths, LENGTH_QUANTILES, method="lower")
        edges[0] -= 1
        groups = [(low < lengths) & (lengths <= high) for low, high in pairwise(np.unique(edges))]
        curves = [
            (label, [scorer.scores(entry.tally[group].sum(0))["bleu"] for group in groups])
            for label, entry in zip(self._labels(), self.entries, strict=True)
        ]
        return length_plot([lengths[group] for group in groups], curves)

    def _labels(self) -> list[str]:
        """A model's kind, or the run's name where two are of one kind."""
        kinds = [entry.model.config.model.attention for entry in self.entries]
        counts = Counter(kinds)
        return [k if counts[k] == 1 else e.name for k, e in zip(kinds, self.entries, strict=True)]


def _sight(model: TorchModel) -> tuple[object, ...]:
    """All that decides a photo's features."""
    return model.checkpoint.encoder, model.config.encoder, model.config.data.fast, model.device


def _training_seconds(checkpoint: Path) -> float | None:
    """From the run's log. A checkpoint on its own does not say."""
    if checkpoint.name != BEST:
        return None
    try:
        lines = checkpoint.with_name(METRICS).read_bytes().splitlines()
        return math.fsum(json.loads(line)["seconds"] for line in lines)
    except (OSError, ValueError, KeyError, TypeError):  # gone, or edited by hand
        return None
