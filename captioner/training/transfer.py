"""Starting from a trained model: keep what it knows, and make room for new words."""

from dataclasses import replace

import torch

from captioner.checkpoint import Checkpoint
from captioner.config import Config, DataConfig, TrainConfig
from captioner.errors import UsageError
from captioner.model.decoder import Decoder
from captioner.model.weights import weights_hash
from captioner.storage import RENAMED_IN_2, renamed

FREE = ("model.dropout", "model.channel_dropout", "model.word_dropout", "encoder.weights")


def inherited_config(parent: Checkpoint) -> Config:
    """The parent's model, under the default data and training settings, and with no reward."""
    data = DataConfig(source=parent.config.data.source, target=parent.config.data.target)
    return replace(
        parent.config, data=data, loss=replace(parent.config.loss, reward=0.0), train=TrainConfig()
    )


def lineage(parent: Checkpoint) -> str:
    """A hash of the parent's weights, under the names that the first run states hashed."""
    first_names = {new: old for old, new in RENAMED_IN_2.items()}
    return weights_hash(renamed(parent.decoder.state_dict(), first_names))


def check_fit(parent: Checkpoint, config: Config, name: str) -> None:
    if parent.config.task != config.task:
        raise UsageError(f"{name}: a model for {parent.config.task}, not for {config.task}")
    before, now = parent.config.settings(), config.settings()
    for key in before:
        if key.startswith(("encoder.", "model.")) and key not in FREE and before[key] != now[key]:
            if {before[key], now[key]} == {"soft", "hard"}:  # they have the same layers
                continue
            raise UsageError(f"{name}: has {key} = {before[key]}, which cannot become {now[key]}")


@torch.no_grad()
def inherit(decoder: Decoder, parent: Decoder) -> None:
    """New words follow the old in the vocabulary, so their rows keep their fresh values."""
    own = decoder.state_dict()
    for name, value in parent.state_dict().items():
        own[name][: len(value)] = value
