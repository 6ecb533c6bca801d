"""Photos and their captions."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from captioner.config import Config
from captioner.data.batches import Example, Target
from captioner.data.boxes import Grounded, is_coco, matched, read_boxes
from captioner.data.checks import Finding, checked, examine, warn_of
from captioner.data.dataset import SPLITS, Dataset, Hints, Photo, split_by_name
from captioner.data.feature_cache import FeatureCache
from captioner.data.fetching import in_any_order, part_of
from captioner.data.inputs import CachedFeatures, InputSet, Pixels
from captioner.data.instances import read_instances
from captioner.data.prompting import Prompter, rewritings
from captioner.data.readers.layouts import read_datasets
from captioner.data.readers.texts import Scene, read_texts, share_out
from captioner.data.readers.verdicts import read_verdicts
from captioner.data.regions import Region
from captioner.data.stand_ins import make_stand_ins
from captioner.data.things import things_of
from captioner.encoders.base import Encoder
from captioner.encoders.table import make_encoder
from captioner.encoders.words import WordEncoder
from captioner.errors import CaptionerError
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint, Labels
from captioner.metrics.captions import Cider, Sentence
from captioner.model.memory import Features
from captioner.runtime.distributed import ALONE, World
from captioner.runtime.int8 import Int8Encoder
from captioner.runtime.model import load_encoder
from captioner.tasks.base import NO_EXTRAS, Corpus, Extras, Task, fingerprint
from captioner.tasks.labels import gathered
from captioner.tasks.photo_set import PhotoSet
from captioner.tasks.word_bank import Sources, make_lexicon
from captioner.text.people import guesses
from captioner.text.tokenizers import Tokenized, Tokenizer
from captioner.text.words import fold

log = logging.getLogger(__name__)

CAPTIONS_TOGETHER = 8  # of one photo, so that a photo with hundreds cannot swamp a batch
GLANCE = 256  # photos, which are enough to find their mean
LEAST_AGREEMENT = 0.05  # so that no caption is ignored


class Captioning(Task):
    unit, tokenizer = "photos", Tokenizer()

    def __init__(
        self, paths: Sequence[Path], hints: Hints, config: Config, styles: Sequence[str] = ()
    ) -> None:
        super().__init__(paths, hints, config)
        self.dataset = read_datasets(paths, hints, config.data.limit, styles)
        self.splits = [split for split in SPLITS if self.dataset.split(split)]

    def eval_set(self, split: str) -> PhotoSet:
        listed = self.dataset.split(split)
        usable = _usable(replace(self.dataset, photos=listed))
        if not usable.photos:
            raise self.error(f"no photo of the {split} split can be used")
        return PhotoSet(usable.photos, len({photo.path for photo in listed}) - usable.repeats)

    def corpus(
        self,
        parent: Checkpoint | None = None,
        device: torch.device | str = "cpu",
        world: World = ALONE,
        extras: Extras = NO_EXTRAS,
    ) -> Corpus:
        config, (train, val) = self.config, self._train_and_val(world)
        train, scenes = self._with_texts(train, val, extras)
        labels = parent.labels if parent else Labels()
        if extras.labelled:
            labels = gathered(train, extras.styles, labels, config.data.discreet)
        if labels.styles:  # the best epoch is the one that writes the default style best
            val = _in_style(val, labels.styles[0]) or val
        grounded, categories = _boxes(extras.boxes, train)
        words = {photo.path: self._by_style(photo, labels) for photo in train}
        paired = {path: [*chain(*own.values())] for path, own in words.items()}
        train = [photo for photo in train if paired[photo.path]]
        told = [(own, style) for scene, style in scenes if (own := self._captions(scene.captions))]
        texts = [own for own, _ in told]
        captions = [*chain(*paired.values(), *texts)]
        asked = rewritings(captions, bool(labels.styles), bool(config.model.names))
        tokenizer = self.extend(parent.tokenizer if parent else None, [*captions, *asked])
        if long := sum(len(caption) > config.data.max_words for caption in captions):
            log.warning("%d captions are cut at data.max_words = %d", long, config.data.max_words)

        encoder = self._encoder(parent, extras.encoder_weights)
        inputs, validation = self._inputs(train, val, encoder.to(device), world)
        lexicon, photos = extras.lexicon or (parent.lexicon if parent else None), None
        if config.model.word_bank:
            # With no training photos, those of the validation set show where photos lie.
            seen = inputs if train else validation.inputs
            assert seen
            whole = texts or extras.wordnet or extras.names or config.model.names
            photos = embeddings(seen, encoder, len(seen) if whole else min(len(seen), GLANCE))
            sources = Sources(extras.wordnet, extras.names, config.data.discreet)
            embed, width = WordEncoder(config.encoder.name), config.model.word_bank
            parts = embed, width, photos.numpy(), sources, lexicon
            lexicon = make_lexicon(tokenizer.vocabulary, captions, *parts)

        cider = Cider([*map(Sentence.of, own)] for own in paired.values() if own)
        kinds, tags = ({label: n for n, label in enumerate(own)} for own in labels[1:])
        examples = []
        for i, photo in enumerate(inputs.photos):
            boxed, things = grounded.get(photo.path, []), []
            if lexicon and config.model.grounder_size and config.loss.grounder:
                things = things_of(boxed, categories.get(photo.path, {}), lexicon, encoder.grid)
            notes = {
                "kinds": [kinds[kind] for kind in [photo.notes.kind] if kind in kinds],
                "tags": [tags[tag] for tag in photo.notes.tags if tag in tags],
            }
            for style, own in words[photo.path].items():
                for first in range(0, len(own), CAPTIONS_TOGETHER):
                    together = own[first : first + CAPTIONS_TOGETHER]
                    weights = consensus(together, cider, config.loss.consensus)
                    together = [caption[: config.data.max_words] for caption in together]
                    read = [*map(tokenizer.encode, together)]
                    looks, framed = box_targets(read, boxed, encoder.grid), [t.framed for t in read]
                    examples.append(
                        Example(i, framed, weights, looks, things, together, style, **notes)
                    )
        record = self.record(photos=len(inputs), captions=sum(len(e.captions) for e in examples))
        judged = self._judged(extras.verdicts, inputs.photos, tokenizer) if extras.verdicts else []
        if judged:
            record["ranked"] = sum(len(example.captions) for example in judged)
            log.info("%d captions of %d photos have verdicts", record["ranked"], len(judged))
        examples += judged
        if count := sum(len(example.targets) for example in examples):
            record["words_with_boxes"] = count
        if extras.boxes:
            log.info("%d words of %d photos have boxes", count, len(grounded))

        # Boxes and text follow the photos, so a run without any keeps its photos' fingerprint.
        taught = [*_contents(inputs.photos), *grounded.values(), *(scene for scene, _ in scenes)]
        marks = fingerprint(taught + [labels] * any(labels) + judged, _contents(validation.photos))
        marks["encoder"] = encoder.weights_hash
        stand_ins = None
        if lexicon and texts and photos is not None:
            pairs = [paired[photo.path] for photo in inputs.photos]
            styles = [_place(style, labels) for _, style in told]
            stand_ins = make_stand_ins(
                texts, pairs, photos, tokenizer, lexicon, config.data, styles
            )
            record |= {"text_data": [path.name for path in extras.texts], "texts": len(stand_ins)}
            log.info("%d captions have no photos", len(stand_ins))
        stored = parent.encoder_weights if parent else {}
        origin = Checkpoint(
            config, tokenizer, None, encoder.identity(), stored, lexicon=lexicon, labels=labels
        )
        prompter = Prompter.of(origin, examples)
        parts_of_it = validation, marks, record, encoder, stand_ins, prompter, photos
        return Corpus(origin, inputs, examples, *parts_of_it)

    def _judged(self, path: Path, photos: Sequence[Photo], tokenizer: Tokenizer) -> list[Example]:
        """Captions that are ranked and not copied. Only a photo with both verdicts teaches that."""
        verdicts = {at.resolve(): own for at, own in read_verdicts(path, self.hints.images).items()}
        examples, most = [], self.config.data.max_words
        for i, photo in enumerate(photos):
            own = verdicts.get(photo.path.resolve(), {})
            pairs = [(w[:most], not ok) for text, ok in own.items() for w in self._captions([text])]
            words, unusable = [w for w, _ in pairs if w], [bad for w, bad in pairs if w]
            if len({*unusable}) == 2:
                framed = [tokenizer.encode(caption).framed for caption in words]
                examples.append(
                    Example(i, framed, [0] * len(words), words=words, unusable=unusable)
                )
        if not examples:
            raise CaptionerError(f"{path}: no training photo has both a yes and a no")
        return examples

    def _with_texts(
        self, train: list[Photo], val: list[Photo], extras: Extras
    ) -> tuple[list[Photo], list[tuple[Scene, str]]]:
        """The training photos with the captions that the texts add, and the other scenes."""
        held_out = [*(photo for photo in self.dataset.photos if photo.split != "train"), *val]
        texts = []
        for path, style in zip(extras.texts, extras.styles or repeat(""), strict=False):
            train, scenes = share_out(read_texts([path]), train, held_out)
            train = [photo.styled(style) for photo in train]
            texts += [(scene, style) for scene in scenes]
        return train, texts

    def _by_style(self, photo: Photo, labels: Labels) -> dict[int, list[list[str]]]:
        found: dict[int, list[list[str]]] = defaultdict(list)
        for style, captions in photo.by_style().items():
            found[_place(style, labels)] += self._captions(captions)
        return found

    def _captions(self, texts: Iterable[str]) -> list[list[str]]:
        """Their words, interned, since COCO's six million are some thirty thousand strings."""
        data = self.config.data
        split = [[sys.intern(fold(word)) for word in self.tokenizer.split(own)] for own in texts]
        return [words for words in split if not (data.discreet and guesses(words))]

    def _encoder(self, parent: Checkpoint | None, weights: PathLike | None) -> Encoder:
        config = self.config
        encoder = load_encoder(parent, weights) if parent else make_encoder(config.encoder)
        encoder.config = replace(encoder.config, resize=config.encoder.resize)
        return encoder.thawed(config.train.frozen_stages) if config.train.encoder_lr else encoder

    def _train_and_val(self, world: World) -> tuple[list[Photo], list[Photo]]:
        """Test photos take no part."""
        dataset = _usable(self.dataset, world)
        train, val = dataset.split("train"), dataset.split("val")
        if not val:
            val = [photo for photo in train if split_by_name(photo.path) == "val"]
            train = [photo for photo in train if split_by_name(photo.path) != "val"]
            if val:
                log.info("there is no validation split: holding out %d training photos", len(val))
        if not self.config.data.paired and val:
            return [], val[: self.config.data.max_val]
        self.check_splits(len(train), len(val))
        return train, val[: self.config.data.max_val]

    def _inputs(
        self, train: list[Photo], val: list[Photo], encoder: Encoder, world: World
    ) -> tuple[CachedFeatures | Pixels, PhotoSet]:
        data, size = self.config.data, self.config.encoder.size
        if not self.config.cached:
            pixels = partial(Pixels, size=size, resize=self.config.encoder.resize)
            validation = PhotoSet(val, inputs=pixels(in_any_order(val)), encoder=encoder)
            return pixels(in_any_order(train), crop=data.crop, mirror=data.mirror), validation
        encode = Int8Encoder(encoder) if data.fast else encoder
        cache = FeatureCache(encode, encode.cache_identity())
        if world.size > 1:
            cache.fill(train, data.mirror, world.rank, world.size)
            cache.fill(val, False, world.rank, world.size)
            world.wait()
        inputs = cache.features(train, data.mirror) if train else Pixels([], size)
        held_out = cache.features(val)
        return inputs, PhotoSet(held_out.photos, inputs=held_out)


