"""Time a caption and private memory as the work grows tenfold. Linux only.

python benchmarks/scale.py train --data data/flickr8k     # needs 20 GB in the temporary folder
python benchmarks/scale.py caption --data data/flickr8k
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image
from timing import Job, race
from torch import Tensor

from captioner.config import Config, EncoderConfig
from captioner.datasets.dataset import Photo
from captioner.datasets.feature_cache import FeatureCache
from captioner.datasets.readers.layouts import read_datasets
from captioner.encoders.features import Features
from captioner.encoders.table import make_encoder
from captioner.prefetch import ahead
from captioner.training.corpus import Setup
from captioner.training.photo_corpus import photo_corpus
from captioner.training.run import Run
from captioner.training.trainer import BATCHES_AHEAD, Trainer

ENTRIES, VALIDATION, PHOTOS = 8000, 1000, 300
VOCABULARY = 2550  # as Flickr8k's own; repeats would otherwise lift rare words over the count
BATCHES, ROUNDS = 40, 7


@contextmanager
def private_memory(pid: int, label: str) -> Iterator[None]:
    """Prints a process's peak during the block. Pages of mapped files are not private."""
    over, seen = threading.Event(), [0]

    def watch() -> None:
        with suppress(OSError, IndexError):  # the process has ended
            while not over.wait(0.25):
                status = Path(f"/proc/{pid}/status").read_text()
                seen.append(int(status.partition("RssAnon:")[2].split()[0]))

    threading.Thread(target=watch, daemon=True).start()
    yield
    over.set()
    print(f"{label}: {max(seen) * 1024 / 1e9:.2f} GB", flush=True)


def synthesise(real: Sequence[Photo], entries: int, folder: Path) -> Path:
    """Tiny photos, each with a real photo's captions in which two words have changed places."""
    rng, rows = random.Random(0), []
    for i in range(entries + VALIDATION):
        if not (path := folder / f"{i}.bmp").exists():
            Image.new("RGB", (1, 1), i).save(path)
        for caption in real[i % len(real)].captions:
            words = caption.split()
            first, second = rng.choices(range(len(words)), k=2)
            words[first], words[second] = words[second], words[first]
            split = "val" if i < VALIDATION else "train"
            rows.append({"image": path.name, "caption": " ".join(words), "split": split})
    table = folder / f"{entries}.jsonl"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return table


def fill_cache(table: Path) -> None:
    """Random features of the real size, filed under the real encoder, to spare an hour's work."""
    pool = torch.randn(256, 49, 2048).relu().half()

    def encode(pixels: Tensor) -> Features:
        return Features(pool[torch.randint(len(pool), (len(pixels),))], (7, 7))

    cache = FeatureCache(encode, make_encoder(EncoderConfig()).cache_identity())
    cache.fill(read_datasets([table]).photos, mirror=False)


def steps(table: Path) -> Job:
    """Goes on through an epoch, with its batches read ahead as in training."""
    config = Config().updated({"data.max_vocabulary": VOCABULARY, "data.min_count": 1})
    corpus = photo_corpus(read_datasets([table]), Setup([table], config))
    trainer = Trainer(Run(table.parent), corpus, torch.device("cpu"))
    batches = ahead(trainer.load, cycle(trainer.batches()), BATCHES_AHEAD)

    def job() -> float:
        captions = 0
        for batch in islice(batches, BATCHES):
            trainer.step(batch, 0.5)
            captions += sum(len(example.captions) for example in batch.examples)
        return captions

    return job


def training_jobs(real: Sequence[Photo], folder: Path) -> dict[str, Job]:
    os.environ["CAPTIONER_CACHE"] = str(folder / "cache")  # never the user's own
    jobs = {}
    for entries in (ENTRIES, 10 * ENTRIES):
        table = synthesise(real, entries, folder)
        fill_cache(table)
        jobs[f"{entries} entries, captions/s"] = steps(table)
    return jobs


def train(real: Sequence[Photo], folder: Path) -> None:
    with private_memory(os.getpid(), "with both datasets"):
        small, large = race(training_jobs(real, folder), ROUNDS).values()
    print(f"a caption takes {small / large:.2f} times as long")


def caption(real: Sequence[Photo], folder: Path, checkpoint: str, photos: int) -> None:
    for count in (1, PHOTOS, photos):  # the first may have to build the engine
        paths = (str(photo.path) for photo in real[:count])
        call = [sys.executable, "-m", "captioner", "caption", *paths, "--checkpoint", checkpoint]
        child = subprocess.Popen([*call, "--fast", "--output", str(folder / f"{count}.csv")])
        with private_memory(child.pid, f"{count} photos"):
            if child.wait():
                sys.exit("captioning failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("train", "caption"))
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--checkpoint", default="best", help="to caption with")
    parser.add_argument("--photos", type=int, default=10_000, help="to caption")
    args = parser.parse_args()
    real = read_datasets(args.data).split("train")
    with tempfile.TemporaryDirectory() as folder:
        if args.job == "train":
            train(real, Path(folder))
        else:
            caption(real, Path(folder), args.checkpoint, args.photos)


if __name__ == "__main__":
    main()
