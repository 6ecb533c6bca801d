"""The corpus of a photo model."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from captioner.datasets.batches import Example
from captioner.datasets.checks import Finding, examine, usable
from captioner.datasets.dataset import Dataset, Photo, split_by_name
from captioner.datasets.fetching import part_of
from captioner.datasets.inputs import CachedFeatures, Pixels
from captioner.datasets.progress import tracked
from captioner.datasets.prompting import Prompter, rewritings
from captioner.datasets.readers.texts import Scene, read_texts, share_out
from captioner.datasets.readers.verdicts import read_verdicts
from captioner.datasets.stand_ins import StandIns, make_stand_ins
from captioner.encoders.text_tower import WordEncoder
from captioner.errors import CaptionerError
from captioner.evaluation.photo_set import PhotoSet
from captioner.formats.checkpoint import Checkpoint, Labels
from captioner.training.corpus import Corpus, Setup, fingerprint
from captioner.training.examples import Boxes, Captions, gather_labels, grouped, judged, taught
from captioner.training.photo_inputs import PhotoInputs, embeddings
from captioner.training.word_bank import BankPlan, Sources
from captioner.words.english import language_of
from captioner.words.language import Language
from captioner.words.splitting import fold, folded_words
from captioner.words.tokenizers import Tokenizer

log = logging.getLogger(__name__)

TOKENIZER = Tokenizer()  # with no words yet
GLANCE = 256  # photos, which are enough to find their mean
SAMPLE = 2000  # scenes, whose captions are enough to tell their language


def photo_corpus(dataset: Dataset, setup: Setup) -> Corpus:
    config, parent = setup.config, setup.parent
    train, val = _train_and_val(dataset, setup)
    train, scenes = _with_texts(train, [*dataset.split("val"), *dataset.split("test"), *val], setup)
    language = _language([*train, *(scene for scene, _ in scenes)])
    if parent and setup.abroad and language is not parent.language:
        config = setup.abroad
        if parent.word_bank:
            log.info("these captions are in another language, so the starting model's names go")

    def unwanted(words: list[str]) -> bool:
        return config.data.discreet and language.guesses(words)

    labels = parent.labels if parent else Labels()
    if setup.labelled:
        labels = gather_labels(train, setup.text_styles, labels, unwanted)
    if labels.styles:  # the best epoch is the one that writes the default style best
        val = _in_style(val, labels.styles[0]) or val
    boxes = Boxes.read(setup.boxes, train)

    # The words.
    reading = tracked(train, "reading captions", len(train), unit="photo")
    by_style = {photo.path: _by_style(photo, labels, unwanted) for photo in reading}
    paired = {path: [*chain(*styles.values())] for path, styles in by_style.items()}
    train = [photo for photo in train if paired[photo.path]]
    unpaired = [(_split(scene.captions, unwanted), style) for scene, style in scenes]
    texts = [captions for captions, _ in unpaired if captions]
    captions = [*chain(*paired.values(), *texts)]
    asked = rewritings(captions, language, bool(labels.styles), bool(config.model.names))
    tokenizer = setup.extended(parent.tokenizer if parent else TOKENIZER, [*captions, *asked])
    if long := sum(len(caption) > config.data.max_words for caption in captions):
        log.warning("%d captions are cut at data.max_words = %d", long, config.data.max_words)

    if parent and config.search.discreet and (guesses := sum(map(language.guesses, captions))):
        log.warning(
            "the model will not guess at a person's origin, health or the like, as %d of the "
            "captions would teach it; to let it, add --set search.discreet=false",
            guesses,
        )

    # What needs no features, so that a download or a full disk shows before the long encoding.
    photos, plan = PhotoInputs(train, val, setup), None
    encoder, backlog = photos.encoder, photos.begin() if setup.preview else None
    if config.model.word_bank:
        sources = Sources(setup.wordnet, setup.names, config.data.discreet, language)
        inherited = setup.word_bank or (parent.word_bank if parent else None)
        embed = WordEncoder(config.encoder.name)
        plan = BankPlan(tokenizer.vocabulary, captions, embed, sources, inherited)
    groups = grouped(by_style, config.loss.consensus)

    def assembled(inputs: CachedFeatures | Pixels, validation: PhotoSet) -> Corpus:
        word_bank, pooled = None, None
        if plan:
            # With no training photos, those of the validation set show where photos lie.
            seen = inputs if train else validation.inputs
            assert seen
            whole = texts or setup.wordnet or setup.names or config.model.names
            pooled = embeddings(seen, encoder, len(seen) if whole else min(len(seen), GLANCE))
            word_bank = plan.made(config.model.word_bank, pooled.numpy())
        origin = Checkpoint(
            config,
            tokenizer,
            encoder=encoder.identity(),
            encoder_weights=parent.encoder_weights if parent else {},
            word_bank=word_bank,
            labels=labels,
            language=language,
        )
        examples = [*taught(inputs.photos, groups, boxes, origin, encoder.grid)]
        ranked, stand_ins = _ranked(inputs.photos, origin, setup), None
        if word_bank and texts and pooled is not None:
            pairs = [paired[photo.path] for photo in inputs.photos]
            styles = [_place(style, labels) for captions, style in unpaired if captions]
            stand_ins = make_stand_ins(
                texts, pairs, pooled, tokenizer, word_bank, config.data, styles
            )

        # All else follows the photos, so a run with nothing else keeps its photos' fingerprint.
        learnt = [*_contents(inputs.photos), *boxes.grounded.values(), *(s for s, _ in scenes)]
        marks = fingerprint(learnt + [labels] * any(labels) + ranked, _contents(validation.photos))
        return Corpus(
            origin=origin,
            inputs=inputs,
            examples=examples + ranked,
            validation=validation,
            fingerprint=marks | {"encoder": encoder.weights_hash},
            record=_record(setup, len(inputs), examples, ranked, stand_ins),
            encoder=encoder,
            texts=stand_ins,
            prompter=Prompter.of(origin, examples),
            photos=pooled,
        )

    if backlog and setup.preview:
        setup.preview(assembled(*photos.draft()), backlog)
    setup.world.wait()
    corpus = assembled(*photos.finish())
    _describe(corpus, boxes)
    return corpus


def _train_and_val(dataset: Dataset, setup: Setup) -> tuple[list[Photo], list[Photo]]:
    """Test photos take no part."""
    world, limits = setup.world, setup.config.data

    def shared_out(photos: Sequence[Photo]) -> list[Finding]:
        findings = examine(part_of(photos, world.rank, world.size))
        return [finding for part in world.gather([findings]) for finding in part]

    dataset = usable(dataset, shared_out)
    train, val = dataset.split("train"), dataset.split("val")
    if not val:
        val = [photo for photo in train if split_by_name(photo.path) == "val"]
        train = [photo for photo in train if split_by_name(photo.path) != "val"]
        if val:
            log.info("there is no validation split: holding out %d training photos", len(val))
    if not limits.paired and val:
        return [], val[: limits.max_val]
    setup.check_splits("photos", len(train), len(val))
    return train, val[: limits.max_val]


def _with_texts(
    train: list[Photo], held_out: list[Photo], setup: Setup
) -> tuple[list[Photo], list[tuple[Scene, str]]]:
    """The training photos with the captions that the texts add, and the other scenes by style."""
    others = []
    for path, style in zip(setup.texts, setup.text_styles or repeat(""), strict=False):
        train, scenes = share_out(read_texts([path]), train, held_out)
        train = [photo.styled(style) for photo in train]
        others += [(scene, style) for scene in scenes]
    return train, others


def _language(scenes: Sequence[Photo | Scene]) -> Language:
    some = (text for scene in scenes[:: 1 + len(scenes) // SAMPLE] for text in scene.captions)
    return language_of(Counter(chain(*map(folded_words, some))))


def _split(texts: Iterable[str], unwanted: Callable[[list[str]], bool]) -> Captions:
    """Their words, interned, since COCO's six million are some thirty thousand strings."""
    split = ([sys.intern(fold(word)) for word in TOKENIZER.split(text)] for text in texts)
    return [words for words in split if not unwanted(words)]


