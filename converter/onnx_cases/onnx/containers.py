"""Replace a model's sequence and optional inputs and outputs with the tensors in them.

Adapters pass only tensors. Helper nodes pack such an input inside the model, and unpack such an
output together with its length or presence, so that those are checked too.
"""

from typing import Any

import numpy as np
import onnx
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, TypeProto, helper, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.graph import maps, validation
from onnx_cases.limits import Limits
from onnx_cases.onnx import export

Content = Array | list["Content"] | None
"""A tensor, a sequence, or an optional that is empty."""


def read_value(path: str, declared_type: TypeProto, limits: Limits) -> Content:
    """Read the value of type `declared_type` from the protobuf file at `path`."""
    kind = declared_type.WhichOneof("value")
    if kind in ("tensor_type", None):
        tensor = validation.parse_message(TensorProto(), path, limits)
        if tensor.doc_string == export.EXPECTED_OUTPUT_MARKER:
            raise InvalidTestError(f"{path}: it is from an export whose case.json is missing")
        return validation.to_array(tensor, path, limits)
    if declared_type.sequence_type.elem_type.HasField("map_type"):
        items = validation.parse_message(SequenceProto(), path, limits).map_values
        return maps.encode_map_sequence([_decode_map(item, path, limits) for item in items])
    if kind == "sequence_type":
        return _decode_sequence(validation.parse_message(SequenceProto(), path, limits), path, limits)
    if maps.is_map_type(declared_type):
        entries = _decode_map(validation.parse_message(MapProto(), path, limits), path, limits)
        key_dtype, value_dtype = maps.get_map_dtypes(declared_type)
        return maps.encode_map(np.array(list(entries), key_dtype), np.array(list(entries.values()), value_dtype))
    if kind != "optional_type":
        raise UnconvertibleError(f"a value of {kind} cannot be passed to a runtime")
    optional = validation.parse_message(OptionalProto(), path, limits)
    if optional.HasField("tensor_value"):
        return validation.to_array(optional.tensor_value, path, limits)
    is_empty = not optional.HasField("sequence_value")
    return None if is_empty else _decode_sequence(optional.sequence_value, path, limits)


def _decode_map(message: MapProto, path: str, limits: Limits) -> dict[Any, Any]:
    try:
        keys = [*message.keys, *(key.decode() for key in message.string_keys)]
    except UnicodeDecodeError:
        raise InvalidTestError(f"{path}: a key of a map is not valid UTF-8") from None
    values = [validation.to_array(tensor, path, limits) for tensor in message.values.tensor_values]
    if not len(set(keys)) == len(keys) == len(values) or any(value.size != 1 for value in values):
        raise InvalidTestError(f"{path}: a map must have distinct keys, and one scalar value for each")
    return {key: value.item() for key, value in zip(keys, values, strict=True)}


def _decode_sequence(sequence: SequenceProto, path: str, limits: Limits) -> Content:
    if sequence.elem_type not in (SequenceProto.TENSOR, SequenceProto.UNDEFINED):
        raise UnconvertibleError("only sequences of tensors can be passed to a runtime")
    return [validation.to_array(tensor, path, limits) for tensor in sequence.tensor_values]


class Flattener:
    """Rewrites the inputs and outputs of `model` as tensors, one value at a time."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        self._packing_nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, Array] = {}
        self.outputs: list[tuple[str, Array]] = []

    def pack_input(self, name: str, declared_type: TypeProto, content: Content) -> None:
        """Construct the input `name` inside the model, from new tensor inputs for `content`."""
        if declared_type.HasField("optional_type"):
            element_type = declared_type.optional_type.elem_type
            if content is None:
                self._packing_nodes.append(_make_node("Optional", [], name, type=element_type))
                return
            self.pack_input(f"{name}.value", element_type, content)
            self._packing_nodes.append(_make_node("Optional", [f"{name}.value"], name))
        elif isinstance(content, list):
            element_type = declared_type.sequence_type.elem_type
            item_names = [f"{name}.{i}" for i in range(len(content))]
            for item_name, item in zip(item_names, content, strict=True):
                self.pack_input(item_name, element_type, item)
            empty_node = _make_node("SequenceEmpty", [], name, dtype=element_type.tensor_type.elem_type)
            self._packing_nodes.append(_make_node("SequenceConstruct", item_names, name) if item_names else empty_node)
        else:
            assert content is not None
            self.inputs[name] = content

    def unpack_output(self, name: str, declared_type: TypeProto, content: Content) -> None:
        """Add a tensor output for each tensor in `content`, the expected value of `name`."""
        nodes = self._graph.node
        if declared_type.HasField("optional_type"):
            nodes.append(_make_node("OptionalHasElement", [name], f"{name}.present"))
            self.outputs.append((f"{name}.present", np.array(content is not None)))
            if content is not None:
                nodes.append(_make_node("OptionalGetElement", [name], f"{name}.value"))
                self.unpack_output(f"{name}.value", declared_type.optional_type.elem_type, content)
        elif isinstance(content, list):
            nodes.append(_make_node("SequenceLength", [name], f"{name}.length"))
            self.outputs.append((f"{name}.length", np.array(len(content), np.int64)))
            for i, item in enumerate(content):
                index = numpy_helper.from_array(np.array(i, np.int64))
                nodes.append(_make_node("Constant", [], f"{name}.at{i}", value=index))
                nodes.append(_make_node("SequenceAt", [name, f"{name}.at{i}"], f"{name}.item{i}"))
                self.unpack_output(f"{name}.item{i}", declared_type.sequence_type.elem_type, item)
        else:
            assert content is not None
            self.outputs.append((name, content))

    def rewrite_graph(self) -> None:
        """Prepend the packing nodes, and replace the graph's inputs and outputs."""
        graph = self._graph
        nodes = [*self._packing_nodes, *graph.node]
        graph.ClearField("node")
        graph.node.extend(nodes)
        for field, arrays in ("input", self.inputs.items()), ("output", self.outputs):
            existing_values = {value.name: value for value in getattr(graph, field)}
            values = [existing_values.get(name) or _make_value_info(name, array) for name, array in arrays]
            graph.ClearField(field)
            getattr(graph, field).extend(values)


def _make_value_info(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtypes.to_onnx(array.dtype), [None] * array.ndim)


def _make_node(op_type: str, inputs: list[str], output: str, **attributes: object) -> onnx.NodeProto:
    return helper.make_node(op_type, inputs, [output], f"helper.{output}", None, None, None, **attributes)
