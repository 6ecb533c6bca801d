"""Copying a name is attention too (Vinyals et al. 2015; Gu et al. 2016; Lu et al. 2018).

A photo retrieves its likeliest names from the word bank. A second head attends to them, and one
softmax covers both the vocabulary and those names. The bank has n words, which their plurals follow
as the numbers from n on. Each of P photos has C candidates.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import ModelConfig
from captioner.model.speedups import Linear, autocast
from captioner.text.english import FUNCTION_WORDS, takes_an
from captioner.text.lexicon import Lexicon, Role
from captioner.text.prompts import FITS, Offer, Prompt
from captioner.text.tokenizers import START, UNKNOWN

NEVER = -1e4  # a logit
SCALE = 113.0  # SigLIP 2's own, from a cosine to a logit
CENTRING = 0.4  # the share of the mean photo that is taken off each photo
WORDY = 0.5  # off a name's log prior, for each word after its first
KEY_SIZE = 96


class Retriever(nn.Module):
    """The word bank as tables. Nothing in it is trained."""

    codes: Tensor  # (n, K) int8
    steps: Tensor  # (K,)
    basis: Tensor  # (K, C)
    centre: Tensor  # (C,)
    prior: Tensor  # (n,) NEVER for a word that is no name
    twins: Tensor  # (2n,) the token that says the same word, or START
    kinds: Tensor  # (2n,) the token of a more general word, as "bird" is to "bulbul", or UNKNOWN
    forms: Tensor  # (2n, 3) does it take "an", is it a plural, is it several words?
    grammar: Tensor  # (n, 3) is it a function word, is it "a", is it "an"?
    repeats: Tensor  # (2n,) is it a plural that reads as its singular does?

    def __init__(self, lexicon: Lexicon, known: int, count: int) -> None:
        super().__init__()
        self.count, n = min(count, len(lexicon.words)), len(lexicon.words)
        texts = [*map(lexicon.spelt, range(2 * n))]
        tokens = {word: token for token, word in enumerate(lexicon.words[:known])}
        kinds = [lexicon.kind(number, known) for number in range(n)]
        many = np.concatenate([lexicon.has(Role.PLURAL), np.ones(n, bool)])
        longer = np.array([text.count(" ") for text in texts])
        prior = lexicon.prior - WORDY * longer[:n] * ~lexicon.has(Role.ADDED)
        tables = {
            "codes": lexicon.codes,
            "steps": lexicon.steps.astype("f"),
            "basis": lexicon.basis.astype("f"),
            "centre": CENTRING * lexicon.mean_photo.astype("f"),
            "prior": np.where(lexicon.offered, prior, NEVER).astype("f"),
            "twins": [tokens.get(text.lower(), START) for text in texts],
            "kinds": [*kinds, *(tokens.get(texts[n + kind], kind) for kind in kinds)],
            "forms": np.stack([[*map(takes_an, texts)], many, longer > 0], 1),
            "grammar": [[text in FUNCTION_WORDS, text == "a", text == "an"] for text in texts[:n]],
            "repeats": [i >= n and text == texts[i - n] for i, text in enumerate(texts)],
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def along(self, photos: Tensor) -> Tensor:
        """The photos' embeddings on the bank's axes: (P, K)."""
        return (F.normalize(photos.float(), dim=1) - self.centre) @ self.basis.t()

    def logits(self, photos: Tensor) -> Tensor:
        """How like each word is to each photo: (P, n)."""
        return SCALE * (self.along(photos) * self.steps) @ self.codes.float().t()

    def forward(self, photos: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A `Prompt`'s names, offers and fits. Each name comes as one and as many."""
        logits, n = self.logits(photos), self.prior.shape[0]
        belief, best = (logits + self.prior).log_softmax(1).topk(self.count)
        best = torch.where(
            self.prior[best] > NEVER, best, START
        )  # a small bank leaves places empty
        own, prior = logits.gather(1, best), self.prior[best]
        gain = own - logits.gather(1, self.kinds[best])
        fits = torch.stack([belief / 3, own / 5 - 2, gain / 5, prior.clamp(max=0) / 2], 2)
        names = torch.cat([best, best + n], 1)
        found = (prior > NEVER).repeat(1, 2) & ~self.repeats[names]
        return names, found.long() * Offer.FOUND.value, fits.clamp(-4, 4).repeat(1, 2, 1)

    def vectors(self, names: Tensor) -> Tensor:
        return F.normalize(self.codes[names % self.prior.shape[0]].float() * self.steps, dim=-1)


class Candidates(NamedTuple):
    embedded: Tensor  # (P, C, E) how each is read back once it is said
    keys: Tensor  # (P, C, KEY_SIZE + 1) the last is a bias
    links: Tensor  # (P, C, 3) the tokens of its twin and of its kind, and its `Offer`


class Pointer(nn.Module):
    def __init__(self, config: ModelConfig, lexicon: Lexicon, known: int, summary: int) -> None:
        super().__init__()
        size, self.eagerness = config.embedding_size, config.eagerness
        self.retriever = Retriever(lexicon, known, config.names)
        self.from_vector = Linear(len(lexicon.basis), size, bias=False)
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

        given = (wanted | proper)[..., None].float()
        gist = torch.cat([(belief * embedded).sum(1), (given * embedded).sum(1)], 1)
        links = torch.stack([twins, kinds, offers], 2)
        return Candidates(embedded, autocast(keys), links), self.to_summary(gist)

    def logits(self, own: Tensor, mixed: Tensor, keys: Tensor, links: Tensor) -> Tensor:
        """The vocabulary's `own` logits, (N, V), joined by those of each row's candidates.

        A name starts from the logit of its kind, so "bulbul" is likely where "bird" is.
        """
        twins, offers = links[..., 0], links[..., 2]
        query = torch.cat([self.query(mixed), torch.ones_like(mixed[:, :1])], 1)
        of_twin, of_kind = own.gather(1, torch.cat([twins, links[..., 1]], 1)).chunk(2, 1)
        copies = of_kind + (keys * query[:, None]).sum(2).to(own.dtype)
        # A word's probability is the sum over the ways of saying it, and goes to its one token.
        shared = (offers == Offer.FOUND.value) & (twins != START)
        gains = torch.where(shared, F.softplus(copies - of_twin), NEVER * (twins != START).float())
        own = own.scatter_add(1, twins, gains.to(own.dtype))
        return torch.cat([own, torch.where(shared | (offers == 0), NEVER, copies)], 1)
