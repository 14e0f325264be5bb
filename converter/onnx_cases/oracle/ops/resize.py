"""Resize and Upsample."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import casts, resampling
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError, UndeterminedValueError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interpolation import FLOAT32_ROUNDOFF, LINEAR, make_cubic_kernel
from onnx_cases.oracle.interval import UNSPECIFIED, UNSTABLE, IntervalTensor, select_where
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.registry import Ints, op, require_exact_value
from onnx_cases.oracle.resampling import CROP_MODE, Axis, Filter


def _make_identity_axes(x: IntervalTensor, transformation: str) -> list[Axis]:
    return [Axis(index, size, size, 1, transformation) for index, size in enumerate(x.shape)]


def _apply_scale(x: IntervalTensor, axis: Axis, scale: float) -> Axis:
    """Apply `scale` to `axis`, whose size may be multiplied in float32.

    The specification includes the roi in the output size, and shape inference does not.
    """
    if not 0 < scale < math.inf:
        raise UndefinedBehaviorError(f"scales must be positive and finite, not {scale}")
    output_size = math.floor(np.float32(axis.size) * np.float32(scale))
    if x.tracks_bounds and output_size != math.floor(axis.size * scale):
        raise UndeterminedValueError(UNSTABLE)
    if x.tracks_bounds and output_size != math.floor(axis.size * (axis.end - axis.start) * scale):
        raise UndeterminedValueError(UNSPECIFIED)
    return axis._replace(output_size=output_size, scale=scale)


def _apply_sizes(x: IntervalTensor, axes: Sequence[Axis], sizes: Ints, policy: str) -> list[Axis]:
    pairs = list(zip(axes, sizes, strict=True))
    if policy == "stretch":
        return [axis._replace(output_size=n, scale=n / axis.size if n else 1) for axis, n in pairs]
    if policy not in ("not_larger", "not_smaller"):
        raise UndefinedBehaviorError(f"keep_aspect_ratio_policy is {policy!r}")
    scale = (min if policy == "not_larger" else max)(Fraction(n, axis.size) for axis, n in pairs)
    # At a tie, the length depends on the rounding of a scale that float32 cannot represent.
    has_tie = any((scale * axis.size).denominator == 2 for axis in axes)
    if x.tracks_bounds and has_tie and float(np.float32(scale)) != scale:
        raise UndeterminedValueError(UNSTABLE)
    return [a._replace(output_size=(2 * scale * a.size + 1) // 2, scale=float(scale)) for a in axes]


def _resample_axes(
    x: IntervalTensor, axes: Sequence[Axis], method: Callable[[IntervalTensor, Sequence[Axis]], IntervalTensor]
) -> IntervalTensor:
    """Resize `x` along `axes` with `method`.

    The specified scale is the ratio of the lengths, but ONNX's tests use the `scales` input. No
    test has an axis whose length is unchanged by a scale other than 1, so there both are accepted.
    """
    if any(axis.output_size == 0 for axis in axes):
        return x.make_constant(np.empty([axis.output_size for axis in axes]))
    shape = list(x.shape)
    for axis in axes:
        # The axes are resized one after another, so each intermediate shape is allocated too.
        shape[axis.dimension] = axis.output_size
        check_size(shape, x.dtype)
    y = method(x, axes)
    unit_scale_axes = [axis._replace(scale=1) if axis.output_size == axis.size else axis for axis in axes]
    return y.extend_bounds(method(x, unit_scale_axes)) if x.tracks_bounds and unit_scale_axes != axes else y


def _make_filter(mode: str, cubic_coeff_a: float = 0, antialias: int = 0, exclude_outside: int = 0) -> Filter:
    if mode not in ("linear", "cubic"):
        raise UndefinedBehaviorError(f"mode is {mode!r}")
    kernel = LINEAR if mode == "linear" else make_cubic_kernel(cubic_coeff_a)
    return Filter(kernel, antialias, exclude_outside)


def _apply_extrapolation(y: IntervalTensor, axis: Axis, value: float) -> IntervalTensor:
    if axis.is_identity:
        return y
    coordinates, uncertainty = axis.compute_coordinates()
    overshoot = axis.reshape_vector(np.maximum(-coordinates, coordinates - (axis.size - 1)), y.rank)
    uncertainty = axis.reshape_vector(uncertainty, y.rank)
    is_outside = IntervalTensor(dtypes.BOOL, overshoot > 1e-10, overshoot > uncertainty, overshoot > -uncertainty)
    if not is_outside.high.any():
        return y
    fill_value = FloatInterval(y.dtype, np.array(value), tracks_bounds=y.tracks_bounds)
    if isinstance(y, FloatInterval):
        return select_where(is_outside, fill_value, y)
    if isinstance(y, IntegerInterval):
        return select_where(is_outside, casts.round_to_integer(fill_value, y.dtype), y)
    return select_where(is_outside, y.make_constant("" if y.dtype.kind == "O" else value).mark_undefined(True), y)


@op("Resize", since=11)
def resize(
    x: IntervalTensor,
    roi: FloatInterval | None = None,
    scales: Array | None = None,
    sizes: Ints | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> IntervalTensor:
    transformation = coordinate_transformation_mode
    factors = [] if scales is None else list(scales)
    if bool(factors) == bool(sizes) or (transformation == CROP_MODE and roi is None):
        raise UndefinedBehaviorError("exactly one of scales and sizes is required, and cropping needs roi")
    all_axes = _make_identity_axes(x, transformation)
    resized_axes = [all_axes[index] for index in normalize_axes(x, axes or range(x.rank))]
    if transformation == CROP_MODE and roi is not None:
        regions = zip(resized_axes, *require_exact_value(roi).reshape(2, -1).tolist(), strict=True)
        roundoff = max(roi.precision.roundoff, FLOAT32_ROUNDOFF)
        resized_axes = [axis._replace(start=start, end=end, roundoff=roundoff) for axis, start, end in regions]
    if sizes:
        resized_axes = _apply_sizes(x, resized_axes, sizes, keep_aspect_ratio_policy)
    else:
        resized_axes = [_apply_scale(x, axis, float(s)) for axis, s in zip(resized_axes, factors, strict=True)]
    for axis in resized_axes:
        all_axes[axis.dimension] = axis

    def resample(x: IntervalTensor, axes: Sequence[Axis]) -> IntervalTensor:
        if mode == "nearest":
            return resampling.resize_nearest(x, axes, nearest_mode, exclude_outside)
        resize_filter = _make_filter(mode, cubic_coeff_a, antialias, exclude_outside)
        return resampling.resize_interpolated(x, axes, resize_filter)

    y = _resample_axes(x, all_axes, resample)
    if transformation == "tf_half_pixel_for_nn" and (mode != "nearest" or "ceil" in nearest_mode):
        # This mode's formula shifts even an axis whose size is unchanged, such as the batch axis.
        y = y.mark_undefined(any(axis.is_identity and axis.size > 1 for axis in all_axes))
    for axis in resized_axes if transformation == CROP_MODE and y.size else ():
        y = _apply_extrapolation(y, axis, extrapolation_value)
    return y


def _upsample_nearest(x: IntervalTensor, axes: Sequence[Axis]) -> IntervalTensor:
    """Resize `x` by nearest neighbour, which ONNX's tests define only for an integer scale."""
    for axis in axes:
        coordinates, uncertainty = axis.compute_coordinates()
        if axis.scale % 1:
            nominal = np.floor(coordinates) if axis.scale > 1 else np.ceil(coordinates)
            others = (np.floor(coordinates - uncertainty), np.rint(coordinates), np.ceil(coordinates + uncertainty))
            x = resampling.gather_candidates(x, axis, nominal, *others)
        elif axis.scale > 1:
            x = resampling.gather_candidates(x, axis, np.arange(axis.output_size) // axis.scale)
    return x


@op("Resize", "Upsample")
def upsample(x: IntervalTensor, scales: Array, *, mode: str) -> IntervalTensor:
    """The specification defines no coordinates. ONNX's tests of these versions are asymmetric.

    If a length is rounded down, the scale may be the `scales` input or the ratio of the lengths.
    """

    def resample(x: IntervalTensor, axes: Sequence[Axis]) -> IntervalTensor:
        if mode == "nearest":
            return _upsample_nearest(x, axes)
        return resampling.resize_interpolated(x, axes, _make_filter(mode))

    pairs = zip(_make_identity_axes(x, "asymmetric"), scales, strict=True)
    axes = [_apply_scale(x, axis, float(scale)) for axis, scale in pairs]
    y = _resample_axes(x, axes, resample)
    if not (x.tracks_bounds and y.size):
        return y
    ratio_axes = [axis._replace(scale=axis.output_size / axis.size) for axis in axes]
    return y if ratio_axes == axes else y.extend_bounds(resample(x, ratio_axes))
