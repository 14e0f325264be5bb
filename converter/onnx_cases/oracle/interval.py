"""The oracle's tensor type: an expected value and a tolerance interval for each element."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError

# The bits of `IntervalTensor.undefined_flags`: the reasons why any value is accepted.
UNSTABLE = 1
"""Rounding error alone can produce any value, as when a divisor's interval contains zero."""
UNSPECIFIED = 2
"""ONNX does not specify the value."""
ILLEGAL = 4
"""The value depends on an operand that ONNX forbids, so a runtime may also reject the inputs."""


class IntervalTensor:
    """A tensor with bounds, immutable once returned. This base class is for bool, string, complex.

    `value` is the result of rounding each node's exact output once. Every correct result lies in
    [`low`, `high`], except where `undefined_flags` is nonzero. NaN in `value` and both bounds means
    that the element must be NaN. Floats are stored as float64, and sub-byte integers as bytes.
    """

    __slots__ = ("dtype", "high", "low", "tracks_bounds", "undefined_flags", "value")

    def __init__(
        self,
        dtype: DType,
        value: Array,
        low: Array | None = None,
        high: Array | None = None,
        undefined_flags: Array | None = None,
        tracks_bounds: bool = True,
    ) -> None:
        self.dtype = dtype
        self.value = array = np.asarray(value)
        self.low = array if low is None or low is value else np.asarray(low)
        self.high = array if high is None or high is value else np.asarray(high)
        if undefined_flags is not None and undefined_flags.shape != array.shape:
            undefined_flags = np.broadcast_to(undefined_flags, array.shape)
        self.undefined_flags = undefined_flags
        self.tracks_bounds = tracks_bounds
        """If False, only `value` is computed, which is several times faster."""

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.ndim

    @property
    def bit_width(self) -> int:
        return dtypes.get_bit_width(self.dtype)

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def spatial_shape(self) -> Shape:
        """The sizes after the batch and channel axes."""
        return self.shape[2:]

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        return tuple(range(2, self.rank))

    @property
    def is_exact(self) -> Array:
        """A mask of the elements whose bounds are equal."""
        return np.asarray(self.low == self.high)

    @property
    def type_range(self) -> tuple[float, float]:
        """The smallest and largest values of the numeric or bool `dtype`, infinite for a float."""
        return (-np.inf, np.inf) if dtypes.is_float(self.dtype) else dtypes.get_integer_range(self.dtype)

    @property
    def is_nan(self) -> Array:
        """A mask of the elements whose `value` is NaN."""
        return np.isnan(self.value)

    @property
    def is_point(self) -> bool:
        """Whether both bounds are `value` itself. `undefined_flags` may still be set."""
        return self.low is self.value and self.high is self.value

    def get_uncertainty_flags(self) -> Array | None:
        """Return `undefined_flags`, plus UNSTABLE for each element where `low` < `high`."""
        if self.is_point:
            return self.undefined_flags
        return merge_flags(self.undefined_flags, make_flags(np.asarray(self.low < self.high), UNSTABLE))

    def with_arrays(
        self, value: Array, low: Array | None = None, high: Array | None = None, undefined_flags: Array | None = None
    ) -> Self:
        """Return a tensor of the same dtype with `value`, `low`, `high` and `undefined_flags`."""
        return type(self)(self.dtype, value, low, high, undefined_flags, self.tracks_bounds)

    def make_constant(self, values: Any) -> Self:
        """Return a point interval of `values`, with the same dtype."""
        return self.with_arrays(np.asarray(values, self.value.dtype))

    def move_elements(self, rearrange: Callable[[Array], Array]) -> Self:
        """Apply `rearrange` to every array. It may only copy elements, and may not add values."""
        value = rearrange(self.value)
        undefined_flags = None if self.undefined_flags is None else np.asarray(rearrange(self.undefined_flags))
        if self.is_point:
            return self.with_arrays(value, undefined_flags=undefined_flags)
        return self.with_arrays(value, rearrange(self.low), rearrange(self.high), undefined_flags)

    def merge_elements(self, others: Sequence[IntervalTensor], rearrange: Callable[..., Array]) -> Self:
        """Like `move_elements`, where `rearrange` also takes an array from each of `others`."""
        intervals: list[IntervalTensor] = [self, *others]
        value = rearrange(*(interval.value for interval in intervals))
        undefined_flags = None
        if any(interval.undefined_flags is not None for interval in intervals):
            no_flags = np.zeros((), np.uint8)
            masks = (
                np.broadcast_to(no_flags if b.undefined_flags is None else b.undefined_flags, b.shape)
                for b in intervals
            )
            undefined_flags = np.asarray(rearrange(*masks))
        if all(interval.is_point for interval in intervals):
            return self.with_arrays(value, undefined_flags=undefined_flags)
        low = rearrange(*(b.low for b in intervals))
        high = rearrange(*(b.high for b in intervals))
        return self.with_arrays(value, low, high, undefined_flags)

    def replace_where(self, where: Any, other: IntervalTensor) -> Self:
        """Return a copy with the elements of `other` where the mask `where` is true."""
        return self.merge_elements([other], lambda old, new: np.asarray(np.where(where, new, old)))

    def __getitem__(self, index: Any) -> Self:
        return self.move_elements(lambda x: np.asarray(x[index], x.dtype))

    def reshape(self, shape: Sequence[int]) -> Self:
        return self.move_elements(lambda x: x.reshape(shape))

    def transpose(self, *axes: int) -> Self:
        return self.move_elements(lambda x: x.transpose(axes))

    def move_axis(self, source: int, destination: int) -> Self:
        return self.move_elements(lambda x: np.moveaxis(x, source, destination))

    def concatenate(self, others: Sequence[IntervalTensor], axis: int = 0) -> Self:
        return self.merge_elements(others, lambda *arrays: np.concatenate(arrays, axis))

    def expand(self, shape: Sequence[int]) -> Self:
        check_size(shape, self.dtype)
        return self.move_elements(lambda x: np.broadcast_to(x, shape))

    def add_flags(self, undefined_flags: Array | None) -> Self:
        """Return a copy with the bits of `undefined_flags` also set."""
        if undefined_flags is None or not self.tracks_bounds:
            return self
        return self.with_arrays(self.value, self.low, self.high, merge_flags(self.undefined_flags, undefined_flags))

    def clear_flags(self) -> Self:
        """Return a copy with the same bounds and no undefined element."""
        return self.with_arrays(self.value, self.low, self.high)

    def mark_undefined(self, where: Any, reason: int = UNSPECIFIED) -> Self:
        """Return a copy with the flag `reason` set where the mask `where` is true."""
        return self.add_flags(make_flags(np.asarray(where), reason)) if self.tracks_bounds else self

    def mark_illegal(self, is_illegal: bool) -> Self:
        """If `is_illegal`, flag every element ILLEGAL, or raise UndefinedBehaviorError if there is none to flag."""
        if is_illegal and self.tracks_bounds and not self.value.size:
            raise UndefinedBehaviorError("an operand or attribute is out of range")
        return self.mark_undefined(is_illegal, ILLEGAL)

    def allow_flush(self) -> Self:
        """Widen the bounds to include 0 for each float that a processor may flush."""
        return self

    def extend_bounds(self, other: IntervalTensor, where: Array | bool = True) -> Self:
        """Widen the bounds to include those of `other` where the mask `where` is true."""
        if not (self.tracks_bounds and np.any(where)):
            return self
        undefined_flags = merge_flags(
            self.undefined_flags, None if other.undefined_flags is None else other.undefined_flags * where
        )
        if self.value.dtype.kind in "Oc":
            return self.add_flags(undefined_flags).mark_undefined((self.value != other.value) & where, UNSTABLE)
        if self.value.dtype.kind == "f":
            nan_differs = self.is_nan != other.is_nan
            undefined_flags = merge_flags(undefined_flags, make_flags(nan_differs & where, UNSTABLE))
        low = np.where(where, np.minimum(self.low, other.low), self.low)
        high = np.where(where, np.maximum(self.high, other.high), self.high)
        return self.with_arrays(np.broadcast_to(self.value, low.shape), low, high, undefined_flags)

    def map_exact(self, function: Callable[..., Array], *others: IntervalTensor) -> Self:
        """Apply `function` element-wise with `others`. An uncertain operand flags the result."""
        value = np.asarray(function(self.value, *(other.value for other in others)))
        return self.with_arrays(value).add_flags(
            merge_flags(self.get_uncertainty_flags(), *(other.get_uncertainty_flags() for other in others))
        )

    def to_array(self) -> Array:
        """Return `value` as an array of `dtype`."""
        return self.value.astype(self.dtype, copy=False)


