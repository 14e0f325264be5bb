"""The comparisons and the arithmetic interface that float and integer intervals share."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle.interval import IntervalTensor, make_bool_interval, merge_flags


class NumericInterval(IntervalTensor):
    """A numeric tensor. An operand may be an interval of the same class, a number or an array."""

    __slots__ = ()

    def coerce_operand(self, other: Any) -> Self:
        """Convert `other` to an interval of this dtype, unless it already is an interval."""
        return other if isinstance(other, IntervalTensor) else self.make_constant(other)  # type: ignore[return-value]

    def __add__(self, other: Any) -> Self:
        raise NotImplementedError

    def __sub__(self, other: Any) -> Self:
        raise NotImplementedError

    def __mul__(self, other: Any) -> Self:
        raise NotImplementedError

    def __truediv__(self, other: Any) -> Self:
        raise NotImplementedError

    def __neg__(self) -> Self:
        raise NotImplementedError

    def __abs__(self) -> Self:
        raise NotImplementedError

    def may_be_zero(self) -> Array:
        """Return a mask of the elements whose interval contains 0."""
        return (self.low <= 0) & (self.high >= 0)

    def square(self) -> Self:
        return self * self

    def __radd__(self, other: Any) -> Self:
        return self.__add__(other)

    def __rmul__(self, other: Any) -> Self:
        return self.__mul__(other)

    def __rsub__(self, other: Any) -> Self:
        return self.coerce_operand(other) - self

    def __rtruediv__(self, other: Any) -> Self:
        return self.coerce_operand(other) / self

    # Makes numpy defer `array * interval` to the reflected methods above.
    __array_ufunc__ = None

    def _compare_with(self, relation: np.ufunc, other: Any) -> IntervalTensor:
        b = self.coerce_operand(other)
        value = relation(self.value, b.value)
        if self.is_point and b.is_point:
            return make_bool_interval(value, value, value, self, b)
        return make_bool_interval(value, relation(self.high, b.low), relation(self.low, b.high), self, b)

    def __lt__(self, other: Any) -> IntervalTensor:
        return self._compare_with(np.less, other)

    def __le__(self, other: Any) -> IntervalTensor:
        return self._compare_with(np.less_equal, other)

    def __gt__(self, other: Any) -> IntervalTensor:
        return self.coerce_operand(other) < self

    def __ge__(self, other: Any) -> IntervalTensor:
        return self.coerce_operand(other) <= self

    def equals(self, other: Any) -> IntervalTensor:
        """Compare with `other` for element-wise equality."""
        below, above = self <= other, self >= other
        value = below.value & above.value
        if below.is_point:
            return make_bool_interval(value, value, value, below)
        return make_bool_interval(value, below.low & above.low, below.high & above.high, below)

    def mark_nan_undefined(self) -> Self:
        """Mark each NaN as unspecified, since ONNX does not define how NaN is ordered."""
        return self.mark_undefined(self.is_nan) if self.value.dtype.kind == "f" else self

    def _select_extremum(self, extremum: np.ufunc, other: Any) -> Self:
        a = self.mark_nan_undefined()
        b = self.coerce_operand(other).mark_nan_undefined()
        value = extremum(a.value, b.value)
        flags = merge_flags(a.undefined_flags, b.undefined_flags)
        if a.is_point and b.is_point:
            return self.with_computed_arrays(value, value, value, flags)
        return self.with_computed_arrays(value, extremum(a.low, b.low), extremum(a.high, b.high), flags)

    def maximum(self, other: Any) -> Self:
        return self._select_extremum(np.maximum, other)

    def minimum(self, other: Any) -> Self:
        return self._select_extremum(np.minimum, other)

    def with_computed_arrays(self, value: Array, low: Array, high: Array, flags: Array | None) -> Self:
        """Like `with_arrays`, for a `value` that was computed and not only rearranged."""
        return self.with_arrays(value, low, high, flags)


def compute_corner_bounds(
    function: Callable[[Array, Array], Array], a: IntervalTensor, b: IntervalTensor
) -> tuple[Array, Array]:
    """Return the bounds of `function(a, b)`, which must be monotonic in each operand."""
    xs = [a.value] if a.is_point else [a.low, a.high]
    ys = [b.value] if b.is_point else [b.low, b.high]
    corner_values = [function(x, y) for x in xs for y in ys]
    return functools.reduce(np.minimum, corner_values), functools.reduce(np.maximum, corner_values)
