"""A model's graph as a few lines of text, for reports."""

import contextlib
import itertools
from collections.abc import Iterator

import onnx
from onnx import helper, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph import traversal
from onnx_cases.graph.serialization import get_declared_sizes

_MAX_LINES = 60


def format_graph(model: bytes) -> str:
    """Format `model` with one line for each input, constant, node and output."""
    lines: list[str] = []
    # A malformed model, such as one with names that are not UTF-8, must still get a verdict.
    with contextlib.suppress(TypeError, ValueError):
        lines += itertools.islice(_format_lines(onnx.load_from_string(model).graph), _MAX_LINES + 1)
    if len(lines) > _MAX_LINES:
        lines[-1] = "..."
    return "\n".join(line[:240] for line in lines)


def list_data_types(graph: onnx.GraphProto) -> list[str]:
    """Return the element types of the inputs, outputs and constants of `graph` and its subgraphs.

    Constants of int64 do not count, since most of them are shapes and axes.
    """
    graphs = list(traversal.iter_graphs(graph))
    declared_types = {v.type.tensor_type.elem_type for g in graphs for v in (*g.input, *g.output)}
    initializer_types = {tensor.data_type for g in graphs for tensor in g.initializer}
    types = (declared_types | initializer_types - {onnx.TensorProto.INT64}) & helper.get_all_tensor_dtypes()
    return [dtypes.get_name(dtypes.from_onnx(elem_type)) for elem_type in sorted(types)]


def _format_type(elem_type: int, sizes: list[int | str]) -> str:
    return f"{onnx.TensorProto.DataType.Name(elem_type).lower()}[{','.join(map(str, sizes))}]"


def _format_value(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    sizes = [size.dim_value if size.HasField("dim_value") else size.dim_param or "?" for size in tensor.shape.dim]
    return f"{value.name}: {_format_type(tensor.elem_type, sizes)}"


def _format_constant(tensor: onnx.TensorProto) -> str:
    text = _format_type(tensor.data_type, list(tensor.dims))
    if tensor.ByteSize() > 128 or tensor.external_data:
        return text
    return f"{text} = {numpy_helper.to_array(tensor).ravel().tolist()}"


def _format_attribute(attribute: onnx.AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _format_constant(value)
    if isinstance(value, onnx.GraphProto):
        return "{...}"
    if attribute.name == "to" and value in onnx.TensorProto.DataType.values():
        return onnx.TensorProto.DataType.Name(value).lower()
    return value.decode(errors="replace") if isinstance(value, bytes) else " ".join(str(value).split())


def format_node(node: onnx.NodeProto) -> str:
    """Format `node` as `outputs = OpType(inputs, attributes)`."""
    arguments = [*node.input, *(f"{a.name}={_format_attribute(a)}" for a in node.attribute)]
    return f"{', '.join(node.output)} = {node.op_type}({', '.join(arguments)})"


def _format_lines(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (f"input {_format_value(value)}" for value in graph.input)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        for name in node.input:
            if name in constants:
                yield f"const {name}: {_format_constant(constants.pop(name))}"
        role = "  # helper" if node.name.startswith("helper.") else ""
        yield format_node(node) + role
        for subgraph in traversal.get_subgraphs(node):
            yield from (f"    {line}" for line in _format_lines(subgraph))
    yield from (f"output {_format_value(value)}" for value in graph.output)


def find_type_mismatch(declared: onnx.ValueInfoProto, array: Array) -> str | None:
    """Return an error message if `array` does not match the type and shape in `declared`."""
    tensor = declared.type.tensor_type
    sizes = get_declared_sizes(tensor)
    shape_matches = not tensor.HasField("shape") or (
        len(sizes) == array.ndim
        and all(size in (None, -1, actual) for size, actual in zip(sizes, array.shape, strict=True))
    )
    if not tensor.elem_type or (shape_matches and dtypes.to_onnx(array.dtype) == tensor.elem_type):
        return None
    dtype = dtypes.get_name(dtypes.from_onnx(tensor.elem_type))
    return (
        f"the model declares {declared.name!r} as {dtype} {sizes}, "
        f"and its data is {dtypes.get_name(array.dtype)} {list(array.shape)}"
    )
