"""Sums and products of many terms, with intervals that are valid for every evaluation order.

In any order, no partial sum exceeds the sum of the positive terms or that of the negative ones, and
the error of each addition is at most half a ULP at that magnitude.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import long_sums
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import FLOAT64_EXACT_LIMIT, IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE, make_flags, merge_flags, propagate_flags
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.precision import Precision, compute_half_ulp
from onnx_cases.oracle.reduced_operands import is_reducing_products, widen_product_operand

LinearMap = Callable[[Array], Array]
BilinearMap = Callable[[Array, Array], Array]

# An exact sum of products may still be computed from split operands, as with three TF32 products.
_EXACT_PRODUCT_ROUNDINGS = 16


def count_terms(x: NumericInterval, axes: Sequence[int]) -> int:
    """Return the number of elements of `x` in one reduction over `axes`."""
    return math.prod(x.shape[axis] for axis in axes)


def sum_over_axes[N: NumericInterval](x: N, axes: Sequence[int]) -> N:
    """Sum `x` over `axes`, which are kept with length 1."""
    return accumulate_terms(x, lambda a: a.sum(tuple(axes), a.dtype, keepdims=True), count_terms(x, axes))


def average_over_axes(x: FloatInterval, axes: Sequence[int]) -> FloatInterval:
    """Average `x` over `axes`, allowing for a division of either the sum or each term."""
    term_count = count_terms(x, axes)
    return accumulate_terms(x, lambda a: a.sum(tuple(axes), keepdims=True), term_count, is_scaled=True) / term_count


def accumulate_terms[N: NumericInterval](x: N, add: LinearMap, term_count: Array | int, is_scaled: bool = False) -> N:
    """Sum elements of `x` with `add`, which adds `term_count` of them for each output element.

    `add` computes in its argument's dtype. With `is_scaled`, each term may be rounded once more.
    """
    value = np.asarray(add(x.value))
    if not x.tracks_bounds:
        return x.with_arrays(value)
    if isinstance(x, IntegerInterval):
        as_float = x.to_float()
        extent = add(np.minimum(as_float.low, 0)), add(np.maximum(as_float.high, 0))
        bounds = None if x.is_point else (add(as_float.low), add(as_float.high))
        return cast(N, _make_integer_sum(x, value, extent, bounds, propagate_flags(x.undefined_flags, add)))
    assert isinstance(x, FloatInterval)
    low, high = (value, value) if x.is_point else (add(x.low), add(x.high))
    positive_sum = add(np.maximum(zero_nonfinite(x.high), 0))
    negative_sum = add(np.maximum(-zero_nonfinite(x.low), 0))
    flags = merge_flags(propagate_flags(x.undefined_flags, add), make_flags(np.isnan(low) != np.isnan(high), UNSTABLE))
    result = x.with_arrays(value, low, high, flags)
    is_long = long_sums.is_analyzed(term_count)
    exact_roundings = 0 if is_long and not is_scaled else None
    terms = _Terms(positive_sum, negative_sum, term_count, is_scaled, _compute_quantum(x, exact_roundings is not None))
    sparsity = long_sums.measure_sparsity(add, x) if is_long else None
    return cast(N, _add_summation_error(result, terms, exact_roundings, sparsity))


def sum_products[N: NumericInterval](
    a: N, b: N, multiply: BilinearMap, term_count: Array | int, bias: N | None = None, is_direct: bool = True
) -> N:
    """Return the sums of `term_count` products of `a` and `b` that `multiply` computes.

    `bias`, which must broadcast to the result, is one more term and may be added first. `is_direct` is
    False if a runtime may transform the operands, as Winograd's algorithm and the FFT do.
    """
    if isinstance(a, IntegerInterval):
        integer_sum = cast(N, _sum_integer_products(a, cast(IntegerInterval, b), multiply))
        return integer_sum if bias is None else integer_sum + bias
    if is_reducing_products():
        # Tensor cores truncate each partial sum, with an error of up to two roundings.
        a, b, term_count = widen_product_operand(a), widen_product_operand(b), 2 * term_count + 1
    assert isinstance(a, FloatInterval) and isinstance(b, FloatInterval)
    value = np.asarray(multiply(a.value, b.value))
    if not a.tracks_bounds:
        return a.with_arrays(value if bias is None else value + bias.value)
    x = a.value
    y = b.value
    flags = _propagate_product_flags(a, b, (a.undefined_flags, b.undefined_flags), multiply)
    center = value
    if not (np.isfinite(a.get_magnitude()).all() and np.isfinite(b.get_magnitude()).all()):
        x, y = zero_nonfinite(x), zero_nonfinite(y)
        center = multiply(x, y)
        # The result may be NaN if an operand's interval includes infinity, or includes zero and
        # multiplies an infinity.
        infinity_flags = (make_flags(np.isinf(interval.get_radius()), UNSTABLE) for interval in (a, b))
        flags = merge_flags(flags, _propagate_product_flags(a, b, infinity_flags, multiply))
        near_zero = (make_flags(n.may_be_zero() & (n.low < n.high), UNSTABLE) for n in (a, b))
        if (near_zero_flags := _propagate_product_flags(a, b, near_zero, multiply)) is not None:
            flags = merge_flags(flags, np.asarray(near_zero_flags * ~np.isfinite(value)))
    magnitude, radius = _compute_magnitude_and_radius(x, y, a, b, multiply)
    result = a.with_arrays(value, value - radius, value + radius, flags)
    positive_sum = magnitude / 2 + center / 2 + radius
    negative_sum = magnitude / 2 - center / 2 + radius
    is_long = is_direct and long_sums.is_analyzed(term_count)
    sparsity = long_sums.measure_sparsity(multiply, a, b) if is_long else None
    quantum = _compute_quantum(a, is_long) * _compute_quantum(b, is_long)
    if isinstance(bias, FloatInterval):
        result = result.map_monotonic(np.add, bias)
        term_count = term_count + 1
        quantum = min(quantum, _compute_quantum(bias, is_long))
        sparsity = sparsity and sparsity._replace(nonzero_count=sparsity.nonzero_count + 1)
        positive_sum = positive_sum + np.maximum(zero_nonfinite(bias.high), 0)
        negative_sum = negative_sum + np.maximum(-zero_nonfinite(bias.low), 0)
    terms = _Terms(positive_sum, negative_sum, term_count, True, quantum)
    return cast(N, _add_summation_error(result, terms, _EXACT_PRODUCT_ROUNDINGS if is_long else None, sparsity))


def _compute_magnitude_and_radius(
    x: Array, y: Array, a: FloatInterval, b: FloatInterval, multiply: BilinearMap
) -> tuple[Array, Array | float]:
    """Return the sum of the products' magnitudes, and the error propagated from `a` and `b`."""
    x, y = np.abs(x), np.abs(y)
    magnitude, radius = np.asarray(multiply(x, y)), cast(Array | float, 0.0)
    if not b.is_point:
        radius, y = multiply(x, tolerance := zero_nonfinite(b.get_radius())), y + tolerance
    return magnitude, radius if a.is_point else radius + multiply(zero_nonfinite(a.get_radius()), y)


