"""`Captioner`: a photo is loaded, encoded, searched, grounded and returned."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from captioner.config import SearchConfig
from captioner.encoders.table import mask_side
from captioner.errors import CaptionerError, UnmetDemands, UsageError
from captioner.formats.paths import DEFAULT
from captioner.inference.grounding import Grounding
from captioner.inference.loading import load_model
from captioner.inference.model import Impression, Inputs, Model
from captioner.inference.quoting import quoted
from captioner.inference.recent import Later, Recent
from captioner.inference.results import Caption
from captioner.inference.trained import Trained, is_one, ranked
from captioner.inference.writing import SEARCHED, check_reader, load_page, read
from captioner.photos.loading import Source, describe, load_photo, load_pixels, load_region
from captioner.photos.regions import Box, as_region, cells_under, spread
from captioner.prefetch import ahead, in_batches, loaded_ahead
from captioner.search.result import Said, by_word
from captioner.search.steering import Steering
from captioner.words.template import Template
from captioner.words.tokenizers import Tokenized

if TYPE_CHECKING:
    from torch import Tensor

    from captioner.inference.forward import Pass


PHOTOS_AT_ONCE = 16
UNMET = "the model's words allow no caption that meets all these demands"


class _Photo(NamedTuple):
    image: Source
    region: Box | None
    pixels: np.ndarray
    kept: np.ndarray | None = None  # the patches of a region that is masked, and not cut out
    page: Image.Image | None = None  # a larger copy, if its writing is to be read
    features: np.ndarray | None = None  # if it has been encoded ahead of its batch


_Loaded = _Photo | CaptionerError


class Captioner(Trained):
    """A model that describes photos. Get one from `Captioner.load`."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._recent = Recent[Inputs]()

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

        The default is `best`. With `fast=True` the encoder does less work, in int8 on the CPU, and
        with `fast=False` it keeps its full precision. Otherwise it runs as it did in training.
        """
        name = checkpoint or DEFAULT
        return cls(load_model(name, device=device, encoder_weights=encoder_weights, fast=fast))

    @property
    def styles(self) -> list[str]:
        """The manners of writing that the model has learnt. The first is its default."""
        return [*self._model.checkpoint.labels.styles]

    def add_words(self, words: str | Iterable[str]) -> None:
        """Let the model name more things, with no training. `save` keeps them.

        A word may come with what it is a kind of, as in "Shiba Inu = dog".
        """
        from captioner.inference.added_words import with_words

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
        read_text: bool = False,
        template: str | None = None,
    ) -> Caption:
        """Describe a path, bytes, a PIL image, an array or a tensor.

        Search options left out are the checkpoint's. The caption starts with `prefix`, holds each
        word or phrase of `include`, and holds none of `exclude` in any form. A `region` is
        (x0, y0, x1, y1), in fractions of the upright photo. `style` is one of the model's `styles`,
        and a `neutral` caption has no gendered word. With `read_text` the result has `writing`,
        and the caption quotes what is prominent in it. A `template`, such as "ohwx, {caption}",
        puts literal text round the result's `text`.
        """
        frame = Template.of(template)
        search = self._search(top, beam_size, length_penalty=length_penalty, location=location)
        steering = Steering.of(
            prefix, include, exclude, min_words, max_words, style, neutral, self._model.language
        )
        load = self._loader(region, read_text)
        (result,) = self._describe([load(image)], search, top, steering)
        if isinstance(result, CaptionerError):
            raise result
        return result.templated(frame)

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
        read_text: bool = False,
        template: str | None = None,
    ) -> Iterator[Caption | CaptionerError]:
        """One result per image, in order, as they are ready. A bad file gives its error instead."""
        if is_one(images):
            raise UsageError(f"{describe(images)}: caption_many takes a list of images, not one")
        search = self._search(top, beam_size, length_penalty=length_penalty, location=location)
        steering = Steering.of(
            prefix, include, exclude, min_words, max_words, style, neutral, self._model.language
        )
        self._model.style(style)  # a wrong one is refused at once
        work = partial(self._describe, search=search, top=top, steering=steering)
        frame = Template.of(template)
        photos = loaded_ahead(self._loader(region, read_text), images, PHOTOS_AT_ONCE)
        return (
            result if isinstance(result, CaptionerError) else result.templated(frame)
            for result in in_batches(work, self._encoded_ahead(photos), PHOTOS_AT_ONCE)
        )

    def explain(
        self,
        image: Source,
        text: str,
        *,
        location: str | None = None,
        style: str | None = None,
        neutral: bool = False,
        template: str | None = None,
    ) -> Caption:
        """Show where the model looks for each word of the caption that you give."""
        frame = Template.of(template)
        words, search = self._given(text).words, self._search(1, None, location=location)
        steering = Steering.of(style=style, neutral=neutral, language=self._model.language)
        photo = self._load(image)
        features = self._encode([photo])
        said = self._model.follow(features, words, search.location, steering)
        (impression,) = self._model.impressions(features)
        return self._result(photo, features, [said], steering, impression, text).templated(frame)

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
        from captioner.inference.forward import differentiable, forward

        followed, search = self._one_each(images, texts), self._search(1, None, location=location)
        model, pixels = self._torch, [self._load(image).pixels for image in images]
        assert model.encoder
        features = model.encoder.exact(
            differentiable(images, pixels, model.encoder.config.resize)
        ).to(model.device)
        return forward(model.decoder, features, followed, search.location)

    def _loader(
        self, region: Sequence[float] | str | None, read_text: bool
    ) -> Callable[[Source], _Photo]:
        if read_text:
            check_reader()
        part = None if region is None else as_region(region)
        return partial(self._load_with_page if read_text else self._load, region=part)

    def _load_with_page(self, image: Source, region: Box | None) -> _Photo:
        """A file is decoded twice, so that the model sees the same pixels as with no reading."""
        is_pipe = isinstance(image, str | os.PathLike) and not os.path.isfile(image)
        source = load_photo(image, SEARCHED) if is_pipe else image
        return self._load(source, region)._replace(image=image, page=load_page(source, region))

    def _load(self, image: Source, region: Box | None = None) -> _Photo:
        encoder = self._model.config.encoder
        if not region:
            return _Photo(image, None, load_pixels(image, encoder.size, encoder.resize))
        side = mask_side(encoder)
        pixels, masked = load_region(image, encoder.size, region, side > 0, encoder.resize)
        return _Photo(image, region, pixels, cells_under(region, side) if masked else None)

    def _encoded_ahead(self, photos: Iterator[_Loaded]) -> Iterator[_Loaded]:
        """A lone photo is left as it is, so that all the threads can encode it."""
        first = [*islice(photos, 2)]
        if len(first) < 2 or not (lookahead := self._model.lookahead()):
            yield from chain(first, photos)
            return
        encode, threads = lookahead

        def encoded(photo: _Loaded) -> _Loaded:
            if isinstance(photo, CaptionerError):
                return photo
            return photo._replace(features=encode(photo.pixels, photo.kept))

        yield from ahead(encoded, chain(first, photos), PHOTOS_AT_ONCE, threads)

    def _encode(self, photos: Sequence[_Photo]) -> Inputs:
        """Of photos that are all masked alike, or not at all."""
        if encoded := [photo.features for photo in photos if photo.features is not None]:
            return np.concatenate(encoded)
        kept = [] if photos[0].kept is None else [photos[0].kept]
        return self._model.encode(np.stack([photo.pixels for photo in photos]), *kept)

    def _describe(
        self,
        photos: list[_Photo],
        search: SearchConfig,
        top: int,
        steering: Steering,
    ) -> list[Caption | CaptionerError]:
        """The photos are loaded. Each result's grounding waits until it is asked for."""
        runs = [[*run] for _, run in groupby(photos, lambda photo: photo.kept is None)]
        if len(runs) > 1:  # masked photos and whole ones cannot be encoded together
            return [result for run in runs for result in self._describe(run, search, top, steering)]
        features = self._encode(photos)
        written = self._model.write(features, search, top, steering)
        impressions = self._model.impressions(features)
        return [
            self._result(photo, features[[p]], written[p], steering, impressions[p])
            if written[p]
            else UnmetDemands(f"{describe(photo.image)}: {UNMET}")
            for p, photo in enumerate(photos)
        ]

    def _result(
        self,
        photo: _Photo,
        features: Inputs,
        best: Sequence[Said],
        steering: Steering,
        impression: Impression,
        typed: str | None = None,
    ) -> Caption:
        image, region, model = photo.image, photo.region, self._model
        expected = steering.expected(impression.shares, model.config.search.discreet)
        recall = self._recent.keep(features, lambda: self._encode([self._load(image, region)]))
        writing = read(photo.page) if photo.page else None

        def items(text: Tokenized) -> list[Tokenized]:
            """Taken whole, "cup, spoon" would be one thing, as "cup holder" is."""
            return text.items(typed) if typed else [text]

        def ground(said: Said) -> Grounding:
            parts = items(said.text)
            found = model.ground_one(recall(), parts, [said.hypothesis.maps] * len(parts))
            grounding = Grounding.joined(found)
            return grounding.within(region) if region else grounding

        def things(text: Tokenized) -> list[str] | None:
            named = [model.things(item.words) for item in items(text)]
            return None if None in named else [name for names in named for name in names or ()]

        def caption(said: Said) -> Caption:
            hypothesis, text = said
            if region:
                hypothesis = hypothesis._replace(maps=spread(hypothesis.maps, region))
            described = Caption(
                image,
                **by_word(hypothesis, text),
                region=region,
                kind=impression.kind,
                _language=model.language,
                _expected=expected,
                _things=things(text),
                _ground=Later(partial(ground, said)),
            )
            return described if writing is None else quoted(described, writing, steering)

        return ranked(map(caption, best))
