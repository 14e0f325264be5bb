"""Casts that define a result for the values that ONNX's Cast leaves undefined."""

import functools
import math

import ml_dtypes

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType
from onnx_cases.lowering.builder import Builder, Value


def clamp(g: Builder, x: Value, low: float, high: float) -> Value:
    """Clamp `x` to [`low`, `high`] with helper nodes. More providers have integer Max and Min than Clip."""
    h = g.helper
    return h.op("Min", h.op("Max", x, h.make_scalar(low, like=x)), h.make_scalar(high, like=x))


def cast_saturating(g: Builder, x: Value, dtype: DType) -> Value:
    """Cast the float `x` to the integer `dtype`: truncate, saturate, and map NaN to 0.

    The Cast node is added with `g`. Helper nodes clamp its input to the range of `dtype`.
    """
    h = g.helper
    type_min, type_max = t.get_integer_range(dtype)
    low = _round_toward_zero(type_min, x.dtype)
    high = _round_toward_zero(type_max, x.dtype)
    widened = x if x.dtype.kind == "f" and x.dtype.itemsize > 1 else h.cast(x, t.FLOAT32)
    zero = h.make_scalar(0, like=widened)
    clamped = h.where(h.op("IsNaN", widened), zero, widened)
    clamped = clamp(g, clamped, low, high)
    if t.get_bit_width(dtype) == 4:
        # ONNX's Cast to a 4-bit type rounds to nearest.
        clamped = h.where(h.op("Less", clamped, zero), h.op("Ceil", clamped), h.op("Floor", clamped))
    result = g.cast(h.cast(clamped, x.dtype), dtype)

    # If the float type cannot represent the integer minimum or maximum, Where selects it
    # afterwards, in int32 or int64, which runtimes support. Casts keep the low bits, so uint64 is
    # safe.
    select_dtype = t.INT32 if type_max < 2**31 else t.INT64
    for comparison, bound, limit in ("Less", low, type_min), ("Greater", high, type_max):
        if bound != limit:
            is_out_of_range = h.op(comparison, widened, h.make_scalar(bound, like=widened))
            result = h.where(
                is_out_of_range, h.cast(h.make_const(limit, dtype), select_dtype), h.cast(result, select_dtype)
            )
    return h.cast(result, dtype)


@functools.cache
def _round_toward_zero(number: int, dtype: DType) -> float:
    """Round `number` toward zero to a finite value of the float type `dtype`."""
    excess_bits = max(abs(number).bit_length() - int(ml_dtypes.finfo(dtype).nmant) - 1, 0)
    return math.copysign(min(abs(number) >> excess_bits << excess_bits, t.get_max_finite(dtype)), number)
