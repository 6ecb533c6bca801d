"""Download all that a model needs, so that it then works offline."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from captioner.cli import options
from captioner.errors import UsageError
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import DEFAULT
from captioner.outputs.records import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_checkpoint(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="also write one checkpoint that holds its encoder, to carry to another machine",
    )
    options.add_encoder_weights(parser)


def run(args: argparse.Namespace) -> int:
    if args.out and os.path.lexists(args.out):
        raise UsageError(f"{args.out}: already exists; choose another --out")

    name = args.checkpoint or DEFAULT
    checkpoint = Checkpoint.load(name, "captioning")

    from captioner.devices import to_arrays
    from captioner.encoders.loading import load_encoder

    encoder = load_encoder(checkpoint, args.encoder_weights)
    if args.out:
        replace(checkpoint, encoder_weights=to_arrays(encoder.weights)).save(args.out)
    print(f"{printable(str(args.out or name))} is ready for use offline")
    return 0
