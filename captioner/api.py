"""`Captioner` and `Translator`: a trained model, as a program uses it.

torch is imported only where it is needed, since an engine captions without it.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from captioner.config import MAX_CHARACTERS, MAX_WORDS, SearchConfig
from captioner.data.images import Source, describe, load_pixels, load_region
from captioner.data.prefetch import streamed
from captioner.data.regions import Box, as_region, cells_under, spread
from captioner.decoding.names import Said
from captioner.decoding.search import Hypothesis
from captioner.decoding.steering import Steering
from captioner.decoding.words import Result, by_word, total
from captioner.encoders.table import mask_side
from captioner.errors import CaptionerError, EngineError, UnmetDemands, UsageError, refuse
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import DEFAULT, find_checkpoint, is_exported
from captioner.results import Caption, Translation
from captioner.runtime.engine import BRIEF, Engine, can_locate, is_fast, means_cpu
from captioner.runtime.grounding import Grounding
from captioner.runtime.recent import Later, Recent
from captioner.runtime.runner import Inputs, Runner
from captioner.text.tokenizers import Tokenized
from captioner.text.words import given_words

if TYPE_CHECKING:
    from torch import Tensor, nn

    from captioner.encoders.base import Encoder
    from captioner.runtime.forward import Pass
    from captioner.runtime.model import Model

log = logging.getLogger(__name__)

PHOTOS_AT_ONCE, SENTENCES_AT_ONCE = 16, 32
NOTHING = Translation([], [], [], np.zeros((0, 0), np.float32), 0.0, [])

R = TypeVar("R", bound=Result)


class _Photo(NamedTuple):
    image: Source
    region: Box | None
    pixels: np.ndarray
    kept: np.ndarray | None = None  # the patches of a region that is masked, and not cut out


class _Trained:
    def __init__(self, model: Runner) -> None:
        self._model = model

    @property
    def _torch(self) -> "Model":
        if isinstance(self._model, Engine):
            raise UsageError("an exported file can only caption; load the checkpoint")
        return cast("Model", self._model)

    @property
    def decoder(self) -> "nn.Module":
        """All the trained layers. The attention head is its `attention`."""
        return self._torch.decoder

    @property
    def vocabulary(self) -> list[str]:
        """The token that each logit stands for."""
        return [*self._model.tokenizer.vocabulary]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint with the decoder's weights as they now are."""
        self._torch.snapshot().save(Path(path))

    def _search(self, top: int, beam_size: int | None, **changes: Any) -> SearchConfig:
        return self._model.config.searching(top, beam_size, **changes)

    def _given(self, text: str) -> Tokenized:
        return self._model.read(given_words(text, self._model.tokenizer.split))

    def _one_each(self, inputs: Any, texts: Sequence[str]) -> list[Tokenized]:
        if isinstance(texts, str) or _is_one(inputs) or not 0 < len(inputs) == len(texts):
            raise UsageError("forward takes a list of inputs, and a list with one text for each")
        return [*map(self._given, texts)]


