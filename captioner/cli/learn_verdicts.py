"""Teach a model which of its captions are usable, so that it picks and rates them better."""

import argparse
from pathlib import Path

from captioner.cli import options
from captioner.datasets.readers.verdicts import read_verdicts
from captioner.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("verdicts", type=Path, metavar="FILE", help="a table of image, caption and usable")
    add("--images", type=Path, metavar="DIR", help="where the photos are, if not beside the file")
    options.add_checkpoint(parser)
    options.add_new_checkpoint(parser)
    options.add_fast(parser)
    options.add_encoder_weights(parser)


def run(args: argparse.Namespace) -> int:
    options.check_out(args, ".safetensors")
    verdicts = read_verdicts(args.verdicts, args.images)
    saved = options.photo_checkpoint(args)
    if not saved.config.model.names:
        raise UsageError(f"{saved.name}: only a model that copies names can learn from verdicts")

    from captioner.inference.on_torch import TorchModel
    from captioner.training.verifying import with_verifier

    taught = with_verifier(TorchModel.load(saved), verdicts, args.encoder_weights, args.fast)
    options.save_new_checkpoint(args, taught)
    return 0
