"""Which measure of confidence best ranks a model's captions by their CIDEr?

python benchmarks/confidence.py data/flickr8k
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import SupportsFloat

import numpy as np

from captioner.datasets.dataset import Hints
from captioner.evaluation.metrics.captions import Sentence, treebank_words
from captioner.evaluation.splits import read_photos
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel
from captioner.search.beam import Hypothesis

BATCH = 100
RESAMPLES = 1000

MEASURES: dict[str, Callable[[Hypothesis], SupportsFloat]] = {
    "geometric mean, words alone": lambda h: h.log_probs.mean(),
    "geometric mean, with the end": lambda h: h.log_prob / (len(h.tokens) + 1),
    "arithmetic mean": lambda h: np.exp(h.log_probs).mean(),
    "least likely word": lambda h: h.log_probs.min(),
    "log_prob": lambda h: h.log_prob,
}


def decode(data: Path, checkpoint: str) -> tuple[list[Hypothesis], np.ndarray]:
    """The best caption of each validation photo, and its CIDEr."""
    model = TorchModel.load(Checkpoint.load(checkpoint))
    photos = read_photos([data], Hints(), model.config, "val")[1].prepared(model, None)
    assert photos.inputs
    indices, best = range(len(photos)), []
    for first in indices[::BATCH]:
        batch = photos.inputs.batch(indices[first : first + BATCH])
        best += [own[0] for own in model.write(batch, model.config.search)]
    scorer, tokenizer = photos.scorer, model.tokenizer
    texts = (tokenizer.join(text.words) for _, text in best)
    sentences = (Sentence.of(treebank_words(text)) for text in texts)
    ciders = [*map(scorer.cider, sentences, scorer.references)]
    return [hypothesis for hypothesis, _ in best], 100 * np.array(ciders)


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
