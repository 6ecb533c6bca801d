"""How like a photo each word of the word bank is. These parts are in none of the papers.

The bank has n words, which their plurals follow as the numbers from n on. K is the width of a
word's vector.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import ModelConfig
from captioner.encoders.features import Features
from captioner.model.speedups import Linear, autocast
from captioner.words.bank import Role, WordBank
from captioner.words.prompts import Offer
from captioner.words.tokenizers import START

NEVER = -1e4  # a logit
SCALE = 113.0  # SigLIP 2's own, from a cosine to a logit
CENTRING = 0.4  # the share of the mean photo that is taken off each photo
WORDY = 0.5  # off a name's log prior, for each word after its first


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

    def __init__(self, word_bank: WordBank, known: int, count: int) -> None:
        super().__init__()
        self.count, n = min(count, len(word_bank.words)), len(word_bank.words)
        texts = [*map(word_bank.spelt, range(2 * n))]
        tokens = {word: token for token, word in enumerate(word_bank.words[:known])}
        kinds = [word_bank.kind(number, known) for number in range(n)]
        many = np.concatenate([word_bank.has(Role.PLURAL), np.ones(n, bool)])
        longer = np.array([text.count(" ") for text in texts])
        prior = word_bank.prior - WORDY * longer[:n] * ~word_bank.has(Role.ADDED)
        language = word_bank.language
        small, (a, an) = language.function_words, language.articles
        tables = {
            "codes": word_bank.codes,
            "steps": word_bank.steps.astype("f"),
            "basis": word_bank.basis.astype("f"),
            "centre": CENTRING * word_bank.mean_photo.astype("f"),
            "prior": np.where(word_bank.offered, prior, NEVER).astype("f"),
            "twins": [tokens.get(text.lower(), START) for text in texts],
            "kinds": [*kinds, *(tokens.get(texts[n + kind], kind) for kind in kinds)],
            "forms": np.stack([[*map(language.starts_with_vowel, texts)], many, longer > 0], 1),
            "grammar": [[text in small, text == a, text == an] for text in texts[:n]],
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
        # A small bank leaves places empty.
        best = torch.where(self.prior[best] > NEVER, best, START)
        likeness, prior = logits.gather(1, best), self.prior[best]
        gain = likeness - logits.gather(1, self.kinds[best])
        fits = torch.stack([belief / 3, likeness / 5 - 2, gain / 5, prior.clamp(max=0) / 2], 2)
        names = torch.cat([best, best + n], 1)
        found = (prior > NEVER).repeat(1, 2) & ~self.repeats[names]
        return names, found.long() * Offer.FOUND.value, fits.clamp(-4, 4).repeat(1, 2, 1)

    def vectors(self, names: Tensor) -> Tensor:
        return F.normalize(self.codes[names % self.prior.shape[0]].float() * self.steps, dim=-1)


class Evidence(nn.Module):
    """Adds to a word's logit as far as the photo is like that word, and the decoder trusts it.

    One trust serves all words, so a word that training seldom showed gains as much as any.
    """

    vectors: Tensor  # (V, K)
    basis: Tensor  # (K, C)
    mean_photo: Tensor  # (C,)

    def __init__(self, config: ModelConfig, word_bank: WordBank, vocabulary_size: int) -> None:
        super().__init__()
        self.trust = Linear(config.embedding_size, 1)
        nn.init.zeros_(self.trust.weight)
        nn.init.constant_(self.trust.bias, 0.5)
        held = {"basis": word_bank.basis, "mean_photo": word_bank.mean_photo}
        for name, value in {"vectors": word_bank.vectors[:vocabulary_size], **held}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)

    def likeness(self, features: Features) -> Tensor:
        """The deviations by which each word is more like the photo than most words are: (P, V)."""
        photo = F.normalize(features.pooled[:, 0].float(), dim=1) - self.mean_photo
        similarity = (photo @ self.basis.T @ self.vectors.T).float()
        return autocast((F.layer_norm(similarity, [len(self.vectors)]) - 1).relu())

    def forward(self, logits: Tensor, mixed: Tensor, likeness: Tensor) -> Tensor:
        return torch.addcmul(logits, self.trust(mixed), likeness)
