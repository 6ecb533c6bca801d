"""An open vocabulary: the word bank's name for a photo takes the place of a noun in its caption.

The bank has n words, of which the first V are the decoder's. Each of P photos has R captions of T
tokens. A word's *kinds* are itself and ever more general words, padded with the end token.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.model.memory import Features
from captioner.text.english import takes_an
from captioner.text.lexicon import DROPPED, LONGEST, Lexicon, Role
from captioner.text.tokenizers import END

SCALE = 113.0  # SigLIP 2's own, from a cosine to a logit
CENTRING = 0.4  # the share of the mean photo that is taken off each photo
DEPTH = 10  # of a word's kinds
RIVALS = 64  # names, which hold nearly all of the belief
USUAL = 1.0  # on the log prior of a word that the decoder knows
NEAR = 5.0  # a general word is said only if its logit is this near the best name's
DOUBT = 5.0  # a noun whose logit is this far below the name's may be a mistake for it
RELATED = 0.15  # the least cosine between a name and a noun that was a mistake for it


class Namer(nn.Module):
    codes: Tensor  # (n, K) int8
    axes: Tensor  # (K, C) the direction of one unit of each code
    steps: Tensor  # (K,)
    centre: Tensor  # (C,)
    prior: Tensor  # (n,) −∞ for a word that is no name
    kinds: Tensor  # (n, DEPTH)
    pieces: Tensor  # (n, LONGEST) the numbers of each name's own words
    roles: Tensor  # (n, 4) whether it is a thing, a plural, a user's, and wants "an"

    def __init__(self, lexicon: Lexicon, known: int) -> None:
        super().__init__()
        self.known, self.count, numbers = known, len(lexicon.words), lexicon.numbers
        self.a, self.an = (numbers.get(word, DROPPED) for word in ("a", "an"))
        parents, kinds = lexicon.parents.clip(min=END), [np.arange(self.count)]
        for _ in range(DEPTH - 1):
            kinds.append(parents[kinds[-1]])
        spelt = ([*word.lower().split(), *[""] * LONGEST][:LONGEST] for word in lexicon.words)
        roles = [*map(lexicon.has, (Role.THING, Role.PLURAL, Role.ADDED))]
        prior = lexicon.prior + USUAL * (kinds[0] < known)
        tables = {
            "codes": lexicon.codes,
            "axes": (lexicon.steps[:, None] * lexicon.basis).astype("f"),
            "steps": lexicon.steps.astype("f"),
            "centre": CENTRING * lexicon.mean_photo.astype("f"),
            "prior": np.where(lexicon.has(Role.NAME), prior, -np.inf).astype("f"),
            "kinds": np.stack(kinds, 1).astype(np.int64),
            "pieces": np.array([[numbers.get(word, -1) for word in own] for own in spelt]),
            "roles": np.stack([*roles, [*map(takes_an, lexicon.words)]], 1),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def belief(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        """From unit embeddings to each word's logit, and to p(name | photo): (P, n) each."""
        logits = SCALE * (photos - self.centre) @ self.axes.t() @ self.codes.float().t()
        return logits, (logits + self.prior).softmax(1)

    def choose(self, logits: Tensor, belief: Tensor, certainty: Tensor) -> Tensor:
        """The likeliest name or, if that is in doubt, its first kind that is not: (P, 1)."""
        shares, rivals = belief.topk(min(RIVALS, self.count))
        kinds = self.kinds[rivals]  # (P, RIVALS, DEPTH)
        own = kinds[:, 0]
        within = (kinds[:, :, :, None] == own[:, None, None]).any(2)
        sure = (shares[:, :, None] * within).sum(1) >= certainty
        scores = (logits + self.prior).gather(1, own)
        sure = sure & (scores >= scores[:, :1] - NEAR)
        first = sure.long().argmax(1, keepdim=True)
        return torch.where(sure.gather(1, first), own.gather(1, first), END)

    def forward(self, photos: Features, tokens: Tensor, certainty: Tensor) -> Tensor:
        """(P, R, T) tokens, as the numbers that `Lexicon.spelt` takes, or as DROPPED."""
        logits, belief = self.belief(F.normalize(photos.pooled[:, 0].float(), dim=1))
        name = self.choose(logits, belief, certainty)[:, :, None]
        place = self.place(name, tokens, logits)

        # The nouns that describe the old word go with it, as do any words of the name itself.
        thing, many, _, _ = self.roles[tokens].unbind(3)
        spare = thing | (tokens[..., None] == self.pieces[name]).any(3)
        dropped = spare & _next(place)
        dropped = dropped | (spare & _next(dropped))
        article = ((tokens == self.a) | (tokens == self.an)) & _next(place | dropped)
        spelt = torch.where(place, name + self.count * many.long(), tokens)
        if min(self.a, self.an) >= 0:
            spelt = torch.where(
                article, torch.where(self.roles[name][..., 3], self.an, self.a), spelt
            )
        return torch.where(dropped, DROPPED, spelt)

    def place(self, name: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        """Marks the noun that gives way, (P, R, T): a general word for the name, or a mistake."""
        (thing, many, _, _), kinds = self.roles[tokens].unbind(3), self.kinds[tokens]
        noun = torch.where(many & (kinds[..., 1] != END), kinds[..., 1], tokens)
        said = (kinds == name[..., None]).any(3).any(2, keepdim=True)
        general = (noun[..., None] == self.kinds[name]).any(3)
        alike = F.cosine_similarity(
            *(self.codes[w].float() * self.steps for w in (name, noun)), dim=3
        )
        fit = logits.gather(1, noun.flatten(1)).view_as(noun)
        mistaken = (logits.gather(1, name[:, 0])[:, None] - fit >= DOUBT) & (alike >= RELATED)
        able = thing & ~_next(thing) & (general | mistaken) & ~said
        first = torch.where(able, alike + general.float(), -2.0).argmax(2, keepdim=True)
        return able & (torch.arange(tokens.shape[2], device=tokens.device) == first)


def _next(marks: Tensor) -> Tensor:
    """Whether the token after each is marked."""
    return torch.cat([marks[:, :, 1:], marks[:, :, :1] & ~marks[:, :, :1]], 2)
