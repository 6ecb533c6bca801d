"""From files to captions, against the bare eager ResNet-50; and one photo from a cold process.

python benchmarks/captioning.py data/flickr8k
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from timing import Job, race

from captioner import Caption, Captioner
from captioner.data.images import find_photos, load_photo

BARE_BATCH, BARE_BATCHES = 16, 8
LARGE_SIZE, LARGE_PHOTOS, DISTINCT = (4000, 3000), 96, 8
GRAIN = 4  # levels of noise, which make an enlarged photo as slow to decode as a camera's


def bare_encoder() -> Job:
    """No files, no decoder: the network alone, as torchvision gives it."""
    network = torch.nn.Sequential(*[*torchvision.models.resnet50().children()][:-2]).eval()
    images = torch.randn(BARE_BATCH, 3, 224, 224)

    @torch.inference_mode()
    def job(batches: int = BARE_BATCHES) -> float:
        return sum(len(network(images)) for _ in range(batches))

    job(1)
    return job


def captioning(model: Captioner, photos: Sequence[Path]) -> Job:
    list(model.caption_many(photos[:BARE_BATCH]))
    return lambda: sum(isinstance(result, Caption) for result in model.caption_many(photos))


def enlarged(photos: Sequence[Path], folder: Path) -> list[Path]:
    paths = [folder / f"{i}.jpg" for i in range(DISTINCT)]
    grain = np.random.default_rng(0).normal(0, GRAIN, (*LARGE_SIZE[::-1], 3)).astype(np.int16)
    for photo, path in zip(photos, paths, strict=False):
        pixels = np.asarray(load_photo(photo, max(LARGE_SIZE)).resize(LARGE_SIZE)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=92)
    print(f"a 12-megapixel JPEG has {paths[0].stat().st_size / 1e6:.1f} MB")
    return paths * (LARGE_PHOTOS // DISTINCT)


def process(*args: str) -> Job:
    return lambda: bool(subprocess.run([sys.executable, *args], check=True, capture_output=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    photos = find_photos(args.folder)[: args.photos]
    plain, fast = (Captioner.load(device="cpu", fast=fast) for fast in (False, True))
    print(f"{torch.get_num_threads()} threads; photos a second")
    with tempfile.TemporaryDirectory() as folder:
        large = enlarged(photos, Path(folder))
        jobs = {
            "bare ResNet-50": bare_encoder(),
            "captioning": captioning(plain, photos),
            "--fast": captioning(fast, photos),
            "captioning, 12 megapixels": captioning(plain, large),
            "--fast, 12 megapixels": captioning(fast, large),
        }
        bare, *rates = race(jobs, args.rounds).values()
    print("times the bare encoder:", ", ".join(f"{rate / bare:.2f}" for rate in rates))

    print("processes a second")
    starts = {
        "import torch, torchvision": process("-c", "import torch, torchvision"),
        "caption one photo": process("-m", "captioner", "caption", str(photos[0])),
    }
    importing, one_photo = race(starts, 2 * args.rounds + 1).values()
    print(f"one photo takes {1 / one_photo:.1f} s, {importing / one_photo:.2f} times the imports")


if __name__ == "__main__":
    main()
