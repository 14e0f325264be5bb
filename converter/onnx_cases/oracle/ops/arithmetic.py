"""Element-wise arithmetic."""

import functools
from collections.abc import Callable

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import accumulation, elementary_functions
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.casts import round_to_integer
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.precision import round_to_nearest
from onnx_cases.oracle.registry import Scope, op


def _add_or_multiply(
    a: FloatInterval, b: FloatInterval, function: Callable[[Array, Array], Array], scope: Scope
) -> FloatInterval:
    """Apply `function`, correctly rounded. In a fusable scope, inexact results may be reordered."""
    exact = a.map_monotonic(function, b)
    if not a.tracks_bounds or not (scope.is_fusable or a.dtype == dtypes.FLOAT64):
        return exact
    if a.dtype == dtypes.FLOAT64:
        # The exact float64 result is unavailable, so exactness requires float32 operands and
        # result.
        is_exact = _fits_float32(a) & _fits_float32(b) & _fits_float32(exact)
        is_exact &= (function is np.multiply) | (exact.value - a.value == b.value)
    else:
        is_exact = exact.is_exact & (round_to_nearest(exact.value, a.dtype) == exact.value)
    is_correctly_rounded = not scope.is_fusable and exact.is_point
    return exact if is_correctly_rounded else exact.extend_bounds(a + b if function is np.add else a * b, ~is_exact)


def _fits_float32(x: FloatInterval) -> Array:
    return np.asarray(x.is_exact & (round_to_nearest(x.value, dtypes.FLOAT32) == x.value))


@op("Add")
def add(a: NumericInterval, b: NumericInterval, *, scope: Scope) -> NumericInterval:
    return (
        _add_or_multiply(a, b, np.add, scope)
        if isinstance(a, FloatInterval) and isinstance(b, FloatInterval)
        else a + b
    )


@op("Sub")
def sub(a: NumericInterval, b: NumericInterval, *, scope: Scope) -> NumericInterval:
    return add(a, -b, scope=scope) if isinstance(a, FloatInterval) else a - b


@op("Mul")
def mul(a: NumericInterval, b: NumericInterval, *, scope: Scope) -> NumericInterval:
    if not (isinstance(a, FloatInterval) and isinstance(b, FloatInterval)):
        return a * b
    product = _add_or_multiply(a, b, np.multiply, scope)
    return product.clip_bounds(0, np.inf) if a is b else product


@op("Div")
def div(a: NumericInterval, b: NumericInterval) -> NumericInterval:
    quotient = a / b
    if isinstance(a, FloatInterval) and b.is_point and (np.abs(np.frexp(b.value)[0]) == 0.5).all():
        # Division by a power of two is exact in every implementation.
        return a.map_monotonic(np.divide, b)
    return quotient


@op("Reciprocal")
def reciprocal(x: FloatInterval) -> FloatInterval:
    return 1 / x


@op("Neg")
def neg(x: NumericInterval) -> NumericInterval:
    return -x


@op("Abs")
def abs_(x: NumericInterval) -> NumericInterval:
    return abs(x)


@op("Sign")
def sign(x: NumericInterval) -> NumericInterval:
    x = x.mark_nan_undefined()
    return x.with_computed_arrays(np.sign(x.value), np.sign(x.low), np.sign(x.high), x.undefined_flags)


@op("Floor")
def floor(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.floor)


@op("Ceil")
def ceil(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.ceil)


@op("Round")
def round_(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.rint)


@op("Mod")
def mod(a: NumericInterval, b: NumericInterval, *, fmod: int) -> NumericInterval:
    function = np.fmod if fmod else np.mod
    if isinstance(a, IntegerInterval):
        return a.apply_division(function, b)
    assert isinstance(a, FloatInterval) and isinstance(b, FloatInterval)
    remainder = a.with_arrays(function(a.value, b.value)).add_flags(a.undefined_flags).add_flags(b.undefined_flags)
    if a.tracks_bounds and not fmod:
        # If the truncated remainder is flushed to 0, the divisor is not added to it.
        is_subnormal = np.abs(np.fmod(a.value, b.value)) < a.precision.flush_threshold
        remainder = remainder.extend_bounds(a.make_constant(0), is_subnormal & (remainder.value != 0))
    if a.is_point and b.is_point:
        # With `fmod` the remainder is exact. Otherwise the divisor may be added, which rounds.
        return remainder
    quotient = a.map_monotonic(np.divide, b).map_increasing(np.trunc if fmod else np.floor)
    tolerance = zero_nonfinite(a.get_radius() + np.abs(quotient.value) * b.get_radius())
    return remainder.widen_absolute(tolerance).add_flags(quotient.get_uncertainty_flags())


