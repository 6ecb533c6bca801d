"""Making a model's word bank, from its vocabulary and a list of names."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, filterfalse, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from captioner.datasets.readers.name_lists import read_names
from captioner.encoders.text_tower import WordEncoder
from captioner.errors import CaptionerError
from captioner.model.retrieval import Retriever
from captioner.words.bank import LEVELS, Role, WordBank, name_and_kind
from captioner.words.english.wordnet import Sense, WordNet
from captioner.words.language import UNKNOWN_LANGUAGE, Language
from captioner.words.tokenizers import SPECIALS

log = logging.getLogger(__name__)

RARITY = 1.2  # off a name's log prior, for each token that it takes beyond one a word
LATER = 0.03  # off a sense's fit, for each that WordNet lists before it
TOWER_SIZE = "1.1 GB"  # of SigLIP 2's text tower


class Sources(NamedTuple):
    """Where a bank's names come from."""

    wordnet: Path | None = None
    names: Path | None = None  # a list, which takes the place of WordNet's and of a parent's
    discreet: bool = False
    language: Language = UNKNOWN_LANGUAGE

    def listed(self) -> dict[str, str]:
        """Each name, with its kind or ""."""
        try:
            lines = read_names(self.names) if self.names else []
            return dict(name_and_kind(line.lower()) for line in lines)
        except ValueError as error:
            raise CaptionerError(f"{self.names}: {error}") from None


