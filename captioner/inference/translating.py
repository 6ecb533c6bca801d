"""`Translator`: a model that reads sentences, as a program uses it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from captioner.config import MAX_CHARACTERS, MAX_WORDS, SearchConfig
from captioner.errors import CaptionerError, UsageError
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.results import Translation
from captioner.inference.trained import Trained, ranked
from captioner.prefetch import in_batches, loaded_ahead
from captioner.search.result import Said, by_word, total
from captioner.words.language import Language
from captioner.words.tokenizers import Tokenized

if TYPE_CHECKING:
    from captioner.inference.forward import Pass
    from captioner.inference.on_torch import TorchModel

SENTENCES_AT_ONCE = 32
NOTHING = Translation([], [], [], np.zeros((0, 0), np.float32), 0.0, [])


class Translator(Trained):
    """A model trained with --source and --target. Get one from `Translator.load`."""

    @classmethod
    def load(cls, checkpoint: str | os.PathLike[str], *, device: str = "auto") -> "Translator":
        """Open a checkpoint file, or a run's folder."""
        from captioner.devices import choose_device
        from captioner.inference.on_torch import TorchModel

        chosen = choose_device(device)
        return cls(TorchModel.load(Checkpoint.load(checkpoint, task="translation"), chosen))

    def translate(
        self,
        text: str,
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        top: int = 1,
    ) -> Translation:
        """Translate one sentence. Options left out are the checkpoint's."""
        search = self._search(top, beam_size, length_penalty=length_penalty)
        return translations(self._torch, [self._read(text)], search, top)[0]

    def translate_many(
        self,
        texts: Iterable[str],
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        top: int = 1,
    ) -> Iterator[Translation | CaptionerError]:
        """One result per sentence, in order. One that is too long gives its error instead."""
        if isinstance(texts, str):
            raise UsageError("translate_many takes a list of sentences, not one")
        search = self._search(top, beam_size, length_penalty=length_penalty)
        work = partial(translations, self._torch, search=search, top=top)
        return in_batches(
            work, loaded_ahead(self._read, texts, SENTENCES_AT_ONCE), SENTENCES_AT_ONCE
        )

    def forward(self, sources: Sequence[str], texts: Sequence[str]) -> "Pass":
        """Lead the model through one translation of each source, and keep the gradients."""
        from captioner.inference.forward import forward

        followed, model = self._one_each(sources, texts), self._torch
        _, inputs = model.sources([self._given(source).words for source in sources])
        return forward(
            model.decoder, inputs.to(model.device), followed, model.config.search.location
        )

    def _read(self, text: str) -> list[str]:
        if (length := len(text)) > MAX_CHARACTERS:
            raise CaptionerError(f"{length:,} characters are past the limit of {MAX_CHARACTERS:,}")
        if len(words := self._model.tokenizer.split(text)) > MAX_WORDS:
            raise CaptionerError(f"{len(words)} words are past a sentence's limit of {MAX_WORDS}")
        return words


def translations(
    model: "TorchModel", sentences: Sequence[list[str]], search: SearchConfig, top: int = 1
) -> list[Translation]:
    """Of one batch of sentences' words. An empty sentence gives an empty translation."""
    if not any(sentences):
        return [NOTHING] * len(sentences)
    sources, inputs = model.sources([words for words in sentences if words])
    # A model without attention has nowhere to copy an unknown word from.
    written = model.write(inputs, search, top, unknown=model.decoder.design.attends)
    results = (
        ranked(_copying(translation(source, said, model.language)) for said in best)
        for source, best in zip(sources, written, strict=True)
    )
    return [next(results) if words else NOTHING for words in sentences]


def translation(source: Tokenized, said: Said, language: Language) -> Translation:
    hypothesis, text = said
    by_source_word = hypothesis._replace(maps=total(hypothesis.maps, source.spans, axis=1))
    return Translation(source.words, **by_word(by_source_word, text), _language=language)


def _copying(result: Translation) -> Translation:
    """Each unknown word gives way to the source word that it attends to most."""
    attended = [result.source[place] for place in result.attention.argmax(1)]
    choices = zip(result.words, attended, result.unknown, strict=True)
    return replace(result, words=[source if unknown else word for word, source, unknown in choices])
