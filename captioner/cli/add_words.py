"""Let a model name more things, such as a product or a breed, with no training."""

import argparse
from pathlib import Path

from captioner.cli import options
from captioner.datasets.readers.name_lists import read_names
from captioner.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", metavar="NAME", help='as "Segway", or with its kind: "Shiba Inu = dog"')
    add("--file", type=Path, metavar="FILE", help="one such name a line, or a table: name,kind")
    options.add_checkpoint(parser)
    options.add_new_checkpoint(parser)


def run(args: argparse.Namespace) -> int:
    lines = args.words + (read_names(args.file) if args.file else [])
    if not any(map(str.strip, lines)):
        raise UsageError("give some names, or a --file that has them")
    options.check_out(args, ".safetensors")
    saved = options.photo_checkpoint(args)

    from captioner.inference.added_words import with_words
    from captioner.inference.on_torch import TorchModel

    taught = with_words(TorchModel.load(saved), lines).snapshot()
    options.save_new_checkpoint(args, taught)
    return 0
