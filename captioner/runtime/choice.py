"""Which model a call gets, when it names none or names `best`.

`soft` was once the default, and `best-1` was once `best`. A command that was set up for their
encoders, with a file of weights or with a cache and no network, still gets them.
"""

import logging

from captioner.encoders.table import find_encoder
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import DEFAULT, EARLIER_BEST, EARLIER_DEFAULT
from captioner.formats.tensors import weights_hash
from captioner.runtime.engine import has_encoder

log = logging.getLogger(__name__)

RESNET_50, RESNET_101 = "layer4.2.conv3.weight", "layer3.6.conv3.weight"  # no smaller one has it


def choose_model(
    named: PathLike | None, encoder_weights: PathLike | None = None, encoder: str | None = None
) -> PathLike:
    """What to give `Checkpoint.load`. `encoder` is the one that a training run asks for."""
    if named is not None and named != DEFAULT:
        return named
    best = Checkpoint.load(DEFAULT)
    needs = best.config.encoder.name
    if not (encoder_weights or encoder) and has_encoder(best):  # which spares importing the hub
        return DEFAULT
    for name in [EARLIER_BEST] if named else [EARLIER_DEFAULT, EARLIER_BEST]:
        other = Checkpoint.load(name)
        own = other.config.encoder.name
        if own == needs or encoder == needs:
            continue
        if encoder == own:
            reason = f"the encoder is to be {own}"
        elif encoder_weights and _holds(encoder_weights, other):
            reason = f"{encoder_weights} holds {own}'s weights"
        elif not encoder_weights and not _is_cached(needs) and _is_cached(own):
            if _can_download(needs):
                break
            reason = "that is not cached and cannot be downloaded"
        else:
            continue
        log.warning("using the model %s: %s needs %s, but %s", name, DEFAULT, needs, reason)
        return name
    return DEFAULT


def _holds(file: PathLike, model: Checkpoint) -> bool:
    """Whether these weights are meant for the model's encoder."""
    from captioner.encoders.parts import VISION
    from captioner.encoders.weights import read_weights, tower  # torch is slow to import

    weights = read_weights(str(file))
    if model.config.encoder.name == "resnet50":
        return RESNET_50 in weights and RESNET_101 not in weights
    own = tower(weights, VISION)
    if "head.probe" not in own:
        return False
    # The two SigLIPs' towers have the same names and shapes, so only their values tell them apart.
    arrays = {name: value.float().numpy() for name, value in own.items()}
    return weights_hash(arrays) == model.encoder["weights_sha256"]


def _is_cached(encoder: str) -> bool:
    from captioner.encoders.parts import VISION, is_cached

    origin = find_encoder(encoder)
    return is_cached(origin.model, origin.revision, VISION)


def _can_download(encoder: str) -> bool:
    from captioner.encoders.parts import VISION, can_download

    origin = find_encoder(encoder)
    return can_download(encoder, origin.model, origin.revision, VISION)
