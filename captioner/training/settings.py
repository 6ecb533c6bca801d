"""From a recipe, flags and a starting model to the settings of a run. It needs no torch."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from captioner.config import Config, DataConfig, TrainConfig
from captioner.encoders.table import ENCODERS, find_encoder
from captioner.errors import UsageError, refuse
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.recipe import load_recipe
from captioner.model.family import annotation_width, design

# Of the model's and the encoder's settings, those that may differ from the starting model's.
FREE = (
    "model.dropout",
    "model.channel_dropout",
    "model.word_dropout",
    "encoder.weights",
    "encoder.resize",
    "model.names",
    "model.eagerness",
    "model.verifier",
)
LEAST_TO_PICK = 30  # to validate on; with fewer, the best of many epochs is only the luckiest


class Flags(NamedTuple):
    """Which of these flags a run has."""

    boxes: bool = False
    text_data: bool = False
    wordnet: bool = False
    verdicts: bool = False


def configure(
    recipe: PathLike | None, settings: Mapping[str, Any], parent: Config | None, flags: Flags
) -> Config:
    """The starting model's settings or the defaults, then the recipe, then the given settings."""
    asked = Config().updated(settings)
    usual = (
        "translation" if asked.task == "translation" else find_encoder(asked.encoder.name).recipe
    )
    if flags.text_data or flags.wordnet:
        usual = "word-bank"
    base = _inherited(parent) if parent else Config()
    config = load_recipe(recipe or ("finetune" if parent else usual), base).updated(settings)
    refuse(_conflicts(config, bool(parent), flags))
    if config.encoder.weights:  # the checkpoint must find the file from any folder
        config = config.updated({"encoder.weights": os.path.abspath(config.encoder.weights)})
    return config


def _inherited(parent: Config) -> Config:
    """The parent's model, under the default data and training settings, and with no reward."""
    data = DataConfig(source=parent.data.source, target=parent.data.target)
    inherited = replace(parent, data=data, train=TrainConfig(min_val=LEAST_TO_PICK))
    # Its verifier would not know the new decoder.
    return inherited.updated({"loss.reward": 0, "loss.grounder": 1, "model.verifier": False})


def adds_more(parent: Checkpoint, model: Checkpoint, flags: Flags) -> bool:
    """Whether a run is for something that no score of its captions would show.

    The starting model is then no substitute for the new one, however well it scores.
    """
    old, new = (
        (c.config.model.attention, c.config.model.names, c.labels.styles) for c in (parent, model)
    )
    return old != new or flags.boxes or flags.wordnet or flags.verdicts


def language_conflicts(data: DataConfig) -> list[tuple[object, str]]:
    return [
        (bool(data.source) != bool(data.target), "translation needs both --source and --target"),
        (data.source and data.source == data.target, "--source and --target must differ"),
    ]


def _conflicts(config: Config, has_parent: bool, flags: Flags) -> list[tuple[object, str]]:
    """What can be wrong with settings that are each in range."""
    model, data, parts = config.model, config.data, design(config.model)
    sentences = config.task == "translation"
    width = annotation_width(model) or sentences * model.state_size
    pooling = " or ".join(name for name, origin in ENCODERS.items() if origin.pooled)
    with_words = " or ".join(name for name, origin in ENCODERS.items() if origin.words)
    boxes = flags.boxes
    return [
        *language_conflicts(data),
        (
            sentences and (data.mirror or not config.cached),
            "data.cache, data.crop, data.mirror and train.encoder_lr are for photos",
        ),
        (
            sentences and (config.loss.reward or model.summary != "mean"),
            "loss.reward and model.summary are for photos",
        ),
        (
            not find_encoder(config.encoder.name).pooled and model.summary == "pooled",
            f"model.summary = pooled needs --encoder {pooling}",
        ),
        (
            parts.reader == "both" and width % 2,
            f"a reader that runs both ways needs annotations of even width, not {width}",
        ),
        (
            config.loss.reward and not has_parent,
            "self-critical training is a second stage: give --init-from a trained model",
        ),
        (
            boxes and (sentences or not parts.attends),
            "--boxes needs a model that attends to photos",
        ),
        (
            flags.verdicts and (sentences or config.loss.reward),
            "--verdicts are for photos, and do not go with loss.reward",
        ),
        (not (data.max_vocabulary or has_parent), "data.max_vocabulary = 0 needs --init-from"),
        (boxes and data.crop, "--boxes does not go with data.crop"),
        (
            model.word_bank and (sentences or not find_encoder(config.encoder.name).words),
            f"a word bank, for --text-data or --wordnet, needs photos and --encoder {with_words}",
        ),
        (
            (flags.text_data or flags.wordnet or model.grounder_size or model.names)
            and not model.word_bank,
            "--text-data, --wordnet, --names, model.names and model.grounder_size need a model "
            "with model.word_bank",
        ),
        (model.verifier, "a verifier is not trained here: see `captioner learn-verdicts`"),
        (model.grounder_size and not (boxes or has_parent), "a new grounder needs --boxes"),
        (
            flags.text_data and model.summary != "pooled",
            "--text-data needs model.summary = pooled",
        ),
        (
            (flags.text_data or data.fast) and (sentences or not config.cached),
            "--text-data and --fast need the photos' features from the cache",
        ),
        (
            not data.paired and (config.loss.reward or not flags.text_data),
            "data.paired = false needs --text-data, and does not go with loss.reward",
        ),
    ]


def check_fit(parent: Checkpoint, config: Config) -> None:
    if parent.config.task != config.task:
        raise UsageError(f"{parent.name}: a model for {parent.config.task}, not for {config.task}")
    now = config.settings()
    for key, before in parent.config.settings().items():
        fixed = key.startswith(("encoder.", "model.")) and key not in FREE
        # soft and hard have the same layers.
        if fixed and before != now[key] and {before, now[key]} != {"soft", "hard"}:
            raise UsageError(f"{parent.name}: has {key} = {before}, which cannot become {now[key]}")
