"""Writing an ONNX graph node by node."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from captioner.onnx.cache import place_of

OPSET = 17
RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
WEIGHT_LEVELS = 63  # 7 bits, or sums of two products would overflow on processors without VNNI

Values = Mapping[str, tuple[Any, Sequence[int | str | None] | None]]
"""Each name's NumPy type, and its shape as far as that is known."""


class Writer:
    def __init__(self, scope: str = "") -> None:
        """A graph inside another needs a `scope`, which keeps its names apart."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.names = (f"{scope}v{number}" for number in count())

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self.names)))
        return self.constants[-1].name

    def node(self, operator: str, inputs: list[Any], name: str = "", **attributes: Any) -> str:
        """An input is a value's name, or else a constant."""
        return self.several(operator, inputs, [name or next(self.names)], **attributes)[0]

    def several(
        self, operator: str, inputs: list[Any], names: list[str], **attributes: Any
    ) -> list[str]:
        # Before 1.22, ONNX Runtime names a fused node after its parts, and refuses two of one name.
        node = helper.make_node(operator, self._named(inputs), names, names[0], **attributes)
        self.nodes.append(node)
        return names

    def inline(self, model: onnx.ModelProto, inputs: list[Any]) -> list[str]:
        """Call a whole graph, whose inputs' names end in their places. Returns its outputs."""
        graph = compose.add_prefix_graph(model.graph, f"{next(self.names)}/")
        for parameter in graph.input:
            self.node("Identity", [inputs[place_of(parameter.name)]], parameter.name)
        self.nodes += graph.node
        self.constants += graph.initializer
        return [output.name for output in graph.output]

    def graph(self, inputs: Values, outputs: Values) -> onnx.GraphProto:
        name = next(self.names)
        return helper.make_graph(self.nodes, name, _typed(inputs), _typed(outputs), self.constants)

    def finished(self, inputs: Values, outputs: Values) -> onnx.ModelProto:
        operators = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME, 1)]
        return helper.make_model(self.graph(inputs, outputs), opset_imports=operators, ir_version=8)

    def _named(self, inputs: list[Any]) -> list[str]:
        return [value if isinstance(value, str) else self.constant(value) for value in inputs]


def _typed(values: Values) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in values.items()
    ]


def floats(**axes: int) -> Values:
    """Values that have so many axes, of any sizes."""
    return {name: (np.float32, [None] * count) for name, count in axes.items()}
