"""Operators that only move data.

On a scalar, pad, slice, tile and reverse have no axis, and so are lowered to Identity.
"""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from onnx_cases.dtypes import INT64
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.lowering.widening import emit_op, gather_static
from onnx_cases.webnn.graph import Index, Size
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import (
    ALL_TYPES,
    cast_number,
    require,
    require_axes,
    require_axis,
    require_broadcast_to,
    require_operand,
    require_per_axis,
    widen_4bit,
)

Long = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


def _require_count(count: int) -> None:
    require(count <= 8192, f"{count} is not a valid tensor count, which is at most 8192")


@lowering("concat", ALL_TYPES)
def concat(g: Builder, inputs: list[Value], axis: Index) -> Value:
    _require_count(len(inputs))
    first = inputs[0]
    require_axis(axis, first)
    for index, operand in enumerate(inputs):
        require(operand.rank == first.rank, "the inputs must have the same rank")
        shape = replace_axis(first.shape, axis, operand.shape[axis])
        require_operand(operand, first.dtype, shape, f"input {index}")
    shape = replace_axis(first.shape, axis, sum(operand.shape[axis] for operand in inputs))
    return emit_op(g, "Concat", *inputs, data_count=len(inputs), shape=shape, axis=axis)


@lowering("expand", ALL_TYPES)
def expand(g: Builder, x: Value, new_shape: list[Size]) -> Value:
    require_broadcast_to(x.shape, tuple(new_shape))
    return emit_op(g, "Expand", x, g.make_ints(new_shape), shape=new_shape)


@lowering("pad", ALL_TYPES)
def pad(
    g: Builder,
    x: Value,
    beginning_padding: list[Index],
    ending_padding: list[Index],
    *,
    mode: Literal["constant", "edge", "reflection", "symmetric"] = "constant",
    value: int | float = 0,
) -> Value:
    require_per_axis(x, beginningPadding=beginning_padding, endingPadding=ending_padding)
    axis_extents = list(zip(x.shape, beginning_padding, ending_padding, strict=True))
    if mode == "reflection":
        require(
            all(max(pads) < size for size, *pads in axis_extents),
            "reflection padding must be less than the size of its axis",
        )
    shape = [sum(extent) for extent in axis_extents]
    g.limits.check_tensor(shape, x.dtype.itemsize, "the result")
    if not x.rank:
        return g.op("Identity", x)
    if mode == "symmetric":
        # ONNX's Pad has no such mode.
        for axis, (size, before, after) in enumerate(axis_extents):
            require(max(before, after) <= size, "symmetric padding must not exceed the size of its axis")
            x = gather_static(g, x, axis, np.pad(np.arange(size), (before, after), "symmetric"))
        return x
    pad_value = g.make_scalar(cast_number(value, x.dtype), like=x) if mode == "constant" else None
    pads = g.make_ints(beginning_padding + ending_padding)
    return emit_op(g, "Pad", x, pads, pad_value, shape=shape, mode=mode.removesuffix("ion"))


@lowering("reshape", ALL_TYPES)
def reshape(g: Builder, x: Value, new_shape: list[Size | None]) -> Value:
    """Until December 2023 one size could be null, to be inferred."""
    require(new_shape.count(None) <= 1, "at most one size of newShape may be null")
    inferred_size = x.size // math.prod(size for size in new_shape if size)
    return g.reshape(x, [size or inferred_size for size in new_shape])


@lowering("reverse", ALL_TYPES)
def reverse(g: Builder, x: Value, *, axes: list[Index] | None = None) -> Value:
    axes = list(range(x.rank)) if axes is None else axes
    require_axes(axes, x)
    if not axes:
        return g.op("Identity", x)
    minus_ones = g.make_ints([-1] * len(axes))
    ends = g.make_ints([-x.shape[axis] - 1 for axis in axes])
    return emit_op(g, "Slice", x, minus_ones, ends, g.make_ints(axes), minus_ones)


@lowering("slice", ALL_TYPES)
def slice_(g: Builder, x: Value, starts: list[Index], sizes: list[Size], *, strides: list[Size] | None = None) -> Value:
    steps = [1] * x.rank if strides is None else strides
    require_per_axis(x, starts=starts, sizes=sizes, strides=steps)
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    is_in_bounds = all(end <= size for end, size in zip(ends, x.shape, strict=True))
    require(is_in_bounds, f"starts plus sizes, {ends}, must not exceed the shape {list(x.shape)}")
    if not x.rank:
        return g.op("Identity", x)
    shape = [-(-size // step) for size, step in zip(sizes, steps, strict=True)]
    bounds = map(g.make_ints, (starts, ends, range(x.rank), steps))
    return emit_op(g, "Slice", x, *bounds, shape=shape)


@lowering("split", ALL_TYPES)
def split(g: Builder, x: Value, splits: Size | list[Size], *, axis: Index = 0) -> list[Value]:
    require_axis(axis, x)
    size = x.shape[axis]
    _require_count(splits if isinstance(splits, int) else len(splits))
    if isinstance(splits, int):
        require(size % splits == 0, f"splits, {splits}, must divide the size of the axis, {size}")
        splits = [size // splits] * splits
    require(sum(splits) == size, f"splits must add up to the size of the axis, {size}")
    widened = widen_4bit(g, x)
    results = [(widened.dtype, replace_axis(x.shape, axis, part)) for part in splits]
    parts = g.add_multi_output_op("Split", widened, g.make_ints(splits), results=results, axis=axis)
    return [g.helper.cast(part, x.dtype) for part in parts]


@lowering("squeeze", ALL_TYPES)
def squeeze(g: Builder, x: Value, *, axes: list[Index] | None = None) -> Value:
    """An operator until December 2023."""
    unit_axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = unit_axes if axes is None else axes
    require_axes(axes, x)
    require(set(axes) <= set(unit_axes), "each of the axes must have size 1")
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return emit_op(g, "Squeeze", x, g.make_ints(axes), shape=shape) if axes else g.op("Identity", x)


@lowering("tile", ALL_TYPES)
def tile(g: Builder, x: Value, repetitions: list[Size]) -> Value:
    require_per_axis(x, repetitions=repetitions)
    shape = [size * count for size, count in zip(x.shape, repetitions, strict=True)]
    return emit_op(g, "Tile", x, g.make_ints(repetitions), shape=shape) if shape else g.op("Identity", x)


@lowering("transpose", ALL_TYPES)
def transpose(g: Builder, x: Value, *, permutation: list[Index] | None = None) -> Value:
    permutation = list(reversed(range(x.rank))) if permutation is None else permutation
    require_per_axis(x, permutation=permutation)
    require_axes(permutation, x)
    return g.transpose(x, permutation)


@lowering("triangular", ALL_TYPES)
def triangular(g: Builder, x: Value, *, upper: bool = True, diagonal: Long = 0) -> Value:
    require(x.rank >= 2, "the rank of input must be at least 2")
    return emit_op(g, "Trilu", x, g.make_const(diagonal, INT64), upper=int(upper))
