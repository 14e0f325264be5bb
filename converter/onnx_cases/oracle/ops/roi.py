"""Pooling over regions of interest.

The specification only names these operators. Their bins follow the original papers' code, as ONNX's
tests do. A result that depends on any other detail of that code is unspecified.
"""

from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle import accumulation, interpolation
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interpolation import FLOAT32_ROUNDOFF, LINEAR, Taps
from onnx_cases.oracle.interval import ILLEGAL, UNSTABLE, propagate_flags
from onnx_cases.oracle.ops.reduction import reduce_extremum
from onnx_cases.oracle.registry import Ints, op

_COORDINATE_ROUNDINGS = 4
# A region that needs more samples along one side of a bin extends far outside any image.
_MAX_SAMPLES = 1 << 8


class _Boxes(NamedTuple):
    """Regions of interest. Each array has one row of (y, x) for each region."""

    start: Array
    end: Array
    uncertainty: Array
    """The rounding error of a coordinate in the region. 0 if its corners are exact."""

    @classmethod
    def from_corners(cls, corners: FloatInterval, scale: float) -> _Boxes:
        exact = zero_nonfinite(corners.value) * scale
        is_exact = (exact * 8 % 1 == 0) & (np.abs(exact) * 16 * corners.precision.roundoff < 1)
        rounding = np.abs(exact) * 2 * max(corners.precision.roundoff, FLOAT32_ROUNDOFF) * ~is_exact
        uncertainty = rounding + zero_nonfinite(corners.get_radius()) * abs(scale)
        return cls(exact[:, 1::-1], exact[:, :1:-1], uncertainty[:, 1::-1] + uncertainty[:, :1:-1])


def _propagate_roi_flags(y: FloatInterval, rois: FloatInterval) -> FloatInterval:
    """Propagate the flags of each row of `rois` to all of that region's outputs in `y`."""
    rois = rois.mark_undefined(~rois.is_bounded())
    return y.add_flags(propagate_flags(rois.undefined_flags, lambda mask: mask.sum(1).reshape(-1, 1, 1, 1)))


def _reduce_any(mask: Array) -> Array:
    return np.asarray(mask.any(1, keepdims=True))


