"""Train a model on photos and their captions, or on sentences and their translations."""

import argparse
import os
from pathlib import Path
from typing import Any

from captioner.cli import options
from captioner.encoders.table import ENCODERS
from captioner.evaluation.metrics.scorer import headline
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.recipe import recipes
from captioner.model.family import FAMILY
from captioner.outputs.records import printable
from captioner.training.train import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_languages(parser)
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "type": Path, "metavar": "PATH"}
    add("--text-data", **several, help="captions with no photos: one a line, or id<TAB>caption")
    add(
        "--boxes", **several, help="teach where words are, from COCO's or Flickr30k Entities' boxes"
    )
    add("--wordnet", type=Path, metavar="DIR", help="put WordNet's things into the word bank")
    add("--names", type=Path, metavar="FILE", help="the word bank's names, in place of all those")
    style = "one for each --data, and then each --text-data; the first is the model's default"
    add("--style", nargs="+", action="extend", default=[], metavar="NAME", help=style)
    add("--verdicts", type=Path, metavar="FILE", help="a table of image, caption and usable")
    add("--recipe", metavar="NAME_OR_TOML", help=f"{', '.join(recipes())}, or a file")
    add("--init-from", metavar="CHECKPOINT", help="start from this model, and add the new words")
    names = f"{', '.join(ENCODERS)}, hf:OWNER/MODEL or timm:MODEL"
    add("--encoder", metavar="NAME", help=f"{names} (default: resnet50)")
    add("--attention", choices=FAMILY, help="default: soft")
    add("--epochs", type=int, metavar="N", help="passes over the training captions")
    add("--batch-size", type=int, metavar="N", help="captions in a batch")
    add("--lr", type=float, metavar="X", help="the peak learning rate")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as model.dropout=0.5")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/ATTENTION)")
    add("--resume", action="store_true", help="go on with the run in --out, if there is one")
    options.add_fast(parser, "encode the photos in int8, as the new model then will on a CPU")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    path = train(**options.keywords(args))
    if os.environ.get("RANK", "0") == "0":  # of torchrun's processes
        best = Checkpoint.load(path).training
        epoch = best["epoch"] or "0 (the starting model)"
        print(f"{printable(str(path))}\tepoch {epoch}, validation {headline(best, 'val_')}")
    return 0
