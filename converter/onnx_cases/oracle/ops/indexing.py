"""Gather, scatter and selection operators. A runtime may reject an out-of-range index."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle.accumulation import LinearMap, accumulate_terms, multiply_terms
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.casts import cast_to_integer
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import (
    ILLEGAL,
    UNSPECIFIED,
    IntervalTensor,
    make_flags,
    merge_flags,
    propagate_flags,
    select_where,
)
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.data_movement import index_axis
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.registry import op, require_exact_value
from onnx_cases.oracle.values import make_interval


def _normalize_indices(
    x: IntervalTensor, indices: IntervalTensor, sizes: int | Sequence[int]
) -> tuple[Array, Array | None]:
    """Return `indices` into `x` made non-negative, and flags for the uncertain or out-of-range ones."""
    raw_indices, size = indices.value.astype(np.int64), np.asarray(sizes, np.int64)
    is_out_of_range = np.asarray((raw_indices < -size) | (raw_indices >= size))
    if not x.value.size and is_out_of_range.any():
        # The result has no element to carry the flag.
        raise UndefinedBehaviorError("an index is out of range")
    positions = np.where(is_out_of_range, 0, np.where(raw_indices < 0, raw_indices + size, raw_indices))
    return positions, merge_flags(indices.get_uncertainty_flags(), make_flags(is_out_of_range, ILLEGAL))


@op("Gather")
def gather(x: IntervalTensor, indices: IntegerInterval, *, axis: int) -> IntervalTensor:
    (axis,) = normalize_axes(x, [axis])
    positions, flags = _normalize_indices(x, indices, x.shape[axis])
    trailing = (..., *[None] * (x.rank - axis - 1))
    return x.move_elements(lambda a: np.asarray(a.take(positions, axis), a.dtype)).add_flags(
        None if flags is None else flags[trailing]
    )


def _make_element_index(
    x: IntervalTensor, indices: IntervalTensor, axis: int
) -> tuple[tuple[Array, ...], Array | None]:
    positions, flags = _normalize_indices(x, indices, x.shape[axis])
    grid: list[Array] = list(np.indices(positions.shape, sparse=True))
    grid[axis] = positions
    return tuple(grid), flags


@op("GatherElements")
def gather_elements(x: IntervalTensor, indices: IntegerInterval, *, axis: int) -> IntervalTensor:
    element_index, flags = _make_element_index(x, indices, axis)
    return x[element_index].add_flags(flags)


@op("GatherND")
def gather_nd(x: IntervalTensor, indices: IntegerInterval, *, batch_dims: int = 0) -> IntervalTensor:
    end = batch_dims + indices.shape[-1]
    positions, flags = _normalize_indices(x, indices, x.shape[batch_dims:end])
    batches = np.indices(positions.shape[:-1], sparse=True)[:batch_dims]
    trailing = (..., *[None] * (x.rank - end))
    result = x[(*batches, *np.moveaxis(positions, -1, 0), ...)]
    return result.add_flags(propagate_flags(flags, lambda mask: mask.sum(-1)[trailing]))


@op("Scatter", "ScatterElements")
def scatter_elements(
    x: IntervalTensor, indices: IntegerInterval, updates: IntervalTensor, *, axis: int, reduction: str = "none"
) -> IntervalTensor:
    element_index, flags = _make_element_index(x, indices, axis)
    return _scatter_updates(x, np.arange(x.size).reshape(x.shape)[element_index], flags, updates, reduction)


@op("ScatterND")
def scatter_nd(
    x: IntervalTensor, indices: IntegerInterval, updates: IntervalTensor, *, reduction: str = "none"
) -> IntervalTensor:
    positions, flags = _normalize_indices(x, indices, x.shape[: indices.shape[-1]])
    targets = np.arange(x.size).reshape(x.shape)[(*np.moveaxis(positions, -1, 0), ...)]
    return _scatter_updates(x, np.broadcast_to(targets, updates.shape), flags, updates, reduction)


def _scatter_updates(
    x: IntervalTensor, targets: Array, flags: Array | None, updates: IntervalTensor, reduction: str
) -> IntervalTensor:
    """Scatter `updates` into `x`, where `targets` holds each update's flat index."""
    flat, size = targets.reshape(-1), x.size
    counts = np.bincount(flat, minlength=size)
    terms = x.merge_elements([updates], lambda a, b: np.concatenate([a.reshape(-1), b.reshape(-1)]))

    def make_reducer(function: np.ufunc) -> LinearMap:
        def reduce_targets(values: Array) -> Array:
            result = values[:size].copy()
            function.at(result, flat, values[size:])
            return result

        return reduce_targets

    sources = np.arange(size)
    sources[flat] = size + np.arange(len(flat))
    if reduction == "none":
        result = terms[sources].mark_undefined(counts > 1)
    else:
        reduced = _reduce_updates(terms.allow_flush(), make_reducer, reduction, counts + 1).allow_flush()
        result = terms[:size].replace_where(counts > 0, reduced)
    return result.reshape(x.shape).add_flags(propagate_flags(flags, np.sum))


