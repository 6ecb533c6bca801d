"""What a user can demand of a caption."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product

from captioner.config import MAX_CHARACTERS, MAX_WORDS
from captioner.errors import UsageError, refuse
from captioner.words.language import UNKNOWN_LANGUAGE, Language
from captioner.words.splitting import fold, split_list, split_words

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
    style: str | None = None  # the model's first, if none is named
    neutral: bool = False
    language: Language = field(default=UNKNOWN_LANGUAGE, compare=False)  # the model's

    @classmethod
    def of(
        cls,
        prefix: str | None = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        min_words: int | None = None,
        max_words: int | None = None,
        style: str | None = None,
        neutral: bool = False,
        language: Language = UNKNOWN_LANGUAGE,
    ) -> "Steering":
        for name, number, least in (("min", min_words, 0), ("max", max_words, 1)):
            if number is not None and number not in range(least, MAX_WORDS + 1):
                raise UsageError(
                    f"{name}_words must be from {least} to {MAX_WORDS}, not {number!r}"
                )
        (start,) = _phrases("prefix", prefix, MAX_WORDS, listed=False) or [()]
        wanted = _phrases("include", include, MAX_INCLUDED)
        # The longest first, since one that is within the prefix or another phrase comes free.
        kept: list[Phrase] = []
        for phrase in sorted(wanted, key=len, reverse=True):
            if not any(within(phrase, other) for other in (start, *kept)):
                kept.append(phrase)
        banned = {
            (*map(fold, phrase[:-1]), form): " ".join(phrase)
            for phrase in _phrases("exclude", exclude, MAX_EXCLUDED)
            for form in sorted(language.forms(fold(phrase[-1])))
        }
        for phrase, (form, typed) in product((start, *kept), banned.items()):
            if within(form, phrase):
                raise UsageError(f"cannot both say {' '.join(phrase)!r} and exclude {typed!r}")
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
                (neutral and not language.gendered, "only an English caption can be made neutral"),
            ]
        )
        return cls(
            prefix=start,
            include=tuple(kept),
            exclude=tuple(banned),
            min_words=int(min_words or 0),
            max_words=max_words and int(most),
            style=style,
            neutral=bool(neutral),
            language=language,
        )

    @property
    def gendered(self) -> frozenset[str]:
        """The words that it leaves out for being so."""
        return self.language.gendered if self.neutral else frozenset()

    def manner(self) -> "Steering":
        """With no demand for particular words."""
        return Steering(style=self.style, neutral=self.neutral, language=self.language)

    def forbidden(self, discreet: bool) -> list[Phrase]:
        """What is excluded, and what a neutral or discreet caption lacks unless demanded."""
        unsaid = [
            *((word,) for word in self.gendered),
            *(self.language.guessing if discreet else ()),
        ]
        demanded = [phrase for phrase in (self.prefix, *self.include) if phrase]
        free = (phrase for phrase in unsaid if not any(within(phrase, other) for other in demanded))
        return [*self.exclude, *free]

    def expected(self, shares: Mapping[str, float], discreet: bool) -> dict[str, float]:
        """The words to expect of a photo, as the user corrects the model."""

        def allows(words: Phrase) -> bool:
            gendered = not self.gendered.isdisjoint(words)
            excluded = any(within(phrase, words) for phrase in self.exclude)
            return not (gendered or excluded or (discreet and self.language.guesses(words)))

        allowed = {text: share for text, share in shares.items() if allows((*text.split(),))}
        return allowed | {" ".join(phrase): 1.0 for phrase in self.include}


def _phrases(
    name: str, typed: str | Iterable[str] | None, limit: int, listed: bool = True
) -> list[Phrase]:
    """If they are `listed`, a comma starts another."""
    texts = [typed] if isinstance(typed, str) else [*(typed or ())]
    if not all(isinstance(text, str) and len(text) <= MAX_CHARACTERS for text in texts):
        raise UsageError(f"{name} takes text of up to {MAX_CHARACTERS:,} characters")
    if listed:
        texts = [part for text in texts for part in split_list(text) or [text]]
    phrases = {text: tuple(split_words(text)) for text in texts if text.strip()}
    if empty := [text for text, words in phrases.items() if not words]:
        raise UsageError(f"{name} {empty[0]!r} has no words")
    if (total := sum(map(len, phrases.values()))) > limit:
        raise UsageError(f"{name} may have {limit:,} words in all, not {total:,}")
    return [*phrases.values()]


def within(part: Phrase, whole: Phrase) -> bool:
    return f" {fold(' '.join(part))} " in f" {fold(' '.join(whole))} "