def _boxes(
    paths: Sequence[Path], photos: Sequence[Photo]
) -> tuple[dict[Path, list[Grounded]], dict[Path, dict[str, Region]]]:
    """The photos' captions that have boxes, and their categories where the boxes are COCO's."""
    grounded: dict[Path, list[Grounded]] = {}
    categories: dict[Path, dict[str, Region]] = {}
    for path in paths:
        if not (found := read_boxes(path, photos)):
            raise CaptionerError(f"{path}: has no boxes for any training photo")
        grounded |= found
        categories |= read_instances(path, photos) if is_coco(path) else {}
    return grounded, categories


@torch.no_grad()
def embeddings(inputs: InputSet, encoder: Encoder, count: int) -> Tensor:
    """The pooled vectors of `count` evenly spread photos, each of length 1."""
    items = np.linspace(0, len(inputs), count, endpoint=False).astype(int).tolist()
    batches = (inputs.batch(items[first : first + 64]) for first in range(0, count, 64))
    features = (own if isinstance(own, Features) else encoder(own) for own in batches)
    return normalize(torch.cat([own.pooled[:, 0].float().cpu() for own in features]), dim=1)


def _usable(dataset: Dataset, world: World = ALONE) -> Dataset:
    def shared_out(photos: Sequence[Photo]) -> list[Finding]:
        own = examine(part_of(photos, world.rank, world.size))
        return [finding for part in world.gather([own]) for finding in part]

    dataset = checked(dataset, shared_out)
    warn_of(dataset.problems)
    return dataset


