"""Integer interval arithmetic, which is exact except that an overflow is unspecified.

No schema specifies whether signed or unsigned arithmetic wraps or saturates.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import ILLEGAL, UNSTABLE, merge_flags
from onnx_cases.oracle.numeric_interval import NumericInterval, compute_corner_bounds

FLOAT64_EXACT_LIMIT = 2**53


class IntegerInterval(NumericInterval):
    """An integer tensor with its bounds."""

    __slots__ = ()

    @property
    def is_signed(self) -> bool:
        return self.value.dtype.kind == "i"

    def to_float(self, dtype: DType = dtypes.FLOAT64) -> FloatInterval:
        """Return the same values as floats that are not yet rounded to `dtype`."""
        converted = self.move_elements(lambda x: x if x is self.undefined_flags else x.astype(np.float64))
        as_float = FloatInterval(
            dtype, converted.value, converted.low, converted.high, self.undefined_flags, self.tracks_bounds
        )
        if self.value.itemsize == 8 and (is_large := as_float.get_magnitude() >= FLOAT64_EXACT_LIMIT).any():
            return as_float.extend_bounds(as_float.widen_relative(2.0**-52), is_large)
        return as_float

    def with_float_bounds(self, value: Array, low: Array, high: Array, flags: Array | None) -> Self:
        """Build a result from float64 `low` and `high`: UNSTABLE if inexact or out of range."""
        min_value, max_value = self.type_range
        is_in_range = (low >= max(min_value, 1 - FLOAT64_EXACT_LIMIT)) & (
            high <= min(max_value, FLOAT64_EXACT_LIMIT - 1)
        )
        has_width = low != high
        low, high = (np.where(is_in_range & has_width, x.astype(value.dtype), value) for x in (low, high))
        return self.with_arrays(value, low, high, flags).mark_undefined(has_width & ~is_in_range, UNSTABLE)

    def with_wrapped_value(self, value: Array, estimate: Array, flags: Array | None) -> Self:
        """Build a result from its low bits `value`. Its float64 `estimate` detects overflow."""
        result = self.with_arrays(value, undefined_flags=flags)
        return result.mark_undefined(~(np.abs(estimate - value) < 2.0 ** (self.bit_width - 1)))

    def _apply_arithmetic(self, function: Callable[[Array, Array], Array], other: Any) -> Self:
        b = self.coerce_operand(other)
        value = np.asarray(function(self.value, b.value))
        if not self.tracks_bounds:
            return self.with_arrays(value)
        x, y = self.to_float(), b.to_float()
        result = self.with_wrapped_value(
            value, function(x.value, y.value), merge_flags(self.undefined_flags, b.undefined_flags)
        )
        if self.is_point and b.is_point:
            return result
        low, high = compute_corner_bounds(function, x, y)
        is_exact = self.is_exact & b.is_exact
        # In float64, large bounds that differ may round to the same number.
        high = np.where(is_exact, low, np.where(np.abs(high) < FLOAT64_EXACT_LIMIT, high, np.inf))
        return self.with_float_bounds(value, low, high, result.undefined_flags)

    def __add__(self, other: Any) -> Self:
        return self._apply_arithmetic(np.add, other)

    def __sub__(self, other: Any) -> Self:
        return self._apply_arithmetic(np.subtract, other)

    def __mul__(self, other: Any) -> Self:
        return self._apply_arithmetic(np.multiply, other)

    def __neg__(self) -> Self:
        return 0 - self

    def __abs__(self) -> Self:
        return self.maximum(-self) if self.is_signed else self

    def __truediv__(self, other: Any) -> Self:
        """Divide by `other`, rounding toward zero."""
        return self.apply_division(lambda x, y: (x - np.fmod(x, y)) // y, self.coerce_operand(other))

    def apply_division(self, function: Callable[[Array, Array], Array], divisor: NumericInterval) -> Self:
        """Apply the quotient or remainder `function`, undefined for `divisor` 0 and MIN / -1."""
        y = divisor.value
        overflows = self.is_signed and (self.value == np.iinfo(y.dtype).min) & (y == -1)
        result = self.map_exact(lambda x, y: function(x, np.where((y == 0) | overflows, 1, y)), divisor)
        return result.mark_undefined(overflows).mark_undefined(divisor.may_be_zero(), ILLEGAL)