@op("Pow")
def power(x: NumericInterval, y: NumericInterval) -> IntervalTensor:
    exponent = y.to_float() if isinstance(y, IntegerInterval) else y
    assert isinstance(exponent, FloatInterval)
    if isinstance(x, FloatInterval):
        # Above 2**53, converting the exponent to float64 loses its parity.
        is_parity_lost = (x.low < 0) & (np.abs(exponent.value) > 2**53) & isinstance(y, IntegerInterval)
        return elementary_functions.power(x, exponent).mark_undefined(is_parity_lost, UNSTABLE)
    assert isinstance(x, IntegerInterval)
    if isinstance(y, IntegerInterval):
        return _compute_integer_power(x, y)
    float_power = elementary_functions.power(x.to_float(dtypes.FLOAT32).add_roundoff(), exponent)
    is_integral = (exponent.value >= 0) & (exponent.value % 1 == 0) & exponent.is_exact
    rounded = round_to_integer(float_power, x.dtype)
    exact = _compute_integer_power(
        x, IntegerInterval(dtypes.INT64, np.where(is_integral, exponent.value, 0).clip(0, 2**62).astype(np.int64))
    )
    # With a float exponent, the power may be computed in floating point.
    exact = exact.extend_bounds(rounded, np.abs(float_power.value) > 2**24)
    return rounded.replace_where(is_integral, exact).add_flags(y.undefined_flags)


def _compute_integer_power(x: IntegerInterval, y: IntegerInterval) -> IntegerInterval:
    """Compute x ** y. For a negative `y` it is no integer, and unspecified, unless |x| is 1."""
    is_negative = y.value < 0
    exponent = np.where(is_negative, y.value & 1, y.value).astype(np.uint64)
    value = np.power(x.value.astype(np.uint64), exponent).astype(x.value.dtype)
    estimate = np.power(x.to_float().value, exponent.astype(np.float64))
    is_unit = np.abs(x.to_float().value) == 1
    value = np.where(is_negative & ~is_unit, 0, value)
    result = x.with_wrapped_value(value, np.where(is_unit, value, estimate), None)
    return (
        result.mark_undefined(is_negative & ~is_unit)
        .add_flags(x.get_uncertainty_flags())
        .add_flags(y.get_uncertainty_flags())
    )


@op("Sum")
def sum_(*terms: FloatInterval) -> FloatInterval:
    return accumulation.sum_over_axes(_stack_terms(terms), [0])[0] if len(terms) > 1 else terms[0]


@op("Mean")
def mean(*terms: FloatInterval) -> FloatInterval:
    return accumulation.average_over_axes(_stack_terms(terms), [0])[0]


def _stack_terms(terms: tuple[FloatInterval, ...]) -> FloatInterval:
    check_size((len(terms), *np.broadcast_shapes(*(x.shape for x in terms))), terms[0].dtype)
    return terms[0].merge_elements(terms[1:], lambda *arrays: np.stack(np.broadcast_arrays(*arrays)))


@op("Max")
def maximum(*operands: NumericInterval) -> NumericInterval:
    return functools.reduce(NumericInterval.maximum, operands)


@op("Min")
def minimum(*operands: NumericInterval) -> NumericInterval:
    return functools.reduce(NumericInterval.minimum, operands)


@op("Clip")
def clip(x: NumericInterval, min: NumericInterval | None = None, max: NumericInterval | None = None) -> NumericInterval:
    """Until version 11 the bounds are attributes."""
    for direction, bound, apply in ((-1, min, NumericInterval.maximum), (1, max, NumericInterval.minimum)):
        if isinstance(bound, IntervalTensor):
            x = apply(x, bound.reshape(()))
        elif isinstance(x, FloatInterval) and (bound is None or abs(bound) >= dtypes.get_max_finite(dtypes.FLOAT32)):
            # The default bound is the largest finite value in the specification, but absent in the
            # function body.
            limit = x.precision.max_finite if bound is None else bound
            x = x.extend_bounds(apply(x, x.make_constant(direction * abs(limit)))).extend_bounds(
                apply(x, x.make_constant(direction * x.precision.max_finite))
            )
        elif bound is not None:
            x = apply(x, bound)
    return x
