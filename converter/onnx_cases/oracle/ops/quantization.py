"""Linear quantisation, and the operators that compute on quantised numbers."""

from typing import Unpack

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle import accumulation, windows
from onnx_cases.oracle.casts import cast_to_float, cast_to_integer
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interpolation import FLOAT32_ROUNDOFF
from onnx_cases.oracle.interval import UNSTABLE, select_where
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.convolution import align_to_axis, compute_convolution, make_filter_axes
from onnx_cases.oracle.ops.reduction import normalize_axes, reduce_extremum
from onnx_cases.oracle.registry import op

# A sum of up to this many products of 8-bit differences is exact in float32.
_MAX_EXACT_TERMS = 256


def _to_float(x: NumericInterval, dtype: DType) -> FloatInterval:
    """Return the values of `x` as floats that are not yet rounded to `dtype`."""
    if isinstance(x, IntegerInterval):
        return x.to_float(dtype)
    assert isinstance(x, FloatInterval)
    return x.with_dtype(dtype)


def _convert_operand(x: NumericInterval, dtype: DType) -> FloatInterval:
    """Convert `x` for an operation in `dtype`, which a runtime may also compute in a wider type."""
    return x if isinstance(x, FloatInterval) and x.dtype == dtype else _to_float(x, dtype).round_as_output()


