"""Operators that sample an image at coordinates from an input tensor."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Unpack

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import accumulation, interpolation, windows
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interpolation import FLOAT32_ROUNDOFF, LINEAR, Kernel, Taps
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor, make_flags, merge_flags, propagate_flags
from onnx_cases.oracle.ops.convolution import make_filter_axes
from onnx_cases.oracle.registry import Ints, op
from onnx_cases.oracle.values import make_zero

# The specification gives no coefficient. ONNX's tests use -0.75, as PyTorch does.
_CUBIC = interpolation.make_cubic_kernel(-0.75)
_KERNELS = {"linear": LINEAR, "bilinear": LINEAR, "cubic": _CUBIC, "bicubic": _CUBIC}
_COORDINATE_ROUNDINGS = 4
# A sample is UNSTABLE if the error of its coordinate exceeds this many pixels.
_MAX_UNCERTAINTY = 0.25
# At this distance outside the image, in pixels, no kernel overlaps it.
_OUTSIDE_MARGIN = 4


class _SampleAxis(NamedTuple):
    """Points along one spatial axis, in pixels."""

    size: int
    coordinates: Array
    uncertainty: Array

    def clamp_outliers(self) -> _SampleAxis:
        """Clamp the coordinates that are far outside the image, which preserves their samples."""
        coordinates = np.clip(self.coordinates, -_OUTSIDE_MARGIN, self.size + _OUTSIDE_MARGIN)
        return _SampleAxis(
            self.size, coordinates, np.maximum(self.uncertainty - np.abs(coordinates - self.coordinates), 0)
        )

    def compute_taps(self, kernel: Kernel, tracks_bounds: bool) -> Taps:
        uncertainty = np.minimum(self.uncertainty, _MAX_UNCERTAINTY) if tracks_bounds else None
        return interpolation.compute_taps(self.coordinates, uncertainty, kernel)


def _compute_point_flags(points: FloatInterval, axes: Sequence[_SampleAxis]) -> Array | None:
    """Return the flags of each point, whose coordinates are along the last axis of `points`."""
    input_flags = propagate_flags(
        points.mark_undefined(~points.is_bounded()).undefined_flags, lambda mask: mask.sum(-1)
    )
    return merge_flags(input_flags, *(make_flags(axis.uncertainty > _MAX_UNCERTAINTY, UNSTABLE) for axis in axes))


def _convert_to_pixels(grid: FloatInterval, size: int, align_corners: int, roundoff: float) -> _SampleAxis:
    half, position = (size - bool(align_corners)) / 2, zero_nonfinite(grid.value)
    extent = (np.abs(position) + 1) * half + 0.5
    # The product of a small size and a fraction with few significant bits is exact.
    is_exact = position * _compute_exact_denominator(extent, roundoff) % 1 == 0
    uncertainty = _COORDINATE_ROUNDINGS * roundoff * extent * ~is_exact + zero_nonfinite(grid.get_radius()) * half
    return _SampleAxis(size, position * half + (size - 1) / 2, uncertainty)


def _compute_exact_denominator(extent: Array, roundoff: float) -> Array:
    """Return the denominator of the fractions that are exact up to a few times `extent`."""
    return np.asarray(np.ldexp(1 / roundoff, -np.frexp(extent)[1] - 3))


def _reflect_coordinates(coordinates: Array, size: int, align_corners: int) -> Array:
    """Reflect `coordinates` at the outer pixels' centres if `align_corners`, else their edges."""
    first, span = (0, size - 1) if align_corners else (-0.5, size)
    return np.asarray(
        first + span - np.abs(span - (coordinates - first) % max(2 * span, 1)) if span else coordinates * 0
    )


def _resolve_indices(indices: Array, size: int, padding_mode: str, align_corners: int) -> Array:
    if padding_mode == "reflection":
        indices = _reflect_coordinates(indices, size, align_corners)
    return np.clip(indices, 0, size - 1).astype(np.int64)


