"""Feeding a model the captions that have boxes, to measure where it looks."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from captioner.datasets.boxes import Grounded
from captioner.datasets.inputs import CachedFeatures
from captioner.encoders.features import Features
from captioner.evaluation.metrics.correctness import correctness
from captioner.evaluation.metrics.faithfulness import REMOVED, falls
from captioner.inference.on_torch import TorchModel
from captioner.model.decoder import Unrolled
from captioner.model.packing import Packed, pack
from captioner.words.tokenizers import START

BATCH = 32  # photos

Steps = list[list[list[np.ndarray]]]  # of each word of each caption of each photo


@torch.no_grad()
def attention_scores(
    model: TorchModel, inputs: CachedFeatures, boxes: Mapping[Path, list[Grounded]], location: str
) -> dict[str, Any]:
    """Correctness on every caption, and faithfulness on each photo's first."""
    items = [i for i, photo in enumerate(inputs.photos) if photo.path in boxes]
    rng = torch.Generator().manual_seed(0)
    captions: list[Grounded] = []
    maps, fallen = [], []
    for first in tqdm(range(0, len(items), BATCH), "looking", leave=False, disable=None):
        batch = items[first : first + BATCH]
        own = [boxes[inputs.photos[item].path] for item in batch]
        features = inputs.batch(batch).to(model.device, torch.float32)
        _, run, steps = _read(model, location, features, [[g.words for g in each] for each in own])
        captions += [caption for each in own for caption in each]
        maps += [words for each in _by_word(run, steps, inputs.grid) for words in each]

        # A phrase's last word is taken for its noun. Each noun ends a caption of its own.
        nouns = [(p, phrase.words[-1]) for p, each in enumerate(own) for phrase in each[0].phrases]
        alpha = torch.stack([run.seen.alpha[steps[p][0][place]].mean(0) for p, place in nouns])
        prefixes = [own[p][0].words[: place + 1] for p, place in nouns]
        log_prob = partial(_last_words, model, location, prefixes)
        fallen.append(falls(log_prob, features[[p for p, _ in nouns]], alpha, rng))
    attended, random = torch.cat(fallen).mean(0).tolist()
    faithfulness = {"nouns": sum(map(len, fallen)), "removed": REMOVED}
    return {
        "images": len(items),
        **correctness(captions, maps),
        "faithfulness": faithfulness | {"attended": attended, "random": random},
    }


def attention_maps(
    model: TorchModel, location: str, features: Features, captions: Sequence[Sequence[list[str]]]
) -> list[list[np.ndarray]]:
    """Of each caption of each photo, (words, rows, columns)."""
    _, run, steps = _read(model, location, features, captions)
    return _by_word(run, steps, features.grid)


def _by_word(run: Unrolled, steps: Steps, grid: tuple[int, int]) -> list[list[np.ndarray]]:
    weights = run.seen.weights.unflatten(1, grid).numpy(force=True)
    return [[np.stack([weights[w].mean(0) for w in words]) for words in own] for own in steps]


def _read(
    model: TorchModel, location: str, features: Features, captions: Sequence[Sequence[list[str]]]
) -> tuple[Packed, Unrolled, Steps]:
    """With no end token. Also gives each word's steps."""
    texts = [[model.read(words) for words in own] for own in captions]
    packed = pack([[[START, *text.tokens] for text in own] for own in texts]).to(features.device)
    steps = [
        [[packed.steps(p, c)[span] for span in text.spans] for c, text in enumerate(own)]
        for p, own in enumerate(texts)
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