def _propagate_product_flags(
    a: NumericInterval, b: NumericInterval, masks: Iterable[Array | None], multiply: BilinearMap
) -> Array | None:
    a_flags, b_flags = masks
    return merge_flags(
        propagate_flags(a_flags, lambda mask: multiply(mask, np.ones(b.shape))),
        propagate_flags(b_flags, lambda mask: multiply(np.ones(a.shape), mask)),
    )


class _Terms(NamedTuple):
    """The properties of the terms of each sum that determine its rounding error."""

    positive_sum: Array
    negative_sum: Array
    """Both sums are magnitudes, so neither is negative."""
    term_count: Array | int
    is_scaled: bool
    quantum: float
    """A power of two that divides every term, or 0 if none is known."""


def _compute_worst_case_error(terms: _Terms, precision: Precision) -> tuple[Array, Array]:
    """Return the largest partial sum of `terms` in any order, and the bound on the rounding error."""
    positive_sum, negative_sum, term_count, is_scaled, _ = terms
    peak = np.maximum(positive_sum, negative_sum) * np.minimum(1 + term_count * precision.roundoff, 2)
    half_ulp = compute_half_ulp(peak, precision) * (precision.roundoff * 2**precision.significand_bits)
    return peak, np.maximum(term_count - 1, 0) * half_ulp + is_scaled * (
        (positive_sum + negative_sum) * precision.roundoff + term_count * precision.underflow_error * (peak > 0)
    )


