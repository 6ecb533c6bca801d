"""Batched beam search, over any runtime that can step a decoder."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from captioner.config import SearchConfig
from captioner.search.constraints import Required
from captioner.search.filters import Filter, Force, LogProbs, Prefixes
from captioner.words.tokenizers import END, START

NOTHING_REQUIRED = Required()


class Stepper(Protocol):
    """A decoder and its inputs. It keeps the states, so that they stay on its device."""

    def start(self, width: int) -> int:
        """Make `width` slots for each input, and return the number of inputs."""

    def step(self, slots: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> LogProbs:
        """Row n gives `tokens[n]` to row `parents[n]` of the last step (at first, to that slot)."""

    def best(self, log_probs: LogProbs, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The log-probabilities and the columns to go on with, (N, k) each."""

    def glimpses(self) -> tuple[np.ndarray, np.ndarray]:
        """The maps and the gates of every step's rows, in the order that they were stepped."""


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    log_probs: np.ndarray  # (T,)
    maps: np.ndarray  # (T, rows, columns), or (T, source tokens): the weights that gave each token
    gates: np.ndarray  # (T, 1) β, or (T, 0) from a model with no gate
    log_prob: float  # with the end token, if it has one
    truncated: bool
    usable: float | None = None  # the chance that a person would publish it, from a verifier


class Beams(NamedTuple):
    """B beams that have each taken t steps."""

    inputs: np.ndarray  # (B,)
    totals: np.ndarray  # (B,) log p
    tokens: np.ndarray  # (B, t)
    log_probs: np.ndarray  # (B, t)
    steps: np.ndarray  # (B, t) where each token's map is among the stepper's glimpses

    def where(self, chosen: np.ndarray) -> "Beams":
        return Beams(*(part[chosen] for part in self))

    def grown(
        self, rows: np.ndarray, tokens: np.ndarray, values: np.ndarray, first: int
    ) -> "Beams":
        """Those rows, a token longer. `first` is the place of this step's first glimpse."""
        parents = self.where(rows)
        return Beams(
            inputs=parents.inputs,
            totals=parents.totals + values,
            tokens=np.column_stack([parents.tokens, tokens]),
            log_probs=np.column_stack([parents.log_probs, values]),
            steps=np.column_stack([parents.steps, first + rows]),
        )


def beam_search(
    stepper: Stepper,
    config: SearchConfig,
    filters: Sequence[Filter],
    top: int | None = None,
    required: Required = NOTHING_REQUIRED,
    stop_early: bool = False,
) -> list[list[Hypothesis]]:
    """Up to K captions, or `top`, for each input, best first by log p / T^length_penalty.

    Each step keeps the K likeliest continuations in each of `required`'s banks. One that ends is
    set aside and its beam stays closed, so width 1 is greedy, and an input is done once K have
    ended. Truncated captions rank last. They are the beams that are open after `max_words` steps
    or, with `stop_early`, every beam ended at each step, so that the best place to stop is found.
    """
    width = config.beam_size * (required.last_bank + 1)
    count = stepper.start(width)
    room = np.full(count, config.beam_size)  # the captions that each input still lacks
    slots = parents = width * np.arange(count)
    tokens, none, stepped = np.full(count, START), np.zeros((count, 0), np.int64), 0
    beams = Beams(np.arange(count), np.zeros(count, np.float32), none, none.astype("f"), none)
    rules: list[Filter] = [*filters, required] if required.phrases else [*filters]
    ended, cut = [], []
    for _ in range(config.max_words):
        log_probs = stepper.step(slots, parents, tokens)
        for rule in rules:
            rule(log_probs, Prefixes(beams.inputs, beams.tokens))
        if stop_early:
            rows, (ends, _) = np.arange(len(slots)), stepper.best(log_probs[:, [END]], 1)
            cut.append(beams.grown(rows, np.full_like(rows, END), ends[:, 0], stepped))

        values, candidates = _candidates(stepper, log_probs, config.beam_size, required)
        banks = required.banks(beams.tokens, candidates)
        slots, parents, choices = _prune(beams, values, banks, room, config, required)
        tokens = candidates[parents, choices]
        beams = beams.grown(parents, tokens, values[parents, choices], stepped)
        stepped += len(values)

        ended.append(beams.where(tokens == END))
        room -= np.bincount(ended[-1].inputs, minlength=count)
        going = (tokens != END) & (room[beams.inputs] > 0)
        beams = beams.where(going)
        slots, parents, tokens = slots[going], parents[going], tokens[going]
        if not going.any():
            break
    cut = cut or [beams.where(required.met(beams.tokens))]
    return _ranked(ended, cut, stepper, count, config.length_penalty, top or config.beam_size)


