"""Comparison, logical and bitwise operators."""

import numpy as np

from onnx_cases import dtypes
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import IntervalTensor, make_bool_interval, merge_flags, select_where
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.registry import op


@op("Equal")
def equal(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    if isinstance(a, NumericInterval):
        return a.equals(b)
    is_equal = np.asarray(a.value == b.value, np.bool_)
    return IntervalTensor(
        dtypes.BOOL, is_equal, undefined_flags=merge_flags(a.get_uncertainty_flags(), b.get_uncertainty_flags())
    )


@op("Less")
def less(a: NumericInterval, b: NumericInterval) -> IntervalTensor:
    return a < b


@op("LessOrEqual")
def less_or_equal(a: NumericInterval, b: NumericInterval) -> IntervalTensor:
    return a <= b


@op("Greater")
def greater(a: NumericInterval, b: NumericInterval) -> IntervalTensor:
    return a > b


@op("GreaterOrEqual")
def greater_or_equal(a: NumericInterval, b: NumericInterval) -> IntervalTensor:
    return a >= b


@op("IsNaN")
def is_nan(x: FloatInterval) -> IntervalTensor:
    return IntervalTensor(dtypes.BOOL, x.is_nan, undefined_flags=x.undefined_flags)


@op("IsInf")
def is_inf(x: FloatInterval, *, detect_negative: int, detect_positive: int) -> IntervalTensor:
    # A runtime that keeps intermediate values in a wider type may not have overflowed.
    is_positive_inf = x.equals(np.inf if detect_positive else np.nan)
    is_negative_inf = x.equals(-np.inf if detect_negative else np.nan)
    return or_(is_positive_inf, is_negative_inf)


@op("Not")
def not_(x: IntervalTensor) -> IntervalTensor:
    value = ~x.value
    return make_bool_interval(value, value, value, x) if x.is_point else make_bool_interval(value, ~x.high, ~x.low, x)


def _apply_logical(function: np.ufunc, a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    value = function(a.value, b.value)
    if a.is_point and b.is_point:
        return make_bool_interval(value, value, value, a, b)
    return make_bool_interval(value, function(a.low, b.low), function(a.high, b.high), a, b)


@op("And")
def and_(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    return _apply_logical(np.logical_and, a, b)


@op("Or")
def or_(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    return _apply_logical(np.logical_or, a, b)


@op("Xor")
def xor(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    return a.map_exact(np.logical_xor, b)


op("Where")(select_where)


@op("BitwiseAnd")
def bitwise_and(a: IntegerInterval, b: IntegerInterval) -> IntegerInterval:
    return a.map_exact(np.bitwise_and, b)


@op("BitwiseOr")
def bitwise_or(a: IntegerInterval, b: IntegerInterval) -> IntegerInterval:
    return a.map_exact(np.bitwise_or, b)


@op("BitwiseXor")
def bitwise_xor(a: IntegerInterval, b: IntegerInterval) -> IntegerInterval:
    return a.map_exact(np.bitwise_xor, b)


@op("BitwiseNot")
def bitwise_not(x: IntegerInterval) -> IntegerInterval:
    return x.map_exact(np.invert)


@op("BitShift")
def bit_shift(x: IntegerInterval, y: IntegerInterval, *, direction: str, version: int) -> IntegerInterval:
    """Version 28 defines a shift by the type's width or more, with the same result as numpy."""
    if direction not in ("LEFT", "RIGHT"):
        raise UndefinedBehaviorError(f"direction must be 'LEFT' or 'RIGHT', not {direction!r}")
    shifted = x.map_exact(np.left_shift if direction == "LEFT" else np.right_shift, y)
    return shifted.mark_undefined((y.value >= x.bit_width) & (version < 28))
