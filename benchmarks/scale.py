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
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from captioner.config import EncoderConfig
from captioner.data.dataset import Photo
from captioner.data.features import FeatureCache
from captioner.data.readers import read_datasets
from captioner.model.encoder import Encoder
from captioner.storage import read_tensors
from captioner.training.run import KIND

ENTRIES, VALIDATION, PHOTOS = 8000, 1000, 300
VOCABULARY = 2550  # as Flickr8k's own; repeats would otherwise lift rare words over the count
BATCH = 160


def peak_private_gb(args: Sequence[object], done: Callable[[], bool] = lambda: False) -> float:
    """Run a command until it ends or is `done`. Pages of mapped files are not private."""
    call = [sys.executable, "-m", "captioner", *map(str, args)]
    peak = 0
    with subprocess.Popen(call, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not done():
            status = Path(f"/proc/{child.pid}/status").read_text().partition("RssAnon:")[2]
            peak = max(peak, int((status or "0").split()[0]))
            time.sleep(0.25)
        if child.poll():
            sys.exit(f"failed: {call}")
        child.terminate()
    return peak * 1024 / 1e9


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

    def encode(pixels: Tensor) -> Tensor:
        return pool[torch.randint(len(pool), (len(pixels),))]

    cache = FeatureCache(encode, Encoder(EncoderConfig()).identity())
    cache.fill(read_datasets([table]).photos, mirror=False)


def train(real: Sequence[Photo], folder: Path, seconds: float) -> None:
    os.environ["CAPTIONER_CACHE"] = str(folder / "cache")  # never the user's own
    for entries in (ENTRIES, 10 * ENTRIES):
        table, run = synthesise(real, entries, folder), folder / f"run-{entries}"
        fill_cache(table)
        state = run / "state.safetensors"

        def progress(state: Path = state) -> tuple[int, float]:
            """The batches that the saved state has had, and the seconds that they took."""
            found = read_tensors(state, KIND)[1]["progress"] if state.exists() else {}
            return found.get("batch", 0), found.get("sums", {}).get("seconds", 0.0)

        call = ["train", "--data", table, "--out", run, "--batch-size", BATCH]
        call += ["--set", f"data.max_vocabulary={VOCABULARY}", "--set", "data.min_count=1"]
        call += ["--epochs", 1]
        memory = peak_private_gb(call, lambda: progress()[1] >= seconds)
        batches, spent = progress()
        captions = batches * BATCH
        if not batches:  # the epoch ended first
            captions, spent = (
                5 * entries,
                json.loads((run / "metrics.jsonl").read_text())["seconds"],
            )
        print(f"{entries} entries: {1000 * spent / captions:.2f} ms a caption", end="")
        print(f" over {captions} captions, {memory:.2f} GB", flush=True)


def caption(real: Sequence[Photo], folder: Path) -> None:
    for count in (PHOTOS, 10 * PHOTOS):
        photos = [photo.path for photo in real[:count]]
        memory = peak_private_gb(
            ["caption", *photos, "--fast", "--output", folder / f"{count}.csv"]
        )
        print(f"{len(photos)} photos: {memory:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("train", "caption"))
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=1e9, help="stop an epoch after so long")
    args = parser.parse_args()
    real = read_datasets(args.data).split("train")
    with tempfile.TemporaryDirectory() as folder:
        if args.job == "train":
            train(real, Path(folder), args.seconds)
        else:
            caption(real, Path(folder))


if __name__ == "__main__":
    main()
