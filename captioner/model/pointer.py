"""Copying a name is attention too (Vinyals et al. 2015; Gu et al. 2016; Lu et al. 2018).

A photo retrieves its likeliest names from the word bank. A second head attends to them, and one
softmax covers both the vocabulary and those names. Each of P photos has C candidates.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import ModelConfig
from captioner.model.retrieval import NEVER, Retriever
from captioner.model.speedups import Linear, autocast
from captioner.words.bank import WordBank
from captioner.words.prompts import FITS, Offer, Prompt
from captioner.words.tokenizers import START, UNKNOWN

KEY_SIZE = 96


class Candidates(NamedTuple):
    embedded: Tensor  # (P, C, E) how each is read back once it is said
    keys: Tensor  # (P, C, KEY_SIZE + 1) the last is a bias
    links: Tensor  # (P, C, 3) the tokens of its twin and of its kind, and its `Offer`


class Pointer(nn.Module):
    def __init__(self, config: ModelConfig, word_bank: WordBank, known: int, summary: int) -> None:
        super().__init__()
        size, self.eagerness = config.embedding_size, config.eagerness
        self.retriever = Retriever(word_bank, known, config.names)
        self.from_vector = Linear(len(word_bank.basis), size, bias=False)
        self.from_form = Linear(5, size, bias=False)
        self.from_fit = Linear(FITS + 2, size)
        self.key = nn.Sequential(Linear(2 * size, size), nn.ReLU(), Linear(size, KEY_SIZE + 1))
        self.query = Linear(size, KEY_SIZE)
        self.to_summary = Linear(2 * size, summary, bias=False)
        nn.init.zeros_(self.to_summary.weight)
        nn.init.normal_(self.from_form.weight, std=0.02)

    def forward(self, prompt: Prompt, embedding: nn.Embedding) -> tuple[Candidates, Tensor]:
        """The candidates, and their gist, (P, D), by which the decoder can plan its sentence."""
        (_, names, offers, fits), bank = prompt, self.retriever
        wanted, proper = offers == Offer.WANTED.value, offers == Offer.PROPER.value
        twins = torch.where((names == UNKNOWN) | (offers == 0), START, bank.twins[names])
        kinds = torch.where(wanted & (twins != START), twins, bank.kinds[names])
        forms = torch.cat([bank.forms[names], wanted[..., None], proper[..., None]], 2).float()
        embedded = embedding(kinds) + self.from_vector(bank.vectors(names)) + self.from_form(forms)

        shared = (offers == Offer.FOUND.value) & (twins != START)
        belief = (3 * fits[..., :1]).exp() * ((offers > 0) & ~wanted & ~proper)[..., None].float()
        fitted = self.from_fit(torch.cat([fits, belief, shared[..., None].float()], 2))
        keys = self.key(torch.cat([embedded, fitted.relu()], 2)).float()
        # Only the names that a user added have a prior above 0.
        wished = bank.prior[names % bank.prior.shape[0]].clamp(min=0)[..., None]
        wished = belief * (wished if self.training else wished + self.eagerness)
        keys = torch.cat([keys[..., :-1], keys[..., -1:] + wished - 3], 2)

        demanded = (wanted | proper)[..., None].float()
        gist = torch.cat([(belief * embedded).sum(1), (demanded * embedded).sum(1)], 1)
        links = torch.stack([twins, kinds, offers], 2)
        return Candidates(embedded, autocast(keys), links), self.to_summary(gist)

    def logits(self, known: Tensor, mixed: Tensor, keys: Tensor, links: Tensor) -> Tensor:
        """The logits of the `known` tokens, (N, V), joined by those of each row's candidates.

        A name starts from the logit of its kind, so "bulbul" is likely where "bird" is.
        """
        twins, offers = links[..., 0], links[..., 2]
        query = torch.cat([self.query(mixed), torch.ones_like(mixed[:, :1])], 1)
        of_twin, of_kind = known.gather(1, torch.cat([twins, links[..., 1]], 1)).chunk(2, 1)
        copies = of_kind + (keys * query[:, None]).sum(2).to(known.dtype)
        # A word's probability is the sum over the ways of saying it, and goes to its one token.
        shared = (offers == Offer.FOUND.value) & (twins != START)
        gains = torch.where(shared, F.softplus(copies - of_twin), NEVER * (twins != START).float())
        known = known.scatter_add(1, twins, gains.to(known.dtype))
        return torch.cat([known, torch.where(shared | (offers == 0), NEVER, copies)], 1)
