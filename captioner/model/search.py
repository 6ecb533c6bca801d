"""Batched beam search. P inputs, K beams an input, L locations, V words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from captioner.config import SearchConfig
from captioner.model.decoder import Decoder
from captioner.model.packing import pack

SYNC_EVERY = 8  # words; asking a GPU which beams are open makes the host wait for it


@dataclass(frozen=True)
class Hypothesis:
    words: list[int]  # without the end token
    word_log_probs: Tensor  # (words,)
    weights: Tensor  # (words, L) the map that produced each word
    gates: Tensor  # (words,) β
    log_prob: float  # with the end token, if it was reached


class Sampling(NamedTuple):
    draws: int  # for each input
    temperature: float

    def draw(self, log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """As `topk(1)`, for a random word. By the inverse CDF, which costs one draw a row."""
        sums = (log_probs / self.temperature).softmax(1).cumsum(1)
        words = torch.searchsorted(sums, sums[:, -1:] * (1 - torch.rand_like(sums[:, :1])))
        return log_probs.gather(1, words), words


@torch.no_grad()
def follow(decoder: Decoder, inputs: Tensor, tokens: list[int], location: str) -> Hypothesis:
    """What search would report of one input's given caption, from its start token to its end."""
    caption = pack([[tokens]], inputs.device)
    log_probs, seen = decoder(inputs, caption, decoder.locate(location))
    chosen = log_probs.gather(1, caption.targets[:, None])[:, 0].cpu()
    weights, gates = seen.weights[:-1].cpu(), seen.gate[:-1, 0].cpu()
    return Hypothesis(tokens[1:-1], chosen[:-1], weights, gates, chosen.sum().item())


@torch.no_grad()
def beam_search(
    decoder: Decoder,
    inputs: Tensor,
    config: SearchConfig,
    *,
    start: int,
    end: int,
    banned: Sequence[int] = (),
    top: int | None = None,
    sync_every: int | None = None,
    sampling: Sampling | None = None,
) -> list[list[Hypothesis]]:
    """Up to K captions, or `top`, for each input, best first by log p / T^length_penalty.

    Each step keeps the K likeliest continuations. One that ends is set aside and its beam stays
    closed, so width 1 is greedy, and an input is done once K have ended. No caption is empty, and
    beams still open after `max_words` are cut there and rank after those that ended.

    With `sampling` and width 1, words are drawn at random, and each input stands `draws` times.
    """
    draws = sampling.draws if sampling else 1
    count, width, device = len(inputs) * draws, config.beam_size, inputs.device
    sync_every = sync_every or (1 if inputs.is_cpu else SYNC_EVERY)
    memory, state = decoder.start(inputs, torch.arange(count * width, device=device), draws * width)
    locate = decoder.locate(config.location)
    rank = torch.arange(width, device=device)
    first_slot = width * torch.arange(count, device=device)[:, None]
    forbidden = torch.tensor([start, *banned], device=device)

    totals = torch.full((count, width), -math.inf, device=device)  # −∞ marks a closed beam
    totals[:, 0] = 0
    said = torch.full((count * width, 1), start, device=device)  # each beam's words so far
    state_rows = torch.arange(count * width, device=device)  # where each beam's state is
    unfinished = torch.full((count, 1), width, device=device)
    history: list[tuple[Tensor, ...]] = []

    for t in range(config.max_words):
        if t % sync_every == 0:
            # Only open beams step. Between looks, any slot of an open input may come to hold one.
            live = totals.isfinite()
            if sync_every > 1:
                live = live.any(1, keepdim=True).expand_as(live)
            slots = live.flatten().nonzero()[:, 0]
            if len(slots) == 0:
                break
        word = decoder.embed(said[slots, -1])
        state = state.rows(state_rows.flatten()[slots])
        state, glimpse = decoder.step(t, word, state, memory.rows(slots), locate)
        mixed = decoder.mix(word.embedded, state.hidden, glimpse.context)
        log_probs = decoder.logits(mixed).log_softmax(1, dtype=torch.float32)
        log_probs.index_fill_(1, forbidden, -math.inf)  # (rows, V)
        if 0 < config.no_repeat <= t:
            log_probs.scatter_(1, _repeats(said[slots], config.no_repeat), -math.inf)
        if t == 0:
            log_probs[:, end] = -math.inf

        # An input's K best continuations are among each of its beams' own K best.
        k = min(width, log_probs.shape[1])
        best, best_words = sampling.draw(log_probs) if sampling else log_probs.topk(k)  # (rows, k)
        row_of_slot = torch.zeros_like(state_rows).flatten()
        row_of_slot[slots] = torch.arange(len(slots), device=device)
        candidates = totals.view(-1, 1) + best[row_of_slot]  # (P·K, k)
        totals, picks = candidates.view(count, -1).topk(width)  # (P, K)
        totals.masked_fill_(rank >= unfinished, -math.inf)
        parents, choices = picks // k, picks % k
        state_rows = row_of_slot[first_slot + parents]
        words = best_words[state_rows, choices]
        said = torch.cat([said[(first_slot + parents).flatten()], words.view(-1, 1)], 1)
        seen = glimpse.weights[state_rows], glimpse.gate[state_rows, 0].float()
        history.append((parents, words, best[state_rows, choices], *seen, totals))

        ended = (words == end) & totals.isfinite()
        unfinished = unfinished - ended.sum(1, keepdim=True)
        totals = totals.masked_fill(ended, -math.inf)

    trellis = Trellis(*(torch.stack(column).cpu().numpy() for column in zip(*history, strict=True)))
    return trellis.ranked(end, config.length_penalty, top or width)


