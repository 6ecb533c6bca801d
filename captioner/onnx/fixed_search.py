"""The beam search of search/beam.py in tensors of fixed width, for an exported file's loop.

P photos have K beams each, N = P K rows in all, and a caption has room for T tokens. A beam that
has ended keeps its row. The search is written a second time because a graph can hold neither
NumPy nor a batch that shrinks. tests/test_search.py holds the two to the same results.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from captioner.formats.checkpoint import Checkpoint
from captioner.search.filters import ban
from captioner.search.steering import Steering
from captioner.words.tokenizers import END, START, UNKNOWN

CUT = 1e4  # off the score of a truncated caption, which so ranks after any that ended
ANY = -1  # in a phrase: any token


class Beams(NamedTuple):
    """What the loop carries: tensors, or their names in the graph."""

    last: Any  # (N,) each row's last token
    totals: Any  # (P, K) log p
    tokens: Any  # (P, K, T)
    log_probs: Any  # (P, K, T)
    maps: Any  # (P, K, T, L)
    state: Sequence[Any]  # the decoder's, with N rows

    @classmethod
    def of(cls, flat: Sequence[Any]) -> "Beams":
        last, totals, tokens, log_probs, maps, *state = flat
        return cls(last, totals, tokens, log_probs, maps, state)

    def flat(self) -> list[Any]:
        return [self.last, self.totals, self.tokens, self.log_probs, self.maps, *self.state]


class FixedSearch:
    def __init__(self, saved: Checkpoint, cells: int) -> None:
        self.config, self.cells, self.known = saved.config.search, cells, len(saved.tokenizer)
        self.names = min(
            saved.config.model.names, len(saved.word_bank.words) if saved.word_bank else 0
        )
        self.places = torch.arange(self.config.max_words + 1)  # the last always holds an end token
        forbidden = Steering(language=saved.language).forbidden(self.config.discreet)
        phrases = ban(tuple(forbidden), saved.tokenizer).phrases
        banned = [[START], [UNKNOWN], *sorted(map(list, phrases))]
        longest = max(map(len, banned))
        self.banned = torch.tensor(
            [[*[ANY] * (longest - len(phrase)), *phrase] for phrase in banned]
        )

    def start(self, *state: Tensor) -> list[Tensor]:
        """The slots, and then flat `Beams`."""
        photos, width = state[0].shape[0], self.config.beam_size
        slots = torch.arange(photos * width)
        tokens = (0 * slots + END).view(-1, width, 1).repeat(1, 1, len(self.places))
        maps = torch.zeros(photos, width, len(self.places), self.cells)
        totals = torch.where(slots % width == 0, 0.0, -math.inf).view(-1, width)
        copies = [field.index_select(0, slots // width) for field in state]
        return [slots, *Beams(0 * slots + START, totals, tokens, 0.0 * tokens, maps, copies).flat()]

    def step(self, time: Tensor, log_probs: Tensor, seen: Tensor, *carried: Tensor) -> list[Tensor]:
        """Whether any beam is still open, and then flat `Beams`. Their state has just stepped."""
        beams = Beams.of(carried)
        width, words, now = self.config.beam_size, log_probs.shape[1], self.places == time
        # An ended beam has one way on, which costs nothing and wins over all that are open.
        ended = ((beams.last == END) & (beams.totals.flatten() > -math.inf))[:, None]
        stay = torch.where(torch.arange(words) == END, 0.0, -math.inf)
        log_probs = torch.where(ended, stay, log_probs + self.ruled_out(time, beams, words))
        totals = (beams.totals.view(-1, 1) + log_probs).view(-1, width * words)
        head_start = (CUT * ended.float()).expand(-1, words).reshape_as(totals)
        picks = (totals + head_start).topk(width).indices
        firsts = width * torch.arange(totals.shape[0])[:, None]
        parents, last = (firsts + picks // words).flatten(), picks % words

        def grown(past: Tensor, new: Tensor, now: Tensor) -> Tensor:
            return torch.where(now, new, past.flatten(0, 1)[parents].view_as(past))

        picked = log_probs.view_as(totals).gather(1, picks)
        looked = seen.flatten(1)[parents].view(-1, width, 1, self.cells)
        beams = Beams(
            last=last.flatten(),
            totals=totals.gather(1, picks),
            tokens=grown(beams.tokens, last[..., None], now),
            log_probs=grown(beams.log_probs, picked[..., None], now),
            maps=grown(beams.maps, looked, now[:, None]),
            state=[field.index_select(0, parents) for field in beams.state],
        )
        going = (last != END) & (beams.totals > -math.inf)
        return [going.any(), *beams.flat()]

    def ruled_out(self, time: Tensor, beams: Beams, words: int) -> Tensor:
        """What the filters add, (N, V). Each names tokens to ban, or START, which always is."""
        said, n = beams.tokens.flatten(0, 1), self.config.no_repeat

        def ago(steps: int) -> Tensor:
            """(N, 1). Before the first token stands an end token, from the last place."""
            place = torch.where(time < steps, self.places[-1], time - steps)
            return said.index_select(1, place.view(1))

        begun = ago(0) == END  # true of every row
        for back in range(1, self.banned.shape[1]):
            expected = self.banned[:, -1 - back]
            begun = begun & ((expected == ANY) | (expected == ago(back)))
        banned = [torch.where(begun, self.banned[:, -1], START)]
        banned.append(torch.where(time == 0, END, 0 * ago(0) + START))
        if n:
            again = ((self.places < time) & (self.places >= n - 1)).expand_as(said)
            for back in range(1, n):
                earlier = said.index_select(1, (self.places - back).clamp(min=0))
                again = again & (earlier == ago(back))
            banned.append(torch.where(again, said, START))
        if self.names:  # a name that has been copied, and its other number
            other = self.known + (said - self.known + self.names) % (2 * self.names)
            banned += [torch.where(said >= self.known, name, START) for name in (said, other)]
        tokens = torch.cat(banned, 1)
        return torch.zeros(said.shape[0], words).scatter(1, tokens, 0 * tokens - math.inf)

    def spell(self, tokens: Tensor, names: Tensor) -> tuple[Tensor]:
        """With each copied name's token changed for its number in the word bank."""
        copies = names.gather(1, (tokens - self.known).clamp(min=0).flatten(1)).view_as(tokens)
        return (torch.where(tokens < self.known, tokens, copies),)

    def finish(
        self, totals: Tensor, tokens: Tensor, maps: Tensor, *verdicts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best caption of each photo, with its maps blank from the end token on."""
        config, words = self.config, (tokens != END).float().sum(2)
        cut = (words == config.max_words).float()
        scores = totals / (words + 1 - cut) ** config.length_penalty - CUT * cut
        for usable in verdicts:
            scores = scores + config.trust * usable + config.word_reward * (words + 1)
        best = config.beam_size * torch.arange(totals.shape[0]) + scores.argmax(1)
        tokens, maps = tokens.flatten(0, 1)[best], maps.flatten(0, 1)[best]
        return tokens, maps * (tokens != END).float()[:, :, None]
