"""From files to captions, against the bare eager encoder; and one photo from a cold process.

python benchmarks/captioning.py data/flickr8k --checkpoint best
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch
import torchvision
from PIL import Image
from timing import Job, peaks, race
from torch.utils.flop_counter import FlopCounterMode

from captioner import Caption, Captioner
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import find_checkpoint
from captioner.inference.on_onnx import OnnxModel
from captioner.inference.recent import KEPT
from captioner.photos.finding import find_photos
from captioner.photos.loading import load_photo

BATCH = 16
LARGE_SIZE, LARGE_PHOTOS, DISTINCT = (4000, 3000), 32, 4
GRAIN = 4  # levels of noise, which make an enlarged photo as slow to decode as a camera's


def bare_encoder(name: str) -> tuple[Job, float]:
    """The network alone, in float32, as its own library gives it; and its GFLOP for a photo."""
    if name == "resnet50":
        network = torch.nn.Sequential(*[*torchvision.models.resnet50().children()][:-2])
    else:
        import transformers

        network = transformers.AutoModel.from_config(transformers.SiglipVisionConfig())
    images = torch.randn(BATCH, 3, 224, 224)
    with torch.inference_mode(), FlopCounterMode(display=False) as counter:
        network.eval()(images[:1])

    @torch.inference_mode()
    def job() -> float:
        network(images)
        return BATCH

    job()
    return job, counter.get_total_flops() / 1e9


def captioning(model: Captioner, photos: Sequence[Path]) -> Job:
    list(model.caption_many(photos[:2]))
    return lambda: sum(isinstance(result, Caption) for result in model.caption_many(photos))


def grounding(model: Captioner, photos: Sequence[Path]) -> float:
    """Its time, as a share of the captions'."""
    assert model.caption(photos[0]).boxes
    began = time.perf_counter()
    results = [*model.caption_many(photos[:KEPT])]
    captioned = time.perf_counter()
    assert all(isinstance(result, Caption) and result.boxes for result in results)
    return (time.perf_counter() - captioned) / (captioned - began)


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
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--photos", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rival", metavar="MODULE:FUNCTION", help="captions a list of paths")
    args = parser.parse_args()

    photos, path = find_photos(args.folder)[: args.photos], find_checkpoint(args.checkpoint)
    saved = Checkpoint.load(path)
    models = {
        "torch": Captioner.load(path, device="cpu", fast=False),
        "engine, float32": Captioner(OnnxModel.cached(saved, "exact")),
        "engine, int8": Captioner(OnnxModel.cached(saved, "int8")),
        "engine, --fast": Captioner(OnnxModel.cached(saved, "abridged")),
    }
    print(f"{torch.get_num_threads()} threads; photos a second")
    bare, work = bare_encoder(saved.config.encoder.name)
    with tempfile.TemporaryDirectory() as folder:
        jobs = {"bare encoder": bare}
        jobs |= {name: captioning(model, photos) for name, model in models.items()}
        large = enlarged(photos, Path(folder))
        jobs["engine, --fast, 12 megapixels"] = captioning(models["engine, --fast"], large)
        if args.rival:
            rival = resolve_name(args.rival)
            rival(photos[:1])
            jobs["rival"] = lambda: len(rival(photos[:BATCH]))
        rates = race(jobs, args.rounds)
    for name, model in models.items():
        bases = [base for base in ("bare encoder", "rival") if base in rates]
        ratios = ", ".join(f"{rates[name] / rates[base]:.2f} times the {base}" for base in bases)
        share = grounding(model, photos)
        print(f"{name}: {ratios}; {work * rates[name]:.0f} GFLOPS; grounding adds {share:.1%}")
    print("GFLOPS in large matrix products")
    race(peaks(), args.rounds)

    print("processes a second")
    call = "-m", "captioner", "caption", str(photos[0]), "--checkpoint", args.checkpoint
    starts = {
        "import torch, torchvision": process("-c", "import torch, torchvision"),
        "caption one photo": process(*call),
    }
    importing, one_photo = race(starts, 2 * args.rounds + 1).values()
    print(f"one photo takes {1 / one_photo:.2f} s, {importing / one_photo:.2f} times the imports")


if __name__ == "__main__":
    main()
