"""A corpus of sentences and their translations."""

import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from captioner.checkpoint import NO_WORDS, Checkpoint
from captioner.config import DataConfig
from captioner.data.batches import Example
from captioner.data.parallel import Pair
from captioner.data.sentences import split_tokens
from captioner.data.sources import Sources
from captioner.data.text import END, START, fold
from captioner.evaluation.exams import TranslationExam
from captioner.training.corpus import Corpus, build_vocabulary, check_splits, fingerprint

log = logging.getLogger(__name__)


def sentence_corpus(
    splits: Mapping[str, list[Pair]],
    paths: Sequence[Path],
    config: DataConfig,
    parent: Checkpoint | None = None,
) -> Corpus:
    pairs = [[_words(pair.source), _words(pair.target)] for pair in splits["train"]]
    train = [pair for pair in pairs if max(map(len, pair)) <= config.max_words]
    if long := len(pairs) - len(train):  # cutting them would leave words untranslated
        log.warning("left out %d pairs longer than data.max_words = %d", long, config.max_words)
    val = splits["val"][: config.max_val]
    check_splits(len(train), len(val), "sentences", paths)

    sources, targets = zip(*train, strict=True)
    known = (parent.source_vocabulary, parent.vocabulary) if parent else (NO_WORDS, NO_WORDS)
    source_vocabulary = build_vocabulary(sources, config, paths, known[0])
    vocabulary = build_vocabulary(targets, config, paths, known[1])
    return Corpus(
        paths,
        Sources([source_vocabulary.encode(words) for words in sources]),
        [Example(i, [[START, *vocabulary.encode(t), END]], [1.0]) for i, t in enumerate(targets)],
        TranslationExam(val),
        fingerprint(train, [tuple(pair) for pair in val]),
        vocabulary,
        source_vocabulary,
    )


def _words(text: str) -> list[str]:
    return [sys.intern(fold(token)) for token in split_tokens(text)]
