"""The encoder of a checkpoint."""

import os
from dataclasses import replace

from captioner.devices import to_tensors
from captioner.encoders.base import Encoder
from captioner.encoders.table import find_encoder, make_encoder
from captioner.errors import CaptionerError, UsageError, unregistered
from captioner.formats.checkpoint import Checkpoint


def load_encoder(checkpoint: Checkpoint, weights: str | os.PathLike[str] | None = None) -> Encoder:
    """The very encoder that the decoder was trained on: other weights would give nonsense."""
    config, stored = checkpoint.config.encoder, checkpoint.encoder_weights
    try:
        find_encoder(config.name)
    except UsageError:
        raise unregistered(checkpoint.name, "encoder", config.name) from None
    if weights:
        config = replace(config, weights=os.fspath(weights))
    encoder: Encoder = make_encoder(config, None if weights else to_tensors(stored))
    trained_with = checkpoint.encoder.get("weights_sha256"), checkpoint.encoder.get("width")
    if (encoder.weights_hash, encoder.width) != trained_with:
        advice = "it holds its own" if stored else "pass those as --encoder-weights FILE"
        raise CaptionerError(
            f"{config.weights or config.name}: not the encoder weights that this model was "
            f"trained with; {advice}"
        )
    return encoder
