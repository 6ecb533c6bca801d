"""A corpus of photos and their captions."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from captioner.checkpoint import NO_WORDS
from captioner.config import Config, DataConfig
from captioner.data.batches import Example
from captioner.data.boxes import read_boxes
from captioner.data.dataset import Dataset, Photo, split_by_name
from captioner.data.features import FeatureCache, Features
from captioner.data.pixels import Pixels
from captioner.data.text import END, START, Vocabulary, tokenize
from captioner.errors import CaptionerError
from captioner.evaluation.exams import PhotoExam
from captioner.evaluation.metrics import Cider, Sentence
from captioner.model.encoder import Encoder
from captioner.training.corpus import Corpus, build_vocabulary, check_splits, fingerprint
from captioner.training.targets import targets
from captioner.training.team import ALONE, Team

log = logging.getLogger(__name__)

CAPTIONS_TOGETHER = 8  # of one photo, so that a photo with hundreds cannot swamp a batch
LEAST_AGREEMENT = 0.05  # so that no caption is ignored


def photo_corpus(
    dataset: Dataset,
    paths: Sequence[Path],
    config: Config,
    encoder: Encoder,
    known: Vocabulary = NO_WORDS,
    team: Team = ALONE,
    boxes: Path | None = None,
) -> Corpus:
    limits = config.data
    train, val = _splits(dataset, limits, paths)
    grounded = read_boxes(boxes, train) if boxes else {}
    if boxes and not grounded:
        raise CaptionerError(f"{boxes}: has no boxes for any training photo")
    # Interned, since COCO's six million words are some thirty thousand strings.
    words = {p.path: [[*map(sys.intern, tokenize(t))] for t in p.captions] for p in train}
    captions = [caption for own in words.values() for caption in own]
    vocabulary = build_vocabulary(captions, limits, paths, known)
    if long := sum(len(caption) > limits.max_words for caption in captions):
        log.warning("%d captions are cut at data.max_words = %d", long, limits.max_words)

    inputs: Features | Pixels
    if config.cached:
        cache = FeatureCache(encoder, encoder.identity())
        if team.size > 1:
            cache.fill(train, limits.mirror, team.rank, team.size)
            cache.fill(val, False, team.rank, team.size)
            team.wait()
        inputs, exam = cache.features(train, limits.mirror), PhotoExam(cache.features(val))
    else:
        inputs = Pixels(train, config.encoder.size, limits.crop, limits.mirror)
        exam = PhotoExam(Pixels(val, config.encoder.size), encoder)

    cider = Cider([Sentence.of(caption) for caption in own] for own in words.values())
    examples = []
    for i, photo in enumerate(inputs.photos):
        for first in range(0, len(words[photo.path]), CAPTIONS_TOGETHER):
            together = words[photo.path][first : first + CAPTIONS_TOGETHER]
            cut = [caption[: limits.max_words] for caption in together]
            ids = [[START, *vocabulary.encode(caption), END] for caption in cut]
            weights = consensus(together, cider, config.loss.consensus)
            looks = targets(cut, grounded.get(photo.path, []), encoder.side)
            examples.append(Example(i, ids, weights, looks))
    if boxes:
        boxed = sum(len(example.targets) for example in examples)
        log.info("%d words of %d photos have boxes", boxed, len(grounded))
    # Boxes follow the photos, so a run without any keeps the fingerprint of its photos alone.
    taught = [*_contents(inputs.photos), *grounded.values()]
    marks = fingerprint(taught, _contents(exam.inputs.photos))
    marks["encoder"] = encoder.weights_hash
    return Corpus(paths, inputs, examples, exam, marks, vocabulary, encoder=encoder)


def _contents(photos: Sequence[Photo]) -> list[object]:
    return [(photo.path.name, photo.captions) for photo in photos]


def _splits(
    dataset: Dataset, config: DataConfig, paths: Sequence[Path]
) -> tuple[list[Photo], list[Photo]]:
    """The photos to learn from and to validate on. Test photos take no part."""
    train, val = dataset.split("train"), dataset.split("val")
    if not val:
        val = [photo for photo in train if split_by_name(photo.path) == "val"]
        train = [photo for photo in train if split_by_name(photo.path) != "val"]
        if val:
            log.info("there is no validation split: holding out %d training photos", len(val))
    check_splits(len(train), len(val), "photos", paths)
    return train, val[: config.max_val]


def consensus(captions: Sequence[list[str]], cider: Cider, power: float) -> list[float]:
    """Weights of mean 1 for a photo's captions: one that agrees with the others counts for more."""
    if len(captions) == 1 or not power:
        return [1.0] * len(captions)
    own = [Sentence.of(caption) for caption in captions]
    agreement = [cider(sentence, own[:i] + own[i + 1 :]) for i, sentence in enumerate(own)]
    weights = [(LEAST_AGREEMENT + value) ** power for value in agreement]
    return [weight / fmean(weights) for weight in weights]
