"""Let a model name more things, such as a product or a breed, with no training."""

import argparse
import os
from pathlib import Path

from captioner.cli import options
from captioner.data.readers.name_lists import read_names
from captioner.errors import refuse
from captioner.formats.checkpoint import Checkpoint
from captioner.outputs.records import printable
from captioner.formats.paths import DEFAULT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", metavar="NAME", help='as "Segway", or with its kind: "Shiba Inu = dog"')
    add("--file", type=Path, metavar="FILE", help="one such name a line, or a table: name,kind")
    options.add_checkpoint(parser)
    add("--out", type=Path, required=True, metavar="FILE", help="the new checkpoint")
    add("--overwrite", action="store_true", help="replace that file if it exists")


def run(args: argparse.Namespace) -> int:
    lines = args.words + (read_names(args.file) if args.file else [])
    taken = os.path.lexists(args.out) and not args.overwrite
    rules = (
        (not any(map(str.strip, lines)), "give some names, or a --file that has them"),
        (args.out.suffix != ".safetensors", "--out takes a .safetensors file"),
        (taken, f"{args.out}: already exists; choose another --out, or add --overwrite"),
    )
    refuse(rules)
    saved = Checkpoint.load(args.checkpoint or DEFAULT, "captioning")

    from captioner.runtime.added_words import with_words
    from captioner.runtime.model import Model

    with_words(Model.load(saved), lines).snapshot().save(args.out)
    print(f"{printable(str(args.out))} is ready: pass it as --checkpoint")
    return 0
