"""Interpolation between the elements of a tensor, at coordinates that have a rounding error."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import casts
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor, make_flags, merge_flags, propagate_flags

FLOAT32_ROUNDOFF = 2.0**-24


class Kernel(NamedTuple):
    """An interpolation kernel."""

    compute_weight: Callable[[Array], Array]
    """Maps a non-negative distance to the weight of an element."""
    support: float
    """The distance from which the weight is 0."""
    rounding_count: float
    """The error of the weight formula, in roundings relative to the elements' magnitude."""


LINEAR = Kernel(lambda distance: np.maximum(1 - distance, 0), 1, 2)


def make_cubic_kernel(a: float) -> Kernel:
    """Return the cubic kernel with coefficient `a`.

    See equation 4 of Keys, "Cubic convolution interpolation for digital image processing".
    """

    def compute_weight(d: Array) -> Array:
        inner_weight = ((a + 2) * d - (a + 3)) * d * d + 1
        outer_weight = a * (((d - 5) * d + 8) * d - 4)
        return np.where(d <= 1, inner_weight, outer_weight * (d < 2))

    return Kernel(compute_weight, 2, 48 * max(abs(a), 1))


class Taps(NamedTuple):
    """The elements along one axis that each coordinate reads, listed along the last axis."""

    indices: Array
    """May be out of range. Includes a neighbour of weight 0, since a runtime may read it."""
    weights: Array
    """Along axis 0: the weights at the coordinate, then at each end of its interval, if any."""


def compute_taps(coordinates: Array, uncertainty: Array | None, kernel: Kernel, kernel_scale: float = 1) -> Taps:
    """Return the taps of `kernel` at `coordinates`, and at both ends of any `uncertainty`."""
    # The factor of 2 makes the two ends bound the result even if it is not monotonic between them.
    margin = 0 if uncertainty is None else 2 * uncertainty
    radius = kernel.support * kernel_scale + margin
    first, last = np.ceil(coordinates - radius), np.floor(coordinates + radius)
    tap_count = int((last - first).max(initial=0)) + 1
    check_size((*coordinates.shape, tap_count), dtypes.FLOAT32)
    indices = first[..., None] + np.arange(tap_count)
    endpoints = [coordinates] if uncertainty is None else [coordinates, coordinates - margin, coordinates + margin]
    weights = kernel.compute_weight(np.abs(indices - np.stack(endpoints)[..., None]) / kernel_scale)
    return Taps(np.minimum(indices, last[..., None]).astype(np.int64), weights)


def convert_to_float(x: IntervalTensor) -> FloatInterval:
    """Convert `x` to floats. Integers are interpolated in float32 or wider."""
    if isinstance(x, FloatInterval):
        return x
    if isinstance(x, IntegerInterval):
        return x.to_float(dtypes.FLOAT32)
    if x.dtype.kind == "c":
        raise OracleUnsupportedError("the oracle does not interpolate complex numbers")
    raise UndefinedBehaviorError(f"values of type {dtypes.get_name(x.dtype)} cannot be interpolated")


def restore_dtype(y: FloatInterval, x: IntervalTensor, kernel: Kernel) -> IntervalTensor:
    """Convert `y` back to the dtype of `x`. An integer may be rounded in either direction."""
    if not isinstance(x, IntegerInterval):
        return y
    y = y.clip_bounds(*map(float, x.type_range)) if kernel is LINEAR else y
    return casts.round_to_integer(y, x.dtype)


def compute_hazard_flags(x: FloatInterval) -> Array | None:
    """Return the flags of `x`, also marking values that may overflow or give NaN with weight 0."""
    return merge_flags(x.undefined_flags, make_flags(~(x.get_magnitude() < x.precision.max_finite / 4), UNSTABLE))


