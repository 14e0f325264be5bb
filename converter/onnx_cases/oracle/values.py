"""The types of a graph's values, and conversion from arrays to intervals."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import IntervalTensor


@dataclass(frozen=True)
class UnknownValue:
    """A value whose shape, as well as its elements, is undetermined."""

    reason: str
    undefined_flags: int
    """One of the bits of `IntervalTensor.undefined_flags`."""


type Value = IntervalTensor | list["Value"] | UnknownValue | None
"""A list is a sequence. An optional is its element, or None if it is empty."""


@functools.cache
def get_storage_dtype(dtype: DType) -> DType:
    """Return the dtype of the arrays in an interval of `dtype`."""
    if dtypes.is_float(dtype):
        return dtypes.FLOAT64
    if dtypes.is_integer(dtype) and dtypes.get_bit_width(dtype) < 8:
        return dtypes.INT8 if dtypes.get_integer_range(dtype)[0] else dtypes.UINT8
    return np.dtype(object) if dtype.kind in "US" else dtype


def make_interval(array: Array, dtype: DType | None = None, tracks_bounds: bool = True) -> IntervalTensor:
    """Return a point interval of `array`, whose values must be representable in `dtype`."""
    dtype = array.dtype if dtype is None else dtype
    values = array.astype(get_storage_dtype(dtype), copy=False)
    if dtypes.is_float(dtype):
        as_float = FloatInterval(dtype, values, tracks_bounds=tracks_bounds)
        as_float.is_input_data = True
        return as_float
    if dtypes.is_integer(dtype):
        return IntegerInterval(dtype, values, tracks_bounds=tracks_bounds)
    return IntervalTensor(values.dtype, values, tracks_bounds=tracks_bounds)


def densify_tensor(sparse: onnx.SparseTensorProto) -> Array:
    """Convert `sparse` to a dense array."""
    values = numpy_helper.to_array(sparse.values)
    indices = numpy_helper.to_array(sparse.indices)
    check_size(sparse.dims, values.dtype)
    array = np.full(tuple(sparse.dims), "" if values.dtype.kind == "O" else 0, values.dtype)
    array.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, array.shape)] = values
    return array


def make_zero(x: IntervalTensor) -> IntervalTensor:
    """Return a zero of the dtype of `x`: 0, False or an empty string. float8e8m0 has none."""
    zero = make_interval(np.array("" if x.value.dtype.kind == "O" else 0, x.value.dtype), x.dtype, x.tracks_bounds)
    return zero.mark_undefined("e8m0" in x.dtype.name)


def select_tensors(values: Iterable[Value]) -> list[IntervalTensor]:
    """Return those of `values` that are tensors."""
    return [value for value in values if isinstance(value, IntervalTensor)]


def select_arrays(values: Mapping[str, Value]) -> dict[str, Array]:
    """Return those of `values` that are tensors, by name, each as an array of its dtype."""
    return {name: value.to_array() for name, value in values.items() if isinstance(value, IntervalTensor)}