def _sample_nearest(
    x: IntervalTensor, axes: Sequence[_SampleAxis], padding_mode: str, align_corners: int
) -> IntervalTensor:
    def list_candidates(axis: _SampleAxis) -> list[Array]:
        coordinates, uncertainty = axis.coordinates, axis.uncertainty
        # A tie may be rounded to even before or after reflection.
        nominal = (
            _reflect_coordinates(coordinates, axis.size, align_corners) if padding_mode == "reflection" else coordinates
        )
        first, *others = (np.rint(c) for c in (nominal, coordinates - uncertainty, coordinates + uncertainty))
        if padding_mode != "zeros":
            first, *others = (_resolve_indices(c, axis.size, padding_mode, align_corners) for c in (first, *others))
        return [first, *(c for c in others if x.tracks_bounds and (c != first).any())]

    def read_pixels(candidates: Sequence[Array]) -> IntervalTensor:
        indices = [_resolve_indices(c, a.size, "border", 0)[..., None] for c, a in zip(candidates, axes, strict=True)]
        is_outside = np.any([p != c[..., None] for p, c in zip(indices, candidates, strict=True)], 0)
        y = x.move_elements(interpolation.make_point_reader(x, np.arange(x.shape[0]), indices))[:, :, 0]
        return y.replace_where(is_outside, make_zero(x).mark_undefined(x.dtype.kind == "O"))

    y, *others = map(read_pixels, itertools.product(*map(list_candidates, axes)))
    for other in others:
        y = y.extend_bounds(other)
    return y


def _sample_interpolated(
    x: FloatInterval, axes: Sequence[_SampleAxis], kernel: Kernel, padding_mode: str, align_corners: int
) -> FloatInterval:
    def make_padded_taps(axis: _SampleAxis) -> Taps:
        if kernel is LINEAR and padding_mode != "zeros":
            # This preserves the value, and includes the neighbours that may be read with weight 0.
            coordinates = (
                _reflect_coordinates(axis.coordinates, axis.size, align_corners)
                if padding_mode == "reflection"
                else axis.coordinates
            )
            axis = axis._replace(coordinates=np.clip(coordinates, 0, axis.size - 1))
        taps = axis.compute_taps(kernel, x.tracks_bounds)
        if padding_mode == "zeros":
            return interpolation.apply_zero_padding(taps, axis.size)
        return taps._replace(indices=_resolve_indices(taps.indices, axis.size, padding_mode, align_corners))

    return interpolation.sample_points(x, np.arange(x.shape[0]), list(map(make_padded_taps, axes)), kernel)


