"""An encoder by its name. Each kind's library is slow to import, so only the one in use is."""

from collections.abc import Mapping
from importlib.util import find_spec

from torch import Tensor

from captioner.config import TRANSFORMERS, EncoderConfig
from captioner.errors import UsageError
from captioner.model.encoder import Encoder


def make_encoder(config: EncoderConfig, weights: Mapping[str, Tensor] | None = None) -> Encoder:
    """Frozen, with the given weights or else the pretrained ones."""
    if config.name not in TRANSFORMERS:
        from captioner.model.convnet import ConvNet

        return ConvNet(config, weights)
    if not find_spec("transformers"):
        raise UsageError(
            f'{config.name} needs transformers: pip install ".[transformers]" in the clone'
        )
    from captioner.model.vit import Dinov2, Siglip

    return {"siglip": Siglip, "dinov2": Dinov2}[config.name](config, weights)
