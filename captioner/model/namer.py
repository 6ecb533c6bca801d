"""An open vocabulary: a caption can hold a name from the word bank that the decoder never read.

Before the search, a photo gets one name, and the decoder is nudged towards a word of its own that
can *stand in* for it, as "bird" can for "bulbul". After the search, the name takes that place.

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
EVERYDAY = -8.5  # the log of a word's share of all text, above which the decoder says it readily
GAIN = 4.5  # a name is wanted only if its logit is this far above that of every such word
NEAR = 5.0  # a general word is said only if its score is this near the best name's,
PLAIN = -1.0  # and only if it is one word, with a log prior above this
LENIENT = 0.7  # the share of the certainty that a word of the decoder's own needs
KIN, SEEN = 0.3, 0.02  # on a stand-in's cosine: for being a kind, and for each unit of its logit
COMMON = -6.0  # a hint lifts a stand-in's logit as if this were the log of its share


class Namer(nn.Module):
    codes: Tensor  # (n, K) int8
    steps: Tensor  # (K,)
    basis: Tensor  # (K, C)
    centre: Tensor  # (C,)
    prior: Tensor  # (n,) −∞ for a word that is no name
    kinds: Tensor  # (n, DEPTH)
    pieces: Tensor  # (n, LONGEST) the numbers of each name's own words, from its last
    roles: Tensor  # (n, 4) whether it is a thing, is a plural, is plain, and wants "an"

    def __init__(self, lexicon: Lexicon, known: int) -> None:
        super().__init__()
        self.known, self.count, numbers = known, len(lexicon.words), lexicon.numbers
        self.a, self.an = (numbers.get(word, DROPPED) for word in ("a", "an"))
        parents, kinds = lexicon.parents.clip(min=END), [np.arange(self.count)]
        for _ in range(DEPTH - 1):
            kinds.append(parents[kinds[-1]])
        spelt = [[*word.lower().split()[::-1], *[""] * LONGEST][:LONGEST] for word in lexicon.words]
        single = np.array([not own[1] for own in spelt])
        plain = single & ((lexicon.prior > PLAIN) | (kinds[0] < known))
        roles = *map(lexicon.has, (Role.THING, Role.PLURAL)), plain, [*map(takes_an, lexicon.words)]
        tables = {
            "codes": lexicon.codes,
            "steps": lexicon.steps.astype("f"),
            "basis": lexicon.basis.astype("f"),
            "centre": CENTRING * lexicon.mean_photo.astype("f"),
            "prior": np.where(lexicon.has(Role.NAME), lexicon.prior, -np.inf).astype("f"),
            "kinds": np.stack(kinds, 1).astype(np.int64),
            "pieces": np.array([[numbers.get(word, DROPPED) for word in own] for own in spelt]),
            "roles": np.stack(roles, 1),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def belief(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        """From unit embeddings to each word's logit, and to p(name | photo): (P, n) each."""
        along = (photos - self.centre) @ self.basis.t() * self.steps
        logits = SCALE * along @ self.codes.float().t()
        return logits, (logits + self.prior).softmax(1)

    def choose(self, photos: Features, certainty: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Each photo's name and stand-in, (P, 2), or END; and the hints for its search, (P, V).

        The decoder's output `bias`, (V,), tells how common each word is.
        """
        logits, belief = self.belief(F.normalize(photos.pooled[:, 0].float(), dim=1))
        shares = bias.log_softmax(0)
        everyday = torch.where(shares > EVERYDAY, logits[:, : self.known], -torch.inf).amax(1, True)
        wished = logits + self.prior.clamp(min=0)  # only a user's own words have a prior above 0
        news = wished.gather(1, belief.argmax(1, keepdim=True)) - everyday >= GAIN
        name = torch.where(news, self.hedged(logits, belief, certainty), END)
        stand_in = torch.where(name < self.known, name, self.stand_in(name, logits))
        hinted = (self._tokens() == stand_in) & (name != END)
        hints = hinted.float() * (COMMON - shares).relu()
        return torch.cat([name, stand_in], 1), hints

    def hedged(self, logits: Tensor, belief: Tensor, certainty: Tensor) -> Tensor:
        """The likeliest name or, if that is in doubt, the first of its kinds that is not: (P, 1)."""
        shares, rivals = belief.topk(min(RIVALS, self.count))
        kinds = self.kinds[rivals]  # (P, RIVALS, DEPTH)
        own = kinds[:, 0]
        within = (kinds[:, :, :, None] == own[:, None, None]).any(2)
        scores = (logits + self.prior).gather(1, own)
        apt = (scores >= scores[:, :1] - NEAR) & (self.roles[own][..., 2] | (own == own[:, :1]))
        usual = (own < self.known).long()
        apt = apt & (usual.cumsum(1) == usual)  # the decoder's first word is general enough
        needed = certainty * torch.where(usual > 0, LENIENT, 1.0)
        sure = apt & ((shares[:, :, None] * within).sum(1) >= needed)
        first = sure.long().argmax(1, keepdim=True)
        return torch.where(sure.gather(1, first), own.gather(1, first), END)

    def stand_in(self, name: Tensor, logits: Tensor) -> Tensor:
        """The decoder's noun that is most like both the name and the photo, (P, 1)."""
        own, known = (
            F.normalize(codes.float() * self.steps, dim=1)
            for codes in (self.codes[name[:, 0]], self.codes[: self.known])
        )
        kin = torch.cat([self.kinds[name[:, 0]], self.pieces[name[:, 0]][:, :1]], 1)
        is_kin = (self._tokens()[:, None] == kin[:, None]).any(2)
        scores = own @ known.t() + KIN * is_kin.float() + SEEN * logits[:, : self.known]
        thing, many, _, _ = self.roles[: self.known].unbind(1)
        return torch.where(thing & ~many, scores, -torch.inf).argmax(1, keepdim=True)

    def spell(self, chosen: Tensor, tokens: Tensor) -> Tensor:
        """Captions, (P, R, T), with the name in them: numbers for `Lexicon.spelt`, or DROPPED."""
        name, stand_in = chosen[:, None, :1], chosen[:, None, 1:]
        (thing, many, _, _), kinds = self.roles[tokens].unbind(3), self.kinds[tokens]
        noun = torch.where(many & (kinds[..., 1] != END), kinds[..., 1], tokens)
        said = (kinds == name[..., None]).any(3).any(2, keepdim=True)
        general = (noun[..., None] == self.kinds[name]).any(3) | (noun == stand_in)
        able = general & thing & ~_next(thing) & ~said
        place = able & (able.long().cumsum(2) == 1)

        # The nouns that describe the old word go with it, as do any words of the name itself.
        spare = thing | (noun[..., None] == self.pieces[name]).any(3)
        dropped = spare & _next(place)
        dropped = dropped | (spare & _next(dropped))
        spelt = torch.where(place, name + self.count * many.long(), tokens)
        if min(self.a, self.an) >= 0:
            vowel = _next(self.roles[torch.where(place | dropped, name, tokens)][..., 3])
            article = (tokens == self.a) | (tokens == self.an)
            spelt = torch.where(article, torch.where(vowel, self.an, self.a), spelt)
        return torch.where(dropped, DROPPED, spelt)

    def _tokens(self) -> Tensor:
        return torch.arange(self.known, device=self.codes.device)


def _next(marks: Tensor) -> Tensor:
    """Whether the token after each is marked."""
    return torch.cat([marks[:, :, 1:], marks[:, :, :1] & ~marks[:, :, :1]], 2)