@op("GridSample")
def grid_sample(
    x: IntervalTensor, grid: FloatInterval, *, align_corners: int, mode: str, padding_mode: str
) -> IntervalTensor:
    rank = x.rank - 2
    if grid.shape[:: rank + 1] != (x.shape[0], rank) or grid.rank != x.rank or 0 in x.spatial_shape:
        raise UndefinedBehaviorError(f"grid shape {grid.shape} does not match input shape {x.shape}")
    if mode not in (*_KERNELS, "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise UndefinedBehaviorError(f"invalid mode {mode!r} or padding_mode {padding_mode!r}")
    points = grid.reshape([x.shape[0], math.prod(grid.shape[1:-1]), rank])
    roundoff = max(grid.precision.roundoff, x.precision.roundoff if isinstance(x, FloatInterval) else FLOAT32_ROUNDOFF)
    axes = [
        _convert_to_pixels(points[..., rank - 1 - i], size, align_corners, roundoff)
        for i, size in enumerate(x.spatial_shape)
    ]
    axes = axes if padding_mode == "reflection" else [axis.clamp_outliers() for axis in axes]
    if mode == "nearest":
        y = _sample_nearest(x, axes, padding_mode, align_corners)
    else:
        as_float, kernel = interpolation.convert_to_float(x), _KERNELS[mode]
        samples = _sample_interpolated(as_float, axes, kernel, padding_mode, align_corners)
        if kernel is _CUBIC and padding_mode == "border" and x.tracks_bounds:
            # ONNX does not specify whether the point or each of its taps is clamped to the border.
            for clamped_axes in _clamp_to_borders(axes, align_corners):
                samples = samples.extend_bounds(
                    _sample_interpolated(as_float, clamped_axes, kernel, "border", align_corners)
                )
        y = interpolation.restore_dtype(samples, x, kernel)
    flags = _compute_point_flags(points, axes) if x.tracks_bounds else None
    y = y.add_flags(None if flags is None else flags[..., None])
    return y.transpose(0, 2, 1).reshape([*x.shape[:2], *grid.shape[1:-1]])


def _clamp_to_borders(axes: Sequence[_SampleAxis], align_corners: int) -> list[list[_SampleAxis]]:
    """Return `axes` with clamping of all points, and of only the points outside the image."""
    clamped = [axis._replace(coordinates=np.clip(axis.coordinates, 0, axis.size - 1)) for axis in axes]
    if align_corners:
        return [clamped]
    outside = (np.abs(axis.coordinates - (axis.size - 1) / 2) > axis.size / 2 for axis in axes)
    rows = zip(axes, clamped, outside, strict=True)
    return [clamped, [a._replace(coordinates=np.where(out, c.coordinates, a.coordinates)) for a, c, out in rows]]


@op("AffineGrid")
def affine_grid(theta: FloatInterval, size: Ints, *, align_corners: int) -> FloatInterval:
    """ONNX's function body computes in float32, whatever the type."""
    batch, _, *sizes = size
    rank = len(sizes)
    if theta.shape != (batch, rank, rank + 1):
        raise UndefinedBehaviorError(f"theta shape {theta.shape} does not match size {size}")
    check_size((batch, *sizes, rank), theta.dtype)
    promoted = theta if theta.precision.is_narrow else theta.with_dtype(dtypes.FLOAT32).add_roundoff()
    centers = [(2 * np.arange(n) - (n - 1)) / max(n - bool(align_corners), 1) for n in sizes]
    columns = [*np.meshgrid(*centers, indexing="ij")[::-1], np.ones(sizes)]
    positions = promoted.make_constant(np.stack(columns, -1).reshape(-1, rank + 1))
    # A position may be computed by repeated addition of a step.
    tolerance = np.array([*sizes[::-1], 0]) / 2 * FLOAT32_ROUNDOFF + 3 * promoted.precision.roundoff
    grid = accumulation.matmul(positions.widen_absolute(tolerance), promoted.transpose(0, 2, 1))
    # With align_corners, a single pixel would be at both -1 and 1.
    is_unspecified = bool(align_corners) and 1 in sizes
    return grid.with_dtype(theta.dtype).reshape([batch, *sizes, rank]).mark_undefined(is_unspecified)


@op("DeformConv")
def deform_conv(
    x: FloatInterval,
    w: FloatInterval,
    offset: FloatInterval,
    bias: FloatInterval | None = None,
    mask: FloatInterval | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Unpack[windows.Attributes],
) -> FloatInterval:
    window_axes = make_filter_axes(x, w, group, window)
    (batch, channels), rank, counts = x.shape[:2], x.rank - 2, windows.count_windows(window_axes)
    image_count, tap_count, area = batch * offset_group, math.prod(w.spatial_shape), math.prod(counts)
    if offset.shape != (batch, offset_group * tap_count * rank, *counts) or channels % offset_group:
        raise UndefinedBehaviorError(f"offset shape {offset.shape} does not match the filter and output shapes")
    points = offset.reshape([image_count, tap_count, rank, area]).transpose(0, 1, 3, 2)
    points = points.reshape([image_count, tap_count * area, rank])
    indices = np.indices((*w.spatial_shape, *counts)).reshape(2, rank, -1)
    axes = []
    for i, axis in enumerate(window_axes):
        shift = points[..., i]
        start = windows.compute_tap_indices(axis)[indices[1, i], indices[0, i]]
        coordinates = start + zero_nonfinite(shift.value)
        uncertainty = _COORDINATE_ROUNDINGS * x.precision.roundoff * (np.abs(coordinates) + axis.size)
        axes.append(
            _SampleAxis(axis.size, coordinates, uncertainty + zero_nonfinite(shift.get_radius())).clamp_outliers()
        )
    planes = x.reshape([image_count, channels // offset_group, *x.spatial_shape])
    samples = _sample_interpolated(planes, axes, LINEAR, "zeros", 0).transpose(0, 2, 1)
    flags = _compute_point_flags(points, axes) if x.tracks_bounds else None
    samples = samples.add_flags(None if flags is None else flags[:, None])
    samples = samples * mask.reshape([image_count, 1, tap_count * area]) if mask else samples
    filter_count, depth = w.shape[0] // group, w.shape[1] * tap_count
    columns = samples.reshape([batch, group, depth, area])
    filters = w.reshape([group, filter_count, depth])
    y = accumulation.matmul(filters, columns, bias and bias.reshape([group, filter_count, 1]))
    return y.reshape([batch, w.shape[0], *counts])