def _candidates(
    stepper: Stepper, log_probs: LogProbs, width: int, required: Required
) -> tuple[np.ndarray, np.ndarray]:
    """A bank's K best are among the phrases' tokens, and each beam's K best of the other tokens."""
    if not required.phrases:
        return stepper.best(log_probs, min(width, log_probs.shape[1]))
    values, places = stepper.best(log_probs[:, required.tokens], len(required.tokens))
    log_probs[:, required.tokens] = -math.inf
    others, tokens = _candidates(stepper, log_probs, width, NOTHING_REQUIRED)
    return np.hstack([values, others]), np.hstack([required.tokens[places], tokens])


def _prune(
    beams: Beams,
    values: np.ndarray,
    banks: np.ndarray,
    room: np.ndarray,
    config: SearchConfig,
    required: Required,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each continuation that stays: its slot, its parent's row, and its column in `values`."""
    totals = beams.totals[:, None] + values
    rows, columns = np.isfinite(totals).nonzero()
    inputs, banks = beams.inputs[rows], banks[rows, columns]
    groups = inputs * (required.last_bank + 1) + banks
    order = np.lexsort((-totals[rows, columns], groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    kept = ranks < np.where(banks == required.last_bank, room[inputs], config.beam_size)[order]
    order = order[kept]
    return groups[order] * config.beam_size + ranks[kept], rows[order], columns[order]


class _Finalist(NamedTuple):
    truncated: bool
    score: float
    beams: Beams
    row: int


def _ranked(
    ended: list[Beams],
    cut: list[Beams],
    stepper: Stepper,
    count: int,
    length_penalty: float,
    top: int,
) -> list[list[Hypothesis]]:
    finalists: list[list[_Finalist]] = [[] for _ in range(count)]
    for truncated, groups in ((False, ended), (True, cut)):
        for beams in groups:
            scores = beams.totals.astype(float) / beams.tokens.shape[1] ** length_penalty
            for row in np.flatnonzero(np.isfinite(scores)).tolist():
                finalists[beams.inputs[row]].append(_Finalist(truncated, scores[row], beams, row))
    maps, gates = stepper.glimpses()

    def best(rivals: list[_Finalist]) -> list[Hypothesis]:
        kept: list[Hypothesis] = []
        for truncated, _, beams, row in sorted(rivals, key=lambda f: (f.truncated, -f.score)):
            said = beams.tokens[row] != END
            tokens, steps = beams.tokens[row, said].tolist(), beams.steps[row, said]
            if all(tokens != other.tokens for other in kept):  # ended, and also cut
                log_probs, total = beams.log_probs[row, said], float(beams.totals[row])
                kept.append(
                    Hypothesis(tokens, log_probs, maps[steps], gates[steps], total, truncated)
                )
            if len(kept) == top:
                break
        return kept

    return [*map(best, finalists)]


def follow(stepper: Stepper, tokens: Sequence[int]) -> list[Hypothesis]:
    """What the search would report of one input's given caption, if it is left no other choice."""
    config = SearchConfig(beam_size=1, max_words=len(tokens) + 1)
    return beam_search(stepper, config, [Force([*tokens, END])])[0]
