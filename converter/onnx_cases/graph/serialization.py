"""Conversion between Python values and ONNX's protobuf messages."""

import functools
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType


@functools.lru_cache(maxsize=4096)
def make_tensor_type(dtype: DType, shape: tuple[int | str | None, ...] | None) -> TypeProto:
    """Return the type of a tensor of `dtype` and `shape`. It is shared: do not modify it."""
    return helper.make_tensor_type_proto(dtypes.to_onnx(dtype), shape)


def encode_tensor(array: Array, name: str = "") -> TensorProto:
    """Return `array` as a tensor called `name`."""
    # Only strings and sub-byte types need ONNX's packing, which is slower.
    if array.dtype.kind == "O" or dtypes.get_bit_width(array.dtype) < 8:
        return numpy_helper.from_array(array, name or None)
    data_type, data = dtypes.to_onnx(array.dtype), array.tobytes()
    return TensorProto(name=name or None, data_type=data_type, dims=array.shape, raw_data=data)


def decode_tensor(tensor: TensorProto) -> Array:
    """Return `numpy_helper.to_array(tensor)`, in a third of the time for most types."""
    dtype = dtypes.from_onnx(tensor.data_type)
    if dtype.kind in "fiu" and dtype.itemsize > 1 and (data := tensor.raw_data):
        return np.frombuffer(data, dtype).reshape(tensor.dims[:])
    return numpy_helper.to_array(tensor)


def encode_attribute(name: str, value: Any, attribute_type: Any = None) -> AttributeProto:
    """Return the attribute `name`. Without `attribute_type`, the type is inferred from `value`."""
    if isinstance(value, np.dtype):
        value = dtypes.to_onnx(value)
    elif attribute_type == AttributeProto.TENSOR and isinstance(value, np.ndarray):
        value = encode_tensor(value)
    # Most attributes are integers, for which ONNX's helper is several times slower.
    if attribute_type in (None, AttributeProto.INT) and type(value) is int:
        return AttributeProto(name=name, type=AttributeProto.INT, i=value)
    is_integer_list = isinstance(value, list | tuple) and set(map(type, value)) <= {int}
    if attribute_type in (None, AttributeProto.INTS) and is_integer_list:
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    if attribute_type == AttributeProto.FLOAT:
        return AttributeProto(name=name, type=attribute_type, f=value)
    return helper.make_attribute(name, value, attr_type=attribute_type)


def decode_attribute(attribute: AttributeProto) -> Any:
    """Return the value of `attribute`, with strings decoded."""
    if attribute.type in (AttributeProto.INT, AttributeProto.INTS) and not attribute.ref_attr_name:
        return attribute.i if attribute.type == AttributeProto.INT else attribute.ints[:]
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def get_attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of the attribute `name` of `node`, or `default` if it is absent."""
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def get_declared_sizes(tensor: TypeProto.Tensor) -> list[int | None]:
    """Return the sizes that `tensor` declares, with None for each dynamic dimension."""
    return [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]


def is_static(tensor: TypeProto.Tensor) -> bool:
    """Return whether `tensor` declares its rank and every size."""
    return tensor.HasField("shape") and None not in get_declared_sizes(tensor)
