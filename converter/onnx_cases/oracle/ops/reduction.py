"""Reductions and cumulative operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import accumulation, elementary_functions
from onnx_cases.oracle.casts import round_to_integer
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import ILLEGAL, IntervalTensor, propagate_flags, reduce_flags
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.registry import Ints, op

Axes = tuple[int, ...]


def normalize_axes(x: IntervalTensor, axes: Sequence[int] | None) -> Axes:
    """Return `axes` of `x` as non-negative indices, or all for None. Raises ValueError if invalid or repeated."""
    return tuple(np.lib.array_utils.normalize_axis_tuple(tuple(range(x.rank) if axes is None else axes), x.rank))


def _reduction_op(name: str) -> Callable[[Callable[[Any, Axes], IntervalTensor]], None]:
    """Register a function, which keeps the reduced axes with length 1, as the operator `name`."""

    def register(function: Callable[[Any, Axes], IntervalTensor]) -> None:
        @op(name)
        def reduce(
            x: IntervalTensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
        ) -> IntervalTensor:
            reduced_axes = normalize_axes(x, axes or (() if noop_with_empty_axes else range(x.rank)))
            reduced = function(x.allow_flush(), reduced_axes).allow_flush()
            return reduced if keepdims else reduced.move_elements(lambda a: a.squeeze(reduced_axes))

    return register


def reduce_extremum[B: IntervalTensor](x: B, axes: Axes, is_max: bool) -> B:
    """Return the maximum of `x` over `axes` if `is_max`, else the minimum.

    An empty reduction gives the opposite limit of the type.
    """
    limits = x.type_range
    reduce_array, initial = (np.max, limits[0]) if is_max else (np.min, limits[1])
    x = x.mark_nan_undefined() if isinstance(x, NumericInterval) else x
    unflagged = x.clear_flags()
    result = unflagged.move_elements(lambda a: np.asarray(reduce_array(a, axes, keepdims=True, initial=initial)))
    return result.add_flags(reduce_flags(x.undefined_flags, axes))


_reduction_op("ReduceSum")(accumulation.sum_over_axes)


@_reduction_op("ReduceL1")
def reduce_l1(x: NumericInterval, axes: Axes) -> NumericInterval:
    return accumulation.sum_over_axes(abs(x), axes)


@_reduction_op("ReduceSumSquare")
def reduce_sum_square(x: NumericInterval, axes: Axes) -> NumericInterval:
    return accumulation.sum_over_axes(x.square(), axes)


@_reduction_op("ReduceL2")
def reduce_l2(x: NumericInterval, axes: Axes) -> NumericInterval:
    if isinstance(x, FloatInterval):
        return accumulation.sum_over_axes(x.square(), axes).sqrt()
    assert isinstance(x, IntegerInterval)
    squares = accumulation.sum_over_axes(x.to_float().square(), axes)
    # The function body takes the square root in float32.
    root = round_to_integer(squares.with_dtype(dtypes.FLOAT32).add_roundoff().sqrt(), x.dtype)
    return root.mark_undefined(squares.high > x.type_range[1])


@_reduction_op("ReduceMean")
def reduce_mean(x: NumericInterval, axes: Axes) -> NumericInterval:
    term_count = accumulation.count_terms(x, axes)
    if isinstance(x, FloatInterval):
        return accumulation.average_over_axes(x, axes).mark_undefined(term_count == 0)
    assert isinstance(x, IntegerInterval)
    total = accumulation.sum_over_axes(x, axes)
    count = (np.int64 if x.is_signed else np.uint64)(max(term_count, 1))
    rounded_down = total.map_exact(lambda a: (a // count).astype(a.dtype))
    rounded_up = total.map_exact(lambda a: (a // count + (a % count != 0)).astype(a.dtype))
    toward_zero = rounded_down.replace_where(total.value < 0, rounded_up)
    return toward_zero.extend_bounds(rounded_down).extend_bounds(rounded_up).mark_undefined(term_count == 0, ILLEGAL)


@_reduction_op("ReduceProd")
def reduce_prod(x: NumericInterval, axes: Axes) -> NumericInterval:
    def multiply(a: Array) -> Array:
        return np.asarray(a.prod(axes, a.dtype, keepdims=True))

    return accumulation.multiply_terms(
        x, multiply, lambda a: a.sum(axes, keepdims=True), accumulation.count_terms(x, axes)
    )


@_reduction_op("ReduceMax")
def reduce_max(x: IntervalTensor, axes: Axes) -> IntervalTensor:
    return reduce_extremum(x, axes, is_max=True)


@_reduction_op("ReduceMin")
def reduce_min(x: IntervalTensor, axes: Axes) -> IntervalTensor:
    return reduce_extremum(x, axes, is_max=False)


@_reduction_op("ReduceLogSum")
def reduce_log_sum(x: NumericInterval, axes: Axes) -> NumericInterval:
    if isinstance(x, FloatInterval):
        return elementary_functions.log(accumulation.sum_over_axes(x, axes))
    assert isinstance(x, IntegerInterval)
    total = accumulation.sum_over_axes(x, axes).to_float(dtypes.FLOAT32)
    return round_to_integer(elementary_functions.log(total.add_roundoff()), x.dtype)


@_reduction_op("ReduceLogSumExp")
def reduce_log_sum_exp(x: NumericInterval, axes: Axes) -> NumericInterval:
    if isinstance(x, IntegerInterval):
        return round_to_integer(_compute_log_sum_exp(x.to_float(dtypes.FLOAT32), axes), x.dtype)
    assert isinstance(x, FloatInterval)
    y = _compute_log_sum_exp(x, axes)
    # ONNX's function body computes the exponentials in float64, where all may be out of range.
    unshifted = np.log(np.exp(x.value).sum(axes, keepdims=True))
    return y.extend_bounds(y.make_constant(unshifted), np.abs(y.value) > 700)


def subtract_max(x: FloatInterval, axes: Axes) -> tuple[FloatInterval, Array]:
    """Return `x` minus its largest finite element along `axes`, and that element."""
    peak = zero_nonfinite(np.max(x.value, axes, keepdims=True, initial=-np.inf, where=np.isfinite(x.value)))
    shifted_x = x.map_monotonic(np.add, x.make_constant(-peak)).add_roundoff()
    if not x.tracks_bounds:
        return shifted_x, peak
    # A runtime may also scale each term first, or skip the subtraction if nothing overflows.
    return shifted_x.widen_absolute(
        2 * x.precision.wide_roundoff * np.minimum(zero_nonfinite(x.get_magnitude()), 100)
    ), peak


def _compute_log_sum_exp(x: FloatInterval, axes: Axes) -> FloatInterval:
    shifted_x, peak = subtract_max(x, axes)
    total = accumulation.sum_over_axes(elementary_functions.exp(shifted_x), axes)
    result = elementary_functions.log(total) + x.make_constant(peak)
    is_all_negative_inf = (x.high == -np.inf).all(axes, keepdims=True)
    return result.replace_where(is_all_negative_inf, x.make_constant(-np.inf))


def _prepare_scan(
    x: NumericInterval, axis: int, exclusive: int, reverse: int
) -> tuple[Callable[[np.ufunc], accumulation.LinearMap], Array]:
    """Return a factory of cumulative ufuncs along `axis`, and each element's term count."""
    (axis,) = normalize_axes(x, [axis])

    def make_scan(function: np.ufunc) -> accumulation.LinearMap:
        def scan_axis(a: Array) -> Array:
            a = np.moveaxis(np.flip(a, axis) if reverse else a, axis, 0)
            if exclusive:
                a = np.concatenate([np.full_like(a[:1], function.identity), a[:-1]])
            a = np.moveaxis(function.accumulate(a, dtype=a.dtype), 0, axis)
            return np.flip(a, axis) if reverse else a

        return scan_axis

    return make_scan, make_scan(np.add)(np.ones([n if i == axis else 1 for i, n in enumerate(x.shape)]))


