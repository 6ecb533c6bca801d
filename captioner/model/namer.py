"""An open vocabulary: a caption can hold a name from the word bank that the decoder never read.

Before the search, a photo gets one name, and the decoder is nudged towards a word of its own that
can *stand in* for it, as "bird" can for "bulbul". After the search, the name takes that place. The
same hints steer the decoder away from nouns that the photo is unlike.

The bank has n words, of which the first V are the decoder's. Each of P photos has R captions of T
tokens. A word's *kinds* are itself and ever more general words, padded with the end token.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.model.memory import Features
from captioner.text.english import BEFORE_A_VERB, COUNTS, DESCRIBING, takes_an
from captioner.text.lexicon import DROPPED, LONGEST, Lexicon, Role
from captioner.text.tokenizers import END

# The belief in each name. All but the first of these constants were chosen on validation photos.
SCALE = 113.0  # SigLIP 2's own, from a cosine to a logit
CENTRING = 0.4  # the share of the mean photo that is taken off each photo
WORDY = 0.5  # off a name's log prior, for each word after its first
DEPTH, RIVALS = 10, 64  # kinds of each word; and names, which hold nearly all of the belief

# Whether a name is wanted: its logit must be GAIN above that of any everyday word that is like it.
GAIN, LIKE = 4.5, 0.2
EVERYDAY = -8.5  # the log of such a word's share of all text, at least
ASKED = 0.3  # the belief at which a user's own name needs no such gain

# Whether it is in doubt.
BRANCH = 4  # names are cousins if one has any of the other's first so many kinds
AKIN = 0.4  # the cosine above which a name from another branch speaks for it
NEAR, PLAIN = 5.0, -1.0  # a general word's score is this near the best, and its prior above this

# Its stand-in.
KIN, COUSIN, SEEN = 0.3, 0.1, 0.02  # on a word's cosine, as a kind or a cousin, and by its logit
COMMON = -6.0  # a hint lifts its logit as if this were the log of its share of all text


UNLIKE = 1.5  # off the logit of any noun, for each unit of its `unlikeness`
PHRASE = 4  # words between an article and its noun, at most


class Namer(nn.Module):
    codes: Tensor  # (n, K) int8
    steps: Tensor  # (K,)
    basis: Tensor  # (K, C)
    centre: Tensor  # (C,)
    prior: Tensor  # (n,) −∞ for a word that is no name
    kinds: Tensor  # (n, DEPTH)
    pieces: Tensor  # (n, LONGEST) the numbers of each name's own words, from its last
    opens: Tensor  # (V,) 1, or 0 for a token after which a hint would be taken for a verb
    roles: Tensor  # (n, 6) is it a thing, a plural, plain, after "an", a colour or size, a count?
    bare: Tensor  # (n,) is it a user's name that takes no "a", as "swimming trunks" is?

    def __init__(self, lexicon: Lexicon, known: int) -> None:
        super().__init__()
        self.known, self.count, numbers = known, len(lexicon.words), lexicon.numbers
        self.a, self.an, self.of = (numbers.get(word, DROPPED) for word in ("a", "an", "of"))
        parents, kinds = lexicon.parents.clip(min=END), [np.arange(self.count)]
        for _ in range(DEPTH - 1):
            kinds.append(parents[kinds[-1]])
        spelt = [[*word.lower().split()[::-1], *[""] * LONGEST][:LONGEST] for word in lexicon.words]
        single = np.array([not own[1] for own in spelt])
        plain = single & ((lexicon.prior > PLAIN) | (kinds[0] < known))
        longer = np.array([word.count(" ") for word in lexicon.words]) * ~lexicon.has(Role.ADDED)
        many = lexicon.has(Role.PLURAL) & (lexicon.parents >= 0)  # unlike "bus" or "scissors"
        roles = (
            lexicon.has(Role.THING),
            many,
            plain,
            [*map(takes_an, lexicon.words)],
            [word in DESCRIBING for word in lexicon.words],
            [word in COUNTS for word in lexicon.words],
        )
        added = zip(lexicon.has(Role.ADDED), spelt, strict=True)
        tables = {
            "codes": lexicon.codes,
            "steps": lexicon.steps.astype("f"),
            "basis": lexicon.basis.astype("f"),
            "centre": CENTRING * lexicon.mean_photo.astype("f"),
            "prior": np.where(
                lexicon.has(Role.NAME), lexicon.prior - WORDY * longer, -np.inf
            ).astype("f"),
            "kinds": np.stack(kinds, 1).astype(np.int64),
            "pieces": np.array([[numbers.get(word, DROPPED) for word in own] for own in spelt]),
            "opens": np.array([word not in BEFORE_A_VERB for word in lexicon.words[:known]], "f"),
            "roles": np.stack(roles, 1),
            "bare": np.array([new and lexicon.is_plural(own[0]) for new, own in added]),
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
        first = belief.argmax(1, keepdim=True)
        alike = self._units(first[:, 0]) @ self._units(self._tokens()).t()  # (P, V)
        everyday = (shares > EVERYDAY) & (alike > LIKE)
        others = torch.where(everyday, logits[:, : self.known], -torch.inf).amax(1, keepdim=True)
        wished = logits + self.prior.clamp(min=0)  # only a user's own words have a prior above 0
        gain = wished.gather(1, first) - others
        name = torch.where(gain >= GAIN, self.hedged(logits, belief, certainty), END)
        # A user wants "African elephant" even where "elephant" would do as well.
        sure = (gain >= 0) & (belief.gather(1, first) >= certainty.clamp(min=ASKED))
        name = torch.where(sure & (self.prior[first] > 0), first, name)
        stand_in = torch.where(name < self.known, name, self.stand_in(name, logits))
        hinted = (self._tokens() == stand_in) & (name != END)
        hints = hinted.float() * (COMMON - shares).relu() - UNLIKE * self.unlikeness(logits)
        return torch.cat([name, stand_in], 1), hints

    def unlikeness(self, logits: Tensor) -> Tensor:
        """The deviations by which each noun falls short of any `Evidence` in the photo, (P, V)."""
        usual = (1 / CENTRING - 1) * self.centre @ self.basis.t() * self.steps
        own = logits[:, : self.known] - SCALE * self.codes[: self.known].float() @ usual
        return (1 - F.layer_norm(own, [self.known])).relu() * self.roles[: self.known, 0]

    def hedged(self, logits: Tensor, belief: Tensor, certainty: Tensor) -> Tensor:
        """The likeliest name or, if that is in doubt, its first kind that is not: (P, 1)."""
        shares, rivals = belief.topk(min(RIVALS, self.count))
        kinds, shares = self.kinds[rivals], shares[:, :, None]  # (P, RIVALS, DEPTH), and (…, 1)
        own, cousin = kinds[:, 0], _meet(kinds, kinds[:, :1, :BRANCH])[:, :, None]
        # A like name from another branch is no rival: a photo can hold a saddle and a horse.
        alike = self._units(rivals) @ self._units(own[:, :1]).transpose(1, 2) >= AKIN
        agrees = (kinds[:, :, :, None] == own[:, None, None]).any(2) | (alike & ~cousin)
        support, doubt = ((shares * part).sum(1) for part in (agrees, cousin & ~agrees))

        scores, usual = (logits + self.prior).gather(1, own), (own < self.known).long()
        apt = (scores >= scores[:, :1] - NEAR) & (self.roles[own][..., 2] | (own == own[:, :1]))
        apt = apt & (usual.cumsum(1) == usual)  # the decoder's first word is general enough
        beats_cousins = (usual > 0) | (support >= doubt)
        sure = apt & beats_cousins & (support >= certainty)
        first = sure.long().argmax(1, keepdim=True)
        return torch.where(sure.gather(1, first), own.gather(1, first), END)

    def stand_in(self, name: Tensor, logits: Tensor) -> Tensor:
        """The decoder's noun that is most like both the name and the photo, (P, 1)."""
        tokens, kinds = self._tokens(), self.kinds[name]
        kin = (tokens[:, None] == torch.cat([kinds, self.pieces[name][..., :1]], 2)).any(2)
        cousin = _meet(self.kinds[None, : self.known], kinds)
        scores = self._units(name[:, 0]) @ self._units(tokens).t() + SEEN * logits[:, : self.known]
        scores = scores + KIN * kin.float() + COUSIN * cousin.float()
        thing, many, *_ = self.roles[: self.known].unbind(1)
        return torch.where(thing & ~many, scores, -torch.inf).argmax(1, keepdim=True)

    def spell(self, chosen: Tensor, tokens: Tensor) -> Tensor:
        """Captions, (P, R, T), with the name in them: numbers for `Lexicon.spelt`, or DROPPED."""
        name, stand_in = chosen[:, None, :1], chosen[:, None, 1:]
        thing, many, _, _, describes, counts = self.roles[tokens].unbind(3)
        kinds, pieces = self.kinds[tokens], self.pieces[name]
        noun = torch.where(many, kinds[..., 1], tokens)
        said = (kinds == name[..., None]).any(3).any(2, keepdim=True)
        general = (noun[..., None] == self.kinds[name]).any(3) | (noun == stand_in)
        free = thing & ~_next(thing) & ~said & (name != END)
        able = general & free
        # Failing those, a user's name corrects the decoder's guess at another kind of its stand-in.
        guessed = (kinds == stand_in[..., None]).any(3) & (self.prior[name] > 0)
        able = able | (free & guessed & ~able.any(2, keepdim=True))
        place = able & (able.long().cumsum(2) == 1)

        # The nouns that describe the old word go with it, as do any words of the name itself.
        # So do its colours if the name has one, or we would say "a black and white black stork".
        coloured = self.roles[pieces.clamp(min=END)][..., 4].any(3)
        spare = (thing & ~counts) | (noun[..., None] == pieces).any(3) | (describes & coloured)
        dropped = spare & _next(place)
        for _ in range(2):
            dropped = dropped | (spare & _next(dropped))

        # With only colours and sizes between, a noun is singular after "a", and plural after "two".
        opened = article = (tokens == self.a) | (tokens == self.an)
        counted, between = counts, describes | dropped | (tokens == self.of)
        for _ in range(PHRASE):
            opened = article | (_last(opened) & describes)
            counted = counts | (_last(counted) & between)
        several = many | _last(counted)
        single = _last(opened) & ~_next(thing)
        spelt = torch.where(single, noun, tokens)
        spelt = torch.where(place, name + self.count * (several & ~single).long(), spelt)
        if min(self.a, self.an) >= 0:
            vowel = _next(self.roles[torch.where(place | dropped, name, tokens)][..., 3])
            spelt = torch.where(article, torch.where(vowel, self.an, self.a), spelt)
        leading = place & self.bare[name]
        for _ in range(PHRASE):
            leading = leading | (_next(leading) & (describes | dropped))
        return torch.where(dropped | (article & _next(leading)), DROPPED, spelt)

    def _units(self, words: Tensor) -> Tensor:
        return F.normalize(self.codes[words].float() * self.steps, dim=-1)

    def _tokens(self) -> Tensor:
        return torch.arange(self.known, device=self.codes.device)


def _next(marks: Tensor) -> Tensor:
    """Whether the token after each is marked."""
    return torch.cat([marks[:, :, 1:], marks[:, :, :1] & ~marks[:, :, :1]], 2)


def _last(marks: Tensor) -> Tensor:
    """Whether the token before each is marked."""
    return _next(marks.flip(2)).flip(2)


def _meet(kinds: Tensor, others: Tensor) -> Tensor:
    """Whether two words have a kind in common, from the last axis of each."""
    return (
        ((kinds[..., None] == others[..., None, :]) & (kinds[..., None] != END)).flatten(-2).any(-1)
    )
