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

# A bundled model's earlier lineage, and today's. They have the same settings and words, and a
# run's state holds all its weights, so a run that began from the one resumes with the other.
SUCCESSORS = {
    "8486da6bee2c1c35aa7ea68bacb9a701e576e54e8c91b7aa202a463207ce22f3": (  # soft
        "fbb519cccee06e0fadbff1fd9a2154338ad0eb97517756982a8b778539faeb37"
    ),
    "65b0fb98d7d2952589eee0071ca9e6b72bd282d0a8a9f80080a18a553f5137eb": (  # hard
        "afc80ae471cb1be6f4d78f572a97e9be7b20e08d6975a3b608ac427eca9d4237"
    ),
}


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
