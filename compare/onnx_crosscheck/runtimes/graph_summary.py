"""A model's nodes and element types, for adapters in environments without the onnx package."""

from __future__ import annotations

from typing import NamedTuple

TYPE_NAMES = dict(
    enumerate(
        "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 "
        "uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 "
        "float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2".split()
    )
)
HELPER_PREFIX = "helper."


def is_helper(node_name: str) -> bool:
    """Return whether `node_name` marks a node that only prepares data for the node under test."""
    return node_name.startswith(HELPER_PREFIX)


class Node(NamedTuple):
    """The name, operator, inputs and outputs of a node."""

    name: str
    op_type: str
    inputs: list[str]
    """Includes the outer-scope values that its subgraphs capture."""
    outputs: list[str]

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r}" if self.name else f"an unnamed {self.op_type} node"


class GraphSummary(NamedTuple):
    """The nodes, element types and value names of a model."""

    nodes: list[Node]
    """Includes subgraph nodes. Excludes Constant nodes, which runtimes convert to initializers."""
    types: set[int]
    """The element types of inputs, outputs, initializers and tensor attributes."""
    cast_types: list[int]
    """The target element types of Cast nodes."""
    opsets: list[tuple[str, int]]
    inputs: list[str]
    outputs: list[str]
    constants: set[str]

    def has_type(self, element_type: int) -> bool:
        """Return whether the model declares, stores or casts to `element_type`."""
        return element_type in self.types or element_type in self.cast_types

    def get_tested_nodes(self) -> list[Node]:
        """Return the nodes that are not helpers."""
        return [node for node in self.nodes if not is_helper(node.name)]

    def get_constant_tested_nodes(self) -> list[Node]:
        """Return the nodes under test that depend on no input, and so can be constant-folded."""
        constants = self.constants.difference(self.inputs)
        constant_nodes = []
        for node in self.nodes:
            if constants.issuperset(node.inputs) or not self.inputs:
                constants.update(node.outputs)
                constant_nodes.append(node)
        return [node for node in constant_nodes if not is_helper(node.name)]
