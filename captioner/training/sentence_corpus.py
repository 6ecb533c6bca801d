"""The corpus of a translation model."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from captioner.datasets.batches import Example
from captioner.datasets.inputs import Sentences
from captioner.datasets.readers.parallel import Pair
from captioner.evaluation.sentence_set import SentenceSet
from captioner.formats.checkpoint import Checkpoint
from captioner.training.corpus import Corpus, Setup, fingerprint
from captioner.words.english import language_of
from captioner.words.splitting import fold, split_sentence
from captioner.words.tokenizers import SentenceTokenizer

log = logging.getLogger(__name__)


def sentence_corpus(splits: Mapping[str, Sequence[Pair]], setup: Setup) -> Corpus:
    limits, parent, fresh = setup.config.data, setup.parent, SentenceTokenizer()
    pairs = [[*map(_words, pair)] for pair in splits["train"]]
    train = [pair for pair in pairs if max(map(len, pair)) <= limits.max_words]
    if long := len(pairs) - len(train):  # cutting them would leave words untranslated
        log.warning("left out %d pairs longer than data.max_words = %d", long, limits.max_words)
    val = splits["val"][: limits.max_val]
    setup.check_splits("sentences", len(train), len(val))

    sources, targets = zip(*train, strict=True)
    source = setup.extended((parent and parent.source_tokenizer) or fresh, sources)
    target = setup.extended(parent.tokenizer if parent else fresh, targets)
    language = language_of(Counter(chain(*targets)))
    return Corpus(
        origin=Checkpoint(setup.config, target, source, language=language),
        inputs=Sentences([source.encode(words).tokens for words in sources]),
        examples=[Example(i, [target.encode(t).framed], [1.0]) for i, t in enumerate(targets)],
        validation=SentenceSet(val, limits),
        fingerprint=fingerprint(train, [tuple(pair) for pair in val]),
        record=setup.record(sentences=len(train)),
    )


def _words(text: str) -> list[str]:
    return [sys.intern(fold(word)) for word in split_sentence(text)]
