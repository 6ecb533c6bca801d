"""Writing an ONNX graph node by node."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
WEIGHT_LEVELS = 63  # 7 bits, or sums of two products would overflow on processors without VNNI


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator: str, inputs: list[Any], name: str = "", **attributes: Any) -> str:
        """An input is a value's name, or else a constant."""
        name = name or f"value{len(self.nodes)}"
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def finished(self, outputs: Mapping[str, int]) -> onnx.ModelProto:
        """From `images`, (P, 3, size, size), to the named values, each with its number of axes."""
        first, *last = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * axes)
            for name, axes in {"images": 4, **outputs}.items()
        )
        graph = helper.make_graph(self.nodes, "encoder", [first], last, self.constants)
        operators = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=operators, ir_version=8)
