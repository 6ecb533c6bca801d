"""A user's demands in one model's tokens, and the filters that meet them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from captioner.config import SearchConfig
from captioner.search.beam import Hypothesis, Stepper, beam_search
from captioner.search.constraints import Required
from captioner.search.filters import (
    After,
    Filter,
    Force,
    MinLength,
    Offered,
    Once,
    Suppress,
    ban,
    standard_filters,
)
from captioner.search.new_words import OnlyInPhrase, WithNewWords
from captioner.search.steering import Phrase, Steering
from captioner.words.bank import WordBank
from captioner.words.prompts import Offer, Prompt
from captioner.words.splitting import fold
from captioner.words.tokenizers import UNKNOWN, Tokenized, Tokenizer


class Steerer:
    """For a model that cannot copy. A word that it lacks is one of the `new` tokens."""

    def __init__(self, steering: Steering, tokenizer: Tokenizer, prompt: Prompt) -> None:
        self.steering, self.tokenizer, self.prompt = steering, tokenizer, prompt
        self.language = steering.language
        self.prefix, *self.phrases = self._demands()

    def _demands(self) -> list[Tokenized]:
        numbers = count(len(self.tokenizer))
        texts = [*map(self.tokenizer.encode, (self.steering.prefix, *self.steering.include))]
        for text in texts:
            text.tokens[:] = [next(numbers) if token == UNKNOWN else token for token in text.tokens]
        self.new = range(len(self.tokenizer), next(numbers))
        return texts

    def search(
        self, stepper: Stepper, config: SearchConfig, top: int, filters: Sequence[Filter] = ()
    ) -> list[list[Hypothesis]]:
        steering, start = self.steering, self.prefix.tokens
        required = Required([phrase.tokens for phrase in self.phrases])
        needed = len(start) + required.last_bank
        spare = sum(len(text.words) - len(text.tokens) for text in (self.prefix, *self.phrases))
        least, most = steering.min_words - spare, steering.max_words and steering.max_words - spare
        free: list[Filter] = [*standard_filters(config, self.tokenizer), *filters, MinLength(least)]
        free.append(ban(tuple(steering.forbidden(config.discreet)), self.tokenizer))
        stepper, on_new_words = self._with_new_words(stepper, (most or math.inf) - needed)
        # The model's own limit leaves room for what is demanded. One more step takes the end token.
        config = replace(
            config, max_words=most + 1 if most else config.max_words + max(needed, least)
        )
        rules: list[Filter] = [Force(start), After(len(start), [*free, *on_new_words])]
        return beam_search(stepper, config, rules, top, required, bool(most))

    def _with_new_words(self, stepper: Stepper, room: float) -> tuple[Stepper, list[Filter]]:
        """`room` is the number of tokens that the caption may have beside those demanded."""
        start, known = self.prefix.tokens, len(self.tokenizer)
        filters: list[Filter] = [Suppress([token for token in start if token >= known])]
        links = {*self.tokenizer.encode(self.language.before_a_name).tokens} - {UNKNOWN}
        for words, tokens, _ in self.phrases:
            if max(tokens) >= known:
                # It may follow the prefix too, and a tight limit may leave no room for a link.
                is_name = words[0][0].isupper() and links and room >= len(self.phrases)
                after = [*links, *start[-1:]] if is_name else None
                filters.append(OnlyInPhrase(tokens, self.new, after))
        if self.new:
            heads = [text.tokens[-1] for text in (self.prefix, *self.phrases) if text.tokens]
            stand_ins = self.tokenizer.encode(self.language.nouns(self.tokenizer.vocabulary)).tokens
            stepper = WithNewWords(stepper, self.new, [t for t in heads if t >= known], stand_ins)
        return stepper, filters

    def decode(self, tokens: Sequence[int], photo: int = 0) -> Tokenized:
        """With the user's words as the user wrote them."""
        text = self._spelt(tokens, photo)
        for words, demanded, _ in (self.prefix, *self.phrases):
            runs = [[*tokens[span.start :]][: len(demanded)] for span in text.spans]
            first = runs.index(demanded) if demanded in runs else 0
            text.words[first : first + len(words)] = words
        return text

    def _spelt(self, tokens: Sequence[int], photo: int) -> Tokenized:
        return self.tokenizer.decode([UNKNOWN if token in self.new else token for token in tokens])


