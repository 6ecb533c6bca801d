"""The beam search of decoding/search.py in tensors of fixed width, for an exported file's loop.

P photos have K beams each, N = P K rows in all, and a caption has room for T tokens. A closed beam
keeps its row, with a total of −∞. A test holds this to the very results of the other search.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from captioner.decoding.endings import Endings
from captioner.runtime.runner import Runner
from captioner.text.tokenizers import END, START, UNKNOWN

CUT = 1e4  # off the score of a truncated caption, which so ranks after any that ended


class Beams(NamedTuple):
    last: Tensor  # (N,) each row's last token
    totals: Tensor  # (P, K) log p
    tokens: Tensor  # (N, T)
    log_probs: Tensor  # (N, T)
    maps: Tensor  # (N, T, L)
    room: Tensor  # (P, 1) the captions that each photo still lacks
    score: Tensor  # (P, 1) of its best so far
    best_tokens: Tensor  # (P, T)
    best_log_probs: Tensor  # (P, T)
    best_maps: Tensor  # (P, T, L)


PARTS = len(Beams._fields)
WINNERS = slice(Beams._fields.index("best_tokens"), PARTS)  # the parts that `finish` takes


class FixedSearch:
    def __init__(self, model: Runner, cells: int) -> None:
        self.config, self.cells, self.words = model.config.search, cells, len(model.tokenizer)
        tables = model.noun_forms, model.links, model.joins
        self.forms, self.links, self.joins = (torch.tensor(own).long() for own in tables)
        self.has_bank = bool(model.lexicon)
        nouns, openers, least = model.endings.trimming(self.config.trim)
        self.endings = Endings(torch.tensor(nouns), torch.tensor(openers), least)
        self.places = torch.arange(self.config.max_words + 1)  # the last always holds an end token

    def start(self, summary: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """The slots, then the beams, then the state of each."""
        photos, width = summary.shape[0], self.config.beam_size
        slots = torch.arange(photos * width)
        tokens = (0 * slots + END)[:, None].repeat(1, len(self.places))
        maps = torch.zeros(photos * width, len(self.places), self.cells)
        totals = torch.where(slots % width == 0, 0.0, -math.inf).view(-1, width)
        room, score = tokens[:photos, :1] - END + width, totals[:, :1] - math.inf
        steps = tokens, 0.0 * tokens, maps
        best = (part[:photos] for part in steps)
        beams = Beams(0 * slots + START, totals, *steps, room, score, *best)
        return slots, *beams, *(part.index_select(0, slots // width) for part in state)

    def step(
        self, time: Tensor, log_probs: Tensor, seen: Tensor, likeness: Tensor, *carried: Tensor
    ) -> tuple[Tensor, ...]:
        """Whether any beam is still open, then the beams, then the state of each."""
        beams, state = Beams(*carried[:PARTS]), carried[PARTS:]
        width, now = self.config.beam_size, self.places == time
        totals = beams.totals.view(-1, 1) + log_probs + self.ruled_out(time, beams)
        totals, picks = totals.view(-1, width * self.words).topk(width)
        firsts = width * torch.arange(totals.shape[0])[:, None]
        parents, last = (firsts + picks // self.words).flatten(), picks % self.words
        tokens = torch.where(now, last.view(-1, 1), beams.tokens[parents])
        picked = log_probs.view(-1, width * self.words).gather(1, picks)
        log_probs = torch.where(now, picked.view(-1, 1), beams.log_probs[parents])
        maps = torch.where(now[:, None], seen.flatten(1)[:, None], beams.maps)[parents]

        kept = (torch.arange(width) < beams.room) & (totals > -math.inf)
        ended, going = kept & (last == END), kept & (last != END)
        scores = totals / (time + 1.0) ** self.config.length_penalty
        if self.has_bank:
            said = tokens.view(totals.shape[0], -1)
            nouns = (self.forms[:, 0] >= 0).float()[tokens]
            merits = (likeness.gather(1, said).view_as(nouns) * nouns).sum(1)
            scores = scores + self.config.rerank * (merits / nouns.sum(1).clamp(min=1)).view(
                -1, width
            )
        cut = torch.where(going & (time == self.config.max_words - 1), scores - CUT, -math.inf)
        score, winners = torch.where(ended, scores, cut).max(1, keepdim=True)
        better, winners = score > beams.score, (firsts + winners).flatten()
        beams = Beams(
            last.flatten(),
            torch.where(going, totals, -math.inf),
            tokens,
            log_probs,
            maps,
            beams.room - ended.long().sum(1, keepdim=True),
            torch.maximum(score, beams.score),
            torch.where(better, tokens[winners], beams.best_tokens),
            torch.where(better, log_probs[winners], beams.best_log_probs),
            torch.where(better[:, :, None], maps[winners], beams.best_maps),
        )
        return going.any(), *beams, *(part.index_select(0, parents) for part in state)

    def ruled_out(self, time: Tensor, beams: Beams) -> Tensor:
        """What the filters add, (N, V). Each names tokens to ban, or START, which always is."""
        said, last, n = beams.tokens, beams.last[:, None], self.config.no_repeat
        banned = [
            0 * last + START,
            0 * last + UNKNOWN,
            torch.where(time == 0, END, 0 * last + START),
        ]
        if n:
            again = ((self.places < time) & (self.places >= n - 1)).expand_as(said)
            for back in range(1, n):
                before = said.index_select(1, (self.places - back).clamp(min=0))
                again = again & (before == said.index_select(1, (time - back).clamp(min=0).view(1)))
            banned.append(torch.where(again, said, START))
        if self.config.tidy:
            forms = self.forms[said]
            named = (forms[:, :-1] >= 0) & (forms[:, 1:] < 0)
            banned.append(torch.where(named, forms[:, :-1], START).flatten(1))
            earlier = said.index_select(1, (time - 2).clamp(min=0).view(1))
            banned += [last, torch.where(last == self.links, END, START)]
            banned.append(torch.where((last == self.joins) & (time > 1), earlier, START))
        tokens = torch.cat(banned, 1)
        return torch.zeros(said.shape[0], self.words).scatter(1, tokens, 0 * tokens - math.inf)

    def finish(
        self, spelt: Tensor, tokens: Tensor, log_probs: Tensor, maps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Trim the ending, close a namer's gaps, and blank all from the end token on."""
        if self.has_bank:
            lengths = self.endings.lengths(tokens, spelt, log_probs)
            spelt = torch.where(self.places < lengths[:, None], spelt, END)
        order = (self.places + len(self.places) * (spelt < 0).long()).argsort(1)
        tokens = spelt.gather(1, order).clamp(min=END)
        maps = maps.gather(1, order[:, :, None].expand(-1, -1, self.cells))
        return tokens, maps * (tokens != END).float()[:, :, None]
