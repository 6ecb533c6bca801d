"""Which measure of confidence best ranks a model's captions by their CIDEr?

python benchmarks/confidence.py data/flickr8k
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import SupportsFloat

import numpy as np

from captioner.checkpoint import Checkpoint
from captioner.data.dataset import Hints
from captioner.data.features import FeatureCache
from captioner.data.readers import read_datasets
from captioner.data.text import END, START, UNKNOWN, join_words
from captioner.evaluation.metrics import CaptionScorer, Sentence
from captioner.evaluation.treebank import treebank_words
from captioner.model.search import Hypothesis, beam_search

BATCH = 100
RESAMPLES = 1000

MEASURES: dict[str, Callable[[Hypothesis], SupportsFloat]] = {
    "geometric mean, words alone": lambda h: h.word_log_probs.mean(),
    "geometric mean, with the end": lambda h: h.log_prob / (len(h.words) + 1),
    "arithmetic mean": lambda h: h.word_log_probs.exp().mean(),
    "least likely word": lambda h: h.word_log_probs.min(),
    "log_prob": lambda h: h.log_prob,
}


def decode(data: Path, checkpoint: str) -> tuple[list[Hypothesis], np.ndarray]:
    """The best caption of each validation photo, and its CIDEr."""
    model = Checkpoint.load(checkpoint)
    encoder = model.load_encoder(None)
    photos = read_datasets([data], Hints()).split("val")
    features = FeatureCache(encoder, encoder.identity()).features(photos)
    indices, best = range(len(features.photos)), []
    for first in indices[::BATCH]:
        batch, search = features.batch(indices[first : first + BATCH]).float(), model.config.search
        found = beam_search(model.decoder, batch, search, start=START, end=END, banned=[UNKNOWN])
        best += [hypotheses[0] for hypotheses in found]
    scorer = CaptionScorer([photo.captions for photo in features.photos])
    texts = (join_words(model.vocabulary.decode(hypothesis.words)) for hypothesis in best)
    sentences = (Sentence.of(treebank_words(text)) for text in texts)
    return best, 100 * np.array([*map(scorer.cider, sentences, scorer.references)])


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first.argsort().argsort(), second.argsort().argsort())[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--checkpoint", default="soft")
    args = parser.parse_args()
    best, cider = decode(args.data, args.checkpoint)
    resamples = np.random.default_rng(0).integers(len(best), size=(RESAMPLES, len(best)))
    print(f"{len(best)} photos, CIDEr {cider.mean():.1f}")
    print(f"{'':30}Spearman  95% interval   CIDEr by fifth, least sure first")
    for name, measure in MEASURES.items():
        values = np.array([float(measure(hypothesis)) for hypothesis in best])
        low, high = np.percentile([spearman(values[r], cider[r]) for r in resamples], [2.5, 97.5])
        fifths = (f"{part.mean():6.1f}" for part in np.array_split(cider[values.argsort()], 5))
        print(f"{name:30}{spearman(values, cider):8.3f}  {low:.2f} to {high:.2f} ", *fifths)


if __name__ == "__main__":
    main()
