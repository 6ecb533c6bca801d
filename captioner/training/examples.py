"""A photo's captions as training examples, with their weights, boxes, labels and verdicts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from captioner.datasets.batches import Example, Target
from captioner.datasets.boxes import Grounded, is_coco, matched, read_boxes
from captioner.datasets.dataset import Photo
from captioner.datasets.instances import read_instances
from captioner.datasets.progress import tracked
from captioner.datasets.things import things_of
from captioner.errors import CaptionerError
from captioner.evaluation.metrics.captions import Cider, Sentence
from captioner.formats.checkpoint import Checkpoint, Labels
from captioner.photos.regions import Region
from captioner.words.splitting import folded_words
from captioner.words.tokenizers import Tokenized

CAPTIONS_TOGETHER = 8  # of one photo, so that a photo with hundreds cannot swamp a batch
LEAST_AGREEMENT = 0.05  # so that no caption is ignored
LEAST_TAGGED = 4  # photos, from which a tag can be learnt
MOST_LABELS = 4000  # of one sort

Captions = list[list[str]]


class Boxes(NamedTuple):
    """The photos' captions that have boxes, and their categories where the boxes are COCO's."""

    grounded: dict[Path, list[Grounded]]
    categories: dict[Path, dict[str, Region]]

    @classmethod
    def read(cls, paths: Sequence[Path], photos: Sequence[Photo]) -> "Boxes":
        boxes = cls({}, {})
        for path in paths:
            if not (grounded := read_boxes(path, photos)):
                raise CaptionerError(f"{path}: has no boxes for any training photo")
            boxes.grounded.update(grounded)
            boxes.categories.update(read_instances(path, photos) if is_coco(path) else {})
        return boxes


def gather_labels(
    photos: Sequence[Photo],
    text_styles: Iterable[str],
    known: Labels,
    unwanted: Callable[[list[str]], bool],
) -> Labels:
    """The `known` labels keep their places, and the new ones follow."""
    styles = [style for photo in photos for _, style in photo.notes.styles]
    kinds = Counter(photo.notes.kind for photo in photos)
    tags = Counter(tag for photo in photos for tag in photo.notes.tags)
    common = [
        tag
        for tag, count in tags.most_common(MOST_LABELS)
        if count >= LEAST_TAGGED and not unwanted(tag.split())
    ]

    def joined(old: Iterable[str], new: Iterable[str | None]) -> tuple[str, ...]:
        return tuple(filter(None, dict.fromkeys([*old, *new])))

    return Labels(
        styles=joined(known.styles, [*styles, *text_styles]),
        kinds=joined(known.kinds, [kind for kind, _ in kinds.most_common(MOST_LABELS)]),
        tags=joined(known.tags, common),
    )


class Group(NamedTuple):
    """Some of a photo's captions of one style, which are learnt together."""

    style: int
    captions: Captions
    weights: list[float]


def grouped(
    captions: Mapping[Path, Mapping[int, Captions]], power: float
) -> dict[Path, list[Group]]:
    """From each photo's captions by their style. `power` is that of `consensus`."""
    everything = ([*chain(*by_style.values())] for by_style in captions.values() if power)
    counted = tracked(everything, "counting phrases", len(captions), unit="photo")
    cider = Cider([*map(Sentence.of, of_one)] for of_one in counted if of_one)

    def groups(by_style: Mapping[int, Captions]) -> Iterator[Group]:
        for style, alike in by_style.items():
            for first in range(0, len(alike), CAPTIONS_TOGETHER):
                together = alike[first : first + CAPTIONS_TOGETHER]
                yield Group(style, together, consensus(together, cider, power))

    photos = tracked(captions.items(), "weighing captions", len(captions), unit="photo")
    return {path: [*groups(by_style)] for path, by_style in photos}


def taught(
    photos: Sequence[Photo],
    groups: Mapping[Path, Sequence[Group]],
    boxes: Boxes,
    model: Checkpoint,
    grid: tuple[int, int],
) -> Iterator[Example]:
    config, word_bank = model.config, model.word_bank
    kinds, tags = ({label: n for n, label in enumerate(sort)} for sort in model.labels[1:])
    for item, photo in enumerate(photos):
        grounded, things = boxes.grounded.get(photo.path, []), []
        if word_bank and config.model.grounder_size and config.loss.grounder:
            things = things_of(grounded, boxes.categories.get(photo.path, {}), word_bank, grid)
        for style, captions, weights in groups[photo.path]:
            words = [caption[: config.data.max_words] for caption in captions]
            texts = [*map(model.tokenizer.encode, words)]
            yield Example(
                item,
                captions=[text.framed for text in texts],
                weights=weights,
                targets=box_targets(texts, grounded, grid),
                things=things,
                words=words,
                style=style,
                kinds=[kinds[kind] for kind in [photo.notes.kind] if kind in kinds],
                tags=[tags[tag] for tag in photo.notes.tags if tag in tags],
            )


def judged(
    photos: Sequence[Photo], verdicts: Mapping[Path, Mapping[str, bool]], model: Checkpoint
) -> Iterator[Example]:
    """Captions that are ranked, and not imitated. Only a photo with both verdicts teaches that."""
    by_place = {path.resolve(): of_one for path, of_one in verdicts.items()}
    for item, photo in enumerate(photos):
        usable = by_place.get(photo.path.resolve(), {})
        if len({*usable.values()}) == 2:
            words = [folded_words(text)[: model.config.data.max_words] for text in usable]
            yield Example(
                item,
                captions=[model.tokenizer.encode(caption).framed for caption in words],
                weights=[0.0] * len(words),
                words=words,
                unusable=[not is_usable for is_usable in usable.values()],
            )


def consensus(captions: Sequence[list[str]], cider: Cider, power: float) -> list[float]:
    """Weights of mean 1 for a photo's captions: one that agrees with the others counts for more."""
    if len(captions) == 1 or not power:
        return [1.0] * len(captions)
    agreement = cider.among([*map(Sentence.of, captions)])
    weights = [(LEAST_AGREEMENT + score) ** power for score in agreement]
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