def _add_summation_error(
    result: FloatInterval, terms: _Terms, exact_roundings: int | None, sparsity: long_sums.Sparsity | None
) -> FloatInterval:
    """Widen `result` by the error of summing `terms`.

    `exact_roundings` limits the tolerance, in float32 roundings, if every partial sum is representable.
    """
    precision, (positive_sum, negative_sum, term_count, _, quantum) = result.precision, terms
    addition_count = np.maximum(term_count - 1, 0)
    peak, tolerance = _compute_worst_case_error(terms, precision)
    wide_tolerance = tolerance * precision.wide_roundoff / precision.roundoff if precision.is_narrow else tolerance
    if sparsity:
        # A sum of zero terms is at most twice their magnitude, and adding it errs by at most as much.
        _, sparse_tolerance = _compute_worst_case_error(terms._replace(term_count=sparsity.nonzero_count), precision)
        tolerance = np.minimum(tolerance, sparse_tolerance + 3 * sparsity.zero_magnitude + wide_tolerance)
    if quantum >= 2 * precision.min_normal * precision.roundoff > 0:
        # If every partial sum is representable, only the float32 tolerance remains.
        is_representable = np.maximum(positive_sum, negative_sum) <= quantum / precision.roundoff
        if exact_roundings is not None and quantum >= precision.flush_threshold:
            max_tolerance = exact_roundings * precision.wide_roundoff * (positive_sum + negative_sum)
            wide_tolerance = np.minimum(wide_tolerance, max_tolerance)
        tolerance = np.where(is_representable, wide_tolerance, tolerance)
    # Terms of both signs may cancel to a subnormal partial sum, which may be flushed.
    tolerance = tolerance + addition_count * precision.flush_threshold * ((positive_sum > 0) & (negative_sum > 0))
    # Near the float64 maximum, the tolerance itself may overflow.
    result = result.mark_undefined(~np.isfinite(peak + tolerance), UNSTABLE)
    tolerance = zero_nonfinite(tolerance)
    low = np.maximum(result.low - tolerance, -2 * negative_sum - tolerance * (negative_sum > 0))
    high = result.high + tolerance
    high = np.minimum(high, 2 * positive_sum + tolerance * (positive_sum > 0))
    is_nonfinite = ~np.isfinite(result.high - result.low)
    low = np.where(is_nonfinite, result.low - tolerance, low)
    high = np.where(is_nonfinite, result.high + tolerance, high)
    is_number = ~np.isnan(result.value)
    low = np.where(is_number & (negative_sum + tolerance > precision.max_finite), -np.inf, low)
    high = np.where(is_number & (positive_sum + tolerance > precision.max_finite), np.inf, high)
    # Overflow in both directions gives NaN or either infinity, depending on the order.
    overflows = ~(negative_sum <= precision.max_finite) & ~(positive_sum <= precision.max_finite)
    unstable = ((low == -np.inf) & (high == np.inf)) | overflows
    return result.with_arrays(result.value, low, high, result.undefined_flags).mark_undefined(unstable, UNSTABLE)


def _compute_quantum(x: FloatInterval, is_long: bool) -> float:
    """Return the largest power of two that divides every finite value, or 0 for a short sum in a wide dtype."""
    if not ((is_long or x.precision.is_narrow) and x.is_point):
        return 0
    fraction, exponent = np.frexp(zero_nonfinite(x.value))
    significand = (fraction * 2.0**53).astype(np.int64)
    return float(np.ldexp(significand & -significand, exponent - 53).min(initial=2.0**64, where=significand != 0))


