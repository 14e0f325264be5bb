"""Scatter and gather operators. An index that is out of range or repeated violates a REQUIRE."""

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.widening import emit_op, narrow_type
from onnx_cases.tosa.ops.binding import lowering


@lowering("GATHER")
def gather(g: Builder, values: Value, indices: Value) -> Value:
    shape = (*indices.shape, values.shape[2])
    return emit_op(g, "Gather", *_flatten_batches(g, values, indices), shape=shape)


@lowering("ROW_GATHER")
def row_gather(g: Builder, values: Value, indices: Value, row_count: Value, *, out_shape: t.Shape) -> Value:
    """`row_count` may be a graph input, so the count is derived from `out_shape`."""
    h = g.helper
    count = out_shape[1] // indices.shape[1]
    if count > 1:
        first = h.append_axis(indices)
        indices = h.reshape(h.add(first, h.make_const(np.arange(count), first.dtype)), out_shape[:2])
    return gather(g, values, indices)


@lowering("SCATTER")
def scatter(g: Builder, values: Value, indices: Value, updates: Value) -> Value:
    h = g.helper
    dtype = values.dtype if g.supports_types("ScatterND", values.dtype) else t.FLOAT32
    rows, indices = _flatten_batches(g, h.cast(values, dtype), indices)
    indices = h.append_axis(h.cast(indices, t.INT64))
    rows = g.op("ScatterND", rows, indices, h.cast(updates, dtype), result=(dtype, rows.shape))
    return narrow_type(h, h.reshape(rows, values.shape), values.dtype)


def _flatten_batches(g: Builder, values: Value, indices: Value) -> tuple[Value, Value]:
    """Reshape `values` [N,K,C] to N*K rows, and offset `indices` [N,W] into those rows."""
    h = g.helper
    batches, rows, channels = values.shape
    if batches > 1:
        indices = h.add(indices, h.make_const(np.arange(batches)[:, None] * rows, indices.dtype))
    return h.reshape(values, (batches * rows, channels)), indices
