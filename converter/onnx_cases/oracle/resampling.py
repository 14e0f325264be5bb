"""Separable resampling of a tensor, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle import interpolation
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interpolation import FLOAT32_ROUNDOFF, Kernel, Taps
from onnx_cases.oracle.interval import IntervalTensor, propagate_flags

CROP_MODE = "tf_crop_and_resize"

# The error of a coordinate computed in float32, in roundings relative to its terms' magnitude.
_COORDINATE_ROUNDINGS = 4
_NEAREST_MODES: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Axis(NamedTuple):
    """One axis of a resize: its input and output sizes, and its coordinate transformation."""

    dimension: int
    size: int
    output_size: int
    scale: float
    transformation: str
    start: float = 0
    end: float = 1
    roundoff: float = FLOAT32_ROUNDOFF
    """The unit roundoff of the type in which coordinates may be computed."""

    @property
    def is_identity(self) -> bool:
        return (self.output_size, self.scale, self.start, self.end) == (self.size, 1, 0, 1)

    def reshape_vector(self, values: Array, rank: int) -> Array:
        """Reshape the vector `values` to broadcast along this axis in a tensor of `rank`."""
        return values.reshape(-1, *[1] * (rank - 1 - self.dimension))

    def compute_coordinates(self) -> tuple[Array, Array]:
        """Return the input coordinate of each output element, and its rounding error."""
        shift, step, offset, cancellation = self._compute_affine_map()
        distances = (np.arange(self.output_size) + shift) * step
        factors = [step, offset, self.start, self.end]
        if step and self.transformation not in ("align_corners", CROP_MODE):
            factors.append(self.scale)
        # Products of small integers and fractions with few significant bits are exact.
        is_small = max(self.size, self.output_size) * self.roundoff < 2**-8
        is_exact = is_small and all(f * 64 % 1 == 0 for f in factors)
        if self.transformation == "half_pixel_symmetric":
            is_exact &= self.size * self.scale == self.output_size
        relative_error = 0 if is_exact else _COORDINATE_ROUNDINGS * self.roundoff
        return distances + offset, (np.abs(distances) + abs(offset) + cancellation) * relative_error

    def _compute_affine_map(self) -> tuple[float, float, float, float]:
        """Return shift, step, offset, and the magnitude of the terms that cancel in offset.

        Output element x has the coordinate (x + shift) * step + offset.
        """
        last_index, is_single = self.size - 1, self.output_size == 1
        match self.transformation:
            case "align_corners" | "pytorch_half_pixel" if is_single:
                return 0, 0, 0, 0
            case "tf_crop_and_resize" if is_single:
                ends = self.start * last_index / 2, self.end * last_index / 2
                return 0, 0, sum(ends), sum(map(abs, ends))
            case "align_corners" | "tf_crop_and_resize":
                return (0, (self.end - self.start) * last_index / (self.output_size - 1), self.start * last_index, 0)
            case "half_pixel" | "pytorch_half_pixel":
                return 0.5, 1 / self.scale, -0.5, 0
            case "half_pixel_symmetric":
                centering = (self.size - self.output_size / self.scale) / 2
                return 0.5, 1 / self.scale, centering - 0.5, self.size / 2
            case "tf_half_pixel_for_nn":
                return 0.5, 1 / self.scale, 0, 0
            case "asymmetric":
                return 0, 1 / self.scale, 0, 0
        raise UndefinedBehaviorError(f"coordinate_transformation_mode is {self.transformation!r}")


def gather_candidates(x: IntervalTensor, axis: Axis, first: Array, *others: Array) -> IntervalTensor:
    """Gather `x` along `axis` at `first`, with bounds that include the elements at `others`."""

    def gather_at(indices: Array) -> IntervalTensor:
        clipped = np.clip(indices, 0, axis.size - 1).astype(np.int64)
        return x.move_elements(lambda a: a.take(clipped, axis.dimension))

    y = gather_at(first)
    for indices in others if x.tracks_bounds else ():
        if (differs := indices != first).any():
            y = y.extend_bounds(gather_at(indices), axis.reshape_vector(differs, x.rank))
    return y


def resize_nearest(x: IntervalTensor, axes: Sequence[Axis], mode: str, exclude_outside: int) -> IntervalTensor:
    """Resize `x` along `axes` by nearest neighbour, where `mode` is ONNX's nearest_mode."""
    if mode not in _NEAREST_MODES:
        raise UndefinedBehaviorError(f"nearest_mode is {mode!r}")
    for axis in (axis for axis in axes if not axis.is_identity):
        coordinates, uncertainty = axis.compute_coordinates()
        # Snap to a threshold that float64 misses by far less than any distinct coordinate does.
        halves = np.rint(coordinates * 2) / 2
        coordinates = np.where(np.abs(coordinates - halves) < 1e-10, halves, coordinates)
        nominal, low, high = map(
            _NEAREST_MODES[mode], (coordinates, coordinates - uncertainty, coordinates + uncertainty)
        )
        x = gather_candidates(x, axis, nominal, low, high)
        if exclude_outside:
            # If its only tap is excluded, an element has no weights to normalise.
            x = x.mark_undefined(axis.reshape_vector((low < 0) | (high >= axis.size), x.rank))
    return x


