"""Operators that return the indices of the largest or smallest elements."""

import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE, reduce_flags
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.registry import op


def _move_axis_last(x: NumericInterval, axis: int) -> NumericInterval:
    """Move `axis` of `x` to the end, and mark NaN as unspecified."""
    return x.mark_nan_undefined().move_axis(axis, -1)


def _reverse_order(x: NumericInterval) -> NumericInterval:
    """Reverse the order of the values of `x`. For integers, bitwise inversion avoids overflow."""
    if isinstance(x, FloatInterval):
        return -x
    value = ~x.value
    return (
        x.with_arrays(value, undefined_flags=x.undefined_flags)
        if x.is_point
        else x.with_arrays(value, ~x.high, ~x.low, x.undefined_flags)
    )


def _find_first_max(x: NumericInterval) -> IntegerInterval:
    """Return the argmax of `x` along the last axis, with bounds that cover every possible one."""
    index = x.value.argmax(-1, keepdims=True)
    if x.is_point:
        return IntegerInterval(
            dtypes.INT64, index, undefined_flags=reduce_flags(x.undefined_flags, -1), tracks_bounds=x.tracks_bounds
        )
    max_low = x.low.max(-1, keepdims=True)
    # An element that can at most tie is a candidate only up to the argmax of the lower bounds.
    indices = np.arange(x.shape[-1])
    may_be_max = (x.high > max_low) | ((x.high == max_low) & (indices <= x.low.argmax(-1, keepdims=True)))
    first = may_be_max.argmax(-1, keepdims=True)
    last = (may_be_max * indices).max(-1, keepdims=True)
    return IntegerInterval(
        dtypes.INT64, index, np.minimum(first, index), np.maximum(last, index), reduce_flags(x.undefined_flags, -1)
    )


def _compute_argmax(x: NumericInterval, axis: int, keepdims: int, select_last: int) -> IntegerInterval:
    rows = _move_axis_last(x, axis)
    index = (rows.shape[-1] - 1) - _find_first_max(rows[..., ::-1]) if select_last else _find_first_max(rows)
    return index.move_axis(-1, axis) if keepdims else index[..., 0]


@op("ArgMax")
def arg_max(x: NumericInterval, *, axis: int, keepdims: int, select_last_index: int = 0) -> IntegerInterval:
    return _compute_argmax(x, axis, keepdims, select_last_index)


@op("ArgMin")
def arg_min(x: NumericInterval, *, axis: int, keepdims: int, select_last_index: int = 0) -> IntegerInterval:
    return _compute_argmax(_reverse_order(x), axis, keepdims, select_last_index)


@op("Hardmax", since=13)
def hardmax(x: FloatInterval, *, axis: int) -> FloatInterval:
    if not x.size:
        return x
    index = _find_first_max(_move_axis_last(x, axis))
    is_max = index.equals(np.arange(x.shape[axis]))
    ones = x.with_arrays(is_max.value * 1.0, is_max.low * 1.0, is_max.high * 1.0, is_max.undefined_flags)
    return ones.move_axis(-1, axis)


@op("Hardmax")
def hardmax_v1(x: FloatInterval, *, axis: int) -> FloatInterval:
    return hardmax(flatten_to_matrix(x, axis), axis=1).reshape(x.shape)


def flatten_to_matrix(x: FloatInterval, axis: int) -> FloatInterval:
    """Flatten `x` to a matrix at `axis`, as Softmax and Hardmax do until version 13."""
    (axis,) = normalize_axes(x, [axis])
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("TopK")
def top_k(
    x: NumericInterval, k: int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[NumericInterval, NumericInterval]:
    """Ties are ordered by ascending index."""
    rows = _move_axis_last(x, axis)
    if not 0 <= k <= rows.shape[-1]:
        raise UndefinedBehaviorError(f"k is {k}, but the axis has {rows.shape[-1]} elements")
    keys = _reverse_order(rows) if largest else rows
    order = np.argsort(keys.value, -1, kind="stable")
    # The k-th smallest element lies between the k-th smallest lower and upper bounds.
    top_keys = keys.clear_flags().move_elements(lambda a: np.sort(a, -1)[..., :k])
    values = _reverse_order(top_keys) if largest else top_keys
    indices = IntegerInterval(dtypes.INT64, order[..., :k], tracks_bounds=x.tracks_bounds)
    if not keys.is_point:
        indices = indices.mark_undefined(_may_swap(keys, order)[..., :k], UNSTABLE)
    results: tuple[NumericInterval, NumericInterval] = values, indices
    if not sorted and k > 1:
        # The order is unspecified, so each position may hold any of the selected elements.
        results = (
            _allow_any_order(values),
            _allow_any_order(indices).add_flags(reduce_flags(indices.undefined_flags, -1)),
        )
    a, b = (r.add_flags(reduce_flags(rows.undefined_flags, -1)).move_axis(-1, axis) for r in results)
    return a, b


def _may_swap(keys: NumericInterval, order: Array) -> Array:
    """Return, for each position in `order`, whether its interval in `keys` overlaps another."""
    low, high = (np.take_along_axis(bound, order, -1) for bound in (keys.low, keys.high))
    prefix_max = np.maximum.accumulate(high, -1)[..., :-1]
    suffix_min = np.minimum.accumulate(low[..., ::-1], -1)[..., ::-1][..., 1:]
    has_uncertainty = (low < high).any(-1, keepdims=True)
    overlaps = np.pad((prefix_max >= suffix_min) & has_uncertainty, [(0, 0)] * (order.ndim - 1) + [(1, 1)])
    return np.asarray(overlaps[..., :-1] | overlaps[..., 1:])


def _allow_any_order(x: NumericInterval) -> NumericInterval:
    low, high = x.low.min(-1, keepdims=True), x.high.max(-1, keepdims=True)
    return x.extend_bounds(x.with_arrays(low, low, high))
