"""Cast, CastLike and BitCast."""

import re

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.oracle import casts
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import ILLEGAL, UNSPECIFIED, IntervalTensor
from onnx_cases.oracle.registry import Scope, op
from onnx_cases.oracle.values import make_interval

_FLOAT_PATTERN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)|nan", re.IGNORECASE)
_INTEGER_PATTERN = re.compile(r"[+-]?\d+")


@op("Cast")
def cast(
    x: IntervalTensor, *, to: int, saturate: int = 1, round_mode: str = "up", version: int, scope: Scope
) -> IntervalTensor:
    """A runtime may keep a 16-bit result in float32 for the next node.

    The exception is a following Cast to another type, where rounding is this Cast's only effect.
    """
    dtype = dtypes.from_onnx(to)
    if isinstance(x, FloatInterval) and x.is_cast_output and dtype != x.dtype:
        x = x.convert_to(x.dtype)
    y = _convert_tensor(x, dtype, saturate, round_mode, version)
    if (
        scope.is_fusable
        and isinstance(y, FloatInterval)
        and y.dtype.itemsize == 2
        and isinstance(x, FloatInterval | IntegerInterval)
    ):
        y = y.extend_bounds(_convert_tensor(x, dtypes.FLOAT32, saturate, round_mode, version))
        y.is_cast_output = y.dtype != x.dtype
    return y


@op("CastLike")
def cast_like(
    x: IntervalTensor, target: IntervalTensor, *, saturate: int = 1, round_mode: str = "up", version: int, scope: Scope
) -> IntervalTensor:
    to = dtypes.to_onnx(target.dtype)
    return cast(x, to=to, saturate=saturate, round_mode=round_mode, version=version, scope=scope)


def _convert_tensor(x: IntervalTensor, dtype: DType, saturate: int, round_mode: str, version: int) -> IntervalTensor:
    if x.dtype == dtype and dtypes.get_bit_width(dtype) != 8:
        return x
    if dtype.kind == "O":
        return _format_strings(x)
    if x.dtype.kind == "O":
        x = _parse_strings(x, dtype)
    number = casts.cast_from_bool(x) if x.dtype == dtypes.BOOL else x
    if not isinstance(number, FloatInterval | IntegerInterval) or dtype.kind == "c":
        raise UndefinedBehaviorError("complex numbers cannot be cast")
    if dtype == dtypes.BOOL:
        return casts.cast_to_bool(number)
    if dtypes.is_integer(dtype):
        if isinstance(number, IntegerInterval):
            return casts.cast_between_integers(number, dtype)
        truncated = casts.cast_to_integer(number, dtype)
        if dtypes.get_bit_width(dtype) < 8:
            # ONNX's description of sub-byte integers rounds ties to even. Other casts truncate.
            nearest = number.map_increasing(np.rint)
            # An out-of-range value is unspecified. ONNX's tests keep the low bits.
            wrapped = casts.cast_between_integers(casts.cast_to_integer(nearest, dtypes.INT32), dtype)
            return wrapped.add_flags(casts.cast_to_integer(nearest, dtype).undefined_flags).extend_bounds(truncated)
        return truncated
    as_float = number.to_float() if isinstance(number, IntegerInterval) else number
    if "e8m0" in dtype.name:
        return _round_to_power_of_two(as_float, dtype, saturate, round_mode)
    result = casts.cast_to_float(as_float, dtype, bool(saturate))
    if isinstance(x, FloatInterval) and x.precision.significand_bits > result.precision.significand_bits:
        # A narrowing cast rounds, so it may flush its result.
        result = result.allow_flush()
    if x.dtype == dtype:
        # A cast to the same type may preserve an infinity, or saturate it.
        result = result.extend_bounds(as_float)
    if dtypes.get_bit_width(dtype) < 32 and x.dtype.itemsize >= 4 and x.dtype != dtypes.FLOAT32:
        # ONNX permits an intermediate conversion to float32, which rounds twice.
        result = result.extend_bounds(casts.cast_to_float(as_float.convert_to(dtypes.FLOAT32), dtype, bool(saturate)))
    if dtype == dtypes.BFLOAT16 and version < 19:
        # Before ONNX specified the rounding of small floats, its tests truncated the low bits.
        result = result.extend_bounds(as_float.map_increasing(_truncate_to_bfloat16).with_dtype(dtype))
    # Until version 24, saturation turned an infinity into NaN in the types with no negative zero.
    return result.mark_undefined(np.isinf(as_float.value) & ("fnuz" in dtype.name and version < 24))


