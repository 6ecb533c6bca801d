"""`Translator`: the same decoder, attending to a sentence."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from captioner.checkpoint import Checkpoint
from captioner.config import MAX_CHARACTERS, MAX_WORDS, SearchConfig
from captioner.data.loading import streamed
from captioner.data.sentences import split_tokens
from captioner.data.sources import Sources
from captioner.data.text import END, START, UNKNOWN, fold
from captioner.errors import CaptionerError, UsageError
from captioner.model.devices import choose_device
from captioner.model.search import Hypothesis, beam_search, follow
from captioner.result import Translation

BATCH = 32  # sentences
NOTHING = Translation([], [], [], np.zeros((0, 0), np.float32), 0.0, [])


class Translator:
    """A model trained with --source and --target. Get one from `Translator.load`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._model = checkpoint

    @classmethod
    def load(cls, checkpoint: str | os.PathLike[str], *, device: str = "auto") -> "Translator":
        """Open a checkpoint file, or a run's folder."""
        chosen = choose_device(device)
        saved = Checkpoint.load(checkpoint, task="translation")
        saved.decoder.to(chosen)
        return cls(saved)

    def translate(
        self,
        text: str,
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        top: int = 1,
    ) -> Translation:
        """Translate one sentence. Options left out are the checkpoint's."""
        search = self._model.config.searching(top, beam_size, length_penalty=length_penalty)
        return translate(self._model, [checked_tokens(text)], search, top)[0]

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
        search = self._model.config.searching(top, beam_size, length_penalty=length_penalty)
        work = partial(translate, self._model, search=search, top=top)
        return streamed(texts, checked_tokens, work, BATCH)


def checked_tokens(text: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        raise CaptionerError(f"{len(text):,} characters are past the limit of {MAX_CHARACTERS:,}")
    if len(tokens := split_tokens(text)) > MAX_WORDS:
        raise CaptionerError(f"{len(tokens)} words are past a sentence's limit of {MAX_WORDS}")
    return tokens


def translate(
    model: Checkpoint, sentences: Sequence[list[str]], search: SearchConfig, top: int = 1
) -> list[Translation]:
    """One batch of tokenised sentences. An empty one gives an empty translation."""
    if not any(sentences):
        return [NOTHING] * len(sentences)
    inputs = _inputs(model, [tokens for tokens in sentences if tokens])
    # A model without attention has nowhere to copy an unknown word from.
    banned = [] if model.decoder.design.attends else [UNKNOWN]
    found = iter(
        beam_search(model.decoder, inputs, search, start=START, end=END, banned=banned, top=top)
    )

    def ranked(source: list[str]) -> Translation:
        best, *others = (_result(model, source, hypothesis) for hypothesis in next(found))
        return replace(best, alternatives=others)

    return [ranked(source) if source else NOTHING for source in sentences]


def align(model: Checkpoint, source: list[str], target: list[str]) -> Translation:
    """Where the model looks for each word of a given translation."""
    tokens = [START, *model.vocabulary.encode(map(fold, target)), END]
    followed = follow(model.decoder, _inputs(model, [source]), tokens, "likeliest")
    return replace(_result(model, source, followed), words=target)


def _inputs(model: Checkpoint, sentences: Sequence[list[str]]) -> Tensor:
    sources = Sources([model.source_vocabulary.encode(map(fold, s)) for s in sentences])
    return sources.batch(range(len(sources))).to(model.device)


def _result(model: Checkpoint, source: list[str], found: Hypothesis) -> Translation:
    attention = found.weights[:, : len(source)].numpy()
    unknown = [word == UNKNOWN for word in found.words]
    words = zip(model.vocabulary.decode(found.words), unknown, attention.argmax(1), strict=True)
    return Translation(
        source=source,
        words=[source[place] if copied else word for word, copied, place in words],
        probabilities=found.word_log_probs.exp().tolist(),
        attention=attention,
        log_prob=found.log_prob,
        unknown=unknown,
        gates=found.gates.tolist() if model.decoder.gate else [],
    )
