"""Train a model on photos and their captions."""

import argparse
import logging
import os
from pathlib import Path

from captioner.cli import options
from captioner.cli.console import printable
from captioner.config import ATTENTIONS, ENCODERS, Config, load_recipe
from captioner.errors import UsageError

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
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    add = parser.add_argument
    add("--recipe", default="default", metavar="NAME_OR_TOML", help="default, paper, or a file")
    add("--encoder", choices=ENCODERS, help="default: resnet50")
    add("--attention", choices=ATTENTIONS, help="default: soft")
    add("--epochs", type=int, metavar="N", help="passes over the training captions")
    add("--batch-size", type=int, metavar="N", help="captions in a batch")
    add("--lr", type=float, metavar="X", help="the peak learning rate")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as model.dropout=0.5")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/ATTENTION)")
    add("--resume", action="store_true", help="go on with the run in --out, if there is one")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    config = _config(args)

    from captioner.data.features import FeatureCache
    from captioner.data.readers import read_datasets
    from captioner.model.devices import choose_device
    from captioner.model.encoder import Encoder
    from captioner.training.corpus import build_corpus, training_splits
    from captioner.training.hardware import tune_cpu
    from captioner.training.run import Run
    from captioner.training.trainer import Trainer

    tune_cpu()
    device = choose_device(args.device)
    splits = read_datasets(args.data, args.images, config.data.limit)
    train, val = training_splits(splits, config.data, args.data)
    run = Run(args.out or Path("runs", config.model.attention), config)
    with run.claimed(args.resume):
        encoder = Encoder(config.encoder).to(device)
        cache = FeatureCache(encoder, encoder.identity())
        try:
            corpus = build_corpus(train, val, cache, config, args.data)
            sizes = len(corpus.train.photos), len(corpus.val.photos), len(corpus.vocabulary)
            log.info("%d photos to train on, %d to validate on, %d words", *sizes)
            best = Trainer(run, corpus, encoder.identity(), device).fit()
        except KeyboardInterrupt:
            log.info("interrupted: repeat the command with --resume to go on")
            raise
    scores = f"validation BLEU-4 {best['val_bleu4']:.1f}, CIDEr {best['val_cider']:.1f}"
    print(f"{printable(str(run.best))}\tepoch {best['epoch']}, {scores}")
    return 0


def _config(args: argparse.Namespace) -> Config:
    """The recipe, then the flags, then each --set."""
    flags = {key: getattr(args, flag) for flag, key in FLAGS.items()}
    settings = {key: value for key, value in flags.items() if value is not None}
    for item in args.set:
        key, equals, value = item.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {item!r}")
        settings[key.strip()] = value.strip()
    config = load_recipe(args.recipe).updated(settings)
    if config.encoder.weights:  # the checkpoint must find the file from any folder
        config = config.updated({"encoder.weights": os.path.abspath(config.encoder.weights)})
    return config
