"""Conversions between numeric types."""

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSPECIFIED, UNSTABLE, IntervalTensor, make_bool_interval
from onnx_cases.oracle.precision import get_precision, round_to_nearest
from onnx_cases.oracle.values import get_storage_dtype


def cast_to_integer(x: FloatInterval, dtype: DType) -> IntegerInterval:
    """Truncate `x` to the integer `dtype`. An out-of-range value is unspecified."""
    truncated = x.map_increasing(np.trunc)
    min_value, max_value = dtypes.get_integer_range(dtype)

    def is_in_range(values: Array) -> Array:
        return np.asarray((values >= float(min_value)) & (values < float(max_value + 1)))

    def convert(values: Array) -> Array:
        return np.where(is_in_range(values), values, 0).astype(get_storage_dtype(dtype))

    value = convert(truncated.value)
    if truncated.is_point:
        return IntegerInterval(
            dtype, value, undefined_flags=truncated.undefined_flags, tracks_bounds=x.tracks_bounds
        ).mark_undefined(~is_in_range(truncated.value))
    result = IntegerInterval(
        dtype, value, convert(truncated.low), convert(truncated.high), truncated.undefined_flags, x.tracks_bounds
    )
    return result.mark_undefined(
        ~(is_in_range(truncated.low) & is_in_range(truncated.high) & is_in_range(truncated.value)), UNSPECIFIED
    )


def round_to_integer(x: FloatInterval, dtype: DType) -> IntegerInterval:
    """Convert `x` to `dtype`, accepting either rounding direction, since ONNX specifies none."""
    return (
        cast_to_integer(x, dtype)
        .extend_bounds(cast_to_integer(x.map_increasing(np.floor), dtype))
        .extend_bounds(cast_to_integer(x.map_increasing(np.ceil), dtype))
    )


def cast_between_integers(x: IntegerInterval, dtype: DType) -> IntegerInterval:
    """Convert `x` to the integer `dtype` by keeping its low bits."""
    bits = dtypes.get_bit_width(dtype)

    def convert(values: Array) -> Array:
        narrow = values.astype(get_storage_dtype(dtype))
        return np.asarray(narrow << (8 - bits) >> (8 - bits)) if bits < 8 else narrow

    if x.is_point:
        return IntegerInterval(
            dtype, convert(x.value), undefined_flags=x.undefined_flags, tracks_bounds=x.tracks_bounds
        )
    low, high = convert(x.low), convert(x.high)
    wraps = (x.low < x.high) & ((low != x.low) | (high != x.high))
    return IntegerInterval(dtype, convert(x.value), low, high, x.undefined_flags, x.tracks_bounds).mark_undefined(
        wraps, UNSTABLE
    )


def cast_to_float(x: FloatInterval, dtype: DType, saturate: bool = False) -> FloatInterval:
    """Round `x` to the nearest value of `dtype`. `saturate` applies only to 8-bit types."""
    if dtypes.get_bit_width(dtype) > 8:
        return x.convert_to(dtype)
    max_finite = get_precision(dtype).max_finite
    has_nan = bool(np.isnan(np.array(np.nan).astype(dtype).astype(np.float64)))
    if saturate or not has_nan:
        result = x.map_increasing(lambda values: np.clip(round_to_nearest(values, dtype), -max_finite, max_finite))
        return result.with_dtype(dtype).mark_undefined(x.is_nan & (not has_nan))
    result = x.convert_to(dtype)
    if np.isinf(np.array(np.inf).astype(dtype).astype(np.float64)):
        return result
    return result.map_increasing(lambda values: np.where(np.isinf(values), np.nan, values))


def cast_to_bool(x: FloatInterval | IntegerInterval) -> IntervalTensor:
    """Return whether each element of `x` is nonzero."""
    is_zero = x.equals(0)
    value = ~is_zero.value
    return (
        make_bool_interval(value, value, value, x)
        if x.is_point
        else make_bool_interval(value, ~is_zero.high, ~is_zero.low, x)
    )


def cast_from_bool(x: IntervalTensor) -> IntegerInterval:
    """Convert the bool tensor `x` to uint8."""
    converted = x.clear_flags().move_elements(lambda a: a.astype(np.uint8))
    return IntegerInterval(
        dtypes.UINT8, converted.value, converted.low, converted.high, x.undefined_flags, x.tracks_bounds
    )
