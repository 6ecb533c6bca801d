"""Which encoders can run in int8, and the graph of each."""

from pathlib import Path

import onnx
import safetensors.torch

from captioner.encoders.base import Encoder
from captioner.encoders.siglip import Siglip
from captioner.errors import UsageError
from captioner.onnx import int8_resnet, int8_siglip
from captioner.onnx.writer import Writer, floats

RANGES = Path(__file__).parent / "ranges"
SHRINK = 6 / 7  # of each side, for an abridged ResNet: one row and one column of cells fewer


def ranges_file(encoder: Encoder) -> Path:
    return RANGES / f"{encoder.config.name}-{encoder.weights_hash[:12]}.safetensors"


def check_calibrated(encoder: Encoder) -> None:
    if not ranges_file(encoder).is_file():
        raise UsageError(
            "--fast is calibrated for the pretrained siglip2, and the last stage of resnet50 "
            "and resnet18; this model has another encoder"
        )


def int8_graph(encoder: Encoder, abridged: bool) -> onnx.ModelProto:
    """It does the work of `Encoder.maps`. If `abridged`, it does less, for one photo at a time."""
    check_calibrated(encoder)
    stored = safetensors.torch.load_file(ranges_file(encoder))
    ranges = {name: value.float() for name, value in stored.items()}
    if isinstance(encoder, Siglip):
        graph = int8_siglip.Graph(encoder.trunk, ranges)
        return graph.model(encoder.stage, encoder.map_shape()[1], merging=abridged)
    graph = int8_resnet.Graph(encoder.trunk, ranges).model()
    return _on_fewer_pixels(graph, encoder) if abridged else graph


def _on_fewer_pixels(graph: onnx.ModelProto, encoder: Encoder) -> onnx.ModelProto:
    """The network sees a smaller picture, and its maps are stretched back to the full grid."""
    writer, side = Writer(), round(SHRINK * encoder.config.size)
    small = writer.node("Resize", ["images_0", "", "", [1, 3, side, side]], mode="linear")
    (maps,) = writer.inline(graph, [small])
    writer.node("Resize", [maps, "", "", [1, *encoder.map_shape()]], "features", mode="linear")
    return writer.finished(floats(images_0=4), floats(features=4))
