"""What every score of a split shares, and how much of it is the luck of the split."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

HEADLINES = {"bleu4": "BLEU-4", "cider": "CIDEr", "bleu": "BLEU"}
RESAMPLES = 1000
BOUNDS = (2.5, 97.5)  # percentiles


class Scorer(ABC):
    """A split's scores follow from sums over its items, so it is cheap to resample them."""

    @abstractmethod
    def tally(self, texts: Sequence[str]) -> np.ndarray:
        """A row of counts for each item's text."""

    @abstractmethod
    def scores(self, totals: np.ndarray) -> dict[str, float]:
        """From the sum of some rows."""

    def __call__(self, texts: Sequence[str]) -> dict[str, float]:
        return self.scores(self.tally(texts).sum(0))


def headline(scores: Mapping[str, float], prefix: str = "") -> str:
    shown = {label: scores[prefix + k] for k, label in HEADLINES.items() if prefix + k in scores}
    return ", ".join(f"{label} {score:.1f}" for label, score in shown.items())


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Standing(NamedTuple):
    score: Estimate
    difference: Estimate  # from the first model, on the same resampled items


def standings(scorer: Scorer, tallies: Sequence[np.ndarray], metric: str) -> list[Standing]:
    """The paired bootstrap (Koehn 2004), for each model's tally of the same items."""
    items, rng = len(tallies[0]), np.random.default_rng(0)

    def scores(times: np.ndarray) -> list[float]:
        return [scorer.scores(times @ tally)[metric] for tally in tallies]

    actual = np.array(scores(np.ones(items, int)))
    draws = (
        np.bincount(rng.integers(items, size=items), minlength=items) for _ in range(RESAMPLES)
    )
    resampled = np.array([scores(times) for times in draws])  # (resamples, models)

    def estimates(values: np.ndarray, spread: np.ndarray) -> list[Estimate]:
        rows = np.stack([values, *np.percentile(spread, BOUNDS, axis=0)], 1)
        return [Estimate(*row) for row in rows.tolist()]

    differences = estimates(actual - actual[0], resampled - resampled[:, :1])
    return list(map(Standing, estimates(actual, resampled), differences))
