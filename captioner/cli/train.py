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
    add("--recipe", metavar="NAME_OR_TOML", help="default, paper, finetune, or a file")
    add("--init-from", metavar="CHECKPOINT", help="start from this model, and add the new words")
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
    config = _config(args, Config())  # a wrong call is refused before torch is imported

    from captioner.checkpoint import Checkpoint
    from captioner.data.checks import checked, warn_of
    from captioner.data.features import FeatureCache
    from captioner.data.readers import read_datasets
    from captioner.model.devices import choose_device
    from captioner.model.encoder import Encoder
    from captioner.training import transfer
    from captioner.training.corpus import build_corpus, training_splits
    from captioner.training.hardware import tune_cpu
    from captioner.training.run import Run
    from captioner.training.trainer import Trainer

    tune_cpu()
    device = choose_device(args.device)
    parent = Checkpoint.load(args.init_from) if args.init_from else None
    if parent:
        config = _config(args, transfer.inherited_config(parent))
        transfer.check_fit(parent, config, args.init_from)
    dataset = read_datasets(args.data, options.hints(args), config.data.limit)
    run = Run(args.out or Path("runs", config.model.attention), config)
    with run.claimed(args.resume):
        dataset = checked(dataset)
        warn_of(dataset.problems)
        train, val = training_splits(dataset, config.data, args.data)
        encoder = parent.load_encoder(args.encoder_weights) if parent else Encoder(config.encoder)
        cache = FeatureCache(encoder.to(device), encoder.identity())
        try:
            known = parent.vocabulary if parent else None
            corpus = build_corpus(train, val, cache, config, args.data, known)
            sizes = len(corpus.train.photos), len(corpus.val.photos), len(corpus.vocabulary)
            log.info("%d photos to train on, %d to validate on, %d words", *sizes)
            best = Trainer(run, corpus, encoder.identity(), device, parent).fit()
        except KeyboardInterrupt:
            log.info("interrupted: repeat the command with --resume to go on")
            raise
    scores = f"validation BLEU-4 {best['val_bleu4']:.1f}, CIDEr {best['val_cider']:.1f}"
    print(f"{printable(str(run.best))}\tepoch {best['epoch']}, {scores}")
    return 0


def _config(args: argparse.Namespace, base: Config) -> Config:
    """The recipe, then the flags, then each --set."""
    flags = {key: getattr(args, flag) for flag, key in FLAGS.items()}
    settings = {key: value for key, value in flags.items() if value is not None}
    for item in args.set:
        key, equals, value = item.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {item!r}")
        settings[key.strip()] = value.strip()
    recipe = args.recipe or ("finetune" if args.init_from else "default")
    config = load_recipe(recipe, base).updated(settings)
    if config.encoder.weights:  # the checkpoint must find the file from any folder
        config = config.updated({"encoder.weights": os.path.abspath(config.encoder.weights)})
    return config
