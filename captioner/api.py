"""`Captioner`: the public interface."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from captioner.checkpoint import Checkpoint
from captioner.config import MAX_CHARACTERS, MAX_WORDS, SearchConfig
from captioner.data.images import Source, describe, load_pixels
from captioner.data.loading import streamed
from captioner.data.text import END, START, UNKNOWN, fold, split_words
from captioner.errors import CaptionerError, UsageError
from captioner.model.devices import choose_device
from captioner.model.encoder import Encoder
from captioner.model.fast import FastEncoder
from captioner.model.search import Hypothesis, beam_search, follow
from captioner.result import Caption

BATCH = 16  # photos


class Captioner:
    """A trained model. Get one from `Captioner.load`."""

    def __init__(
        self, checkpoint: Checkpoint, encoder: Encoder | FastEncoder, device: torch.device
    ) -> None:
        self._config = checkpoint.config
        self._vocabulary = checkpoint.vocabulary
        self._decoder = checkpoint.decoder.to(device)
        self._encoder = encoder.to(device) if isinstance(encoder, Encoder) else encoder
        self._device = device

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike[str] = "soft",
        *,
        device: str = "auto",
        encoder_weights: str | os.PathLike[str] | None = None,
        fast: bool = False,
    ) -> "Captioner":
        """Open a bundled model by name, a checkpoint file, or a run's folder.

        `fast` runs the encoder on the CPU in int8, which changes some captions.
        """
        chosen = choose_device(device)
        saved = Checkpoint.load(checkpoint, task="captioning")
        encoder = saved.load_encoder(encoder_weights)
        return cls(saved, FastEncoder(encoder) if fast else encoder, chosen)

    def caption(
        self,
        image: Source,
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        location: str | None = None,
        top: int = 1,
    ) -> Caption:
        """Describe a path, bytes or a PIL image. Options left out are the checkpoint's."""
        search = self._config.searching(
            top, beam_size, length_penalty=length_penalty, location=location
        )
        return self._describe([self._read(image)], search, top)[0]

    def caption_many(
        self,
        images: Iterable[Source],
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        location: str | None = None,
        top: int = 1,
    ) -> Iterator[Caption | CaptionerError]:
        """One result per image, in order, as they are ready. A bad file gives its error instead."""
        if isinstance(images, str | bytes | os.PathLike):
            raise UsageError(f"{describe(images)}: caption_many takes a list of images, not one")
        search = self._config.searching(
            top, beam_size, length_penalty=length_penalty, location=location
        )
        return streamed(images, self._read, partial(self._describe, search=search, top=top), BATCH)

    def explain(self, image: Source, text: str, *, location: str | None = None) -> Caption:
        """Show where the model looks for each word of the caption that you give."""
        if len(text) > MAX_CHARACTERS:
            raise UsageError(f"a caption may have {MAX_CHARACTERS:,} characters, not {len(text):,}")
        words = split_words(text)
        if not 1 <= len(words) <= MAX_WORDS:
            raise UsageError(f"a caption must have 1 to {MAX_WORDS} words, not {len(words)}")
        ids = self._vocabulary.encode(map(fold, words))
        features = self._encode([self._pixels(image)])
        location = self._config.searching(location=location).location
        followed = follow(self._decoder, features, [START, *ids, END], location)
        return replace(self._result(image, followed), words=words)

    def _read(self, image: Source) -> tuple[Source, np.ndarray]:
        return image, self._pixels(image)

    def _pixels(self, image: Source) -> np.ndarray:
        return load_pixels(image, self._config.encoder.size)

    def _encode(self, pixels: Sequence[np.ndarray]) -> Tensor:
        return self._encoder(torch.from_numpy(np.stack(pixels))).to(self._device).float()

    def _describe(
        self, photos: list[tuple[Source, np.ndarray]], search: SearchConfig, top: int
    ) -> list[Caption]:
        images, pixels = zip(*photos, strict=True)
        found = beam_search(
            self._decoder,
            self._encode(pixels),
            search,
            start=START,
            end=END,
            banned=[UNKNOWN],
            top=top,
        )
        results = []
        for image, hypotheses in zip(images, found, strict=True):
            best, *others = (self._result(image, hypothesis) for hypothesis in hypotheses)
            results.append(replace(best, alternatives=others))
        return results

    def _result(self, image: Source, hypothesis: Hypothesis) -> Caption:
        side = math.isqrt(hypothesis.weights.shape[1])
        return Caption(
            image=image,
            words=self._vocabulary.decode(hypothesis.words),
            probabilities=hypothesis.word_log_probs.exp().tolist(),
            attention=hypothesis.weights.view(-1, side, side).numpy(),
            log_prob=hypothesis.log_prob,
            unknown=[word == UNKNOWN for word in hypothesis.words],
            gates=hypothesis.gates.tolist() if self._decoder.gate else [],
        )
