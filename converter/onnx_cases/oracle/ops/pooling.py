"""Pooling operators and MaxUnpool."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.windows import Axis
from onnx_cases.oracle import elementary_functions, windows
from onnx_cases.oracle.accumulation import accumulate_terms, average_over_axes, sum_over_axes
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import ILLEGAL, UNSPECIFIED, UNSTABLE, IntervalTensor, propagate_flags
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.reduction import reduce_extremum
from onnx_cases.oracle.registry import Ints, op
from onnx_cases.oracle.values import make_zero


class _PoolWindows:
    """The windows of one node."""

    def __init__(self, x: IntervalTensor, window: windows.Attributes, ceil_mode: int, drops_last: bool) -> None:
        """With `drops_last`, the specification drops a window that would start past the input."""
        auto_pad = window["auto_pad"]
        self.declared_axes = windows.parse_axes(x.spatial_shape, window["kernel_shape"], window)
        self.axes = self.declared_axes
        if ceil_mode and not auto_pad.startswith("SAME"):
            candidate_counts = [_count_ceil_windows(axis, auto_pad, drops_last) for axis in self.declared_axes]
            if x.tracks_bounds and any(len(set(counts)) > 1 for counts in candidate_counts):
                raise UndeterminedValueError(UNSPECIFIED)
            pairs = zip(self.declared_axes, candidate_counts, strict=True)
            self.axes = [windows.with_window_count(axis, counts[0]) for axis, counts in pairs]
        check_size((*x.shape[:2], *windows.count_windows(self.axes)), x.dtype)
        # If the SAME formula gives a negative padding, the windows may or may not be shifted.
        min_padding = {"SAME_UPPER": -1, "SAME_LOWER": 0}.get(auto_pad, -math.inf)
        self.is_unspecified = any(axis.compute_same_padding() < min_padding for axis in self.declared_axes)

    def sum_windows(self, x: Array) -> Array:
        return windows.pool_windows(x, self.axes, np.add, 0)

    def count_elements(self, with_padding: bool = False) -> Array:
        """Return each window's element count. Positions beyond the padding are never counted."""
        axis_counts = []
        for axis, declared_axis in zip(self.axes, self.declared_axes, strict=True):
            before, after = (declared_axis.pad_begin, declared_axis.pad_end) if with_padding else (0, 0)
            indices = windows.compute_tap_indices(axis)
            axis_counts.append(((indices >= -before) & (indices < axis.size + after)).sum(1))
        return np.asarray(functools.reduce(np.multiply.outer, axis_counts))