def _broadcast_parameter[N: NumericInterval](x: NumericInterval, values: N, axis: int, block_size: int) -> N:
    """Reshape the scale or zero point `values` to broadcast to `x`, by `axis` and `block_size`."""
    if values.value.size == 1 and (values.rank <= 1 or block_size):
        return values.reshape([])
    (axis,) = normalize_axes(x, [axis])
    size = x.shape[axis]
    block_shape = [*x.shape[:axis], -(-size // max(block_size, 1)), *x.shape[axis + 1 :]]
    if list(values.shape) != (block_shape if block_size else [size]):
        raise UndefinedBehaviorError(f"scale or zero point shape {values.shape} does not match input shape {x.shape}")
    if block_size:
        return values.move_elements(lambda a: a.take(np.arange(size) // block_size, axis))
    return align_to_axis(values, axis, x.rank)


def subtract_zero_point(x: NumericInterval, zero_point: NumericInterval | None) -> FloatInterval:
    """Return x - zero_point, exactly. Subsequent operations have float32's rounding error."""
    as_float = _to_float(x, dtypes.FLOAT32)
    return as_float if zero_point is None else as_float.map_monotonic(np.add, -_to_float(zero_point, as_float.dtype))


def _is_power_of_two(scale: FloatInterval) -> Array:
    return np.asarray((np.abs(np.frexp(scale.value)[0]) == 0.5) & (scale.low == scale.high))


def _divide_by_scale(x: FloatInterval, scale: FloatInterval) -> FloatInterval:
    """Return x / scale, allowing a product with the reciprocal: exact for a power of two."""
    exact = x.map_monotonic(np.divide, scale)
    if not x.tracks_bounds or (is_exact := _is_power_of_two(scale)).all():
        return exact.round_as_output()
    approximate = exact.add_roundoff(2).add_argument_error(3)
    may_be_zero = scale.may_be_zero() & (scale.low < scale.high)
    return approximate.replace_where(is_exact, exact).mark_undefined(may_be_zero, UNSTABLE).round_as_output()


def quantize_quotient(
    quotient: FloatInterval, zero_point: NumericInterval | None, dtype: DType, saturate: int = 1
) -> NumericInterval:
    """Round `quotient` with ties to even, add `zero_point`, and saturate to `dtype`."""
    offset = quotient.make_constant(0) if zero_point is None else _to_float(zero_point, quotient.dtype)
    if dtypes.is_integer(dtype):
        shifted = quotient.map_increasing(np.rint).map_monotonic(np.add, offset)
        min_value, max_value = dtypes.get_integer_range(dtype)
        return cast_to_integer(shifted.map_increasing(lambda a: np.clip(a, min_value, max_value)), dtype)
    if not offset.get_magnitude().any():
        return cast_to_float(quotient.add_flags(offset.undefined_flags), dtype, bool(saturate))
    # ONNX does not specify whether the quotient is rounded to `dtype` before the addition.
    rounded_quotient = cast_to_float(quotient, dtype, bool(saturate)).with_dtype(quotient.dtype)
    y, other = (cast_to_float(q + offset, dtype, bool(saturate)) for q in (quotient, rounded_quotient))
    return y.extend_bounds(other)


@op("QuantizeLinear")
def quantize_linear(
    x: NumericInterval,
    scale: NumericInterval,
    zero_point: NumericInterval | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    version: int,
) -> NumericInterval:
    dtype = zero_point.dtype if zero_point else dtypes.from_onnx(output_dtype or 2)
    if output_dtype and dtypes.from_onnx(output_dtype) != dtype:
        raise UndefinedBehaviorError("output_dtype is not the type of the zero point")
    declared_dtype = dtypes.from_onnx(precision) if precision else scale.dtype
    compute_dtype = (
        declared_dtype
        if dtypes.is_float(declared_dtype) and dtypes.get_bit_width(declared_dtype) > 8
        else dtypes.FLOAT32
    )
    divisor = _convert_operand(_broadcast_parameter(x, scale, axis, block_size), compute_dtype)
    quotient = _divide_by_scale(_convert_operand(x, compute_dtype), divisor)
    offset = zero_point and _broadcast_parameter(x, zero_point, axis, block_size)
    y = quantize_quotient(quotient, offset, dtype, saturate)
    # As in Cast, before version 24 saturation turned an infinity into NaN in the fnuz types.
    return y.mark_undefined(np.isinf(quotient.get_magnitude())) if "fnuz" in dtype.name and version < 24 else y


@op("DequantizeLinear")
def dequantize_linear(
    x: NumericInterval,
    scale: FloatInterval,
    zero_point: NumericInterval | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> FloatInterval:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype
    if dtypes.get_bit_width(dtype) <= 8:
        raise UndefinedBehaviorError(f"the output cannot be {dtype.name}")
    offset = zero_point and _broadcast_parameter(x, zero_point, axis, block_size)
    factor = _convert_operand(_broadcast_parameter(x, scale, axis, block_size), dtype)
    centered = subtract_zero_point(x, offset).with_dtype(dtype)
    exact = centered.value * _broadcast_parameter(x, scale, axis, block_size).value
    is_small = isinstance(x, IntegerInterval) and dtypes.get_bit_width(x.dtype) <= 8
    y = ((centered if is_small else centered.round_as_output()) * factor).with_value(exact)
    if not (offset and x.tracks_bounds and offset.value.any()):
        return y
    # The zero point may be scaled separately. ONNX specifies no zero point for int32.
    shift = zero_nonfinite(_to_float(offset, dtype).get_magnitude() * factor.get_magnitude())
    return y.widen_absolute(3 * FLOAT32_ROUNDOFF * shift).mark_undefined(
        (offset.value != 0) & (x.dtype == dtypes.INT32)
    )


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: FloatInterval) -> tuple[NumericInterval, FloatInterval, NumericInterval]:
    min_value, max_value = (reduce_extremum(x, tuple(range(x.rank)), is_max).reshape([]) for is_max in (False, True))
    min_value, max_value = min_value.minimum(0), max_value.maximum(0)
    extent = max_value.map_monotonic(np.add, -min_value)
    scale = select_where(extent.equals(0), x.make_constant(1), extent.add_roundoff() / 255).round_as_output()
    scale = scale.mark_undefined(not x.value.size)
    zero_point = quantize_quotient(_divide_by_scale(-min_value, scale), None, dtypes.UINT8)
    return (quantize_quotient(_divide_by_scale(x, scale), zero_point, dtypes.UINT8), scale, zero_point)


def _subtract_to_int32(x: IntegerInterval, zero_point: IntegerInterval | None) -> IntegerInterval:
    return cast_to_integer(subtract_zero_point(x, zero_point), dtypes.INT32)


def _align_to_rows[N: NumericInterval](values: N) -> N:
    return values.reshape([-1, 1]) if values.rank == 1 and values.shape != (1,) else values


@op("MatMulInteger")
def matmul_integer(
    a: IntegerInterval,
    b: IntegerInterval,
    a_zero_point: IntegerInterval | None = None,
    b_zero_point: IntegerInterval | None = None,
) -> IntegerInterval:
    left = _subtract_to_int32(a, a_zero_point and _align_to_rows(a_zero_point))
    return accumulation.matmul(left, _subtract_to_int32(b, b_zero_point))


@op("ConvInteger")
def conv_integer(
    x: IntegerInterval,
    w: IntegerInterval,
    x_zero_point: IntegerInterval | None = None,
    w_zero_point: IntegerInterval | None = None,
    *,
    group: int,
    **window: Unpack[windows.Attributes],
) -> IntegerInterval:
    """Padding represents zero, so its quantised value is the zero point."""
    axes = make_filter_axes(x, w, group, window)
    filters = _subtract_to_int32(w, w_zero_point and align_to_axis(w_zero_point, 0, w.rank))
    return compute_convolution(_subtract_to_int32(x, x_zero_point), filters, None, axes, group)


def _rescale_sum(
    total: FloatInterval, x_scale: FloatInterval, w_scale: FloatInterval, y_scale: FloatInterval
) -> FloatInterval:
    """Scale the sum of products `total` by x_scale * w_scale / y_scale.

    The tolerance is that of float32, since a runtime may dequantise before it multiplies.
    """
    quotient = total * (x_scale * w_scale / y_scale).with_dtype(total.dtype)
    return quotient.add_roundoff(2).mark_undefined(total.get_magnitude() >= 2**31)


@op("QLinearMatMul")
def qlinear_matmul(
    a: NumericInterval,
    a_scale: FloatInterval,
    a_zero_point: NumericInterval,
    b: NumericInterval,
    b_scale: FloatInterval,
    b_zero_point: NumericInterval,
    y_scale: FloatInterval,
    y_zero_point: NumericInterval,
) -> NumericInterval:
    left = subtract_zero_point(a, _align_to_rows(a_zero_point))
    right = subtract_zero_point(b, b_zero_point)
    total = accumulation.matmul(left, right)
    scales = [s.reshape([]) if s.shape == (1,) else s for s in (_align_to_rows(a_scale), b_scale, y_scale)]
    quotient = _rescale_sum(total, *scales)
    has_integers = (
        isinstance(a, IntegerInterval) and isinstance(b, IntegerInterval) and left.is_point and right.is_point
    )
    if a.tracks_bounds and has_integers and a.shape[-1] <= _MAX_EXACT_TERMS and a_scale.dtype == total.dtype:
        # If the scales are powers of two, every operation is exact and a tie must round to even.
        is_a_exact, is_b_exact, is_y_exact = map(_is_power_of_two, scales)
        exact = quotient.with_arrays(quotient.value, undefined_flags=quotient.undefined_flags)
        quotient = quotient.replace_where(is_a_exact & is_b_exact & is_y_exact, exact)
    offset = y_zero_point.reshape([]) if y_zero_point.shape == (1,) else y_zero_point
    return quantize_quotient(quotient, offset, y_zero_point.dtype)


@op("QLinearConv")
def qlinear_conv(
    x: IntegerInterval,
    x_scale: FloatInterval,
    x_zero_point: IntegerInterval,
    w: IntegerInterval,
    w_scale: FloatInterval,
    w_zero_point: IntegerInterval,
    y_scale: FloatInterval,
    y_zero_point: IntegerInterval,
    bias: IntegerInterval | None = None,
    *,
    group: int,
    **window: Unpack[windows.Attributes],
) -> NumericInterval:
    """The specification does not define how a tie is rounded."""
    axes = make_filter_axes(x, w, group, window)
    filters = subtract_zero_point(w, align_to_axis(w_zero_point, 0, w.rank))
    float_bias = None if bias is None else bias.to_float(dtypes.FLOAT32)
    total = compute_convolution(subtract_zero_point(x, x_zero_point), filters, float_bias, axes, group)
    quotient = _rescale_sum(total, x_scale, align_to_axis(w_scale, 1, x.rank), y_scale)
    return quantize_quotient(quotient, y_zero_point, y_zero_point.dtype)