def compute_tolerance(
    x: FloatInterval, peak: Array, kernel: Kernel, axis_taps: Sequence[Taps], unit_roundoff: float
) -> Array:
    """Return the rounding error of a result whose largest input magnitude is `peak`.

    The bound is valid for a sum of products in any order, and for the form a + (b - a) * t.
    `unit_roundoff` is that of the type in which the weights are computed.
    """
    gain = math.prod(np.abs(t.weights[0]).sum(-1).max(initial=1) for t in axis_taps)
    term_count = math.prod(np.count_nonzero(t.weights[0], axis=-1).max(initial=1) for t in axis_taps)
    precision, rounding_count = x.precision, term_count + 2 * len(axis_taps)
    relative_error = gain * (
        rounding_count * precision.roundoff + len(axis_taps) * kernel.rounding_count * unit_roundoff
    )
    return np.asarray(relative_error * peak + rounding_count * precision.underflow_error * (peak > 0))


def make_point_reader(x: IntervalTensor, images: Array, indices: Sequence[Array]) -> Callable[[Array], Array]:
    """Return a function that gathers points from an array shaped like `x`: (N, C, D1, ..., Dn).

    `images` has B indices into N. For each spatial axis, `indices` has an array (B, points, taps).
    The gathered array has every combination of taps: (B, points, combinations, C).
    """
    tap_count = math.prod(axis_indices.shape[-1] for axis_indices in indices)
    check_size((*indices[0].shape[:2], tap_count, x.shape[1]), x.dtype)
    flat_indices = images.reshape(-1, 1, 1)
    for size, axis_indices in zip(x.spatial_shape, indices, strict=True):
        flat_indices = _combine_taps(np.add, flat_indices * size, axis_indices)
    row_count = x.shape[0] * math.prod(x.spatial_shape)
    return lambda a: np.moveaxis(a, 1, -1).reshape(row_count, x.shape[1])[flat_indices]


def _combine_taps(function: np.ufunc, a: Array, b: Array) -> Array:
    table = function(a[..., :, None], b[..., None, :])
    return np.asarray(table.reshape(*table.shape[:-2], a.shape[-1] * b.shape[-1]))


def combine_weights(weights: Sequence[Array]) -> Array:
    """Return the weight of each combination of taps, from the `weights` along each axis."""
    return functools.reduce(functools.partial(_combine_taps, np.multiply), weights)


def sample_points(x: FloatInterval, images: Array, axis_taps: Sequence[Taps], kernel: Kernel) -> FloatInterval:
    """Interpolate `x` at `axis_taps`, giving the shape (B, points, C). See `make_point_reader`."""
    read_points = make_point_reader(x, images, [t.indices for t in axis_taps])
    centers = [t.weights[0] for t in axis_taps]

    def sum_weighted(elements: Array, weights: Sequence[Array]) -> Array:
        return np.asarray(combine_weights(weights)[..., None, :] @ elements)[..., 0, :]

    elements = read_points(x.value)
    value = sum_weighted(elements, centers)
    if not x.tracks_bounds:
        return x.with_arrays(value)
    peak = read_points(zero_nonfinite(x.get_magnitude())).max(2)
    tolerance = compute_tolerance(x, peak, kernel, axis_taps, x.precision.wide_roundoff)
    for i, taps in enumerate(axis_taps):
        perturbed = sum_weighted(elements, [*centers[:i], taps.weights[1:], *centers[i + 1 :]])
        tolerance = tolerance + zero_nonfinite(np.abs(perturbed - value).max(0))
    if not x.is_point:
        tolerance = tolerance + sum_weighted(
            read_points(zero_nonfinite(x.get_radius())), [abs(t.weights).max(0) for t in axis_taps]
        )
    return x.with_arrays(
        value, undefined_flags=propagate_flags(compute_hazard_flags(x), lambda a: read_points(a).max(2))
    ).widen_absolute(tolerance)


def apply_zero_padding(taps: Taps, size: int) -> Taps:
    """Return `taps` for an axis of `size` with zero padding: out-of-range taps get weight 0."""
    clipped = np.clip(taps.indices, 0, size - 1)
    return Taps(clipped, taps.weights * (clipped == taps.indices))