def _make_integer_sum(
    x: IntegerInterval,
    value: Array,
    extent: tuple[Array, Array],
    bounds: tuple[Array, Array] | None,
    flags: Array | None,
) -> IntegerInterval:
    """Mark a sum unspecified if it overflows in some order. `extent` bounds its partial sums."""
    result = (
        x.with_arrays(value, undefined_flags=flags) if bounds is None else x.with_float_bounds(value, *bounds, flags)
    )
    min_value, max_value = dtypes.get_integer_range(x.dtype)
    # Near 2**63, float64 cannot distinguish in-range from out-of-range integers.
    margin = 1 + 2.0**-40 * (max_value > FLOAT64_EXACT_LIMIT)
    overflows = extent[1] * margin > max_value
    if x.is_signed:
        return result.mark_undefined(overflows | (extent[0] * margin < min_value))
    # No partial sum exceeds the total, whose low bits in `value` reveal an overflow.
    return result.mark_undefined(overflows & (extent[1] - value > max_value / 2))


def _sum_integer_products(a: IntegerInterval, b: IntegerInterval, multiply: BilinearMap) -> IntegerInterval:
    x, y = a.to_float(), b.to_float()
    estimate = np.asarray(multiply(x.value, y.value))
    if not a.tracks_bounds and np.abs(x.value).sum() * np.abs(y.value).sum() < FLOAT64_EXACT_LIMIT / 2:
        return a.with_arrays(estimate.astype(np.int64).astype(a.value.dtype))
    magnitude, radius = _compute_magnitude_and_radius(x.value, y.value, x, y, multiply)
    if magnitude.max(initial=0) < FLOAT64_EXACT_LIMIT:
        value = estimate.astype(np.int64).astype(a.value.dtype)
    else:
        value = np.asarray(multiply(a.value, b.value)).astype(a.value.dtype)
    if not a.tracks_bounds:
        return a.with_arrays(value)
    extent = (estimate - magnitude) / 2 - radius, (estimate + magnitude) / 2 + radius
    bounds = None if a.is_point and b.is_point else (estimate - radius, estimate + radius)
    return _make_integer_sum(
        a, value, extent, bounds, _propagate_product_flags(a, b, (a.undefined_flags, b.undefined_flags), multiply)
    )


def matmul[N: NumericInterval](a: N, b: N, bias: N | None = None) -> N:
    """Return the matrix product of `a` and `b`, plus `bias`."""
    if a.rank > 1 and b.rank > 1:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.rank > 2 else a.shape[:-2]
        check_size((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    return sum_products(a, b, np.matmul, a.shape[-1], bias)


def multiply_terms[N: NumericInterval](x: N, multiply: LinearMap, add: LinearMap, term_count: Array | int) -> N:
    """Multiply elements of `x` with `multiply`. `add` sums the same `term_count` elements."""
    value = np.asarray(multiply(x.value))
    if not x.tracks_bounds:
        return x.with_arrays(value)
    if isinstance(x, IntegerInterval):
        # An overflow in a partial product has no effect if a later factor is zero.
        return cast(
            N,
            x.with_wrapped_value(value, multiply(x.to_float().value), propagate_flags(x.get_uncertainty_flags(), add)),
        )
    assert isinstance(x, FloatInterval)
    precision, magnitude = x.precision, zero_nonfinite(x.get_magnitude())
    radius = zero_nonfinite(multiply(np.abs(x.value) + x.get_radius()) - np.abs(value))
    result = x.with_arrays(value, undefined_flags=propagate_flags(x.undefined_flags, add)).widen_absolute(radius)
    result = result.widen_relative(
        np.expm1(np.maximum(term_count - 1, 0) * precision.roundoff), precision.underflow_error
    )
    # The large or the small factors may be multiplied first, and overflow or underflow.
    min_product = multiply(np.where((magnitude > 0) & (magnitude < 1), magnitude, 1))
    is_out_of_range = (multiply(np.maximum(magnitude, 1)) > precision.max_finite / 2) | (
        min_product < precision.min_normal
    )
    has_uncertainty = add((x.low < x.high) * 1.0) > 0
    is_unstable = (add(np.isinf(x.get_radius()) * 1.0) > 0) | (has_uncertainty & ~np.isfinite(value))
    return cast(N, result.mark_undefined((is_out_of_range & (np.asarray(term_count) > 1)) | is_unstable, UNSTABLE))