def _count_ceil_windows(axis: Axis, auto_pad: str, drops_last: bool) -> list[int]:
    """Return the ceil_mode window count of `axis` under each interpretation, common one first."""
    count = axis.count_windows(ceil=True)
    unpadded_count = -(-(axis.pad_begin + axis.size) // axis.stride)
    # Shape inference drops at most one window, and rounds up for VALID too.
    inferred = count - (count > unpadded_count)
    if auto_pad == "VALID":
        return [inferred, axis.count_windows()]
    return [inferred, min(count, unpadded_count) if drops_last else count]


@op("MaxPool")
def max_pool(
    x: NumericInterval,
    *,
    ceil_mode: int = 0,
    storage_order: int = 0,
    outputs: int,
    version: int,
    **window: Unpack[windows.Attributes],
) -> tuple[NumericInterval, ...]:
    pool = _PoolWindows(x, window, ceil_mode, version >= 22)
    min_value = x.type_range[0]
    y = x.clear_flags().move_elements(lambda a: windows.pool_windows(a, pool.axes, np.maximum, min_value))
    if x.tracks_bounds:
        y = y.add_flags(propagate_flags(x.mark_nan_undefined().undefined_flags, pool.sum_windows)).mark_undefined(
            (pool.count_elements() == 0) | pool.is_unspecified
        )
    return (y,) if outputs == 1 else (y, _compute_max_indices(x, y, pool.axes, storage_order))


def _compute_max_indices(
    x: NumericInterval, y: NumericInterval, axes: Sequence[Axis], storage_order: int
) -> IntegerInterval:
    """Return the index in `x` of each maximum `y`. The choice among ties is unspecified."""
    sizes, tap_axes = x.spatial_shape, x.spatial_axes
    area, plane_count = math.prod(sizes), math.prod(x.shape[:2])
    check_size((*y.shape, *(axis.kernel_size for axis in axes)), dtypes.BOOL)
    flat_indices = np.arange(area).reshape(sizes, order="F" if storage_order else "C")
    indices = windows.unfold_windows(flat_indices[None, None], axes, padding=-1)
    starts = area * np.arange(plane_count).reshape(*x.shape[:2], *[1] * len(sizes))

    def is_at_least(elements: Array, max_value: Array) -> Array:
        is_candidate = windows.unfold_windows(elements, axes) >= np.expand_dims(max_value, tap_axes)
        return np.asarray(is_candidate & (indices >= 0))

    first = starts + np.where(is_at_least(x.value, y.value), indices, area - 1).min(tap_axes)
    if not x.tracks_bounds:
        return IntegerInterval(dtypes.INT64, first, tracks_bounds=False)
    may_be_max = is_at_least(x.high, y.low)
    low = np.where(may_be_max, indices, area - 1).min(tap_axes)
    high = (may_be_max * indices).max(tap_axes)
    return IntegerInterval(dtypes.INT64, first, starts + low, np.maximum(starts + high, first), y.undefined_flags)


@op("AveragePool")
def average_pool(
    x: FloatInterval, *, ceil_mode: int = 0, count_include_pad: int, version: int, **window: Unpack[windows.Attributes]
) -> FloatInterval:
    pool = _PoolWindows(x, window, ceil_mode, version >= 22)
    sizes = pool.count_elements(with_padding=bool(count_include_pad))
    total = accumulate_terms(x, pool.sum_windows, sizes, is_scaled=True)
    return (total / np.maximum(sizes, 1)).mark_undefined((sizes == 0) | pool.is_unspecified)


def _compute_lp_norm(x: FloatInterval, p: int, sum_powers: Callable[[FloatInterval], FloatInterval]) -> FloatInterval:
    if p < 1:
        raise UndefinedBehaviorError(f"p must be at least 1, not {p}")
    powers = abs(x).map_increasing(lambda a: a**p).add_roundoff(p)
    if x.dtype == dtypes.FLOAT64:
        # A power may overflow or underflow the oracle's float64 although the norm does not.
        powers = powers.widen_absolute(x.precision.underflow_error * (x.value != 0))
        powers = powers.mark_undefined(np.isinf(powers.value) & np.isfinite(x.value), UNSTABLE)
    # A runtime may compute each power with a function that is not correctly rounded.
    total = sum_powers(powers.add_argument_error(16).clip_bounds(0, np.inf)).clip_bounds(0, np.inf)
    if p <= 2:
        return total.sqrt() if p == 2 else total
    return elementary_functions.power(total, total.coerce_operand(1 / p))


@op("LpPool")
def lp_pool(x: FloatInterval, *, ceil_mode: int = 0, p: int, **window: Unpack[windows.Attributes]) -> FloatInterval:
    pool = _PoolWindows(x, window, ceil_mode, False)
    sizes = pool.count_elements()
    y = _compute_lp_norm(x, p, lambda powers: accumulate_terms(powers, pool.sum_windows, sizes, is_scaled=True))
    return y.mark_undefined((sizes == 0) | pool.is_unspecified)


@op("GlobalAveragePool")
def global_average_pool(x: FloatInterval) -> FloatInterval:
    return average_over_axes(x, x.spatial_axes).mark_undefined(0 in x.spatial_shape)


@op("GlobalMaxPool")
def global_max_pool(x: FloatInterval) -> FloatInterval:
    return reduce_extremum(x, x.spatial_axes, is_max=True).mark_undefined(0 in x.spatial_shape)


@op("GlobalLpPool")
def global_lp_pool(x: FloatInterval, *, p: int) -> FloatInterval:
    return _compute_lp_norm(x, p, lambda powers: sum_over_axes(powers, x.spatial_axes)).mark_undefined(
        0 in x.spatial_shape
    )


@op("MaxUnpool")
def max_unpool(
    x: FloatInterval,
    indices: IntegerInterval,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints | None = None,
    pads: Ints | None = None,
) -> IntervalTensor:
    """If several elements have the same index, any of them is accepted."""
    axes = windows.make_axes(x.spatial_shape, kernel_shape, strides, None, pads)
    sizes = (axis.compute_extent(axis.size) - axis.pad_begin - axis.pad_end for axis in axes)
    shape = output_shape or [*x.shape[:2], *sizes]
    # `output_shape` implies the pads, each of which is smaller than the kernel.
    min_sizes = (axis.compute_extent(axis.size) - 2 * (axis.kernel_size - 1) for axis in axes)
    is_too_small = any(size < min_size for size, min_size in zip(shape[2:], min_sizes, strict=True))
    if output_shape and (tuple(shape[:2]) != x.shape[:2] or is_too_small):
        raise UndefinedBehaviorError(f"no pooling of output_shape {list(shape)} gives the input shape {list(x.shape)}")
    check_size(shape, x.dtype)
    targets, size = indices.value.reshape(-1), math.prod(shape)
    if indices.shape != x.shape:
        raise UndefinedBehaviorError(f"indices shape {indices.shape} differs from input shape {x.shape}")
    is_inside = (targets >= 0) & (targets < size)
    targets, flat = targets[is_inside], x.reshape([-1])[is_inside]
    source = np.full(size, len(targets))
    source[targets] = np.arange(len(targets))
    y = flat.merge_elements([make_zero(x)], np.append)[source]
    if x.tracks_bounds and np.count_nonzero(source < len(targets)) < len(targets):
        low, high = y.low.copy(), y.high.copy()
        np.minimum.at(low, targets, flat.low)
        np.maximum.at(high, targets, flat.high)
        flags = propagate_flags(
            flat.mark_nan_undefined().undefined_flags, lambda mask: np.bincount(targets, mask, size)
        )
        y = y.with_arrays(y.value, low, high, flags)
    y = y.add_flags(propagate_flags(indices.get_uncertainty_flags(), np.sum))
    return y.reshape(shape).mark_undefined(not is_inside.all(), ILLEGAL)