def make_flags(where: Array, reason: int) -> Array | None:
    """Return flags with `reason` set where the mask `where` is true, or None if it never is."""
    return np.asarray(where * np.uint8(reason)) if np.count_nonzero(where) else None


def merge_flags(*masks: Array | None) -> Array | None:
    """Return the bitwise OR of `masks`, or None if all of them are None."""
    present_masks = [mask for mask in masks if mask is not None]
    return np.asarray(functools.reduce(np.bitwise_or, present_masks)) if present_masks else None


def propagate_flags(undefined_flags: Array | None, sum_dependencies: Callable[[Array], Array]) -> Array | None:
    """Return a result's flags, where `sum_dependencies` sums the inputs of each output element."""
    if undefined_flags is None:
        return None
    present_bits = int(np.bitwise_or.reduce(undefined_flags, axis=None))
    bits = (bit for bit in (UNSTABLE, UNSPECIFIED, ILLEGAL) if present_bits & bit)
    return merge_flags(
        *(make_flags(np.asarray(sum_dependencies((undefined_flags & bit != 0) * 1.0) > 0), bit) for bit in bits)
    )


def reduce_flags(undefined_flags: Array | None, axes: int | tuple[int, ...]) -> Array | None:
    """Return the flags of a reduction over `axes`, which are kept with length 1."""
    return propagate_flags(undefined_flags, lambda mask: mask.sum(axes, keepdims=True))


def select_where[B: IntervalTensor](condition: IntervalTensor, a: B, b: B) -> B:
    """Select from `a` or `b` by `condition`. Where it is uncertain, the bounds include both."""
    selected = b.replace_where(condition.value, a)
    if not condition.is_point:
        other = a.replace_where(condition.value, b)
        selected = selected.extend_bounds(other, condition.low != condition.high)
    return selected.add_flags(condition.undefined_flags)


def make_bool_interval(value: Array, low: Array, high: Array, *operands: IntervalTensor) -> IntervalTensor:
    """Return a bool tensor with `value`, bounds `low` and `high`, and the flags of `operands`."""
    undefined_flags = merge_flags(*(operand.undefined_flags for operand in operands))
    return IntervalTensor(dtypes.BOOL, value, low, high, undefined_flags, operands[0].tracks_bounds)
