"""What a user can demand of a caption, and the filters that meet those demands."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np

from captioner.config import MAX_CHARACTERS, MAX_WORDS, SearchConfig
from captioner.decoding.constraints import Required
from captioner.decoding.filters import (
    After,
    Ban,
    Filter,
    Force,
    MinLength,
    Suppress,
    standard_filters,
)
from captioner.decoding.new_words import OnlyInPhrase, WithNewWords
from captioner.decoding.search import Hypothesis, Stepper, beam_search
from captioner.errors import UsageError, refuse
from captioner.text.english import BEFORE_A_NAME, forms, nouns
from captioner.text.tokenizers import UNKNOWN, Tokenized, Tokenizer
from captioner.text.words import fold, split_words

MAX_INCLUDED = 16  # words in all: each adds a bank of beams
MAX_EXCLUDED = 1000  # words in all

Phrase = tuple[str, ...]


@dataclass(frozen=True)
class Steering:
    """The demands as words. `Steering.of` checks them, and needs no model."""

    prefix: Phrase = ()
    include: tuple[Phrase, ...] = ()
    exclude: tuple[Phrase, ...] = ()  # folded, and in every form
    min_words: int = 0
    max_words: int | None = None

    @classmethod
    def of(
        cls,
        prefix: str | None = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        min_words: int | None = None,
        max_words: int | None = None,
    ) -> "Steering":
        for name, number, least in (("min", min_words, 0), ("max", max_words, 1)):
            if number is not None and number not in range(least, MAX_WORDS + 1):
                raise UsageError(
                    f"{name}_words must be from {least} to {MAX_WORDS}, not {number!r}"
                )
        (start,) = _phrases("prefix", prefix, MAX_WORDS) or [()]
        wanted = _phrases("include", include, MAX_INCLUDED)
        # The longest first, since one that is within the prefix or another phrase comes free.
        kept: list[Phrase] = []
        for phrase in sorted(wanted, key=len, reverse=True):
            if not any(_within(phrase, other) for other in (start, *kept)):
                kept.append(phrase)
        banned = {
            (*map(fold, phrase[:-1]), form): " ".join(phrase)
            for phrase in _phrases("exclude", exclude, MAX_EXCLUDED)
            for form in sorted(forms(fold(phrase[-1])))
        }
        for own, (form, typed) in product((start, *kept), banned.items()):
            if _within(form, own):
                raise UsageError(f"cannot both say {' '.join(own)!r} and exclude {typed!r}")
        needed, most = sum(map(len, (start, *kept))), max_words or MAX_WORDS
        refuse(
            [
                (
                    needed > most,
                    f"the prefix and included words are {needed}, but the most allowed is {most}",
                ),
                (
                    (min_words or 0) > most,
                    f"a caption cannot have at least {min_words} words and at most {most}",
                ),
            ]
        )
        return cls(start, tuple(kept), tuple(banned), int(min_words or 0), max_words and int(most))

    def allows(self, words: Sequence[str]) -> bool:
        """Whether a finished caption meets the demands."""
        own = tuple(words)
        return (
            own[: len(self.prefix)] == self.prefix
            and all(_within(phrase, own) for phrase in self.include)
            and not any(_within(phrase, own) for phrase in self.exclude)
            and self.min_words <= len(own) <= (self.max_words or len(own))
        )

    def expected(self, shares: Mapping[str, float]) -> dict[str, float]:
        """The words to expect of a photo, as the user corrects the model."""
        allowed = {word: share for word, share in shares.items() if (word,) not in self.exclude}
        return allowed | {" ".join(phrase): 1.0 for phrase in self.include}


def _phrases(name: str, given: str | Iterable[str] | None, limit: int) -> list[Phrase]:
    texts = [given] if isinstance(given, str) else [*(given or ())]
    if not all(isinstance(text, str) and len(text) <= MAX_CHARACTERS for text in texts):
        raise UsageError(f"{name} takes text of up to {MAX_CHARACTERS:,} characters")
    phrases = {text: tuple(split_words(text)) for text in texts if text.strip()}
    if empty := [text for text, words in phrases.items() if not words]:
        raise UsageError(f"{name} {empty[0]!r} has no words")
    if (total := sum(map(len, phrases.values()))) > limit:
        raise UsageError(f"{name} may have {limit:,} words in all, not {total:,}")
    return [*phrases.values()]


def _within(part: Phrase, whole: Phrase) -> bool:
    return f" {fold(' '.join(part))} " in f" {fold(' '.join(whole))} "


class Steerer:
    """The demands in one model's tokens. A word that it lacks is one of the `new` tokens."""

    def __init__(self, steering: Steering, tokenizer: Tokenizer) -> None:
        self.steering, self.tokenizer, numbers = steering, tokenizer, count(len(tokenizer))

        def numbered(words: Phrase) -> Tokenized:
            text = tokenizer.encode(words)
            return text._replace(tokens=[next(numbers) if t == UNKNOWN else t for t in text.tokens])

        self.prefix, *self.phrases = map(numbered, (steering.prefix, *steering.include))
        self.new = range(len(tokenizer), next(numbers))
        excluded = (tokenizer.encode(words).tokens for words in steering.exclude)
        self.excluded = [tokens for tokens in excluded if UNKNOWN not in tokens]

    def search(
        self,
        stepper: Stepper,
        config: SearchConfig,
        top: int,
        filters: Sequence[Filter] = (),
        merits: np.ndarray | None = None,
    ) -> list[list[Hypothesis]]:
        steering, start, known = self.steering, self.prefix.tokens, len(self.tokenizer)
        required = Required([phrase.tokens for phrase in self.phrases])
        free = [*standard_filters(config, self.tokenizer), *filters]
        free.append(MinLength(steering.min_words))
        free += [Ban(self.excluded), Suppress([token for token in start if token >= known])]
        needed = len(start) + required.last_bank
        tight = (steering.max_words or math.inf) < needed + len(self.phrases)
        links = {*self.tokenizer.encode(BEFORE_A_NAME).tokens} - {UNKNOWN}
        for words, tokens, _ in self.phrases:
            if max(tokens) >= known:
                # It may follow the prefix too, and a tight limit may leave no room for a link.
                is_name = words[0][0].isupper() and links and not tight
                after = [*links, *start[-1:]] if is_name else None
                free.append(OnlyInPhrase(tokens, self.new, after))
        if self.new:
            heads = [text.tokens[-1] for text in (self.prefix, *self.phrases) if text.tokens]
            stand_ins = self.tokenizer.encode(nouns(self.tokenizer.vocabulary)).tokens
            stepper = WithNewWords(stepper, self.new, [t for t in heads if t >= known], stand_ins)
        # The model's own limit leaves room for what is demanded. One more step takes the end token.
        roomy = config.max_words + max(needed, steering.min_words)
        config = replace(config, max_words=steering.max_words + 1 if steering.max_words else roomy)
        rules: list[Filter] = [Force(start), After(len(start), free)]
        return beam_search(stepper, config, rules, top, required, bool(steering.max_words), merits)

    def decode(self, tokens: Sequence[int]) -> Tokenized:
        """With the user's words as the user wrote them."""
        text = self.tokenizer.decode([UNKNOWN if token in self.new else token for token in tokens])
        for words, own, _ in (self.prefix, *self.phrases):
            places = (
                i for i, s in enumerate(text.spans) if [*tokens[s.start :]][: len(own)] == own
            )
            first = next(places, 0)
            text.words[first : first + len(words)] = words
        return text