def _reduce_updates(
    terms: IntervalTensor, make_reducer: Callable[[np.ufunc], LinearMap], reduction: str, counts: Array
) -> IntervalTensor:
    if not isinstance(terms, NumericInterval):
        # Reductions of strings, bools and complex numbers follow numpy, and few are specified.
        function = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        result = terms.with_arrays(make_reducer(function[reduction])(terms.value))
        is_specified = terms.dtype == dtypes.BOOL and reduction != "add"
        return result.add_flags(propagate_flags(terms.get_uncertainty_flags(), make_reducer(np.add))).mark_undefined(
            not is_specified
        )
    if reduction in ("max", "min"):
        ordered = terms.mark_nan_undefined()
        extrema = ordered.clear_flags()
        extrema = extrema.move_elements(make_reducer(np.maximum if reduction == "max" else np.minimum))
        return extrema.add_flags(propagate_flags(ordered.undefined_flags, make_reducer(np.add)))
    if reduction == "mul":
        return multiply_terms(terms, make_reducer(np.multiply), make_reducer(np.add), counts)
    total = accumulate_terms(terms, make_reducer(np.add), counts, is_scaled=reduction == "mean")
    if reduction == "add":
        return total
    if reduction != "mean":
        raise UndefinedBehaviorError(f"reduction {reduction!r} is invalid")
    if isinstance(total, FloatInterval):
        return total / counts
    # The mean is rounded down. Python integers keep the sum from overflowing.
    means = make_reducer(np.add)(terms.value.astype(object)) // counts.astype(object)
    return terms.make_constant(means).add_flags(propagate_flags(terms.get_uncertainty_flags(), make_reducer(np.add)))


@op("OneHot")
def one_hot(
    indices: NumericInterval, depth: Array, values: IntervalTensor, *, axis: int, version: int
) -> IntervalTensor:
    """Negative indices are specified from version 11."""
    size = int(depth.item())
    check_size((*indices.shape, size), values.dtype)
    integer = cast_to_integer(indices, dtypes.INT64) if isinstance(indices, FloatInterval) else indices
    assert isinstance(integer, IntegerInterval)
    index = integer.to_float()[..., None]
    classes = np.arange(size)
    is_match = index.equals(classes).map_exact(np.logical_or, index.equals(classes - size))
    encoded = select_where(is_match, values[1], values[0]).mark_undefined((index.value < 0) & (version < 11))
    return encoded.move_axis(-1, axis)


@op("Compress")
def compress(x: IntervalTensor, condition: Array, *, axis: int | None = None) -> IntervalTensor:
    if len(condition) > (x.size if axis is None else x.shape[axis]):
        raise UndefinedBehaviorError("the condition is longer than the axis")
    return x.move_elements(lambda a: np.compress(condition, a, axis))


@op("NonZero")
def non_zero(x: IntervalTensor) -> IntervalTensor:
    is_zero = x.equals(0) if isinstance(x, NumericInterval) else x.map_exact(lambda a: ~a.astype(np.bool_))
    is_nonzero = ~require_exact_value(is_zero)
    check_size((x.rank, int(np.count_nonzero(is_nonzero))), dtypes.INT64)
    return make_interval(np.argwhere(is_nonzero).T)


@op("Unique")
def unique(x: IntervalTensor, *, axis: int | None = None, sorted: int) -> tuple[IntervalTensor, ...]:
    if isinstance(x, FloatInterval) and x.tracks_bounds and np.isnan(x.value).any():
        raise UndeterminedValueError(UNSPECIFIED)
    rows = x.reshape([-1]) if axis is None else x.move_axis(axis, 0)
    # Replace each element with its rank, since numpy compares only numeric rows.
    ranks = np.unique(require_exact_value(rows), return_inverse=True)[1]
    ranks = ranks.reshape(rows.shape[0], math.prod(rows.shape[1:]))
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=0)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    unique_values = rows[first] if axis is None else index_axis(x, axis, first)
    return unique_values, *(make_interval(a.reshape(-1).astype(np.int64)) for a in (first, inverse, counts))


@op("TensorScatter")
def tensor_scatter(
    past_cache: IntervalTensor, update: IntervalTensor, write_indices: Array | None = None, *, axis: int, mode: str
) -> IntervalTensor:
    (axis,) = normalize_axes(past_cache, [axis])
    length, batch = past_cache.shape[axis], past_cache.shape[0]
    starts = np.zeros(batch, np.int64) if write_indices is None else write_indices
    positions = starts[:, None] + np.arange(update.shape[axis])
    if (starts < 0).any() or (mode == "linear" and (positions >= length).any()):
        raise UndefinedBehaviorError("the update does not fit in the cache")

    def write_update(cache: Array, new: Array) -> Array:
        result = np.moveaxis(cache, axis, 1).copy()
        result[np.arange(batch)[:, None], positions % max(length, 1)] = np.moveaxis(new, axis, 1)
        return np.moveaxis(result, 1, axis)

    return past_cache.merge_elements([update], write_update)
