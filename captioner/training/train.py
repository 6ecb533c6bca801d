"""`captioner.train`."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from captioner.config import Config, flatten
from captioner.datasets.dataset import Hints
from captioner.errors import UsageError
from captioner.files import PathLike, as_paths
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.run_state import Progress, RunState
from captioner.training.run import Run
from captioner.training.settings import Flags, adds_more, check_fit, configure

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
    names: PathLike | None = None,
    style: str | Iterable[str] = (),
    verdicts: PathLike | None = None,
    fast: bool | None = None,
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
        "data": {"limit": limit, "source": source, "target": target, "fast": fast},
    }
    settings = {key: value for key, value in flatten(flags).items() if value is not None}
    settings |= _settings(set)

    styles = [name.lower() for name in ([style] if isinstance(style, str) else style)]
    data, text_data = as_paths(data), as_paths(text_data) if text_data else []
    if styles and len(styles) != len(data) + len(text_data):
        raise UsageError("--style takes one name for each --data, and then for each --text-data")

    def begin() -> Checkpoint | None:
        return Checkpoint.load(init_from) if init_from else None

    has = Flags(bool(boxes), bool(text_data), bool(wordnet or names), bool(verdicts))

    def configured(parent: Checkpoint | None) -> Config:
        return configure(recipe, settings, parent.config if parent else None, has)

    run = Run(Path(out) if out else Path("runs", configured(begin()).model.attention))
    resuming = resume and run.state.exists()
    parent = run.origin(init_from) if resuming else begin()
    config, state = configured(parent), RunState.load(run.state) if resuming else None
    if state:  # a run goes on as it began, whatever its recipe has gained since
        config = config.updated({key: state.config.settings()[key] for key in state.newer})
    start, abroad = None if resuming else parent, None
    if start:
        check_fit(start, config)
        # Its eagerness was chosen for names that a model in another language does not keep.
        abroad = configure(recipe, settings, start.config.updated({"model.eagerness": 0}), has)
    hints = Hints(Path(images) if images else None, image_column, caption_column)

    # Only now, so that a wrong call is refused without the wait for torch.
    from captioner.datasets.readers.layouts import read_datasets
    from captioner.datasets.readers.parallel import read_pairs
    from captioner.devices import choose_device
    from captioner.model.assembly import check_weights
    from captioner.training.corpus import Setup
    from captioner.training.distributed import joined
    from captioner.training.forecast import Forecast
    from captioner.training.photo_corpus import photo_corpus
    from captioner.training.sentence_corpus import sentence_corpus
    from captioner.training.trainer import Trainer

    if start:
        check_weights(start)
    with joined(choose_device(device)) as (world, chosen):
        if not world.leads:
            logging.getLogger("captioner").setLevel(logging.ERROR)
        forecast = Forecast(run, state.progress if state else Progress(), chosen, start, world.size)
        setup = Setup(
            data,
            config,
            hints,
            parent,
            device=chosen,
            world=world,
            encoder_weights=encoder_weights,
            boxes=as_paths(boxes) if boxes else (),
            verdicts=Path(verdicts) if verdicts else None,
            texts=text_data,
            text_styles=styles[len(data) :],
            wordnet=Path(wordnet) if wordnet else None,
            names=Path(names) if names else None,
            word_bank=state.origin.word_bank if state and state.origin else None,
            labelled=not state or "model.names" not in state.newer,
            abroad=abroad,
            preview=forecast.tell if world.leads else None,
        )
        del state  # whose arrays are large
        # The data is read first, so that a wrong path leaves no folder behind.
        if config.task == "translation":
            unit, build = "sentences", partial(sentence_corpus, read_pairs(data, config.data))
        else:
            dataset = read_datasets(data, hints, config.data.limit, styles)
            unit, build = "photos", partial(photo_corpus, dataset)
        with run.claimed(config, resume) if world.leads else nullcontext():
            world.wait()
            corpus = build(setup)
            sizes = len(corpus.inputs), len(corpus.validation), len(corpus.origin.tokenizer)
            log.info(f"%d {unit} to train on, %d to validate on, %d words", *sizes)
            if world.leads:
                forecast.tell(corpus)
            competes = not (start and adds_more(start, corpus.origin, has))
            Trainer(run, corpus, chosen, start, world).fit(competes)
    return run.best


def _settings(changes: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    if isinstance(changes, Mapping):
        return flatten(changes)
    settings = {}
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {change!r}")
        settings[key.strip()] = value.strip()
    return settings
