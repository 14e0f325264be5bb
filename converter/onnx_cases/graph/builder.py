"""The graph builder on which the lowerings and the generators are built.

A node is a *subject*, which is under test, or a *helper*, which only arranges data. Its name starts
with that role, so that the runner can tell whether a provider ran the subjects.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.graph.schemas import Schema
from onnx_cases.graph.serialization import encode_tensor


class Operand:
    """The base class of values. `data` is None for one that is computed at run time."""

    __slots__ = ()
    name: str
    dtype: DType
    shape: Shape
    data: Array | None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def bit_width(self) -> int:
        return dtypes.get_bit_width(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)


@dataclass(slots=True)
class ModelState:
    """The state that a graph shares with its subgraphs."""

    opsets: dict[str, int]
    """By domain, the lowest opset that has all the nodes."""
    proto: ModelProto = field(default_factory=ModelProto)
    names: set[str] = field(default_factory=set)
    consumed_names: set[str] = field(default_factory=set)


class GraphBuilder[V: Operand]:
    """Adds nodes to `graph`, which is the main graph of `model` or one of its subgraphs."""

    def __init__(self, model: ModelState) -> None:
        self.model, self.graph, self.is_helper = model, model.proto.graph, False

    def reserve_name(self, name: str) -> str:
        """Return `name`, with a suffix if it is empty or already reserved."""
        names = self.model.names
        while not name or name in names:
            name = f"{name or 't'}_{len(names)}"
        names.add(name)
        return name

    def generate_name(self, prefix: str) -> str:
        """Return a unique name that starts with `prefix`."""
        return self.reserve_name(f"{prefix}{len(self.model.names)}")

    def make_node(self, schema: Schema, label: str, inputs: Sequence[V | None], outputs: Sequence[str]) -> NodeProto:
        """Return a node of `schema`, without adding it. `label` makes its name unique."""
        return NodeProto(
            domain=schema.domain or None,
            op_type=schema.op_type,
            name=f"{'helper' if self.is_helper else 'subject'}.{label}.{schema.op_type}",
            input=[value.name if value else "" for value in inputs],
            output=outputs,
        )

    def add_node(self, node: NodeProto, inputs: Sequence[V | None], opset: int) -> None:
        """Append a copy of `node`, which consumes `inputs` and needs `opset` of its domain."""
        for value in filter(None, inputs):
            self.consume_value(value)
        self.graph.node.append(node)
        opsets = self.model.opsets
        opsets[node.domain] = max(opsets.get(node.domain, 0), opset)

    def consume_value(self, value: V) -> None:
        """Record a use of `value`. Its data enters the model at the first use."""
        if value.name not in self.model.consumed_names:
            self.model.consumed_names.add(value.name)
            if value.data is not None:
                self.add_data(value, value.data)

    def add_data(self, value: V, data: Array) -> None:
        """Define `value` as an initializer of the main graph that holds `data`."""
        self.model.proto.graph.initializer.append(encode_tensor(data, value.name))

    def finalize_model(self) -> ModelProto:
        """Return the model, with the lowest opsets and IR version that support its nodes."""
        proto, opsets = self.model.proto, self.model.opsets
        for domain, opset in opsets.items():
            proto.opset_import.add(domain=domain, version=opset)
        # Before IR version 4, every initializer is also an input.
        proto.ir_version = max(_get_ir_version(opsets[""]), 4 if proto.graph.initializer else 3)
        proto.producer_name, proto.graph.name = "onnx-crosscheck", "main"
        return proto


@functools.cache
def _get_ir_version(opset: int) -> int:
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)])


def strip_omitted_inputs[V](inputs: Sequence[V | None]) -> Sequence[V | None]:
    """Return `inputs` without the trailing Nones."""
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    return inputs