def _truncate_to_bfloat16(values: dtypes.Array) -> dtypes.Array:
    bits = values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
    return np.asarray(bits).view(np.float32).astype(np.float64)


def _round_to_power_of_two(x: FloatInterval, dtype: DType, saturate: int, mode: str) -> FloatInterval:
    min_value, max_value = 2.0**-127, 2.0**127

    def round_values(values: dtypes.Array) -> dtypes.Array:
        fraction, exponent = np.frexp(np.clip(values, min_value, max_value))
        rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[mode]
        powers = np.where(np.isnan(values), np.nan, np.ldexp(0.5, exponent + rounds_up))
        return powers if saturate else np.where((values < min_value) | (values > max_value), np.nan, powers)

    # Out-of-range values are specified only for these two attribute combinations.
    is_specified = (mode, saturate) in (("up", 1), ("nearest", 0))
    is_outside = (x.low < min_value) | (x.high > max_value)
    return (
        x.map_increasing(round_values)
        .with_dtype(dtype)
        .mark_undefined(np.signbit(x.low) | (is_outside & (not is_specified)))
    )


def _format_strings(x: IntervalTensor) -> IntervalTensor:
    """Convert `x` to strings. The format is specified only for integers."""
    values = x.value if isinstance(x, IntegerInterval) or x.bit_width <= 16 else x.to_array()
    text = make_interval(
        (values * 1 if x.dtype == dtypes.BOOL else values).astype(str).astype(object), tracks_bounds=x.tracks_bounds
    )
    return text.add_flags(x.get_uncertainty_flags()).mark_undefined(not isinstance(x, IntegerInterval), UNSPECIFIED)


def _parse_strings(x: IntervalTensor, dtype: DType) -> IntervalTensor:
    """Parse the strings of `x` as `dtype`. An invalid float or integer literal is ILLEGAL.

    ONNX does not specify conversion from string to bool, so only an integer literal is accepted.
    """
    dtype = dtypes.INT64 if dtype == dtypes.BOOL else dtype
    is_integer = dtypes.is_integer(dtype)
    pattern = _INTEGER_PATTERN if is_integer else _FLOAT_PATTERN
    is_number = np.asarray(np.frompyfunc(pattern.fullmatch, 1, 1)(x.value)).astype(np.bool_)
    text = np.where(is_number, x.value, "0")
    if not is_integer:
        return (
            make_interval(text.astype(np.float64), tracks_bounds=x.tracks_bounds)
            .add_flags(x.undefined_flags)
            .mark_undefined(~is_number, ILLEGAL)
        )
    min_value, max_value = dtypes.get_integer_range(dtype)
    numbers = np.asarray(np.frompyfunc(int, 1, 1)(text), object)
    is_valid = is_number & np.asarray((numbers >= min_value) & (numbers <= max_value), np.bool_)
    return (
        make_interval(np.where(is_valid, numbers, 0), dtype, x.tracks_bounds)
        .add_flags(x.undefined_flags)
        .mark_undefined(~is_valid, ILLEGAL)
    )


@op("BitCast")
def bit_cast(x: IntervalTensor, *, to: int) -> IntervalTensor:
    dtype = dtypes.from_onnx(to)
    if dtypes.get_bit_width(dtype) != x.bit_width:
        raise UndefinedBehaviorError(f"{x.dtype.name} and {dtype.name} differ in width")
    bits = np.array(x.to_array()).view(f"u{x.dtype.itemsize}" if x.dtype.itemsize <= 8 else x.dtype)
    result = make_interval(bits.view(dtype), tracks_bounds=x.tracks_bounds).add_flags(x.get_uncertainty_flags())
    if isinstance(x, FloatInterval):
        # The bits of a NaN and the sign of a computed zero are unspecified.
        result = result.mark_undefined(x.is_nan | ((x.value == 0) & (not x.is_input_data)))
    return result.mark_undefined(dtype == dtypes.BOOL and bits > 1)
