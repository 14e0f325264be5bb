"""Operators that create a tensor from attributes, scalars or a shape."""

import math
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from onnx_cases import dtypes
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.registry import Ints, op, require_exact_value
from onnx_cases.oracle.values import densify_tensor, make_interval


@op("Constant")
def constant(
    *,
    value: TensorProto | None = None,
    sparse_value: SparseTensorProto | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> IntervalTensor:
    if value is not None:
        return make_interval(numpy_helper.to_array(value))
    if sparse_value is not None:
        return make_interval(densify_tensor(sparse_value))
    attribute_groups: list[tuple[Any, ...]] = [
        (np.float32, value_float, value_floats),
        (np.int64, value_int, value_ints),
        (object, value_string, value_strings),
    ]
    for dtype, *candidates in attribute_groups:
        for candidate in candidates:
            if candidate is not None:
                return make_interval(np.array(candidate, dtype))
    raise UndefinedBehaviorError("the node has no value attribute")


@op("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: TensorProto | None = None) -> IntervalTensor:
    fill_value = np.zeros((), np.float32) if value is None else numpy_helper.to_array(value)
    return make_interval(fill_value).reshape(()).expand(shape)


@op("Shape")
def shape(x: IntervalTensor, *, start: int = 0, end: int | None = None) -> IntervalTensor:
    return make_interval(np.array(x.shape[start:end], np.int64))


@op("Size")
def size(x: IntervalTensor) -> IntervalTensor:
    return make_interval(np.array(x.size, np.int64))


@op("EyeLike")
def eye_like(x: IntervalTensor, *, dtype: int | None = None, k: int) -> IntervalTensor:
    rows, columns = x.shape
    is_one = np.arange(columns) - np.arange(rows)[:, None] == k
    return make_interval(is_one, x.dtype if dtype is None else dtypes.from_onnx(dtype))


@op("Range")
def range_(
    start: NumericInterval, limit: NumericInterval, delta: NumericInterval, *, stash_type: int = 0
) -> NumericInterval:
    first, last, step = (require_exact_value(x).item() for x in (start, limit, delta))
    if step == 0 or not math.isfinite((last - first) / step):
        raise UndefinedBehaviorError(f"invalid range: start {first}, limit {last}, delta {step}")
    count = max(math.ceil((last - first) / step), 0)
    check_size([count], start.dtype)
    if not isinstance(start, FloatInterval):
        return start.make_constant(np.arange(max(-((first - last) // step), 0)) * step + first)
    promoted = start.promote_to_float32() if stash_type == TensorProto.FLOAT else start
    rounded_count = (
        promoted.make_constant(last)
        .map_monotonic(np.add, promoted.make_constant(-first))
        .round_as_output()
        .map_monotonic(np.divide, promoted.make_constant(step))
        .round_as_output()
    )
    if start.tracks_bounds and max(np.ceil(rounded_count.value.item()), 0) != count:
        raise UndeterminedValueError(UNSTABLE)
    # Each element may be its predecessor plus delta, so rounding errors accumulate.
    indices = np.arange(count)
    values = first + indices * step
    tolerance = (indices + 1) * promoted.precision.roundoff * np.maximum(np.abs(values), abs(first))
    is_exact = first % 1 == 0 and step % 1 == 0 and abs(first) + abs(last) <= 1 / promoted.precision.roundoff
    return (
        promoted.with_arrays(values)
        .widen_absolute(0 if is_exact else tolerance * (indices > 0))
        .with_dtype(start.dtype)
    )
