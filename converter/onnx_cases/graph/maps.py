"""Maps and sequences of maps as tensors, which is all that cases and adapters hold.

A map is a string matrix: a header row with its types, then a row for each key and value. A sequence of maps is a
float32 matrix with a row for each map: its values by ascending key, then a checksum of its keys. The model keeps its
own types. `runtimes/maps.py` has the adapters' side of both encodings.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType

_HEADER_PREFIX = "map from "
_DTYPES = {name: np.dtype(object if name == "string" else name) for name in ("string", "int64", "float32", "float64")}


def encode_map(keys: Array, values: Array) -> Array:
    """Return the tensor for the map from `keys` to `values`."""
    header = _HEADER_PREFIX + dtypes.get_name(keys.dtype), dtypes.get_name(values.dtype)
    return np.array([header, *zip(map(str, keys.tolist()), map(str, values.tolist()), strict=True)], object)


def is_map(array: Array) -> bool:
    """Return whether `array` encodes a map."""
    is_table = array.dtype.kind == "O" and array.shape[1:] == (2,) and array.size > 0
    return is_table and array[0, 0].startswith(_HEADER_PREFIX) and array[0, 1] in _DTYPES


def decode_map(array: Array) -> tuple[Array, Array]:
    """Return the keys and the values of the map that `array` encodes, or raise ValueError."""
    if not is_map(array):
        raise ValueError("the operand is not a map")
    return parse_entries(array[1:], _DTYPES[array[0, 0].removeprefix(_HEADER_PREFIX)], _DTYPES[array[0, 1]])


def parse_entries(entries: Array, key_dtype: DType, value_dtype: DType) -> tuple[Array, Array]:
    """Return the two columns of `entries` as keys and values, or raise ValueError."""
    if entries.shape[1:] != (2,):
        raise ValueError(f"a map has the shape [entries, 2], not {list(entries.shape)}")
    keys, values = entries[:, 0].astype(key_dtype), entries[:, 1].astype(value_dtype)
    if len(set(keys.tolist())) < len(keys):
        raise ValueError("a map has a duplicate key")
    return keys, values


def is_map_type(value_type: TypeProto) -> bool:
    """Return whether `value_type` is a map whose types an operator of ONNX accepts."""
    types = value_type.map_type.key_type, value_type.map_type.value_type.tensor_type.elem_type
    return set(types) <= set(map(dtypes.to_onnx, _DTYPES.values()))


def get_map_dtypes(map_type: TypeProto) -> tuple[DType, DType]:
    """Return the dtypes of the keys and the values of `map_type`."""
    key_type, value_type = map_type.map_type.key_type, map_type.map_type.value_type.tensor_type.elem_type
    return dtypes.from_onnx(key_type), dtypes.from_onnx(value_type)


def compute_key_checksum(keys: Sequence[Any]) -> float:
    """Return a float32 in [0, 1) that identifies the set `keys`."""
    return (zlib.crc32("\0".join(map(str, sorted(keys))).encode()) >> 8) / 2**24


def encode_map_sequence(items: Sequence[Mapping[Any, float]]) -> Array:
    """Return the tensor for `items`, which must have equally many keys."""
    rows = [[*map(item.get, sorted(item)), compute_key_checksum(list(item))] for item in items]
    return np.array(rows, np.float32) if rows else np.zeros((0, 0), np.float32)


def get_tensor_view(value: ValueInfoProto) -> ValueInfoProto:
    """Return `value`, with the type of its tensor if it is a map or a sequence of maps."""
    if is_map_type(value.type):
        return helper.make_tensor_value_info(value.name, TensorProto.STRING, [None, 2])
    if value.type.sequence_type.elem_type.HasField("map_type"):
        return helper.make_tensor_value_info(value.name, TensorProto.FLOAT, [None, None])
    return value


def declare_map_types(graph: GraphProto, inputs: Mapping[str, Array]) -> None:
    """Give their own types to the inputs and outputs of `graph` that are maps or sequences of maps."""
    for value in graph.input[:]:
        if value.name in inputs and is_map(inputs[value.name]):
            value.type.CopyFrom(_make_map_type(*(column.dtype for column in decode_map(inputs[value.name]))))
    for node in graph.node[:]:
        for value in graph.output if node.op_type == "ZipMap" else ():
            if value.name in node.output:
                has_strings = any(attribute.strings for attribute in node.attribute)
                item_type = _make_map_type(_DTYPES["string" if has_strings else "int64"], dtypes.FLOAT32)
                value.type.CopyFrom(helper.make_sequence_type_proto(item_type))


def _make_map_type(key_dtype: DType, value_dtype: DType) -> TypeProto:
    value_type = helper.make_tensor_type_proto(dtypes.to_onnx(value_dtype), [])
    return helper.make_map_type_proto(dtypes.to_onnx(key_dtype), value_type)