class Filter(NamedTuple):
    """An interpolation kernel, with the Resize attributes that modify it."""

    kernel: Kernel
    antialias: int = 0
    exclude_outside: int = 0

    def compute_taps(self, axis: Axis, tracks_bounds: bool, margin: float = 1) -> Taps:
        """Return the taps for `axis`. An out-of-range tap reads the edge, unless it is excluded.

        Coordinates are first clamped to at most `margin` outside the input.
        """
        coordinates, uncertainty = axis.compute_coordinates()
        kernel_scale = max(1, 1 / axis.scale) if self.antialias else 1
        if kernel_scale > 1:
            # The kernel's scale is also rounded, which shifts each tap in proportion to its
            # distance.
            uncertainty = uncertainty + 2 * self.kernel.support * kernel_scale * FLOAT32_ROUNDOFF
        coordinates = np.clip(coordinates, -margin * kernel_scale, axis.size - 1 + margin * kernel_scale)
        indices, weights = interpolation.compute_taps(
            coordinates, uncertainty if tracks_bounds else None, self.kernel, kernel_scale
        )
        clipped = np.clip(indices, 0, axis.size - 1)
        weights = weights * (clipped == indices) if self.exclude_outside else weights
        total = weights.sum(-1, keepdims=True)
        return Taps(clipped, weights / np.where(total == 0, 1, total))


def resize_interpolated(x: IntervalTensor, axes: Sequence[Axis], method: Filter) -> IntervalTensor:
    """Resize `x` along `axes` by interpolation with `method`."""
    as_float = interpolation.convert_to_float(x)
    resized_taps = [
        (a, method.compute_taps(a, x.tracks_bounds, method.kernel.support)) for a in axes if not a.is_identity
    ]
    y = _apply_filter(as_float, resized_taps, method.kernel)
    if x.tracks_bounds and (hazard_flags := interpolation.compute_hazard_flags(as_float)) is not None:
        # A neighbour may be read and multiplied by 0, even along an axis that keeps its size.
        axis_taps = [(axis, method.compute_taps(axis, True, margin=0)) for axis in axes]
        y = y.add_flags(propagate_flags(hazard_flags, lambda mask: _max_over_taps(mask, axis_taps)))
    if isinstance(x, IntegerInterval):
        # Integers may be rounded after each axis.
        y = y.widen_absolute(max(len(resized_taps) - 1, 0))
    return interpolation.restore_dtype(y, x, method.kernel)


def _apply_filter(x: FloatInterval, axis_taps: Sequence[tuple[Axis, Taps]], kernel: Kernel) -> FloatInterval:
    value = x.value
    tolerance = None if x.is_point else zero_nonfinite(x.get_radius())
    for axis, (indices, weights) in axis_taps:
        value, *ends = _sum_weighted(value, axis, indices, weights)
        if x.tracks_bounds:
            max_weights = np.abs(weights).max(0, keepdims=True)
            propagated = 0 if tolerance is None else _sum_weighted(tolerance, axis, indices, max_weights)[0]
            tolerance = zero_nonfinite(np.maximum(*(np.abs(end - value) for end in ends))) + propagated
    if not x.tracks_bounds:
        return x.with_arrays(value)
    peak = _max_over_taps(zero_nonfinite(x.get_magnitude()), axis_taps)
    # The scales are float32, so the weights may be float32 for any element type.
    rounding = interpolation.compute_tolerance(x, peak, kernel, [t for _, t in axis_taps], FLOAT32_ROUNDOFF)
    return x.with_arrays(value).widen_absolute(rounding if tolerance is None else rounding + tolerance)


def _sum_weighted(x: Array, axis: Axis, indices: Array, weights: Array) -> Array:
    """Filter `x` with each row of `weights`, whose shape is (rows, output_size, taps)."""
    outer, inner = x.shape[: axis.dimension], x.shape[axis.dimension + 1 :]
    gathered = x.reshape(math.prod(outer), axis.size, math.prod(inner)).take(indices, 1)
    y = np.einsum("artb,wrt->warb", gathered, weights)
    return np.asarray(y).reshape(len(weights), *outer, axis.output_size, *inner)


def _max_over_taps(x: Array, axis_taps: Sequence[tuple[Axis, Taps]]) -> Array:
    """Return the maximum of the elements of `x` that each output element reads."""
    for axis, (indices, _) in axis_taps:
        x = x.take(indices.T, axis.dimension).max(axis.dimension)
    return x
