"""Train a model on photos and their captions, or on sentences and their translations."""

import argparse
import logging
import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.cli import options
from captioner.cli.console import printable
from captioner.config import ENCODERS, TRANSFORMERS, Config, load_recipe, recipes
from captioner.errors import UsageError
from captioner.family import FAMILY

if TYPE_CHECKING:
    import torch

    from captioner.checkpoint import Checkpoint
    from captioner.data.dataset import Dataset
    from captioner.data.parallel import Pair
    from captioner.training.corpus import Corpus
    from captioner.training.team import Team

log = logging.getLogger(__name__)

FLAGS = {
    "encoder": "encoder.name",
    "encoder_weights": "encoder.weights",
    "attention": "model.attention",
    "epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "lr": "train.lr",
    "seed": "train.seed",
    "limit": "data.limit",
    "source": "data.source",
    "target": "data.target",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_languages(parser)
    add = parser.add_argument
    add("--boxes", type=Path, metavar="PATH", help="teach attention from Flickr30k Entities' boxes")
    add("--recipe", metavar="NAME_OR_TOML", help=f"{', '.join(recipes())}, or a file")
    add("--init-from", metavar="CHECKPOINT", help="start from this model, and add the new words")
    add("--encoder", choices=ENCODERS, help="default: resnet50")
    add("--attention", choices=FAMILY, help="default: soft")
    add("--epochs", type=int, metavar="N", help="passes over the training captions")
    add("--batch-size", type=int, metavar="N", help="captions in a batch")
    add("--lr", type=float, metavar="X", help="the peak learning rate")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as model.dropout=0.5")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/ATTENTION)")
    add("--resume", action="store_true", help="go on with the run in --out, if there is one")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    config = _config(args, Config())  # a wrong call is refused before torch is imported

    from captioner.checkpoint import Checkpoint
    from captioner.evaluation.metrics import headline
    from captioner.model.devices import choose_device
    from captioner.training import transfer
    from captioner.training.run import Run
    from captioner.training.team import joined
    from captioner.training.trainer import Trainer

    parent = Checkpoint.load(args.init_from) if args.init_from else None
    if parent:
        config = _config(args, transfer.inherited_config(parent))
        transfer.check_fit(parent, config, args.init_from)
    run = Run(args.out or Path("runs", config.model.attention), config)
    with joined(choose_device(args.device)) as (team, device):
        if not team.leads:
            logging.getLogger("captioner").setLevel(logging.ERROR)
        data = _read(args, config)
        with run.claimed(args.resume) if team.leads else nullcontext():
            team.wait()
            try:
                corpus = _corpus(args, config, data, parent, team, device)
                sizes = len(corpus.inputs), len(corpus.validation), len(corpus.vocabulary)
                what = "sentences" if config.translates else "photos"
                log.info(f"%d {what} to train on, %d to validate on, %d words", *sizes)
                best = Trainer(run, corpus, device, parent, team).fit()
            except KeyboardInterrupt:
                log.info("interrupted: repeat the command with --resume to go on")
                raise
    if team.leads:
        scores = headline(best, "val_")
        print(f"{printable(str(run.best))}\tepoch {best['epoch']}, validation {scores}")
    return 0


def _read(args: argparse.Namespace, config: Config) -> "Dataset | dict[str, list[Pair]]":
    from captioner.data.parallel import read_pairs
    from captioner.data.readers import read_datasets

    if config.translates:
        return read_pairs(args.data, config.data)
    return read_datasets(args.data, options.hints(args), config.data.limit)


def _corpus(
    args: argparse.Namespace,
    config: Config,
    data: "Dataset | dict[str, list[Pair]]",
    parent: "Checkpoint | None",
    team: "Team",
    device: "torch.device",
) -> "Corpus":
    from captioner.checkpoint import NO_WORDS
    from captioner.data.checks import checked, warn_of
    from captioner.model.encoders import make_encoder
    from captioner.training.photos import photo_corpus
    from captioner.training.sentences import sentence_corpus

    if isinstance(data, dict):
        return sentence_corpus(data, args.data, config.data, parent)
    dataset = checked(data)
    warn_of(dataset.problems)
    encoder = parent.load_encoder(args.encoder_weights) if parent else make_encoder(config.encoder)
    if config.train.encoder_lr:
        encoder = encoder.thawed(config.train.frozen_stages)
    known = parent.vocabulary if parent else NO_WORDS
    return photo_corpus(dataset, args.data, config, encoder.to(device), known, team, args.boxes)


def _config(args: argparse.Namespace, base: Config) -> Config:
    """The recipe, then the flags, then each --set."""
    flags = {key: getattr(args, flag) for flag, key in FLAGS.items()}
    settings = {key: value for key, value in flags.items() if value is not None}
    for item in args.set:
        key, equals, value = item.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {item!r}")
        settings[key.strip()] = value.strip()
    usual = "transformer" if settings.get("encoder.name") in TRANSFORMERS else "default"
    usual = "translation" if settings.get("data.source") else usual
    config = load_recipe(args.recipe or ("finetune" if args.init_from else usual), base)
    config = config.updated(settings)
    if conflict := config.conflict() or _conflict(args, config):
        raise UsageError(conflict)
    if config.encoder.weights:  # the checkpoint must find the file from any folder
        config = config.updated({"encoder.weights": os.path.abspath(config.encoder.weights)})
    return config


def _conflict(args: argparse.Namespace, config: Config) -> str | None:
    if config.loss.reward and not args.init_from:
        return "self-critical training is a second stage: give --init-from a trained model"
    if args.boxes and (config.translates or not config.model.design.attends):
        return "--boxes needs a model that attends to photos"
    if args.boxes and config.data.crop:
        return "--boxes does not go with data.crop"
    return None
