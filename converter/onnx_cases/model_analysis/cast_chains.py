"""Casts to a 16-bit type that a runtime may not keep in float32. See `oracle.ops.conversion`."""

from collections.abc import Sequence

from onnx import NodeProto

from onnx_cases.graph import traversal
from onnx_cases.model_analysis.op_categories import get_attribute

CASTS = frozenset(["Cast", "CastLike"])


def find_rounded_casts(nodes: Sequence[NodeProto]) -> set[str]:
    """Return the outputs of Casts in `nodes` whose only consumers are Casts to another type."""
    cast_nodes = (node for node in nodes if node.op_type == "Cast")
    target_types = {name: get_attribute(node, "to") for node in cast_nodes for name in node.output}
    unrounded = {
        name
        for node in nodes
        for name in traversal.get_consumed_names(node)
        if node.op_type != "Cast" or get_attribute(node, "to") == target_types.get(name)
    }
    return target_types.keys() - unrounded