def _repeats(said: Tensor, n: int) -> Tensor:
    """The next words that would repeat an n-gram of each row, padded with its start token."""
    grams = said.unfold(1, n, 1)  # (rows, places, n)
    begun = (grams[:, :, :-1] == grams[:, -1:, 1:]).all(2)
    return torch.where(begun, grams[:, :, -1], said[:, :1])


class Trellis(NamedTuple):
    """What each beam chose at each step: (T, P, K), and for the weights (T, P, K, L)."""

    parents: np.ndarray
    words: np.ndarray
    log_probs: np.ndarray
    weights: np.ndarray
    gates: np.ndarray
    totals: np.ndarray

    def ranked(self, end: int, length_penalty: float, top: int) -> list[list[Hypothesis]]:
        ended = self.words == end
        last = ended.copy()
        last[-1] = True
        found: list[list[tuple[bool, float, int, int]]] = [[] for _ in range(last.shape[1])]
        for t, owner, beam in np.argwhere(last & np.isfinite(self.totals)).tolist():
            score = float(self.totals[t, owner, beam]) / (t + 1) ** length_penalty
            found[owner].append((bool(ended[t, owner, beam]), score, t, beam))
        best = (sorted(own, key=lambda f: f[:2], reverse=True)[:top] for own in found)
        return [
            [self._trace_back(t, owner, beam, done) for done, _, t, beam in own]
            for owner, own in enumerate(best)
        ]

    def _trace_back(self, t: int, owner: int, beam: int, ended: bool) -> Hypothesis:
        """Follow a caption's parents from its last step, so that every word gets its own map."""
        beams = [beam]
        for step in range(t, 0, -1):
            beams.append(self.parents[step, owner, beams[-1]])
        length = t + 1 - ended
        path = (np.arange(length), owner, np.array(beams[::-1][:length]))
        each = (torch.from_numpy(part[path]) for part in (self.log_probs, self.weights, self.gates))
        log_probs, weights, gates = each
        total = float(self.totals[t, owner, beam])
        return Hypothesis(self.words[path].tolist(), log_probs, weights, gates, total)
