"""quantizeLinear and dequantizeLinear, with blocks along any number of axes."""

from typing import Any

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Shape
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.casts import cast_saturating
from onnx_cases.lowering.shapes import broadcast_shapes, replace_axis
from onnx_cases.lowering.widening import emit_op, gather_static
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import FLOAT_TYPES, require, require_broadcast_to, require_type

_QUANTIZED_TYPES = (t.INT32, t.UINT32, t.INT8, t.UINT8, t.INT4, t.UINT4)


def _compute_blocks(g: Builder, x: Value, scale: Value, zero_point: Value) -> tuple[Shape, Value, Value]:
    """Return the block count per axis, and `scale` and `zero_point` with one value per block.

    Until mid 2025 these two could have a lower rank than `x`. Until November 2024 they could differ
    in shape, and were broadcast to `x` in the usual way.
    """
    if scale.shape != zero_point.shape:
        require_broadcast_to(scale.shape, x.shape)
        require_broadcast_to(zero_point.shape, x.shape)
        shape = broadcast_shapes(scale.shape, zero_point.shape)
        scale, zero_point = (
            emit_op(g.helper, "Expand", value, g.make_ints(shape), shape=shape) for value in (scale, zero_point)
        )
    block_counts = (1,) * (x.rank - scale.rank) + scale.shape
    require(
        scale.rank <= x.rank and not any(n % k for n, k in zip(x.shape, block_counts, strict=True)),
        f"the scale's shape {list(scale.shape)} must be blockwise broadcastable to {list(x.shape)}",
    )
    return block_counts, scale, zero_point


def _repeat_blocks(g: Builder, value: Value, block_counts: Shape, shape: Shape) -> Value:
    value = g.helper.reshape(value, block_counts)
    for axis, (count, size) in enumerate(zip(block_counts, shape, strict=True)):
        if count != size:
            value = gather_static(g.helper, value, axis, np.arange(size) // (size // count))
    return value


def _select_granularity(
    g: Builder, x: Value, block_counts: Shape, *parameters: Value
) -> tuple[list[Value], dict[str, Any]]:
    """Return ONNX's `parameters` and attributes: per tensor, per axis, or blocked on one axis."""
    varying_axes = [axis for axis, count in enumerate(block_counts) if count > 1]
    if not varying_axes:
        return [g.helper.reshape(value, ()) for value in parameters], {}
    blocked_axes = [axis for axis in varying_axes if block_counts[axis] < x.shape[axis]]
    axis = (blocked_axes or varying_axes)[-1]
    if len(varying_axes) == 1 and not blocked_axes:
        return [g.helper.reshape(value, [block_counts[axis]]) for value in parameters], {"axis": axis}
    shape = replace_axis(x.shape, axis, block_counts[axis])
    repeated_parameters = [_repeat_blocks(g, value, block_counts, shape) for value in parameters]
    return repeated_parameters, {"axis": axis, "block_size": x.shape[axis] // block_counts[axis]}


@lowering("quantizeLinear", FLOAT_TYPES)
def quantize_linear(g: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
    require_type(scale, [x.dtype], "scale")
    require_type(zero_point, _QUANTIZED_TYPES, "zeroPoint")
    h, dtype = g.helper, zero_point.dtype
    block_counts, scale, zero_point = _compute_blocks(g, x, scale, zero_point)
    if t.get_bit_width(dtype) < 32:
        parameters, attributes = _select_granularity(g, x, block_counts, scale, zero_point)
        return emit_op(g, "QuantizeLinear", x, *parameters, dtype=dtype, **attributes)
    # ONNX does not quantise to 32 bits, and only float64 represents a 32-bit quotient exactly.
    divisor, zero = (
        _repeat_blocks(g, h.cast(value, t.FLOAT64), block_counts, x.shape) for value in (scale, zero_point)
    )
    quotient = g.op("Round", g.div(h.cast(x, t.FLOAT64), divisor))
    return cast_saturating(g, g.add(quotient, zero), dtype)


@lowering("dequantizeLinear", _QUANTIZED_TYPES)
def dequantize_linear(g: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
    require_type(scale, FLOAT_TYPES, "scale")
    require_type(zero_point, [x.dtype], "zeroPoint")
    h = g.helper
    block_counts, scale, zero_point = _compute_blocks(g, x, scale, zero_point)
    is_symmetric = zero_point.data is not None and not zero_point.data.any()
    if x.bit_width < 32 or (x.dtype == t.INT32 and is_symmetric):
        parameters, attributes = _select_granularity(g, x, block_counts, scale, zero_point)
        return emit_op(g, "DequantizeLinear", x, *parameters, dtype=scale.dtype, **attributes)
    # ONNX has no uint32 here, and no zero point for int32.
    difference = g.sub(h.cast(x, t.INT64), _repeat_blocks(g, h.cast(zero_point, t.INT64), block_counts, x.shape))
    factor = _repeat_blocks(g, h.cast(scale, t.FLOAT32), block_counts, x.shape)
    return h.cast(g.mul(g.cast(difference, t.FLOAT32), factor), scale.dtype)
