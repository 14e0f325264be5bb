"""Reductions, argMin and argMax, and cumulativeSum."""

import math
from collections.abc import Collection, Sequence
from typing import Literal

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType, Shape
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.widening import emit_op
from onnx_cases.webnn.graph import DATA_TYPES, Index
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import ALL_TYPES, FLOAT_TYPES, SUMMABLE_TYPES, require, require_axes, require_axis


def _compute_reduced_shape(x: Value, axes: Sequence[int], keep_dimensions: bool) -> Shape:
    require_axes(axes, x)
    sizes = enumerate(x.shape)
    return tuple(1 if axis in axes else size for axis, size in sizes if keep_dimensions or axis not in axes)


def _register_reduction(name: str, op_type: str, types: Collection[DType]) -> None:
    @lowering(name, types)
    def lower(g: Builder, x: Value, *, axes: list[Index] | None = None, keep_dimensions: bool = False) -> Value:
        shape = _compute_reduced_shape(x, range(x.rank) if axes is None else axes, keep_dimensions)
        if axes == []:
            # Each element is reduced separately. Runtimes implement `noop_with_empty_axes` either
            # that way or as a copy, which differs for reductions such as ReduceL1, so avoid it.
            x, axes, keep_dimensions = g.helper.append_axis(x), [x.rank], False
        axes_input = g.make_ints(axes) if axes else None
        return emit_op(g, op_type, x, axes_input, shape=shape, keepdims=int(keep_dimensions))


def _register_arg_reduction(name: str, op_type: str) -> None:
    @lowering(name, ALL_TYPES)
    def lower(
        g: Builder,
        x: Value,
        axis: Index | None = None,
        *,
        keep_dimensions: bool = False,
        output_data_type: Literal["int32", "int64"] | None = None,
        axes: list[Index] | None = None,
        select_last_index: bool = False,
    ) -> Value:
        """Until July 2024 there were `axes` in place of `axis`, at first with int64 results."""
        require(axis is None or axes is None, "axis and options.axes exclude each other")
        dtype = DATA_TYPES[output_data_type or ("int64" if axis is None else "int32")]
        axes = [axis] if axis is not None else sorted(range(x.rank) if axes is None else axes)
        shape = _compute_reduced_shape(x, axes, keep_dimensions)
        if len(axes) != 1:
            outer_axes = [other for other in range(x.rank) if other not in axes]
            merged_shape = [x.shape[other] for other in outer_axes] + [math.prod(x.shape[a] for a in axes)]
            x = g.helper.reshape(g.helper.transpose(x, outer_axes + axes), merged_shape)
            axes, keep_dimensions = [len(outer_axes)], False
        index = emit_op(
            g,
            op_type,
            x,
            shape=_compute_reduced_shape(x, axes, keep_dimensions),
            dtype=t.INT64,
            axis=axes[0],
            keepdims=int(keep_dimensions),
            select_last_index=int(select_last_index),
        )
        return g.helper.cast(g.helper.reshape(index, shape), dtype)


_register_reduction("reduceL1", "ReduceL1", SUMMABLE_TYPES)
_register_reduction("reduceL2", "ReduceL2", FLOAT_TYPES)
_register_reduction("reduceLogSum", "ReduceLogSum", FLOAT_TYPES)
_register_reduction("reduceLogSumExp", "ReduceLogSumExp", FLOAT_TYPES)
_register_reduction("reduceMax", "ReduceMax", ALL_TYPES)
_register_reduction("reduceMean", "ReduceMean", FLOAT_TYPES)
_register_reduction("reduceMin", "ReduceMin", ALL_TYPES)
_register_reduction("reduceProduct", "ReduceProd", SUMMABLE_TYPES)
_register_reduction("reduceSum", "ReduceSum", SUMMABLE_TYPES)
_register_reduction("reduceSumSquare", "ReduceSumSquare", SUMMABLE_TYPES)
_register_arg_reduction("argMax", "ArgMax")
_register_arg_reduction("argMin", "ArgMin")


@lowering("cumulativeSum", SUMMABLE_TYPES)
def cumulative_sum(g: Builder, x: Value, axis: Index, *, exclusive: bool = False, reversed: bool = False) -> Value:
    require_axis(axis, x)
    axis_input = g.make_const(axis, t.INT32)
    return emit_op(g, "CumSum", x, axis_input, exclusive=int(exclusive), reverse=int(reversed))
