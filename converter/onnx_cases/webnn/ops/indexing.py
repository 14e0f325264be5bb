"""The gathers and scatters."""

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Shape
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.lowering.widening import emit_op
from onnx_cases.webnn.graph import Index
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import (
    ALL_TYPES,
    require,
    require_axis,
    require_operand,
    require_rank,
    require_type,
    widen_4bit,
)


def _clamp_indices(g: Builder, indices: Value, sizes: int | Shape) -> Value:
    """Clamp `indices` to [-size, size - 1] as WebNN does. ONNX is undefined outside that range.

    More providers support integer Max and Min than integer Clip.
    """
    require_type(indices, (t.INT32, t.UINT32, t.INT64), "indices")
    h, bound = g.helper, np.array(sizes)
    if indices.dtype == t.UINT32:
        indices = h.cast(indices, t.INT64)
    else:
        indices = h.op("Max", indices, h.make_const(-bound, indices.dtype))
    return h.op("Min", indices, h.make_const(bound - 1, indices.dtype))


def _prepare_element_indices(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    require_axis(axis, x)
    require_rank(indices, x.rank, "indices")
    shape = replace_axis(x.shape, axis, indices.shape[axis])
    require_operand(indices, indices.dtype, shape, "indices")
    return _clamp_indices(g, indices, x.shape[axis])


def _compute_nd_shapes(x: Value, indices: Value) -> tuple[Shape, Shape]:
    """Return the dimensions of `x` that `indices` addresses, and the selected slices' shape."""
    require(x.rank and indices.rank, "the ranks of input and indices must be at least 1")
    depth = indices.shape[-1]
    require(depth <= x.rank, "the last size of indices must not exceed the input's rank")
    return x.shape[:depth], indices.shape[:-1] + x.shape[depth:]


def _emit_scatter(g: Builder, op_type: str, x: Value, indices: Value, updates: Value, axis: int | None = None) -> Value:
    result = emit_op(g, op_type, widen_4bit(g, x), indices, widen_4bit(g, updates), axis=axis)
    return g.helper.cast(result, x.dtype)


@lowering("gather", ALL_TYPES)
def gather(g: Builder, x: Value, indices: Value, *, axis: Index = 0) -> Value:
    require_axis(axis, x)
    shape = replace_axis(x.shape, axis, *indices.shape)
    return emit_op(g, "Gather", x, _clamp_indices(g, indices, x.shape[axis]), shape=shape, axis=axis)


@lowering("gatherElements", ALL_TYPES)
def gather_elements(g: Builder, x: Value, indices: Value, *, axis: Index = 0) -> Value:
    indices = _prepare_element_indices(g, x, indices, axis)
    return emit_op(g, "GatherElements", x, indices, shape=indices.shape, axis=axis)


@lowering("gatherND", ALL_TYPES)
def gather_nd(g: Builder, x: Value, indices: Value) -> Value:
    sizes, shape = _compute_nd_shapes(x, indices)
    indices = g.helper.cast(_clamp_indices(g, indices, sizes), t.INT64)
    return emit_op(g, "GatherND", x, indices, shape=shape)


@lowering("scatterElements", ALL_TYPES)
def scatter_elements(g: Builder, x: Value, indices: Value, updates: Value, *, axis: Index = 0) -> Value:
    indices = _prepare_element_indices(g, x, indices, axis)
    require_operand(updates, x.dtype, indices.shape, "updates")
    return _emit_scatter(g, "ScatterElements", x, indices, updates, axis=axis)


@lowering("scatterND", ALL_TYPES)
def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value) -> Value:
    sizes, shape = _compute_nd_shapes(x, indices)
    require_operand(updates, x.dtype, shape, "updates")
    h, indices = g.helper, _clamp_indices(g, indices, sizes)
    # ScatterND is the one operator here for which ONNX does not define negative indices.
    wrapped_indices = h.add(indices, h.make_const(sizes, indices.dtype))
    indices = h.where(h.op("Less", indices, h.make_scalar(0, like=indices)), wrapped_indices, indices)
    return _emit_scatter(g, "ScatterND", x, h.cast(indices, t.INT64), updates)