class Captioner(_Trained):
    """A model that describes photos. Get one from `Captioner.load`."""

    def __init__(self, model: Runner, encoder: "Encoder | None" = None, fast: bool = False) -> None:
        super().__init__(model)
        self._encoder, self._recent = encoder, Recent[Inputs]()
        self._encode: Callable[..., Inputs] = (
            self._torch.encoding(encoder, fast) if encoder else cast(Engine, model).encode
        )

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        encoder_weights: str | os.PathLike[str] | None = None,
        fast: bool | None = None,
    ) -> "Captioner":
        """Open a bundled model by name, a checkpoint, a run's folder, or an exported file.

        The default is `best`. `fast` runs the encoder on the CPU in int8. Unless it is given, a CPU
        does so for a model that was trained that way, as `best` was.
        """
        if checkpoint and is_exported(checkpoint):
            return quickest(find_checkpoint(checkpoint), None, None, device, encoder_weights, fast)

        from captioner.devices import choose_device
        from captioner.runtime.model import Model, load_encoder

        chosen = choose_device(device)
        saved = Checkpoint.load(checkpoint or DEFAULT, task="captioning")
        fast = is_fast(saved, fast, chosen.type == "cpu")
        return cls(Model.load(saved, chosen), load_encoder(saved, encoder_weights), fast)

    @property
    def styles(self) -> list[str]:
        """The manners of writing that the model has learnt. The first is its default."""
        return [*self._model.checkpoint.labels.styles]

    def add_words(self, words: str | Iterable[str]) -> None:
        """Let the model name more things, with no training. `save` keeps them.

        A word may come with what it is a kind of, as in "Shiba Inu = dog".
        """
        from captioner.runtime.added_words import with_words

        self._model = with_words(self._torch, [words] if isinstance(words, str) else [*words])

    def caption(
        self,
        image: Source,
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        location: str | None = None,
        top: int = 1,
        prefix: str | None = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        min_words: int | None = None,
        max_words: int | None = None,
        region: Sequence[float] | str | None = None,
        style: str | None = None,
        neutral: bool = False,
    ) -> Caption:
        """Describe a path, bytes, a PIL image, an array or a tensor.

        Search options left out are the checkpoint's. The caption starts with `prefix`, holds each
        word or phrase of `include`, and holds none of `exclude` in any form. A `region` is
        (x0, y0, x1, y1), in fractions of the upright photo. `style` is one of the model's `styles`,
        and a `neutral` caption has no gendered word.
        """
        search = self._search(top, beam_size, length_penalty=length_penalty, location=location)
        steering = Steering.of(prefix, include, exclude, min_words, max_words, style, neutral)
        part = None if region is None else as_region(region)
        (result,) = self._describe([self._read(image, part)], search, top, steering)
        if isinstance(result, CaptionerError):
            raise result
        return result

    def caption_many(
        self,
        images: Iterable[Source],
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        location: str | None = None,
        top: int = 1,
        prefix: str | None = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        min_words: int | None = None,
        max_words: int | None = None,
        region: Sequence[float] | str | None = None,
        style: str | None = None,
        neutral: bool = False,
    ) -> Iterator[Caption | CaptionerError]:
        """One result per image, in order, as they are ready. A bad file gives its error instead."""
        if _is_one(images):
            raise UsageError(f"{describe(images)}: caption_many takes a list of images, not one")
        search = self._search(top, beam_size, length_penalty=length_penalty, location=location)
        steering = Steering.of(prefix, include, exclude, min_words, max_words, style, neutral)
        self._model.style(style)  # a wrong one is refused at once
        work = partial(self._describe, search=search, top=top, steering=steering)
        read = partial(self._read, region=None if region is None else as_region(region))
        return streamed(images, read, work, PHOTOS_AT_ONCE)

    def explain(
        self,
        image: Source,
        text: str,
        *,
        location: str | None = None,
        style: str | None = None,
        neutral: bool = False,
    ) -> Caption:
        """Show where the model looks for each word of the caption that you give."""
        words, search = self._given(text).words, self._search(1, None, location=location)
        photo, steering = self._read(image), Steering(style=style, neutral=neutral)
        features = self._features([photo])
        found = self._model.follow(features, words, search.location, steering)
        return self._result(photo, features, [found], steering, *self._model.impressions(features))

    def forward(
        self,
        images: "Sequence[Source] | Tensor",
        texts: Sequence[str],
        *,
        location: str | None = None,
    ) -> "Pass":
        """Lead the model through one caption for each image, and keep the gradients.

        They reach the decoder's weights, and any image that is a tensor with `requires_grad`.
        """
        from captioner.runtime.forward import differentiable, forward

        given, search = self._one_each(images, texts), self._search(1, None, location=location)
        model, pixels = self._torch, [self._read(image).pixels for image in images]
        assert self._encoder
        features = self._encoder.exact(
            differentiable(images, pixels, self._encoder.config.resize)
        ).to(model.device)
        return forward(model.decoder, features, given, search.location)

    def _read(self, image: Source, region: Box | None = None) -> _Photo:
        encoder = self._model.config.encoder
        if not region:
            return _Photo(image, None, load_pixels(image, encoder.size, encoder.resize))
        side = mask_side(encoder)
        pixels, masked = load_region(image, encoder.size, region, side > 0, encoder.resize)
        return _Photo(image, region, pixels, cells_under(region, side) if masked else None)

    def _features(self, photos: Sequence[_Photo]) -> Inputs:
        """Of photos that are all masked alike, or not at all."""
        kept = [] if photos[0].kept is None else [photos[0].kept]
        return self._encode(np.stack([photo.pixels for photo in photos]), *kept)

    def _describe(
        self,
        photos: list[_Photo],
        search: SearchConfig,
        top: int,
        steering: Steering,
    ) -> list[Caption | CaptionerError]:
        runs = [[*own] for _, own in groupby(photos, lambda photo: photo.kept is None)]
        if len(runs) > 1:
            return [one for own in runs for one in self._describe(own, search, top, steering)]
        features = self._features(photos)
        found = self._model.write(features, search, top, steering)
        results: list[Caption | CaptionerError] = []
        for p, impression in enumerate(self._model.impressions(features)):
            if found[p]:
                results.append(
                    self._result(photos[p], features[[p]], found[p], steering, impression)
                )
            else:
                unmet = "the model's words allow no caption that meets all these demands"
                results.append(UnmetDemands(f"{describe(photos[p].image)}: {unmet}"))
        return results

    def _result(
        self,
        photo: _Photo,
        features: Inputs,
        found: Sequence[Said],
        steering: Steering,
        impression: tuple[str | None, Mapping[str, float]],
    ) -> Caption:
        (image, region, *_), (kind, shares), model = photo, impression, self._model
        expected = steering.expected(shares, model.config.search.discreet)
        recall = self._recent.keep(features, lambda: self._features([self._read(image, region)]))

        def ground(said: Hypothesis, text: Tokenized) -> Grounding:
            (own,) = model.ground_one(recall(), [text], [said.maps])
            return own.within(region) if region else own

        def caption(said: Hypothesis, text: Tokenized) -> Caption:
            fields = by_word(
                said._replace(maps=spread(said.maps, region)) if region else said, text
            )
            later = Later(partial(ground, said, text))
            fields |= {"kind": kind, "_expected": expected, "_things": model.things(text.words)}
            return Caption(image, **fields, region=region, _ground=later)

        return _ranked(caption(*each) for each in found)


