"""From a torch function to an ONNX graph, so that no model is written twice."""

import io
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from captioner.errors import EngineError, cause
from captioner.formats.exported import LARGE
from captioner.onnx.cache import place_of
from captioner.onnx.writer import OPSET

Function = Callable[..., Sequence[Tensor]]


class _Traced(nn.Module):
    def __init__(self, owner: nn.Module, function: Function) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        # The exporter has just turned this on, and would print the whole graph if it failed.
        torch._C._jit_set_onnx_log_enabled(False)
        return tuple(self.function(*inputs))


@torch.no_grad()
def traced(
    owner: nn.Module, function: Function, inputs: Sequence[Tensor], free: Sequence[int] = ()
) -> onnx.ModelProto:
    """`owner` has the weights. So many of each input's first axes are `free` to change in size."""
    names, file = [f"in_{place}" for place in range(len(inputs))], io.BytesIO()
    axes = {
        name: {axis: f"{name}_{axis}" for axis in range(count)}
        for name, count in zip(names, free, strict=False)
        if count
    }
    module = _Traced(owner, function).eval()
    try:
        with warnings.catch_warnings(action="ignore"):  # `checked` finds what they might warn of
            # This exporter is deprecated, but a user's first caption waits for it. In torch 2.14,
            # `dynamo=True` takes 42 s for the decoder of `best`, unoptimised, where this takes 2.4.
            torch.onnx.export(
                module,
                tuple(tensor.clone() for tensor in inputs),
                file,  # type: ignore[arg-type]
                input_names=names,
                opset_version=OPSET,
                dynamic_axes=axes,
                dynamo=False,
            )
    except Exception as error:  # it has many kinds, and a user's own part may raise any
        raise EngineError(f"cannot trace the model for ONNX: {cause(error)}") from error
    return _tables_as_weights(onnx.load_from_string(file.getvalue()))


def _tables_as_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A trace puts the word bank's tables in nodes, and only weights are shared between graphs."""
    nodes = model.graph.node
    for place in reversed(range(len(nodes))):
        if (node := nodes[place]).op_type == "Constant" and node.ByteSize() > LARGE:
            node.attribute[0].t.name = node.output[0]
            model.graph.initializer.append(node.attribute[0].t)
            del nodes[place]
    return model


@torch.no_grad()
def checked(
    graph: onnx.ModelProto, function: Function, inputs: Sequence[Tensor]
) -> onnx.ModelProto:
    """On inputs of other sizes than the traced ones, since a trace may have fixed a size."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        feed = {entry.name: inputs[place_of(entry.name)].numpy() for entry in session.get_inputs()}
        for actual, expected in zip(session.run(None, feed), function(*inputs), strict=True):
            np.testing.assert_allclose(actual, expected.numpy(), rtol=0.01, atol=0.01)
    except Exception as error:
        raise EngineError("the model gives other results in ONNX than in torch") from error
    return graph