class CopyingSteerer(Steerer):
    """For a model that copies. A user's word is one more candidate, whose place it has learnt."""

    def __init__(
        self, steering: Steering, tokenizer: Tokenizer, prompt: Prompt, word_bank: WordBank
    ) -> None:
        self.word_bank = word_bank
        self.typed: dict[int, Phrase] = {}  # the user's words, by their token
        super().__init__(steering, tokenizer, prompt)
        self.texts = [self.prompt.candidates(p, word_bank) for p in range(len(prompt.names))]
        # A name would get round the filters, which see only its token.
        ruled = [*steering.exclude, *steering.include]
        unwanted = {fold(phrase[-1]) for phrase in ruled} | steering.gendered
        for p, texts in enumerate(self.texts):
            for place, words in enumerate(fold(text).split() for text in texts):
                clashes = not unwanted.isdisjoint(words) or (steering.max_words and len(words) > 1)
                if clashes and self.prompt.offers[p, place] == Offer.FOUND:
                    self.prompt.offers[p, place] = Offer.NONE

    def _demands(self) -> list[Tokenized]:
        prefix = self.tokenizer.encode(self.steering.prefix)
        for place, word in enumerate(prefix.words):
            # The first of several words has its capital from the sentence.
            plain = fold(word) in self.language.function_words or (
                place == 0 and len(prefix.words) > 1
            )
            if prefix.tokens[place] == UNKNOWN or (word[0].isupper() and not plain):
                prefix.tokens[place] = self._give((word,))
        texts = [prefix]
        for words in self.steering.include:
            text = self.tokenizer.encode(words)
            folded = fold(" ".join(words))
            in_bank = self.word_bank.number_of(folded) != UNKNOWN
            names_a_thing = in_bank and folded not in self.language.function_words
            if UNKNOWN in text.tokens or _is_name(words) or names_a_thing:
                text = Tokenized([*words], [self._give(words)], [range(1)] * len(words))
            texts.append(text)
        return texts

    def _give(self, words: Phrase) -> int:
        self.prompt = self.prompt.widened(1)
        if _is_name(words):
            number, offer = UNKNOWN, Offer.PROPER
        else:  # a phrase that the bank lacks goes by its last word
            numbers = (
                self.word_bank.number_of(fold(" ".join(form))) for form in (words, words[-1:])
            )
            number, offer = next((n for n in numbers if n != UNKNOWN), UNKNOWN), Offer.WANTED
        self.prompt.give(slice(None), -1, number, offer)
        self.typed[token := len(self.tokenizer) + self.prompt.names.shape[1] - 1] = words
        return token

    def _with_new_words(self, stepper: Stepper, room: float) -> tuple[Stepper, list[Filter]]:
        known, found = len(self.tokenizer), (self.prompt.names.shape[1] - len(self.typed)) // 2
        return stepper, [Offered(known, self.prompt.offers), Once(known, found)]

    def _spelt(self, tokens: Sequence[int], photo: int) -> Tokenized:
        entries, text = [*self.tokenizer.vocabulary, *self.texts[photo]], Tokenized([], [], [])
        for time, token in enumerate(tokens):
            words = self.typed.get(token) or entries[token].split()
            text.words.extend(words)
            text.spans.extend([range(time, time + 1)] * len(words))
            text.tokens.append(token if entries[token] else UNKNOWN)
        return text


def _is_name(words: Phrase) -> bool:
    return words[0][0].isupper() and words[-1][0].isupper()
