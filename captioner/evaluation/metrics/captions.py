"""BLEU, ROUGE-L and CIDEr-D as the COCO caption toolkit computes them, times 100."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
from nltk.tokenize import NLTKWordTokenizer

from captioner.evaluation.metrics.scorer import Scorer
from captioner.words.splitting import fold, space_out

log = logging.getLogger(__name__)

ORDERS = (1, 2, 3, 4)
ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0

_TOKENIZER = NLTKWordTokenizer()
_PUNCTUATION = regex.compile(r"""[-'`".?!,:;]+""")
# NLTK leaves other scripts' punctuation on its word. The toolkit scores a few marks in English.
_OTHER_PUNCTUATION = regex.compile(
    r"""(?V1x) [\p{P}--[\x00-\x7f§¶·†‡•‰′″‐‑]] | [～｜] | \b· | ·\b
    | [\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]  # invisible: direction and breaks
    | (?<=[\p{Devanagari}\p{Bengali}\p{Gurmukhi}\p{Oriya}]\s?)\|+  # typed for the danda
    """
)
# NLTK expects one sentence, and splits off only the last full stop. Initials keep theirs, and a
# script without capitals has none.
_FULL_STOP = regex.compile(r"(?<=\w\w)\.(?=\s)|(?<=\p{Lo}\p{M}*)\.")
_LOOSE_HYPHEN = regex.compile(r"(?<!\w)-|-(?!\w)")
_SPLIT_CLITIC = regex.compile(r"(?<=\w) (?='(?:s|re|m|ll|ve|d)\b)")

Gram = tuple[str, ...]


def treebank_words(text: str) -> list[str]:
    """The words that the toolkit scores: Penn Treebank tokens, lower-cased, less punctuation.

    The toolkit runs Stanford's tokeniser on Java. NLTK's agrees with it after these few steps.
    """
    text = _OTHER_PUNCTUATION.sub(" ", fold(unicodedata.normalize("NFC", text)))
    text = _SPLIT_CLITIC.sub("", space_out(text))
    text = _LOOSE_HYPHEN.sub(" ", _FULL_STOP.sub(" ", text))
    words = _TOKENIZER.tokenize(text, convert_parentheses=True)  # the toolkit scores brackets
    return [word.lower() for word in words if not _PUNCTUATION.fullmatch(word)]


class Sentence(NamedTuple):
    words: list[str]
    grams: list[Counter[Gram]]  # one count for each order

    @classmethod
    def of(cls, words: list[str]) -> "Sentence":
        shifted = [words[n - 1 :] for n in ORDERS]  # NLTK's `ngrams` is slower
        return cls(words, [Counter(zip(*shifted[:n], strict=False)) for n in ORDERS])


class CaptionScorer(Scorer):
    """Scores one caption a photo against that photo's references, both as raw text."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self.references = [
            [Sentence.of(treebank_words(text)) for text in texts] for texts in references
        ]
        self.cider = Cider(self.references)
        if all(count == len(references) for count in self.cider.photos_with.values()):
            log.warning(
                "CIDEr is 0 whatever the captions: it weighs a word by how few photos have it, "
                "so it needs at least two photos with different references"
            )

    def tally(self, texts: Sequence[str]) -> np.ndarray:
        pairs = self._paired(texts)
        return np.array([[*bleu_counts(*p), rouge_l(*p), self.cider(*p), 1] for p in pairs])

    def scores(self, totals: np.ndarray) -> dict[str, float]:
        *counts, rouge, cider, photos = totals.tolist()
        penalty, plain = bleu(counts)
        scores = {f"bleu{n}": penalty * score for n, score in zip(ORDERS, plain, strict=True)}
        scores |= {"rouge_l": rouge / photos, "cider": cider / photos}
        return {name: 100 * score for name, score in scores.items()}

    def unpenalised(self, texts: Sequence[str]) -> dict[str, float]:
        """BLEU with no brevity penalty, as Xu et al. report it, and the penalty, from 0 to 1."""
        penalty, plain = bleu(np.sum([bleu_counts(*p) for p in self._paired(texts)], 0).tolist())
        scores = {f"bleu{n}_no_brevity": 100 * s for n, s in zip(ORDERS, plain, strict=True)}
        return scores | {"brevity_penalty": penalty}

    def _paired(self, texts: Sequence[str]) -> Iterator[tuple[Sentence, list[Sentence]]]:
        sentences = (Sentence.of(treebank_words(text)) for text in texts)
        return zip(sentences, self.references, strict=True)


class Cider:
    """CIDEr-D (Vedantam et al. 2015): a clipped tf-idf cosine, damped by the gap in length."""

    def __init__(self, references: Iterable[Sequence[Sentence]]) -> None:
        self.photos = 0
        self.photos_with: Counter[Gram] = Counter()
        for of_photo in references:
            self.photos += 1
            self.photos_with.update(
                {g for sentence in of_photo for grams in sentence.grams for g in grams}
            )

    def __call__(self, caption: Sentence, references: Sequence[Sentence]) -> float:
        return self.each([caption], references)[0]

    def each(self, captions: Sequence[Sentence], references: Sequence[Sentence]) -> list[float]:
        """Several captions of one photo."""
        theirs = [*map(self._weigh, references)]
        return [self._weigh(caption).score(theirs) for caption in captions]

    def among(self, captions: Sequence[Sentence]) -> list[float]:
        """Each of a photo's captions, against its others."""
        weighed = [*map(self._weigh, captions)]
        return [one.score(weighed[:i] + weighed[i + 1 :]) for i, one in enumerate(weighed)]

    def _weigh(self, sentence: Sentence) -> "TfIdf":
        photos, photos_with = self.photos, self.photos_with
        vectors = [
            {g: count * math.log(photos / photos_with.get(g, 1)) for g, count in grams.items()}
            for grams in sentence.grams
        ]
        return TfIdf(len(sentence.words), [(v, math.hypot(*v.values())) for v in vectors])


class TfIdf(NamedTuple):
    length: int
    orders: list[tuple[dict[Gram, float], float]]  # each order's vector, and its norm

    def score(self, references: Sequence["TfIdf"]) -> float:
        return 10 * sum(map(self.likeness, references)) / (len(ORDERS) * len(references))

    def likeness(self, reference: "TfIdf") -> float:
        damping = math.exp(-((self.length - reference.length) ** 2) / (2 * CIDER_SIGMA**2))
        total = 0.0
        for (ours, norm), (theirs, their_norm) in zip(self.orders, reference.orders, strict=True):
            if norm and their_norm and not ours.keys().isdisjoint(theirs):
                overlap = sum(min(w, theirs[g]) * theirs[g] for g, w in ours.items() if g in theirs)
                total += overlap / (norm * their_norm)
        return damping * total


def bleu_counts(caption: Sentence, references: Sequence[Sentence]) -> list[int]:
    """The n-grams matched and offered at each order, and the nearest reference's length."""
    matched = [
        sum(min(count, max(r.grams[n][gram] for r in references)) for gram, count in grams.items())
        for n, grams in enumerate(caption.grams)
    ]
    lengths = sorted(len(reference.words) for reference in references)
    nearest = min(lengths, key=lambda length: abs(length - len(caption.words)))
    return [*matched, *(grams.total() for grams in caption.grams), nearest]


def bleu(counts: Sequence[float]) -> tuple[float, list[float]]:
    """The brevity penalty, and corpus BLEU-1 to 4 (Papineni et al. 2002) without it, from sums.

    NLTK's own counts an n-gram for a caption too short to hold one, unlike the toolkit.
    """
    matched, offered, reference_length = counts[:4], counts[4:8], counts[8]
    brevity = math.exp(min(0.0, 1 - reference_length / max(1, offered[0])))
    precisions = [hits / max(1, tries) for hits, tries in zip(matched, offered, strict=True)]
    return brevity, [math.prod(precisions[:n]) ** (1 / n) for n in ORDERS]


def rouge_l(caption: Sentence, references: Sequence[Sentence]) -> float:
    """ROUGE-L (Lin 2004): an F-measure of the best precision and the best recall."""
    common = [(_common_length(caption.words, r.words), len(r.words)) for r in references]
    if not any(shared for shared, _ in common):
        return 0.0
    precision = max(shared for shared, _ in common) / len(caption.words)
    recall = max(shared / length for shared, length in common if length)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of the longest common subsequence."""
    above = [0] * (len(second) + 1)
    for word in first:
        row = [0]
        for j, other in enumerate(second):
            row.append(above[j] + 1 if word == other else max(above[j + 1], row[j]))
        above = row
    return above[-1]
