"""Write a photo model as one ONNX file, from pixels to tokens and maps, with its search."""

import argparse
from dataclasses import replace
from pathlib import Path

from captioner.cli import options
from captioner.outputs.records import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_checkpoint(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    options.add_beam(parser)
    options.add_fast(parser)
    options.add_encoder_weights(parser)


def run(args: argparse.Namespace) -> int:
    options.check_out(args, ".onnx")
    changes = options.search_options(args)
    saved = options.photo_checkpoint(args)
    search = saved.config.searching(**changes, location="likeliest")
    saved = replace(saved, config=replace(saved.config, search=search))

    from captioner.encoders.loading import load_encoder
    from captioner.inference.loading import pace
    from captioner.onnx.export import export

    encoder = load_encoder(saved, args.encoder_weights)
    export(saved, encoder, pace(saved, args.fast, on_cpu=True), args.out)
    print(f"{printable(str(args.out))}\t{args.out.stat().st_size / 1e6:.0f} MB")
    return 0