def _by_style(
    photo: Photo, labels: Labels, unwanted: Callable[[list[str]], bool]
) -> dict[int, Captions]:
    by_place: dict[int, Captions] = defaultdict(list)
    for style, captions in photo.by_style().items():
        by_place[_place(style, labels)] += _split(captions, unwanted)
    return by_place


def _ranked(photos: Sequence[Photo], origin: Checkpoint, setup: Setup) -> list[Example]:
    if not setup.verdicts:
        return []
    examples = [*judged(photos, read_verdicts(setup.verdicts, setup.hints.images), origin)]
    if not examples:
        raise CaptionerError(f"{setup.verdicts}: no training photo has both a yes and a no")
    return examples


def _record(
    setup: Setup,
    photos: int,
    examples: Sequence[Example],
    ranked: Sequence[Example],
    stand_ins: StandIns | None,
) -> dict[str, Any]:
    """What a checkpoint says of its data."""
    record = setup.record(photos=photos, captions=sum(len(e.captions) for e in examples))
    if boxed := sum(len(example.targets) for example in examples):
        record["words_with_boxes"] = boxed
    if ranked:
        record["ranked"] = sum(len(example.captions) for example in ranked)
    if stand_ins:
        record |= {"text_data": [path.name for path in setup.texts], "texts": len(stand_ins)}
    return record


def _describe(corpus: Corpus, boxes: Boxes) -> None:
    if boxes.grounded:
        boxed = corpus.record.get("words_with_boxes", 0)
        log.info("%d words of %d photos have boxes", boxed, len(boxes.grounded))
    if photos := sum(bool(example.unusable) for example in corpus.examples):
        log.info("%d captions of %d photos have verdicts", corpus.record["ranked"], photos)
    if corpus.texts:
        log.info("%d captions have no photos", len(corpus.texts))


def _place(style: str, labels: Labels) -> int:
    """A caption with no style has the model's first."""
    return labels.styles.index(style) if style in labels.styles else 0


def _in_style(photos: Sequence[Photo], style: str) -> list[Photo]:
    """With only their captions of that style, or of none."""
    sorted_out = ((photo, photo.by_style()) for photo in photos)
    kept = (replace(photo, captions=(*styles[style], *styles[""])) for photo, styles in sorted_out)
    return [photo for photo in kept if photo.captions]


def _contents(photos: Sequence[Photo]) -> list[object]:
    return [(photo.path.name, photo.captions) for photo in photos]