@op("CumSum")
def cum_sum(x: NumericInterval, axis: int, *, exclusive: int, reverse: int) -> NumericInterval:
    make_scan, term_count = _prepare_scan(x, axis, exclusive, reverse)
    return accumulation.accumulate_terms(x, make_scan(np.add), term_count)


@op("CumProd")
def cum_prod(x: NumericInterval, axis: int, *, exclusive: int, reverse: int) -> NumericInterval:
    make_scan, term_count = _prepare_scan(x, axis, exclusive, reverse)
    return accumulation.multiply_terms(x, make_scan(np.multiply), make_scan(np.add), term_count)


@op("LogCumSumExp")
def log_cum_sum_exp(x: FloatInterval, *, axis: int) -> FloatInterval:
    """Each step may compute its own logarithm, with an error proportional to its result."""
    make_scan, term_count = _prepare_scan(x, axis, 0, 0)
    promoted = x.promote_to_float32()
    result = promoted.with_arrays(x.value, x.low, x.high).move_elements(make_scan(np.logaddexp))
    tolerance = (
        term_count * promoted.precision.roundoff * (make_scan(np.maximum)(zero_nonfinite(result.get_magnitude())) + 16)
    )
    return (
        result.widen_absolute(tolerance)
        .with_dtype(x.dtype)
        .add_flags(propagate_flags(x.undefined_flags, make_scan(np.add)))
    )
