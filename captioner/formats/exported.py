"""What an exported ONNX file holds for captioner itself: its engine, in one entry of its metadata.

The entry has a checkpoint with no weights, and each of the engine's graphs. A graph's weight that
the file's own graph has too is left out, and its hash stands in its place.
"""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.errors import CaptionerError, cause
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.tensors import METADATA_KEY, NEWER

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, TensorProto

VERSION = 2
CHECKPOINT = "checkpoint.safetensors"
LARGE = 1024  # bytes: a smaller weight stays in its graph
ALIGNED = 64  # bytes


def packed(
    checkpoint: Checkpoint, graphs: Mapping[str, "ModelProto"], whole: "ModelProto"
) -> dict[str, str]:
    """The metadata. The `graphs` lose the weights that are in the `whole`."""
    shared = _by_hash(whole)
    for tensor in (tensor for graph in graphs.values() for tensor in _weights(graph.graph)):
        if (key := _hash(tensor)) in shared:
            tensor.doc_string, tensor.raw_data = key, b""
    contents = {name: graph.SerializeToString() for name, graph in graphs.items()}
    contents[CHECKPOINT] = replace(checkpoint, weights={}, encoder_weights={}).as_bytes()
    encoded = {name: base64.b64encode(content).decode() for name, content in contents.items()}
    return {METADATA_KEY: json.dumps({"version": VERSION, "parts": encoded})}


def unpacked(path: Path) -> dict[str, bytes]:
    """The files of the engine."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        whole = onnx.load_from_string(path.read_bytes())
        entry = json.loads({prop.key: prop.value for prop in whole.metadata_props}[METADATA_KEY])
        if entry["version"] > VERSION:
            raise CaptionerError(f"{path}: {NEWER}")
        stored = {name: base64.b64decode(text) for name, text in entry["parts"].items()}
        contents, shared = {CHECKPOINT: stored.pop(CHECKPOINT)}, _by_hash(whole)
        for name, content in stored.items():
            graph = onnx.load_from_string(content)
            for tensor in graph.graph.initializer:
                if tensor.doc_string:
                    tensor.raw_data = shared[tensor.doc_string].raw_data
            if name == "step" and entry["version"] == 1:
                _without_hints(graph.graph)
            if not name.isidentifier():  # it becomes a file's name
                raise ValueError(name)
            contents |= weights_apart(name, graph)
        return contents
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None
    except (DecodeError, KeyError, TypeError, ValueError, AttributeError):
        raise CaptionerError(f"{path}: damaged, or not written by `captioner export`") from None


def _without_hints(step: "GraphProto") -> None:
    """Version 1's step had hints on its logits as input 4, in the shape of its input 8."""
    from onnx.helper import make_node

    places = {value.name: int(value.name.removeprefix("in_")) for value in step.input}
    names = {name: f"in_{place - (place > 4)}" for name, place in places.items()} | {"in_4": "none"}
    for node in step.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for value in (*step.input, *step.output):
        value.name = names.get(value.name, value.name)
    if "in_4" in places:
        del step.input[[*places].index("in_4")]
        step.node.insert(0, make_node("Sub", ["in_7", "in_7"], ["none"]))


def weights_apart(name: str, graph: "ModelProto") -> dict[str, bytes]:
    """A graph as two files. ONNX Runtime maps the one with the weights, and need not parse it."""
    from onnx.external_data_helper import set_external_data

    chunks, offset = [], 0
    for tensor in _weights(graph.graph):
        chunks += [data := tensor.raw_data, bytes(-len(data) % ALIGNED)]
        set_external_data(tensor, f"{name}.weights", offset, len(data))
        tensor.ClearField("raw_data")
        offset += len(data) + len(chunks[-1])
    return {f"{name}.weights": b"".join(chunks), f"{name}.onnx": graph.SerializeToString()}


def _weights(graph: "GraphProto") -> Iterator["TensorProto"]:
    yield from (tensor for tensor in graph.initializer if tensor.ByteSize() > LARGE)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _weights(attribute.g)


def _by_hash(model: "ModelProto") -> dict[str, "TensorProto"]:
    return {_hash(tensor): tensor for tensor in _weights(model.graph)}


def _hash(tensor: "TensorProto") -> str:
    return hashlib.sha256(tensor.raw_data).hexdigest()