@op("RoiAlign")
def roi_align(
    x: FloatInterval,
    rois: FloatInterval,
    batch_indices: IntegerInterval,
    *,
    coordinate_transformation_mode: str = "output_half_pixel",
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> FloatInterval:
    images, bins = batch_indices.value, np.array([output_height, output_width])
    if x.rank != 4 or rois.shape != (len(images), 4) or mode not in ("avg", "max"):
        raise UndefinedBehaviorError(f"invalid input shape {x.shape}, rois shape {rois.shape} or mode {mode!r}")
    start, end, uncertainty = _Boxes.from_corners(rois, spatial_scale)
    # Without the half-pixel shift, the original code widens a region to at least one pixel.
    shift, min_extent = (0.5, 0) if coordinate_transformation_mode == "half_pixel" else (0, 1)
    extent = np.maximum(end - start, min_extent)
    boxes = _Boxes(start - shift, start - shift + extent, uncertainty)
    rois = rois.mark_undefined(_reduce_any((end - start - uncertainty < min_extent) | (end <= start)))
    grids = np.full(extent.shape, sampling_ratio)
    if sampling_ratio <= 0:
        grids = np.ceil(extent / bins).clip(1, _MAX_SAMPLES).astype(np.int64)
        may_differ = np.ceil((extent - uncertainty) / bins) != np.ceil((extent + uncertainty) / bins)
        rois = rois.mark_undefined(_reduce_any(may_differ | (grids == _MAX_SAMPLES)), UNSTABLE)
    check_size((len(images), x.shape[1], *bins), x.dtype)
    clipped_images = np.clip(images, 0, x.shape[0] - 1)
    parts = [x.make_constant(np.empty((0, x.shape[1], *bins)))]
    order = [np.empty(0, np.int64)]
    for grid in np.unique(grids, axis=0):
        (rows,) = (grids == grid).all(1).nonzero()
        selected_boxes = _Boxes(*(field[rows] for field in boxes))
        parts.append(_align_regions(x, clipped_images[rows], selected_boxes, bins, grid, mode))
        order.append(rows)
    y = parts[0].concatenate(parts[1:])
    y = y[np.argsort(np.concatenate(order))].add_flags(propagate_flags(batch_indices.get_uncertainty_flags(), np.sum))
    return _propagate_roi_flags(y, rois.mark_undefined((clipped_images != images)[:, None], ILLEGAL))


def _align_regions(
    x: FloatInterval, images: Array, boxes: _Boxes, bins: Array, grid: Array, mode: str
) -> FloatInterval:
    """Compute RoiAlign for `boxes` whose bins all have the same sampling `grid`."""
    shape = (len(images), *bins, grid.prod(), x.shape[1])
    roundoff = max(x.precision.roundoff, FLOAT32_ROUNDOFF)
    check_size(shape, x.dtype)
    indices = np.indices((*bins, *grid)).reshape(2, 2, -1).swapaxes(1, 2)
    start, end, uncertainty = (field[:, None] for field in boxes)
    coordinates = start + (end - start) * (indices[0] + (indices[1] + 0.5) / grid) / bins
    uncertainty = uncertainty + _COORDINATE_ROUNDINGS * roundoff * (np.abs(start) + np.abs(coordinates) + 1)
    sizes = np.array(x.spatial_shape)
    is_outside = (coordinates - uncertainty < -1) | (coordinates + uncertainty > sizes)
    is_read = ((coordinates >= -1) & (coordinates <= sizes)).all(-1, keepdims=True)
    coordinates = np.clip(coordinates, 0, sizes - 1)

    def make_taps(axis: int, with_uncertainty: bool) -> Taps:
        radius = np.minimum(uncertainty[..., axis], 1) if with_uncertainty else None
        tap_indices, weights = interpolation.compute_taps(coordinates[..., axis], radius, LINEAR)
        return Taps(np.clip(tap_indices, 0, sizes[axis] - 1), weights * is_read)

    samples = interpolation.sample_points(x, images, [make_taps(i, x.tracks_bounds) for i in (0, 1)], LINEAR)
    samples = samples.mark_undefined(is_outside.any(-1, keepdims=True)).reshape(shape)
    if mode == "avg":
        return accumulation.average_over_axes(samples, [3])[:, :, :, 0].transpose(0, 3, 1, 2)
    # The specification takes the largest sample, but ONNX's test the largest of its four terms.
    corners = [make_taps(i, False) for i in (0, 1)]
    read_points = interpolation.make_point_reader(x, images, [t.indices[..., :2] for t in corners])
    weights = interpolation.combine_weights([t.weights[0, ..., :2] for t in corners])[..., None]
    tolerance = uncertainty.sum(-1, keepdims=True)[..., None]
    terms = x.move_elements(read_points) * x.make_constant(weights).widen_absolute(tolerance)
    y = reduce_extremum(terms, (2,), is_max=True).reshape(shape).extend_bounds(samples)
    return reduce_extremum(y, (3,), is_max=True)[:, :, :, 0].transpose(0, 3, 1, 2)


@op("MaxRoiPool")
def max_roi_pool(x: FloatInterval, rois: FloatInterval, *, pooled_shape: Ints, spatial_scale: float) -> FloatInterval:
    """A region includes both corner pixels. A bin includes every pixel that it overlaps."""
    if x.rank != 4 or rois.shape[1:] != (5,) or len(pooled_shape) != 2:
        raise UndefinedBehaviorError(f"invalid input shape {x.shape} or rois shape {rois.shape}")
    check_size((rois.shape[0], x.shape[1], *pooled_shape), x.dtype)
    check_size((x.shape[1], pooled_shape[0], max(x.shape[2], pooled_shape[1]), x.shape[3]), x.dtype)
    boxes = _Boxes.from_corners(rois[:, 1:], spatial_scale)
    images = zero_nonfinite(rois.value[:, 0])
    first, last = np.floor(boxes.start + 0.5), np.floor(boxes.end + 0.5)
    rounding_distance = np.maximum(np.abs(first - boxes.start), np.abs(last - boxes.end))
    rois = rois.mark_undefined(_reduce_any((rounding_distance + boxes.uncertainty >= 0.5) | (last < first)))
    rois = rois.mark_undefined(rois.low[:, :1] < rois.high[:, :1], UNSTABLE)
    clipped_images = np.clip(images, 0, x.shape[0] - 1).astype(np.int64)
    extent = np.maximum(last - first + 1, 1)
    roundoff = max(x.precision.roundoff, FLOAT32_ROUNDOFF)

    def compute_membership(axis: int, error_sign: int) -> Array:
        """Return whether each bin has each pixel. `error_sign` widens or narrows the bins."""
        bins, length = pooled_shape[axis], extent[:, axis, None, None]
        edges = np.arange(bins + 1)[:, None] * length / bins
        uncertainty = error_sign * 2 * roundoff * edges * (length * 64 % bins != 0)
        pixels = np.arange(x.shape[2 + axis]) - first[:, axis, None, None]
        starts = (edges - uncertainty)[:, :-1]
        ends = (edges + uncertainty)[:, 1:]
        return np.asarray((pixels + 1 > starts) & (pixels < ends))

    def pool_max(elements: Array, error_sign: int) -> Array:
        rows = compute_membership(0, error_sign)
        columns = compute_membership(1, error_sign)
        pooled = np.empty((len(clipped_images), x.shape[1], *pooled_shape))
        for i, image in enumerate(clipped_images):
            check_deadline()
            strips = np.where(rows[i, :, :, None], elements[image, :, None], -np.inf).max(2)
            pooled[i] = np.where(columns[i], strips[:, :, None], -np.inf).max(3)
        return pooled

    def is_empty(error_sign: int) -> Array:
        rows, columns = (np.asarray(compute_membership(axis, error_sign).any(-1)) for axis in (0, 1))
        return ~(rows[:, None, :, None] & columns[:, None, None])

    value = np.where(is_empty(0), 0, pool_max(x.value, 0))
    if not x.tracks_bounds:
        return x.with_arrays(value)
    flags = propagate_flags(x.mark_nan_undefined().undefined_flags, lambda mask: pool_max(mask, 1))
    y = x.with_arrays(value, pool_max(x.low, -1), pool_max(x.high, 1), flags).mark_undefined(is_empty(-1))
    return _propagate_roi_flags(y, rois.mark_undefined((clipped_images != images)[:, None], ILLEGAL))