def quickest(
    path: Path,
    photos: int | None,
    location: str | None,
    device: str,
    encoder_weights: PathLike | None,
    fast: bool | None,
) -> Captioner:
    """For a job of so many photos: on its engine if it is to run on the CPU, and else on torch."""
    brief = photos is not None and photos <= BRIEF
    if is_exported(path):
        fixed = f"{path}: an exported file holds its encoder and runs on the CPU, so takes no"
        given = {"--fast": fast, "--encoder-weights": encoder_weights}
        given[f"--device {device}"] = device not in ("auto", "cpu")
        refuse([(value, f"{fixed} {flag}") for flag, value in given.items()])
        return Captioner(Engine.exported(path, brief))
    saved = Checkpoint.load(path, task="captioning")
    able = can_locate(saved, location or saved.config.search.location) and not encoder_weights
    on_cpu = means_cpu(device) or (device == "auto" and bool(fast))
    if able and photos is not None and on_cpu:
        try:
            return Captioner(Engine.cached(saved, is_fast(saved, fast, on_cpu), brief))
        except EngineError as error:
            log.debug("using torch: %s", error)
    return Captioner.load(path, device=device, encoder_weights=encoder_weights, fast=fast)


class Translator(_Trained):
    """A model trained with --source and --target. Get one from `Translator.load`."""

    @classmethod
    def load(cls, checkpoint: str | os.PathLike[str], *, device: str = "auto") -> "Translator":
        """Open a checkpoint file, or a run's folder."""
        from captioner.devices import choose_device
        from captioner.runtime.model import Model

        chosen = choose_device(device)
        return cls(Model.load(Checkpoint.load(checkpoint, task="translation"), chosen))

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
        return streamed(texts, self._read, work, SENTENCES_AT_ONCE)

    def forward(self, sources: Sequence[str], texts: Sequence[str]) -> "Pass":
        """Lead the model through one translation of each source, and keep the gradients."""
        from captioner.runtime.forward import forward

        given, model = self._one_each(sources, texts), self._torch
        _, inputs = model.sources([self._given(source).words for source in sources])
        return forward(model.decoder, inputs.to(model.device), given, model.config.search.location)

    def _read(self, text: str) -> list[str]:
        if (length := len(text)) > MAX_CHARACTERS:
            raise CaptionerError(f"{length:,} characters are past the limit of {MAX_CHARACTERS:,}")
        if len(words := self._model.tokenizer.split(text)) > MAX_WORDS:
            raise CaptionerError(f"{len(words)} words are past a sentence's limit of {MAX_WORDS}")
        return words


def translations(
    model: "Model", sentences: Sequence[list[str]], search: SearchConfig, top: int = 1
) -> list[Translation]:
    """Of one batch of sentences' words. An empty sentence gives an empty translation."""
    if not any(sentences):
        return [NOTHING] * len(sentences)
    sources, inputs = model.sources([words for words in sentences if words])
    # A model without attention has nowhere to copy an unknown word from.
    found = model.write(inputs, search, top, unknown=model.decoder.design.attends)
    results = (
        _ranked(_copying(translation(source, *each)) for each in own)
        for source, own in zip(sources, found, strict=True)
    )
    return [next(results) if words else NOTHING for words in sentences]


def translation(source: Tokenized, found: Hypothesis, text: Tokenized) -> Translation:
    by_source_word = found._replace(maps=total(found.maps, source.spans, axis=1))
    return Translation(source.words, **by_word(by_source_word, text))


def _copying(result: Translation) -> Translation:
    """Each unknown word gives way to the source word that it attends to most."""
    each = zip(result.words, result.unknown, result.attention.argmax(1), strict=True)
    return replace(result, words=[result.source[i] if new else word for word, new, i in each])


def _ranked(results: Iterable[R]) -> R:
    best, *others = results
    return replace(best, alternatives=[*others])


def _is_one(inputs: object) -> bool:
    """Rather than a list of them. A batch of photos as one array has four axes."""
    if hasattr(inputs, "ndim") and getattr(getattr(inputs, "dtype", 0), "kind", "f") in "biuf":
        return bool(inputs.ndim != 4)
    return isinstance(inputs, str | bytes | os.PathLike) or hasattr(inputs, "getpixel")