def _place(style: str, labels: Labels) -> int:
    """A caption with no style has the model's first."""
    return labels.styles.index(style) if style in labels.styles else 0


def _in_style(photos: Sequence[Photo], style: str) -> list[Photo]:
    """With only their captions of that style, or of none."""
    each = ((photo, photo.by_style()) for photo in photos)
    kept = (replace(photo, captions=(*own[style], *own[""])) for photo, own in each)
    return [photo for photo in kept if photo.captions]


def _contents(photos: Sequence[Photo]) -> list[object]:
    return [(photo.path.name, photo.captions) for photo in photos]


def consensus(captions: Sequence[list[str]], cider: Cider, power: float) -> list[float]:
    """Weights of mean 1 for a photo's captions: one that agrees with the others counts for more."""
    if len(captions) == 1 or not power:
        return [1.0] * len(captions)
    own = [Sentence.of(caption) for caption in captions]
    agreement = [cider(sentence, own[:i] + own[i + 1 :]) for i, sentence in enumerate(own)]
    weights = [(LEAST_AGREEMENT + value) ** power for value in agreement]
    return [weight / fmean(weights) for weight in weights]


def box_targets(
    texts: Sequence[Tokenized], grounded: Sequence[Grounded], grid: tuple[int, int]
) -> list[Target]:
    """One for each token of each phrase that has boxes, which may come from another wording."""
    regions = {phrase.region for caption in grounded for phrase in caption.phrases}
    covers = {region: region.cover(grid) for region in regions}
    return [
        Target(caption, time, covers[phrase.region])
        for caption, text in enumerate(texts if grounded else [])
        for phrase in matched(text.words, grounded)
        for word in phrase.words
        for time in text.spans[word]
    ]
