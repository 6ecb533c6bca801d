"""Whole epochs of the default recipe with their validation, and beam 3 on cached annotations.

python benchmarks/training.py --data data/flickr8k
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from timing import Job, matrix_products, race
from torch.utils.flop_counter import FlopCounterMode

from captioner.config import Config
from captioner.datasets.readers.layouts import read_datasets
from captioner.devices import uses_bfloat16
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel
from captioner.training.corpus import Corpus, Setup
from captioner.training.photo_corpus import photo_corpus
from captioner.training.run import Run
from captioner.training.trainer import Trainer

CPU = torch.device("cpu")
COUNTED_BATCHES = 10


def epochs(trainer: Trainer) -> Job:
    """Captions a second."""

    def job() -> float:
        trainer.run_epoch()
        return sum(len(example.captions) for example in trainer.corpus.examples)

    return job


def search(corpus: Corpus, device: torch.device) -> Job:
    """Photos a second, with the bundled model in float32."""
    model, photos = TorchModel.load(Checkpoint.load("soft"), device), corpus.validation
    return lambda: len(photos.predict(model, model.config.search, range(len(photos))))


def gflop_a_caption(config: Config, corpus: Corpus, folder: Path) -> float:
    """In matrix products, forward and backward. Float32 has no spare rows to count."""
    origin = replace(corpus.origin, config=config.updated({"train.precision": "float32"}))
    trainer = Trainer(Run(folder), replace(corpus, origin=origin), CPU)
    batches = trainer.batches()[:COUNTED_BATCHES]
    with FlopCounterMode(display=False) as counter:
        for batch in batches:
            trainer.step(trainer.load(batch), 0.5)
    return counter.get_total_flops() / 1e9 / sum(len(e.captions) for b in batches for e in b)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--batch-size", type=int, default=Config().train.batch_size)
    parser.add_argument("--device", type=torch.device, default=CPU)
    parser.add_argument("--encoder-weights", default="")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    settings = {"train.precision": args.precision, "train.batch_size": args.batch_size}
    config = Config().updated(settings | {"encoder.weights": args.encoder_weights})
    device, corpus = (
        args.device,
        photo_corpus(
            read_datasets(args.data, limit=config.data.limit),
            Setup(args.data, config, device=args.device),
        ),
    )
    dtype = torch.bfloat16 if uses_bfloat16(args.precision, device) else torch.float32
    print(f"{device}, {torch.get_num_threads()} threads, {dtype}")
    with tempfile.TemporaryDirectory() as folder:
        work = gflop_a_caption(config, corpus, Path(folder))
        jobs = {
            "matrix products, GFLOPS": matrix_products(dtype, device),
            "training, captions/s": epochs(Trainer(Run(Path(folder)), corpus, device)),
            "beam 3, photos/s": search(corpus, device),
        }
        limit, captions, _ = race(jobs, args.rounds).values()
    print(f"{work:.3f} GFLOP a caption: {work * captions / limit:.0%} of the matrix-product limit")


if __name__ == "__main__":
    main()
