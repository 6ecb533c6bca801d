"""How much of a score is the luck of the split: the paired bootstrap (Koehn 2004)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from captioner.evaluation.metrics import Scorer

RESAMPLES = 1000
BOUNDS = (2.5, 97.5)  # percentiles


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Standing(NamedTuple):
    score: Estimate
    difference: Estimate  # from the first model, on the same resampled items


def standings(scorer: Scorer, tallies: Sequence[np.ndarray], metric: str) -> list[Standing]:
    """One for each model's tally of the same items."""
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
