"""The engine's encoder in an `Encoder`'s place, for a decoder that runs on torch."""

import hashlib
from typing import Any, Self

import torch
from torch import Tensor

from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.encoders.siglip import Siglip
from captioner.encoders.table import Pace
from captioner.inference.encoder_graph import EncoderGraph
from captioner.onnx.int8 import check_calibrated, ranges_file

VERSION = 2  # raise it when the int8 features change, or cached ones would stay in use


class EngineEncoder:
    def __init__(self, encoder: Encoder, pace: Pace) -> None:
        self.encoder = encoder.cpu()
        self.rounding = {} if pace == "exact" else {"int8": _int8_name(encoder, pace)}
        self.graph = EncoderGraph.cached(encoder.identity(), lambda: encoder, pace)

    def to(self, device: torch.device) -> Self:
        """It stays on the CPU."""
        return self

    def identity(self) -> dict[str, Any]:
        return self.encoder.identity() | self.rounding

    def cache_identity(self) -> dict[str, Any]:
        """The graph is in float32 on any processor, unless its identity says int8."""
        return self.identity()

    def __call__(self, pixels: Tensor, *kept: Tensor) -> Features:
        values = self.graph(*(tensor.numpy(force=True) for tensor in (pixels, *kept)))
        return self.encoder.rounded(Features(torch.from_numpy(values), self.encoder.grid))


def _int8_name(encoder: Encoder, pace: Pace) -> str:
    check_calibrated(encoder)
    digest = hashlib.sha256(ranges_file(encoder).read_bytes()).hexdigest()[:8]
    name = f"{ranges_file(encoder).stem}-{digest}-v{VERSION}"
    if isinstance(encoder, Siglip):  # its graph depends on more than its weights
        name += f"-{encoder.stage}-{encoder.config.size}"
    return name + "-abridged" * (pace == "abridged")
