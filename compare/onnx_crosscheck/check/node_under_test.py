"""The one node that a case tests, and its kernel, for the table of what each runtime supports."""

from typing import NamedTuple

import onnx

from onnx_cases import dtypes
from onnx_cases.case import Case
from onnx_cases.graph import kernels, schemas
from onnx_crosscheck.runtimes.graph_summary import is_helper

_MAX_MODEL_BYTES = 1 << 20


class NodeUnderTest(NamedTuple):
    """The model, opset, types and kernel of a case that tests one node."""

    model: onnx.ModelProto
    opset: int
    types: dict[str, int]
    """The element types that the graph declares."""
    kernel: str
    """The operator, version and type. Empty if the type is neither declared nor inferred."""


def find_node_under_test(case: Case) -> NodeUnderTest | None:
    """Return the node under test of `case`, or None unless there is exactly one."""
    if case.ruling or case.model is None or len(case.model) > _MAX_MODEL_BYTES:
        return None
    model = onnx.ModelProto.FromString(case.model)
    nodes = model.graph.node[:]
    tested_nodes = [node for node in nodes if not is_helper(node.name) and node.op_type != "Constant"]
    if len(tested_nodes) != 1:
        return None
    (node,) = tested_nodes
    opset = next((entry.version for entry in model.opset_import[:] if entry.domain == node.domain), 0)
    types, kernel = _get_element_types(model.graph), ""
    schema = schemas.find_schema(node.domain, node.op_type, opset)
    if schema and (key := schema.versioned_name) in kernels.list_kernels():
        names = dict(zip(schema.outputs, node.output[:], strict=False))
        names |= zip(schema.inputs, node.input[:], strict=False)
        if name := names.get(schema.main_parameter):
            element_type = types.get(name)
            if not element_type and len(nodes) > 1:
                element_type = _get_element_types(onnx.shape_inference.infer_shapes(case.model).graph).get(name)
            kernel = f"{key} {dtypes.get_name(dtypes.from_onnx(element_type))}" if element_type else ""
    return NodeUnderTest(model, opset, types, kernel)


def _get_element_types(graph: onnx.GraphProto) -> dict[str, int]:
    # Slicing a repeated field is faster than iterating over it.
    types = {tensor.name: tensor.data_type for tensor in graph.initializer[:]}
    for value in graph.value_info[:] + graph.output[:] + graph.input[:]:
        types[value.name] = value.type.tensor_type.elem_type
    return types
