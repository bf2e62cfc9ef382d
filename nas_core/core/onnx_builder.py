"""Accumulates the nodes and constants of an ONNX graph and of its subgraphs."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

if TYPE_CHECKING:
    from torch import Tensor

OPSET = 18
IR_VERSION = 8


class GraphBuilder:
    """An ONNX graph under construction. It gives each value a unique name."""

    def __init__(self, serial_numbers: Iterator[int] | None = None) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._serial_numbers = serial_numbers or count()

    def create_subgraph(self) -> "GraphBuilder":
        """Return an empty graph whose value names cannot collide with this one's."""
        return GraphBuilder(self._serial_numbers)

    def create_name(self, prefix: str) -> str:
        """Return a value name that is unique in this graph and its subgraphs."""
        return f"{prefix}_{next(self._serial_numbers)}"

    def add(self, operator: str, *inputs: "str | Tensor | np.ndarray", **attributes: Any) -> str:
        """Append an operator and return its output's name. Tensors become constants."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        output = self.create_name(operator.lower())
        self._nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def build_graph(
        self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> GraphProto:
        """Return the graph of all operators added so far."""
        name = self.create_name("graph")
        return helper.make_graph(self._nodes, name, inputs, outputs, self._constants)

    def build_model(self, input_info: ValueInfoProto, output_info: ValueInfoProto) -> ModelProto:
        """Return the model, with the last node's output renamed as in `output_info`."""
        self._nodes[-1].output[0] = output_info.name
        return helper.make_model(
            self.build_graph([input_info], [output_info]),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="cnasv",
        )

    def _add_constant(self, value: "Tensor | np.ndarray") -> str:
        array = value if isinstance(value, np.ndarray) else value.detach().cpu().numpy()
        self._constants.append(numpy_helper.from_array(array, self.create_name("constant")))
        return self._constants[-1].name


def int64_array(*values: int) -> np.ndarray:
    """Return `values` in the type that ONNX requires for shapes, axes and indices."""
    return np.array(values, np.int64)
