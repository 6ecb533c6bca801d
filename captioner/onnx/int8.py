"""Which encoders can run in int8, and the graph of each."""

from pathlib import Path

import onnx
import safetensors.torch

from captioner.encoders.base import Encoder
from captioner.encoders.siglip import Siglip
from captioner.errors import UsageError
from captioner.onnx import int8_resnet, int8_siglip

RANGES = Path(__file__).parent / "ranges"


def ranges_file(encoder: Encoder) -> Path:
    return RANGES / f"{encoder.config.name}-{encoder.weights_hash[:12]}.safetensors"


def check_calibrated(encoder: Encoder) -> None:
    if not ranges_file(encoder).is_file():
        raise UsageError(
            "--fast is calibrated for the pretrained siglip2, and the last stage of resnet50 "
            "and resnet18; this model has another encoder"
        )


def int8_graph(encoder: Encoder) -> onnx.ModelProto:
    """It does the work of `Encoder.maps`."""
    check_calibrated(encoder)
    stored = safetensors.torch.load_file(ranges_file(encoder))
    ranges = {name: value.float() for name, value in stored.items()}
    if isinstance(encoder, Siglip):
        graph = int8_siglip.Graph(encoder.trunk, ranges)
        return graph.model(encoder.stage, encoder.map_shape()[1])
    return int8_resnet.Graph(encoder.trunk, ranges).model()
