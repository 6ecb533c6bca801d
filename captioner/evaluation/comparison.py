"""Several models that have answered the same split."""

import json
import math
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from captioner import files
from captioner.checkpoint import Checkpoint
from captioner.config import SearchConfig
from captioner.data.images import load_photo
from captioner.data.sentences import split_tokens
from captioner.data.text import END, START, tokenize
from captioner.evaluation.bootstrap import standings
from captioner.evaluation.exams import PhotoExam, TranslationExam
from captioner.evaluation.metrics import HEADLINES
from captioner.model.search import follow
from captioner.naming import BEST, METRICS, find_checkpoint
from captioner.translation import align
from captioner.visual.alignment import alignments
from captioner.visual.comparison import length_plot, maps_by_model

DRAWN_WORDS = 14
DRAWN_PIXELS = 300
LENGTH_QUANTILES = (0, 0.15, 0.4, 0.65, 0.85, 0.95, 1)


class Entry(NamedTuple):
    name: str
    model: Checkpoint
    exam: PhotoExam | TranslationExam
    search: SearchConfig
    tally: np.ndarray


class Comparison:
    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def add(
        self, name: str, model: Checkpoint, exam: PhotoExam | TranslationExam, search: SearchConfig
    ) -> None:
        tally = exam.scorer.tally(exam.answers(model, search, range(len(exam))))
        self.entries.append(Entry(name, model, exam, search, tally))

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [
            {
                "run": entry.name,
                "attention": entry.model.config.model.attention,
                "parameters": sum(p.numel() for p in entry.model.decoder.parameters()),
                "training_seconds": _training_seconds(entry.name),
            }
            for entry in self.entries
        ]
        scorer, tallies = self.entries[0].exam.scorer, [entry.tally for entry in self.entries]
        for metric in filter(HEADLINES.__contains__, scorer.scores(tallies[0].sum(0))):
            for row, standing in zip(rows, standings(scorer, tallies, metric), strict=True):
                row[metric] = {name: part._asdict() for name, part in standing._asdict().items()}
        return rows

    def figure(self, item: int) -> Figure:
        """Every model follows the same reference, so that their maps are for the same words."""
        exam, labels = self.entries[0].exam, self._labels()
        if isinstance(exam, TranslationExam):
            source, target = exam.sources[item], split_tokens(exam.pairs[item].target)
            maps = [align(entry.model, source, target).attention for entry in self.entries]
            return alignments(source, target, [*zip(labels, maps, strict=True)])
        photo = exam.inputs.photos[item]
        words = tokenize(photo.captions[0])[:DRAWN_WORDS]
        maps = [_photo_maps(entry, item, words) for entry in self.entries]
        picture = load_photo(photo.path, DRAWN_PIXELS)
        return maps_by_model(picture, words, [*zip(labels, maps, strict=True)])

    def by_length(self) -> Figure:
        exam = self.entries[0].exam
        assert isinstance(exam, TranslationExam)
        lengths = np.array([len(source) for source in exam.sources])
        edges = np.quantile(lengths, LENGTH_QUANTILES, method="lower")
        edges[0] -= 1
        groups = [(low < lengths) & (lengths <= high) for low, high in pairwise(np.unique(edges))]
        curves = [
            (label, [exam.scorer.scores(entry.tally[group].sum(0))["bleu"] for group in groups])
            for label, entry in zip(self._labels(), self.entries, strict=True)
        ]
        return length_plot([lengths[group] for group in groups], curves)

    def _labels(self) -> list[str]:
        """A model's kind, or the run's name where two are of one kind."""
        kinds = [entry.model.config.model.attention for entry in self.entries]
        counts = Counter(kinds)
        return [k if counts[k] == 1 else e.name for k, e in zip(kinds, self.entries, strict=True)]


def _photo_maps(entry: Entry, item: int, words: list[str]) -> np.ndarray:
    assert isinstance(entry.exam, PhotoExam)
    model = entry.model
    features = entry.exam.inputs.batch([item]).to(model.device).float()
    tokens = [START, *model.vocabulary.encode(words), END]
    weights = follow(model.decoder, features, tokens, entry.search.location).weights
    return weights.view(len(words), math.isqrt(weights.shape[1]), -1).numpy()


def _training_seconds(name: str) -> float | None:
    """From the run's log. A checkpoint on its own does not say."""
    path = find_checkpoint(name)
    if path.name != BEST or not path.with_name(METRICS).is_file():
        return None
    try:
        lines = files.read_text(path.with_name(METRICS)).splitlines()
        return math.fsum(json.loads(line)["seconds"] for line in lines)
    except (ValueError, KeyError, TypeError):  # edited by hand
        return None
