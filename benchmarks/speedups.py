"""What each speed trick in `captioner/model` gains over the plain form, in training steps.

python benchmarks/speedups.py --data data/flickr8k
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from captioner.config import Config
from captioner.datasets.batches import Example, collate, epoch_batches
from captioner.datasets.readers.layouts import read_datasets
from captioner.devices import has_bfloat16
from captioner.model import speedups
from captioner.model.family import FAMILY
from captioner.model.heads import Additive
from captioner.training.corpus import Corpus, Setup
from captioner.training.photo_corpus import photo_corpus
from captioner.training.run import Run
from captioner.training.trainer import Trainer

CPU = torch.device("cpu")
# A tenth of Flickr8k is quick to encode. With its rare words it has about the whole's vocabulary.
SETTINGS = {"data.limit": 600, "data.max_val": 1, "data.min_count": 1}

Change = Callable[[], AbstractContextManager[Any]]


def by_autograd(logits: Tensor, picks: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(1)
    return log_probs.gather(1, picks).float(), log_probs.mean(1).float()


def torchs_dropout(self: nn.Dropout, values: Tensor) -> Tensor:
    return nn.functional.dropout(values, self.p, self.training)


def padded(examples: Any, inputs: Any, *_: Any) -> Any:
    return collate(examples, inputs, fixed=True)


WITHOUT: dict[str, Change] = {
    "AdditiveBySigmoid": lambda: mock.patch.dict(
        FAMILY, soft=replace(FAMILY["soft"], head=Additive)
    ),
    "picked_and_mean": lambda: mock.patch("captioner.training.losses.picked_and_mean", by_autograd),
    "Dropout": lambda: mock.patch.object(speedups.Dropout, "forward", torchs_dropout),
    "packing": lambda: mock.patch("captioner.training.trainer.collate", padded),
}
if has_bfloat16(CPU):  # it does nothing in float32
    WITHOUT["round_rows"] = lambda: mock.patch.object(speedups, "LEAST_STEP", 0)
else:  # and this does nothing in bfloat16
    WITHOUT["gradients_at_once"] = lambda: mock.patch(
        "captioner.model.decoder.gradients_at_once", nullcontext
    )


def timer(corpus: Corpus, folder: Path, change: Change) -> Callable[[list[Example]], float]:
    """Gives the seconds that a step on a batch takes."""
    with change():
        trainer = Trainer(Run(folder), corpus, CPU)

    def seconds(examples: list[Example]) -> float:
        with change():
            began = time.perf_counter()
            trainer.step(trainer.load(examples), 0.5)
            return time.perf_counter() - began

    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--batches", type=int, default=50)
    args = parser.parse_args()
    config = Config().updated(SETTINGS)
    corpus = photo_corpus(
        read_datasets(args.data, limit=config.data.limit), Setup(args.data, config)
    )
    batches = cycle(epoch_batches(corpus.examples, Config().train.batch_size, "seed"))
    with tempfile.TemporaryDirectory() as folder:
        changes: list[Change] = [nullcontext, *WITHOUT.values()]
        rivals = [timer(corpus, Path(folder), change) for change in changes]
        # They take turns on each batch, so that the machine's moods fall on all alike.
        seconds = np.array(
            [[*(rival(b) for rival in rivals)] for b in islice(batches, args.batches)]
        )
    for name, ratios in zip(WITHOUT, seconds.T[1:] / seconds.T[0], strict=True):
        low, middle, high = np.percentile(ratios - 1, [25, 50, 75])
        print(f"without {name}, a step takes {middle:+.0%} (quartiles {low:+.0%} and {high:+.0%})")


if __name__ == "__main__":
    main()
