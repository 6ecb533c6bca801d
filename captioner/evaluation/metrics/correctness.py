"""Attention correctness (Liu et al. 2017): how much of a phrase's map falls inside its boxes.

A caption of T words has maps of shape (T, rows, columns).
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from captioner.datasets.boxes import Grounded, Phrase
from captioner.photos.regions import Region

SIZES = {"small": (0.0, 0.1), "medium": (0.1, 0.4), "large": (0.4, math.inf)}  # of the photo


class Scores(NamedTuple):
    """One phrase's. The word-blind map is the mean of its caption's maps."""

    best_word: float
    last_word: float
    word_blind: float
    uniform: float  # which is the share of the photo that the boxes cover
    peak: float
    word_blind_peak: float
    uniform_peak: float  # the chance that a random cell has its centre inside


def score_phrase(maps: np.ndarray, phrase: Phrase) -> Scores:
    """`maps` are the whole caption's, and each sums to 1."""
    blind, last = maps.mean(0), phrase.words[-1]
    cover = phrase.region.cover(blind.shape)
    inside = (maps * cover).sum((1, 2))
    return Scores(
        best_word=float(inside[phrase.words].max()),
        last_word=float(inside[last]),
        word_blind=float((blind * cover).sum()),
        uniform=float(cover.mean()),
        peak=peak_inside(maps[last], phrase.region),
        word_blind_peak=peak_inside(blind, phrase.region),
        uniform_peak=peak_inside(np.ones(blind.shape), phrase.region),
    )


def peak_inside(weights: np.ndarray, region: Region) -> float:
    """Whether the highest cell's centre is inside. Equal peaks share the score."""
    return float(region.centres(weights.shape)[weights == weights.max()].mean())


def coverage(maps: np.ndarray) -> float:
    """The overlap of a caption's mean map with the uniform one: 1 if it looks everywhere alike."""
    return float(np.minimum(maps.mean(0), 1 / maps[0].size).sum())


def correctness(captions: Sequence[Grounded], weights: Sequence[np.ndarray]) -> dict[str, Any]:
    maps = [raw / raw.sum((1, 2), keepdims=True) for raw in weights]  # local-p's sum to under 1
    pairs = zip(maps, captions, strict=True)
    marks = [score_phrase(looks, phrase) for looks, caption in pairs for phrase in caption.phrases]
    groups = {"all": marks}
    groups |= {k: [m for m in marks if low <= m.uniform < high] for k, (low, high) in SIZES.items()}
    by_size = {
        name: {"phrases": len(group), **Scores(*np.mean(group, 0).tolist())._asdict()}
        for name, group in groups.items()
        if group
    }
    return {"correctness": by_size, "coverage": fmean(map(coverage, maps))}
