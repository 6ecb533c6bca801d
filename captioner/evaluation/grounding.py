"""Feeding a model the captions that have boxes, to see where it looks."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.data.boxes import Grounded
from captioner.data.features import Features
from captioner.data.text import START
from captioner.evaluation.correctness import correctness
from captioner.evaluation.faithfulness import REMOVED, falls
from captioner.model.decoder import Glimpse
from captioner.model.packing import Packed, pack

BATCH = 32  # photos


@torch.no_grad()
def grounding(
    model: Checkpoint,
    inputs: Features,
    boxes: Mapping[Path, list[Grounded]],
    location: str,
) -> dict[str, Any]:
    """Correctness on every caption, and faithfulness on each photo's first."""
    items = [i for i, photo in enumerate(inputs.photos) if photo.path in boxes]
    reader, rng = Reader(model, location), torch.Generator().manual_seed(0)
    captions: list[Grounded] = []
    weights, fallen = [], []
    for first in tqdm(range(0, len(items), BATCH), "looking", leave=False, disable=None):
        batch = items[first : first + BATCH]
        own = [boxes[inputs.photos[item].path] for item in batch]
        features = inputs.batch(batch).to(model.device).float()
        packed, _, seen = reader.read(features, [[g.words for g in each] for each in own])
        maps = seen.weights.cpu().numpy()
        for photo, each in enumerate(own):
            captions += each
            weights += [maps[packed.steps(photo, c)] for c in range(len(each))]

        # A phrase's last word is taken for its noun. Each noun ends a caption of its own.
        nouns = [(p, phrase.words[-1]) for p, each in enumerate(own) for phrase in each[0].phrases]
        alpha = seen.alpha[[packed.steps(p, 0)[time] for p, time in nouns]]
        log_prob = partial(reader.last_words, [own[p][0].words[: time + 1] for p, time in nouns])
        fallen.append(falls(log_prob, features[[p for p, _ in nouns]], alpha, rng))

    attended, random = torch.cat(fallen).mean(0).tolist()
    faithfulness = {"nouns": sum(map(len, fallen)), "removed": REMOVED}
    return {
        "images": len(items),
        **correctness(captions, weights),
        "faithfulness": faithfulness | {"attended": attended, "random": random},
    }


class Reader:
    """Leads a model through given words, with no end token after them."""

    def __init__(self, model: Checkpoint, location: str) -> None:
        self.model, self.locate = model, model.decoder.locate(location)

    def read(
        self, features: Tensor, captions: Sequence[Sequence[list[str]]]
    ) -> tuple[Packed, Tensor, Glimpse]:
        decoder, encode = self.model.decoder, self.model.vocabulary.encode
        packed = pack([[[START, *encode(w)] for w in own] for own in captions], features.device)
        memory, state = decoder.start(features, packed.slots, packed.width)
        return packed, *decoder.unroll(memory, state, packed, self.locate)

    def last_words(self, captions: Sequence[list[str]], features: Tensor) -> Tensor:
        """The log-probability of the last word of each photo's one caption."""
        packed, mixed, _ = self.read(features, [[words] for words in captions])
        last = [packed.steps(photo, 0)[-1] for photo in range(len(captions))]
        log_probs = self.model.decoder.logits(mixed[last]).log_softmax(1)
        return log_probs.gather(1, packed.targets[last, None])[:, 0]
