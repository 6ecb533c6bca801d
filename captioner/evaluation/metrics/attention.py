"""Feeding a model the captions that have boxes, to measure where it looks.

Faithfulness asks whether a word depends on the cells that its map shows. There, each of N words has
a copy of its photo's L cells.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from captioner.datasets.boxes import Grounded
from captioner.datasets.dataset import Photo
from captioner.datasets.inputs import CachedFeatures
from captioner.encoders.features import Features
from captioner.evaluation.metrics.correctness import correctness
from captioner.inference.on_torch import TorchModel
from captioner.model.decoder import Unrolled
from captioner.model.packing import Packed, pack
from captioner.words.tokenizers import START

BATCH = 32  # photos
REMOVED = 0.2  # of the cells

Steps = list[list[list[np.ndarray]]]  # of each word of each caption of each photo


@torch.no_grad()
def attention_scores(
    model: TorchModel, inputs: CachedFeatures, boxes: Mapping[Path, list[Grounded]], location: str
) -> dict[str, Any]:
    """Correctness on every caption, and faithfulness on each photo's first."""
    items = [i for i, photo in enumerate(inputs.photos) if photo.path in boxes]
    rng = torch.Generator().manual_seed(0)
    captions: list[Grounded] = []
    maps: list[np.ndarray] = []
    fallen = []
    for photos, features in photo_batches(model, inputs, items, "looking"):
        boxed = [boxes[photo.path] for photo in photos]
        _, run, steps = _read(model, location, features, words_of(boxed))
        captions += chain(*boxed)
        maps += chain(*_by_word(run, steps, inputs.grid))

        # A phrase's last word is taken for its noun. Each noun ends a caption of its own.
        firsts = [of_photo[0] for of_photo in boxed]
        nouns = [
            (p, phrase.words[-1]) for p, first in enumerate(firsts) for phrase in first.phrases
        ]
        alpha = torch.stack([run.seen.alpha[steps[p][0][place]].mean(0) for p, place in nouns])
        prefixes = [firsts[p].words[: place + 1] for p, place in nouns]
        log_prob = partial(_last_words, model, location, prefixes)
        fallen.append(falls(log_prob, features[[p for p, _ in nouns]], alpha, rng))
    attended, random = torch.cat(fallen).mean(0).tolist()
    faithfulness = {"nouns": sum(map(len, fallen)), "removed": REMOVED}
    return {
        "images": len(items),
        **correctness(captions, maps),
        "faithfulness": faithfulness | {"attended": attended, "random": random},
    }


def photo_batches(
    model: TorchModel, inputs: CachedFeatures, items: Sequence[int], title: str
) -> Iterator[tuple[list[Photo], Features]]:
    for first in tqdm(range(0, len(items), BATCH), title, leave=False, disable=None):
        batch = items[first : first + BATCH]
        yield [inputs.photos[i] for i in batch], inputs.batch(batch).to(model.device, torch.float32)


def words_of(boxed: Sequence[Sequence[Grounded]]) -> list[list[list[str]]]:
    """Of each caption of each photo."""
    return [[caption.words for caption in captions] for captions in boxed]


def attention_maps(
    model: TorchModel, location: str, features: Features, captions: Sequence[Sequence[list[str]]]
) -> list[list[np.ndarray]]:
    """Of each caption of each photo, (words, rows, columns)."""
    _, run, steps = _read(model, location, features, captions)
    return _by_word(run, steps, features.grid)


def _by_word(run: Unrolled, steps: Steps, grid: tuple[int, int]) -> list[list[np.ndarray]]:
    weights = run.seen.weights.unflatten(1, grid).numpy(force=True)
    return [
        [np.stack([weights[word].mean(0) for word in caption]) for caption in photo]
        for photo in steps
    ]


def _read(
    model: TorchModel, location: str, features: Features, captions: Sequence[Sequence[list[str]]]
) -> tuple[Packed, Unrolled, Steps]:
    """With no end token. Also gives each word's steps."""
    by_photo = [[*map(model.read, of_photo)] for of_photo in captions]
    tokens = [[[START, *text.tokens] for text in texts] for texts in by_photo]
    packed = pack(tokens).to(features.device)
    steps = [
        [[packed.steps(p, c)[span] for span in text.spans] for c, text in enumerate(texts)]
        for p, texts in enumerate(by_photo)
    ]
    return packed, model.decoder(features, packed, model.decoder.locator(location)), steps


def _last_words(
    model: TorchModel, location: str, captions: Sequence[list[str]], features: Features
) -> Tensor:
    """The log-probability of the last word of each photo's one caption."""
    packed, run, steps = _read(model, location, features, [[words] for words in captions])
    last = [words[-1] for (words,) in steps]
    chosen = np.concatenate(last)
    memory = run.memory.rows(packed.rows[chosen])
    log_probs = model.decoder.logits(run.mixed[chosen], memory).log_softmax(1)
    said = log_probs.gather(1, packed.targets[chosen, None])[:, 0]
    return torch.stack([word.sum() for word in said.split([*map(len, last)])])


def without(features: Features, removed: Tensor) -> Features:
    """The marked cells, (N, L), give way to the mean of the others. A pooled row stays as it is."""
    cells, kept = features.cells, ~removed[:, :, None]
    rest = (cells * kept).sum(1, keepdim=True) / kept.sum(1, keepdim=True).clamp(min=1)
    return Features(torch.cat([cells.where(kept, rest), features.pooled], 1), features.grid)


def falls(
    log_prob: Callable[[Features], Tensor], features: Features, alpha: Tensor, rng: torch.Generator
) -> Tensor:
    """The fall in each word's log-probability when its attended cells go, and when random ones do.

    `log_prob` gives the N words' from their features, and `alpha` is (N, L). Returns (N, 2).
    """
    count = max(1, round(REMOVED * alpha.shape[1]))
    shuffled = torch.rand(alpha.shape, generator=rng).argsort(1).to(alpha.device)
    ranks = alpha.gather(1, shuffled).argsort(dim=1, descending=True, stable=True)
    attended = shuffled.gather(1, ranks)  # equal weights come in a random order
    whole, none = log_prob(features), torch.zeros_like(alpha, dtype=torch.bool)
    removals = (none.scatter(1, order[:, :count], True) for order in (attended, shuffled))
    return torch.stack([whole - log_prob(without(features, marked)) for marked in removals], 1)
