"""Starting from a trained model: keep what it knows, and make room for new words."""

from dataclasses import replace

import torch

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.errors import UsageError
from captioner.model.decoder import Decoder

FREE = ("model.dropout", "model.channel_dropout", "model.word_dropout", "encoder.weights")


def inherited_config(parent: Checkpoint) -> Config:
    """The parent's model, under the default data and training settings."""
    return replace(parent.config, data=Config().data, train=Config().train)


def check_fit(parent: Checkpoint, config: Config, name: str) -> None:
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