class BankPlan:
    """A bank's words and their embeddings. These may take a download, and need no photo.

    A `parent` keeps all that it has, and gains the new words. Into another language it takes only
    its vocabulary, in which it no longer finds names, and the names that a user added.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        captions: Iterable[Sequence[str]],
        embed: WordEncoder,
        sources: Sources = Sources(),
        parent: WordBank | None = None,
    ) -> None:
        self.known, self.sources, self.parent = {*vocabulary}, sources, parent
        self.listed, language = sources.listed(), sources.language
        self.wordnet = wordnet = WordNet(sources.wordnet) if sources.wordnet else None
        self.things = _things(language.used_as_nouns(captions) & self.known, language, wordnet)
        senses = wordnet.names(self.known) if wordnet else {}
        self.rarity = {word: embed.rarity(word) for word in senses}
        self.senses = {word: meanings for word, meanings in senses.items() if self._is_kept(word)}

        inherited = embedded = parent.words if parent else ()
        if parent and parent.language is not language:
            inherited = tuple(compress(parent.words, parent.has(Role.ADDED)))
        self.words = [*dict.fromkeys([*vocabulary, *(self.listed or [*inherited, *self.senses])])]
        self.undescribed, self.new = (
            [*filterfalse({*done}.__contains__, self.words[len(SPECIALS) :])]
            for done in (inherited, embedded)
        )
        if self.new:
            self._announce(embed.name)
        self.embeddings = embed(self.new) if self.new else np.zeros(0)

    def _is_kept(self, word: str) -> bool:
        if word in self.known:
            return word in self.things
        familiar = self.rarity[word] <= (1 if " " in word else 2)
        return familiar and (word in self.listed or not self.listed)

    def _announce(self, encoder: str) -> None:
        avoidable = self.parent and self.known.issuperset(self.new)
        log.info(
            "the word bank lacks %d of the words (%s); %s's text tower embeds them, "
            "and is a download of %s unless it is cached%s",
            *(len(self.new), ", ".join(self.new[:3]) + ", ..." * (len(self.new) > 3)),
            *(encoder, TOWER_SIZE),
            "; to learn no new words, add --set data.max_vocabulary=0" if avoidable else "",
        )

    def made(self, width: int, photos: np.ndarray) -> WordBank:
        """`photos` are unit embeddings."""
        words, language = self.words, self.sources.language
        numbers = {word: number for number, word in enumerate(words)}

        # The bank starts blank, and its arrays are filled in place.
        space = self.parent or _space(self.embeddings, width, photos.mean(0))
        word_bank = replace(
            space,
            words=tuple(words),
            codes=np.zeros((len(words), len(space.basis)), np.int8),
            roles=np.zeros(len(words), np.uint8),
            parents=np.full(len(words), -1, np.int32),
            prior=np.zeros(len(words), np.float16),
            language=language,
        )
        if self.new:
            word_bank.codes[[numbers[word] for word in self.new]] = space.coded(self.embeddings)
        if self.parent:
            _inherit(word_bank, self.parent, numbers)
        self._describe(word_bank, numbers)
        if self.sources.discreet:  # such a word keeps its place, but no photo retrieves it
            word_bank.roles[[numbers[word] for word in words if language.guesses(word.split())]] = 0
        if unread := [numbers[word] for word in self.undescribed if word not in self.known]:
            word_bank.prior[unread] -= np.log1p(_popularity(replace(word_bank), photos)[unread])
        return word_bank

    def _describe(self, word_bank: WordBank, numbers: Mapping[str, int]) -> None:
        """Give each word that inherits none its role, its kind and its prior."""
        roles, things, listed = word_bank.roles, self.things, self.listed
        above = _general_words(self.senses, word_bank, self.wordnet) if self.wordnet else {}
        for word in self.undescribed:
            number, kind = numbers[word], listed.get(word) or above.get(word)
            is_name = word in self.senses or word in listed
            roles[number] = Role.THING * (word in things) | (Role.THING | Role.NAME) * is_name
            if word in things and (one := word_bank.language.singular(word)) != word:
                roles[number], kind = Role.THING | Role.PLURAL, one
            word_bank.parents[number] = numbers.get(kind or "", -1)
            word_bank.prior[number] = -RARITY * self.rarity.get(word, 0)


def _things(nouns: set[str], language: Language, wordnet: WordNet | None) -> set[str]:
    """Those that could have a box drawn round them. With no WordNet, any could."""
    if not wordnet:
        return nouns
    return {
        noun
        for noun in nouns
        if wordnet.is_thing(noun) or wordnet.is_thing(language.singular(noun))
    }


def _inherit(word_bank: WordBank, parent: WordBank, numbers: Mapping[str, int]) -> None:
    """Copy the rows of the words that both have. `numbers` are those of the new bank."""
    moves = {old: numbers[word] for old, word in enumerate(parent.words) if word in numbers}
    before, after = [*moves], [*moves.values()]
    word_bank.codes[after] = parent.codes[before]
    word_bank.roles[after] = parent.roles[before]
    word_bank.prior[after] = parent.prior[before]
    for old, new in moves.items():  # a kind that has left the list gives way to its own
        higher = (moves[kind] for kind in parent.kinds(old)[1:] if kind in moves)
        word_bank.parents[new] = next(higher, -1)


def _general_words(
    senses: Mapping[str, list[Sense]], word_bank: WordBank, wordnet: WordNet
) -> dict[str, str]:
    """What each name is a kind of, in the sense that the text tower gives it.

    WordNet's first "turtle" is a collar. We take the sense whose relatives are most like the word.
    """
    numbers, units = word_bank.numbers, word_bank.vectors / word_bank.lengths[:, None]

    def fit(word: str, sense: Sense) -> float:
        relatives = {name for kind in islice(wordnet.kinds(sense), 5) for name in kind.words}
        near = units[[numbers[name] for name in relatives - {word} if name in numbers]]
        alike = np.sort(near @ units[numbers[word]])[-3:].mean() if len(near) else 0
        return float(alike) - LATER * senses[word].index(sense)

    chosen = {word: max(meanings, key=partial(fit, word)) for word, meanings in senses.items()}

    def general_word(word: str) -> str:
        kinds = (kind for kind in wordnet.kinds(chosen[word]) if kind.name != word)
        meant = (kind.name for kind in kinds if chosen.get(kind.name) is kind or kind.is_topmost)
        return next(meant, "")

    return {word: general_word(word) for word in chosen}


def _popularity(word_bank: WordBank, photos: np.ndarray) -> np.ndarray:
    """How many times more often than the average name each would be given to these photos, (n,).

    One that fits many training photos, yet is in none of their captions, is not what people say.
    """
    retriever = Retriever(word_bank, len(SPECIALS), 1)
    batches = torch.tensor(photos).split(512)
    shares = sum((retriever.logits(batch) + retriever.prior).softmax(1).sum(0) for batch in batches)
    return torch.as_tensor(shares).numpy() * word_bank.offered.sum() / len(photos)


def _space(embeddings: np.ndarray, width: int, mean_photo: np.ndarray) -> WordBank:
    """A bank with no words yet, whose axes are the embeddings' first principal ones."""
    mean = embeddings.mean(0)
    centred = embeddings - mean
    basis = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:width].astype(np.float16, order="C")
    # Room is left for words that a user may add, which can lie farther out.
    steps = 1.5 * np.abs(centred @ basis.T.astype("f")).max(0).clip(1e-3) / LEVELS
    none = np.zeros(0)
    return WordBank((), none, none, none, none, basis, steps, mean, mean_photo)
