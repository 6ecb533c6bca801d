"""Flags that several commands share."""

import argparse
import os
from pathlib import Path
from typing import Any

from captioner.config import LOCATIONS, Config
from captioner.datasets.dataset import SPLITS, WHOLE, Hints
from captioner.errors import UsageError
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import DEFAULT
from captioner.outputs.records import printable


def add_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        nargs="+",
        action="extend",
        required=True,
        type=Path,
        metavar="PATH",
        help="a dataset's folder or caption file: Flickr8k, COCO, CSV, JSON Lines and more",
    )
    add_layout(parser)
    add("--limit", type=int, metavar="N", help="take the first N photos or sentences of each split")


def add_held_out(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    add = parser.add_argument
    add("--split", choices=(*SPLITS, WHOLE), help="default: test, or val if there is no test split")


def keywords(args: argparse.Namespace, *but: str) -> dict[str, Any]:
    """The flags, for the Python function whose arguments have their names."""
    return {name: value for name, value in vars(args).items() if name not in ("command", *but)}


def add_languages(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", metavar="LANG", help="translate: the ending of the source's files, as en")
    add("--target", metavar="LANG", help="the ending of their translations, as de")


def add_layout(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help="where the photos are, if not beside the file")
    add("--image-column", metavar="NAME", help="the column that names the photos")
    add("--caption-column", metavar="NAME", help="the column that holds the captions")


def hints(args: argparse.Namespace) -> Hints:
    return Hints(args.images, args.image_column, args.caption_column)


def add_hardware(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add_encoder_weights(parser)


def hardware(args: argparse.Namespace) -> dict[str, Any]:
    """What `Captioner.load` takes from `add_hardware` and `add_fast`."""
    return {name: getattr(args, name) for name in ("device", "encoder_weights", "fast")}


def add_pictures(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--overlay", type=Path, metavar="DIR", help="draw each result's attention into DIR")
    add("--overlay-format", choices=("png", "pdf", "svg"), help="default: png")
    add("--html", type=Path, metavar="FILE", help="write one page on which to explore them all")


def check_pictures(args: argparse.Namespace) -> None:
    if args.overlay_format and not args.overlay:
        raise UsageError("--overlay-format goes with --overlay DIR")
    if args.html and args.html.suffix.lower() not in (".html", ".htm"):
        raise UsageError("--html takes a .html file")


def add_device(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", metavar="D", help="auto (default), cpu, cuda, cuda:1, mps")


def add_fast(
    parser: argparse.ArgumentParser,
    text: str = "do less work in the encoder, for slightly worse captions; or keep full precision",
) -> None:
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction, help=text)


def add_encoder_weights(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoder-weights", metavar="FILE", help="a local file, in place of the download")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="NAME_OR_PATH",
        help="best (default), soft, hard, a file, or a run's folder",
    )


def photo_checkpoint(args: argparse.Namespace) -> Checkpoint:
    return Checkpoint.load(args.checkpoint or DEFAULT, "captioning")


def add_new_checkpoint(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="the new checkpoint")
    add("--overwrite", action="store_true", help="replace that file if it exists")


def save_new_checkpoint(args: argparse.Namespace, checkpoint: Checkpoint) -> None:
    checkpoint.save(args.out)
    print(f"{printable(str(args.out))} is ready: pass it as --checkpoint")


def check_out(args: argparse.Namespace, suffix: str) -> None:
    if args.out.suffix.lower() != suffix:
        raise UsageError(f"--out takes a {suffix} file")
    if os.path.lexists(args.out) and not args.overwrite:
        raise UsageError(f"{args.out}: already exists; choose another --out, or add --overwrite")


def add_style(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--style", metavar="NAME", help="for best, everyday (default) or coco, as benchmarks write")


def add_model(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add_search(parser)


def add_search(parser: argparse.ArgumentParser) -> None:
    add_beam(parser)
    add = parser.add_argument
    add("--location", choices=LOCATIONS, help="how a hard model looks (default: likeliest)")


def add_beam(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--beam-size", type=int, metavar="N", help="1 is greedy (default: the checkpoint's)")
    add("--length-penalty", type=float, metavar="X", help="rank beams by log p / length^X")


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    """The search flags, checked before any slow work."""
    names = ("beam_size", "length_penalty", "location")
    options = {name: getattr(args, name) for name in names if name in args}
    Config().searching(getattr(args, "top", 1), **options)
    return options
