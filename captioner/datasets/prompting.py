"""Training examples with their prompts. Some are rewritten to show what a user may ask for."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from captioner.datasets.batches import Example
from captioner.formats.checkpoint import Checkpoint
from captioner.model.retrieval import Retriever
from captioner.words.bank import WordBank
from captioner.words.language import Language
from captioner.words.prompts import Offer, Prompt, copied, manner
from captioner.words.tokenizers import UNKNOWN, Tokenizer

# The shares of examples that are neutral, that get proper names, and that are told of a word.
NEUTRAL, PROPER, WANTED = 0.1, 0.12, 0.06
STRANGE = 0.15  # of those words, the share that is shown as one which the bank lacks
HALF_HIDDEN = 150  # uses: a word with so many is hidden half of the time, and a rarer one more
NAMES = ("<name>", "<other>")  # no caption holds these

Captions = Sequence[Sequence[str]]  # an empty one is left out


def rewritings(
    captions: Captions, language: Language, neutral: bool, named: bool
) -> Iterator[list[str]]:
    """The words that a `Prompter` may bring into each caption, which the vocabulary needs too."""
    if not (neutral or named):
        return
    for words in captions:
        brought: set[str] = set()
        if neutral and language.gendered.intersection(words):
            brought.update(language.neutral(words))
        if named:
            brought.update(language.named(words, *NAMES) or ())
        if new := brought - {*words, *NAMES}:
            yield sorted(new)


@dataclass(frozen=True)
class Prompter:
    tokenizer: Tokenizer
    language: Language
    styles: int
    uses: np.ndarray  # (V,) of each token, in the captions of photos
    word_bank: WordBank | None = None
    retriever: Retriever | None = None  # if the model copies

    @classmethod
    def of(cls, model: Checkpoint, examples: Sequence[Example]) -> "Prompter | None":
        tokenizer, word_bank, names = model.tokenizer, model.word_bank, model.config.model.names
        if not (names or model.labels.styles):
            return None
        tokens = [token for example in examples for token in chain(*example.captions)]
        uses = np.bincount(np.array(tokens, int), minlength=len(tokenizer))
        retriever = Retriever(word_bank, len(tokenizer), names) if word_bank and names else None
        return cls(tokenizer, model.language, len(model.labels.styles), uses, word_bank, retriever)

    def __call__(
        self, examples: Sequence[Example], photos: Tensor | None, epoch: int
    ) -> tuple[list[Example], Prompt]:
        """`photos` are the examples' embeddings. The same batch always gets the same prompts."""
        rng = random.Random(str([epoch, *(example.item for example in examples)]))
        rows = np.stack([manner(self.styles, example.style) for example in examples])
        prompt = Prompt.plain(rows)
        if self.retriever:
            prompt = Prompt(rows, *(tensor.numpy() for tensor in self.retriever(photos)))
            prompt = prompt.widened(len(NAMES))
            self._hide(prompt, np.random.default_rng(rng.getrandbits(32)))
        changed = [self._rewritten(example, prompt, p, rng) for p, example in enumerate(examples)]
        return changed, prompt.map(torch.from_numpy)

    def _hide(self, prompt: Prompt, rng: np.random.Generator) -> None:
        """Whether or not the caption holds the word, or its being hidden would give it away."""
        assert self.retriever
        twins = self.retriever.twins.numpy()[prompt.names]
        # One draw for each token, as "glasses" may be found both by itself and as a plural.
        draws = np.take_along_axis(rng.random((len(twins), len(self.uses))), twins, 1)
        hidden = draws < 0.8 * HALF_HIDDEN / (HALF_HIDDEN + 0.6 * self.uses[twins])
        prompt.offers[hidden & (prompt.offers == Offer.FOUND)] = Offer.HIDDEN

    def _rewritten(self, example: Example, prompt: Prompt, p: int, rng: random.Random) -> Example:
        captions: Captions = example.words
        supplied: list[str] = []
        draw, free = rng.random(), not example.unusable  # a verdict holds only for its own words
        if free and self.styles and rng.random() < NEUTRAL:
            prompt.manner[p, 0], captions = 1, [*map(self.language.neutral, example.words)]
        if free and self.retriever and draw < PROPER + WANTED:
            give = self._with_names if draw < PROPER else self._with_word
            captions, supplied = give(captions, prompt, p, rng) or (captions, supplied)

        candidates = prompt.candidates(p, self.word_bank)
        candidates[len(candidates) - len(supplied) :] = supplied
        offers = prompt.offers[p].tolist()
        encoded = {
            i: copied(words, candidates, offers, self.tokenizer)
            for i, words in enumerate(captions)
            if words
        }
        # A rewritten caption's words may have moved, and so lose their targets.
        targets = [*example.targets] if captions is example.words else []
        if candidates:
            targets = [
                target._replace(time=encoded[target.caption].spans[target.time].start)
                for target in targets
            ]
        return example._replace(
            captions=[caption.framed for caption in encoded.values()],
            weights=[example.weights[i] for i in encoded],
            targets=targets,
        )

    def _with_names(
        self, captions: Captions, prompt: Prompt, p: int, rng: random.Random
    ) -> tuple[Captions, list[str]] | None:
        """The captions that have a place for as many names as the first, and the names."""
        named = [self.language.named(words, *NAMES) for words in captions]
        if not (first := next(filter(None, named), None)):
            return None
        names = [name for name in NAMES if name in first]
        for place in range(-len(names), 0):
            prompt.names[p, place], prompt.offers[p, place] = UNKNOWN, Offer.PROPER
        alike = [
            words if words and (NAMES[1] in words) == (len(names) > 1) else [] for words in named
        ]
        return alike, names

    def _with_word(
        self, captions: Captions, prompt: Prompt, p: int, rng: random.Random
    ) -> tuple[Captions, list[str]] | None:
        """The captions that hold a word of one of them once, and that word."""
        assert self.word_bank
        words = rng.choice(captions)
        entries = [*self.word_bank.entries(words)]
        texts = [" ".join(words[places.start : places.stop]) for places, _ in entries]
        things = self.word_bank.things(entries)
        odds = [
            (text not in self.language.function_words) + 3 * thing
            for text, thing in zip(texts, things, strict=True)
        ]
        if not any(odds):
            return None
        (text,) = rng.choices(texts, odds)
        kept = [
            caption if f" {' '.join(caption)} ".count(f" {text} ") == 1 else []
            for caption in captions
        ]
        if not any(kept):
            return None
        number = self.word_bank.number_of(text)
        prompt.give(p, -1, number, Offer.WANTED)
        if rng.random() < STRANGE and things[texts.index(text)]:
            prompt.names[p, -1] = UNKNOWN
        return kept, [text]
