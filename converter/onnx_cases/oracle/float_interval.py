"""Floating-point interval arithmetic in which every operation adds its own rounding error.

An operator is written as its formula, and its tolerance interval follows from the operations.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle import reduced_precision
from onnx_cases.oracle.interval import UNSPECIFIED, UNSTABLE, IntervalTensor, make_flags, merge_flags
from onnx_cases.oracle.numeric_interval import NumericInterval, compute_corner_bounds
from onnx_cases.oracle.precision import Precision, get_precision, round_to_nearest

# Tolerances in roundings. GPUs may divide by multiplying with an approximate reciprocal.
_DIVISION_ROUNDINGS = 5
_SQRT_ROUNDINGS = 3
# The additional roundings of an elementary function that is computed in a 16-bit type.
_NARROW_FUNCTION_ROUNDINGS = 4


class FloatInterval(NumericInterval):
    """A float tensor. `dtype` sets the rounding error, and may be wider inside an operator."""

    __slots__ = ("is_cast_output", "is_input_data")

    def __init__(
        self,
        dtype: DType,
        value: Array,
        low: Array | None = None,
        high: Array | None = None,
        undefined_flags: Array | None = None,
        tracks_bounds: bool = True,
    ) -> None:
        IntervalTensor.__init__(self, dtype, value, low, high, undefined_flags, tracks_bounds)
        self.is_input_data = False
        """The values are inputs, at most rearranged: representable, and with signed zeros
        preserved.
        """
        self.is_cast_output = False
        """This is the output of a Cast to 16 bits, and its bounds include the unrounded value."""

    @property
    def precision(self) -> Precision:
        return reduced_precision.get_working_precision(self.dtype)

    def move_elements(self, rearrange: Callable[[Array], Array]) -> Self:
        result = super().move_elements(rearrange)
        result.is_input_data = self.is_input_data
        return result

    def merge_elements(self, others: Any, rearrange: Callable[..., Array]) -> Self:
        merged = super().merge_elements(others, rearrange)
        merged.is_input_data = self.is_input_data and all(other.is_input_data for other in others)
        return merged

    def coerce_operand(self, other: Any) -> Self:
        """Convert `other` to an interval. A constant may or may not be rounded to `dtype`."""
        if isinstance(other, NumericInterval):
            return super().coerce_operand(other)
        value = np.asarray(other, np.float64)
        if not self.tracks_bounds or ((rounded := round_to_nearest(value, self.dtype)) == value).all():
            return self.with_arrays(value).allow_conversion()
        low, high = np.minimum(value, rounded), np.maximum(value, rounded)
        return self.with_arrays(value, low, high).allow_conversion()

    def allow_flush(self) -> Self:
        threshold = self.precision.flush_threshold
        if not (self.tracks_bounds and threshold):
            return self
        # The distance of each interval from 0, which is not positive if it contains 0.
        distance = np.abs(self.value) if self.is_point else np.maximum(self.low, -self.high)
        if not np.count_nonzero(is_subnormal := (distance < threshold) & (distance > 0)):
            return self
        return self.extend_bounds(self.make_constant(0), is_subnormal)

    def allow_conversion(self) -> Self:
        """Widen the bounds to include the values in each requested 16-bit compute type."""
        result, reduced = self, reduced_precision.get_reduced_precision()
        for dtype in reduced.get_compute_types(self.dtype) if reduced and self.tracks_bounds else ():
            if dtype == dtypes.BFLOAT16:
                # Software conversions to bfloat16 truncate, and x86's instruction flushes.
                result = result.allow_flush().allow_rounding(get_precision(dtype), may_truncate=True)
            else:
                result = result.allow_rounding(get_precision(dtype), may_truncate=False)
        return result

    def allow_rounding(self, target: Precision, may_truncate: bool) -> Self:
        """Widen the bounds to include each element rounded to the format `target`."""
        low = reduced_precision.compute_lowest_rounding(self.low, target, may_truncate)
        high = -reduced_precision.compute_lowest_rounding(-self.high, target, may_truncate)
        if np.array_equal(low, self.low, True) and np.array_equal(high, self.high, True):
            return self
        return self._make_result(self.value, low, high, self)

    def with_dtype(self, dtype: DType) -> FloatInterval:
        """Return the same values, with the rounding error of `dtype` in subsequent operations."""
        return FloatInterval(dtype, self.value, self.low, self.high, self.undefined_flags, self.tracks_bounds)

    def promote_to_float32(self) -> FloatInterval:
        """Promote a 16-bit type, for an operation that ONNX requires in at least float32."""
        return self.with_dtype(dtypes.FLOAT32) if self.precision.is_narrow else self

    # Rounding

    def add_roundoff(self, count: Array | float = 1) -> Self:
        """Widen the bounds by the error of `count` roundings."""
        precision = self.precision
        return self.widen_relative(count * precision.roundoff, underflow=precision.underflow_error)

    def add_function_error(self, relative: Array | float, absolute: float = 0) -> Self:
        """Widen the bounds by `relative` and `absolute` errors, in roundings of float32 or wider.

        This is the error of an elementary function, which may also flush any subnormal result to 0.
        """
        precision = self.precision
        relative_error = (
            relative * precision.wide_roundoff + precision.is_narrow * _NARROW_FUNCTION_ROUNDINGS * precision.roundoff
        )
        return self.widen_relative(relative_error).widen_absolute(
            absolute * precision.wide_roundoff + precision.min_normal
        )

    def add_argument_error(self, count: float = 2) -> Self:
        """Widen the bounds by `count` roundings, for a function's argument scaling or reduction."""
        return self.widen_relative(count * self.precision.wide_roundoff)

    def widen_relative(self, relative_error: Array | float, underflow: float = 0) -> Self:
        """Widen each bound by `relative_error`. A bound past the largest value becomes infinite."""
        if not self.tracks_bounds:
            return self
        low_factor = np.maximum(1 - relative_error, 1e-300)
        high_factor = 1 + relative_error
        low = np.minimum(self.low * low_factor, self.low * high_factor)
        high = np.maximum(self.high * low_factor, self.high * high_factor)
        if underflow:
            low = low - underflow * (low != 0)
            high = high + underflow * (high != 0)
        return self._with_bounds(low, high)

    def widen_absolute(self, tolerance: Array | float) -> Self:
        """Widen the bounds by `tolerance` on each side."""
        return self._with_bounds(self.low - tolerance, self.high + tolerance) if self.tracks_bounds else self

    def _with_bounds(self, low: Array, high: Array) -> Self:
        max_finite, flags = self.precision.max_finite, self.undefined_flags
        if not (high.max(initial=0) <= max_finite and low.min(initial=0) >= -max_finite):
            low = np.where(low < -max_finite, -np.inf, low)
            high = np.where(high > max_finite, np.inf, high)
            has_nan_bound = np.isnan(low - high) & (low != high) & ~self.is_nan
            flags = merge_flags(flags, make_flags(has_nan_bound | ((low == -np.inf) & (high == np.inf)), UNSTABLE))
        return self.with_arrays(self.value, low, high, flags)

    def clip_bounds(self, min_value: Array | float, max_value: Array | float) -> Self:
        """Clip the bounds to [`min_value`, `max_value`], which every implementation respects."""
        if self.is_point:
            return self
        low = np.clip(self.low, min_value, max_value)
        high = np.clip(self.high, min_value, max_value)
        return self.with_arrays(self.value, low, high, self.undefined_flags)

    def round_as_output(self) -> Self:
        """Round to `dtype` as a node's output, which a runtime may also keep in a wider type."""
        if self.is_input_data or self.is_cast_output or self.dtype == dtypes.FLOAT64:
            return self
        value = round_to_nearest(self.value, self.dtype)
        if not self.tracks_bounds or (self.is_point and np.array_equal(value, self.value, True)):
            return self.with_arrays(value, undefined_flags=self.undefined_flags)
        low = np.minimum(self.low, round_to_nearest(self.low, self.dtype))
        return self._with_bounds(low, np.maximum(self.high, round_to_nearest(self.high, self.dtype))).with_value(value)

    def with_value(self, value: Array) -> Self:
        """Return the same bounds with `value` as the expected value."""
        return self.with_arrays(value, self.low, self.high, self.undefined_flags)

    def convert_to(self, dtype: DType) -> FloatInterval:
        """Round the value and both bounds to `dtype`, excluding the unrounded value."""
        return self.map_increasing(lambda x: round_to_nearest(x, dtype)).with_dtype(dtype)

    # Exact operations

    def _make_result(self, value: Array, low: Array, high: Array, *operands: FloatInterval) -> Self:
        """Build a result, marking the elements that are NaN for only some values of `operands`."""
        flags = merge_flags(*(operand.undefined_flags for operand in operands))
        if not np.isfinite(high - low).all():
            is_exact, is_nan = np.asarray(True), np.asarray(False)
            for operand in operands:
                is_exact = is_exact & operand.is_exact
                is_nan = is_nan | operand.is_nan
            may_be_nan = (np.isnan(low) | np.isnan(high) | np.isnan(value)) & ~(is_exact | is_nan)
            flags = merge_flags(flags, make_flags(may_be_nan | ((low == -np.inf) & (high == np.inf)), UNSTABLE))
        return self.with_arrays(value, low, high, flags)

    def map_increasing(self, function: Callable[[Array], Array]) -> Self:
        """Apply the non-decreasing `function`, with no rounding error."""
        value = function(self.value)
        if self.is_point:
            return self.with_arrays(value, undefined_flags=self.undefined_flags)
        return self._make_result(value, function(self.low), function(self.high), self)

    def map_decreasing(self, function: Callable[[Array], Array]) -> Self:
        """Apply the non-increasing `function`, with no rounding error."""
        return (-self).map_increasing(lambda x: function(-x))

    def map_monotonic(self, function: Callable[[Array, Array], Array], other: Any) -> Self:
        """Apply `function`, monotonic in each operand, to this and `other`, with no rounding."""
        b = self.coerce_operand(other)
        value = function(self.value, b.value)
        if self.is_point and b.is_point:
            return self.with_arrays(value, undefined_flags=merge_flags(self.undefined_flags, b.undefined_flags))
        if function is np.add:
            return self._make_result(value, self.low + b.low, self.high + b.high, self, b)
        return self._make_result(value, *compute_corner_bounds(function, self, b), self, b)

    def __neg__(self) -> Self:
        if self.is_point:
            return self.with_arrays(-self.value, undefined_flags=self.undefined_flags)
        return self.with_arrays(-self.value, -self.high, -self.low, self.undefined_flags)

    def __abs__(self) -> Self:
        if self.is_point:
            return self.with_arrays(np.abs(self.value), undefined_flags=self.undefined_flags)
        low = np.maximum(np.maximum(self.low, -self.high), 0)
        return self.with_arrays(np.abs(self.value), low, self.get_magnitude(), self.undefined_flags)

    def get_magnitude(self) -> Array:
        """Return the largest magnitude in each element's interval."""
        return np.asarray(np.abs(self.value) if self.is_point else np.maximum(-self.low, self.high))

    def is_bounded(self) -> Array:
        """Return a mask of the elements whose bounds are both finite."""
        return np.asarray(np.isfinite(self.get_magnitude()))

    def get_radius(self) -> Array:
        """Return the largest distance from each element's value to one of its bounds."""
        radius = np.maximum(self.high - self.value, self.value - self.low)
        return np.where(np.isnan(radius), np.where(self.low < self.high, np.inf, 0), radius)

    # Operations that round

    def __add__(self, other: Any) -> Self:
        b = self.coerce_operand(other)
        total = self.map_monotonic(np.add, b)
        if not self.tracks_bounds:
            return total
        # The error scales with the terms' magnitudes, since a longer sum may be reassociated.
        tolerance = (self.get_magnitude() + b.get_magnitude()) * self.precision.roundoff
        return total.widen_absolute(
            np.where(tolerance < np.inf, tolerance, zero_nonfinite(total.value, np.abs) * self.precision.roundoff)
        )

    def __sub__(self, other: Any) -> Self:
        return self.__add__(-self.coerce_operand(other))

    def __mul__(self, other: Any) -> Self:
        return self.map_monotonic(np.multiply, other).add_roundoff()

    def square(self) -> Self:
        return self.__abs__().map_increasing(np.square).add_roundoff().clip_bounds(0, np.inf)

    def __truediv__(self, other: Any) -> Self:
        b = self.coerce_operand(other)
        quotient = self.map_monotonic(np.divide, b).add_roundoff(_DIVISION_ROUNDINGS)
        if not self.tracks_bounds or (b.is_input_data and b.is_point):
            return quotient
        may_be_zero = b.may_be_zero() & ~self.is_nan
        # The sign of a computed zero is unspecified, and it sets the sign of an infinite quotient.
        is_zero = b.is_exact
        quotient = quotient.mark_undefined(may_be_zero & is_zero & ~quotient.is_nan, UNSPECIFIED)
        return quotient.mark_undefined(may_be_zero & ~is_zero, UNSTABLE)

    def sqrt(self) -> Self:
        return self.map_increasing(np.sqrt).add_roundoff(_SQRT_ROUNDINGS).clip_bounds(0, np.inf)


def zero_nonfinite(values: Array, transform: Callable[[Array], Array] = np.asarray) -> Array:
    """Replace every NaN and infinity in `values` with 0, then apply `transform`."""
    return transform(np.where(np.isfinite(values), values, 0))
