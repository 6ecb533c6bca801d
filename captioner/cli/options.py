"""Flags that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from captioner.config import LOCATIONS, Config
from captioner.data.dataset import Hints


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
    add("--limit", type=int, metavar="N", help="take the first N photos of each split")


def add_layout(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help="where the photos are, if not beside the file")
    add("--image-column", metavar="NAME", help="the column that names the photos")
    add("--caption-column", metavar="NAME", help="the column that holds the captions")


def hints(args: argparse.Namespace) -> Hints:
    return Hints(args.images, args.image_column, args.caption_column)


def add_hardware(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", metavar="D", help="auto (default), cpu, cuda, cuda:1, mps")
    add_encoder_weights(parser)


def add_encoder_weights(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoder-weights", metavar="FILE", help="a local file, in place of the download")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        default="soft",
        metavar="NAME_OR_PATH",
        help="soft (default), hard, a file, or a run's folder",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add = parser.add_argument
    add("--beam-size", type=int, metavar="N", help="1 is greedy (default: the checkpoint's)")
    add("--length-penalty", type=float, metavar="X", help="rank captions by log p / length^X")
    add("--location", choices=LOCATIONS, help="how a hard model looks (default: likeliest)")


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    """The search flags, checked before any slow work."""
    options = {name: getattr(args, name) for name in ("beam_size", "length_penalty", "location")}
    Config().searching(**options)
    return options
