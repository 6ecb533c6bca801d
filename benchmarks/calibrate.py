"""Measure the activation ranges that `--fast` ships with, on training photos.

python benchmarks/calibrate.py --data data/flickr8k data/coco --encoder resnet50
python benchmarks/calibrate.py --data data/coco-more --encoder siglip2
"""

import argparse
import random
from pathlib import Path

import safetensors.torch
import torch

from captioner import files
from captioner.config import EncoderConfig
from captioner.datasets.inputs import Pixels
from captioner.datasets.readers.layouts import read_datasets
from captioner.encoders.base import Encoder
from captioner.encoders.siglip import Siglip
from captioner.encoders.table import make_encoder
from captioner.onnx import int8_resnet, int8_siglip
from captioner.onnx.int8 import ranges_file

PHOTOS, BATCH = 256, 4
VIT_PHOTOS, VIT_STRIDE = 24, 150  # it needs only means and deviations, which few photos give
QUANTILE = 0.9  # of the batches' extremes, so that a few odd photos do not coarsen every step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--encoder", default="resnet50")
    args = parser.parse_args()

    encoder = make_encoder(EncoderConfig(args.encoder))
    photos, size = read_datasets(args.data).split("train"), encoder.config.size
    if isinstance(encoder, Siglip):
        images = Pixels(photos[::VIT_STRIDE], size).batch(range(VIT_PHOTOS))
        ranges = int8_siglip.measure(encoder.trunk, encoder.normalise(images))
    else:
        ranges = convnet_ranges(encoder, Pixels(random.Random(0).sample(photos, PHOTOS), size))
    halves = {name: value.half() for name, value in ranges.items()}
    files.write(ranges_file(encoder), safetensors.torch.save(halves))
    print(ranges_file(encoder))


def convnet_ranges(encoder: Encoder, pixels: Pixels) -> dict[str, torch.Tensor]:
    batches = (pixels.batch(range(first, first + BATCH)) for first in range(0, PHOTOS, BATCH))
    measured = [int8_resnet.measure(encoder.trunk, encoder.normalise(batch)) for batch in batches]
    ranges = {}
    for name in measured[0]:
        least, greatest, mean = torch.stack([batch[name] for batch in measured], 1)
        summary = least.quantile(1 - QUANTILE, 0), greatest.quantile(QUANTILE, 0), mean.mean(0)
        ranges[name] = torch.stack(summary)
    return ranges


if __name__ == "__main__":
    main()
