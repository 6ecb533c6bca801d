"""`captioner.train`."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from captioner.config import Config, flatten
from captioner.data.dataset import Hints
from captioner.errors import UsageError
from captioner.files import PathLike, as_paths
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import DEFAULT, EARLIER_BEST
from captioner.formats.recipe import load_recipe
from captioner.formats.run_state import RunState
from captioner.runtime.choice import choose_model
from captioner.training.run import Run
from captioner.training.settings import Given, check_fit, configure

log = logging.getLogger(__name__)


def train(
    *,
    data: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    resume: bool = False,
    recipe: PathLike | None = None,
    init_from: PathLike | None = None,
    encoder: str | None = None,
    attention: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | Iterable[str] = (),
    boxes: PathLike | Iterable[PathLike] | None = None,
    text_data: PathLike | Iterable[PathLike] | None = None,
    wordnet: PathLike | None = None,
    fast: bool = False,
    limit: int | None = None,
    images: PathLike | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    source: str | None = None,
    target: str | None = None,
    device: str = "auto",
    encoder_weights: PathLike | None = None,
) -> Path:
    """Train a model, and return the path of its best checkpoint.

    The arguments are the flags of `captioner train`. `set` is as {"model.dropout": 0.5}.
    """
    flags = {
        "encoder": {"name": encoder, "weights": encoder_weights and os.fspath(encoder_weights)},
        "model": {"attention": attention},
        "train": {"epochs": epochs, "batch_size": batch_size, "lr": lr, "seed": seed},
        "data": {"limit": limit, "source": source, "target": target, "fast": fast or None},
    }
    settings = {key: value for key, value in flatten(flags).items() if value is not None}
    settings |= _settings(set)

    @cache  # so that any change of model is announced once
    def begin() -> Checkpoint | None:
        if init_from != DEFAULT:
            return Checkpoint.load(init_from) if init_from else None
        asked = (load_recipe(recipe) if recipe else Config()).updated(settings)
        usual = Run(Path("runs", asked.model.attention))
        if resume and not out and usual.began_from_earlier_best():  # whose head named the folder
            return Checkpoint.load(EARLIER_BEST)
        return Checkpoint.load(choose_model(DEFAULT, encoder_weights, asked.encoder.name))

    def configured(parent: Checkpoint | None) -> Config:
        given = Given(bool(boxes), bool(text_data), bool(wordnet))
        return configure(recipe, settings, parent.config if parent else None, given)

    run = Run(Path(out) if out else Path("runs", configured(begin()).model.attention))
    resuming = resume and run.state.exists()
    parent = run.origin(init_from) if resuming else begin()
    config = configured(parent)
    if parent and not resuming:
        check_fit(parent, config)
    hints = Hints(Path(images) if images else None, image_column, caption_column)

    # Only now, so that a wrong call is refused without the wait for torch.
    from captioner.devices import choose_device
    from captioner.runtime.distributed import joined
    from captioner.runtime.model import check_weights
    from captioner.tasks import read_task
    from captioner.tasks.base import Extras
    from captioner.training.trainer import Trainer

    if parent and not resuming:
        check_weights(parent)
    with joined(choose_device(device)) as (world, chosen):
        if not world.leads:
            logging.getLogger("captioner").setLevel(logging.ERROR)
        task = read_task(as_paths(data), hints, config)
        with run.claimed(config, resume) if world.leads else nullcontext():
            world.wait()
            origin = RunState.load(run.state).origin if resuming else None
            extras = Extras(
                as_paths(boxes) if boxes else (),
                as_paths(text_data) if text_data else (),
                Path(wordnet) if wordnet else None,
                encoder_weights,
                origin.lexicon if origin else None,
            )
            corpus = task.corpus(parent, chosen, world, extras)
            sizes = len(corpus.inputs), len(corpus.validation), len(corpus.origin.tokenizer)
            log.info(f"%d {task.unit} to train on, %d to validate on, %d words", *sizes)
            Trainer(run, corpus, chosen, None if resuming else parent, world).fit()
    return run.best


def _settings(given: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return flatten(given)
    settings = {}
    for item in [given] if isinstance(given, str) else given:
        key, equals, value = item.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {item!r}")
        settings[key.strip()] = value.strip()
    return settings
