"""Batch, instance and layer normalisation."""

import math
from collections.abc import Sequence

from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.layouts import convert_layout
from onnx_cases.lowering.widening import emit_op
from onnx_cases.webnn.graph import Double, Index, Layout
from onnx_cases.webnn.ops.activation import Activation, apply_activation
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import (
    FLOAT_TYPES,
    cast_number,
    make_filled,
    require_axes,
    require_axis,
    require_operand,
    require_rank,
)


def _prepare_scale_and_bias(
    g: Builder, x: Value, scale: Value | None, bias: Value | None, shape: Sequence[int]
) -> tuple[Value, Value]:
    require_operand(scale, x.dtype, shape, "scale")
    require_operand(bias, x.dtype, shape, "bias")
    return scale or make_filled(g, 1, x.dtype, shape), bias or make_filled(g, 0, x.dtype, shape)


@lowering("batchNormalization", FLOAT_TYPES)
def batch_normalization(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    *,
    scale: Value | None = None,
    bias: Value | None = None,
    axis: Index = 1,
    epsilon: Double = 1e-5,
    activation: Activation | None = None,
) -> Value:
    require_axis(axis, x)
    shape, feature_count = x.shape, x.shape[axis]
    require_operand(mean, x.dtype, [feature_count], "mean")
    require_operand(variance, x.dtype, [feature_count], "variance")
    operands = *_prepare_scale_and_bias(g, x, scale, bias, [feature_count]), mean, variance
    if axis != 1:
        # ONNX has the features on axis 1.
        x = g.helper.reshape(x, [math.prod(shape[:axis]), feature_count, math.prod(shape[axis + 1 :])])
    y = emit_op(g, "BatchNormalization", x, *operands, epsilon=cast_number(epsilon, x.dtype))
    return apply_activation(g, g.helper.reshape(y, shape), activation)


@lowering("instanceNormalization", FLOAT_TYPES)
def instance_normalization(
    g: Builder,
    x: Value,
    *,
    scale: Value | None = None,
    bias: Value | None = None,
    epsilon: Double = 1e-5,
    layout: Layout = "nchw",
) -> Value:
    require_rank(x, 4)
    x = convert_layout(g, x, layout, "nchw")
    scale_and_bias = _prepare_scale_and_bias(g, x, scale, bias, x.shape[1:2])
    y = emit_op(g, "InstanceNormalization", x, *scale_and_bias, epsilon=cast_number(epsilon, x.dtype))
    return convert_layout(g, y, "nchw", layout)


@lowering("layerNormalization", FLOAT_TYPES)
def layer_normalization(
    g: Builder,
    x: Value,
    *,
    scale: Value | None = None,
    bias: Value | None = None,
    axes: list[Index] | None = None,
    epsilon: Double = 1e-5,
) -> Value:
    axes = list(range(1, x.rank)) if axes is None else axes
    require_axes(axes, x)
    h = g.helper
    scale_and_bias = _prepare_scale_and_bias(g, x, scale, bias, [x.shape[axis] for axis in axes])
    # ONNX normalises the last axes, of which there must be one at least.
    outer_axes = [axis for axis in range(x.rank) if axis not in axes]
    transposed = h.transpose(x, outer_axes + axes)
    operands = [value if axes else h.append_axis(value) for value in (transposed, *scale_and_bias)]
    epsilon = cast_number(epsilon, x.dtype)
    y = emit_op(g, "LayerNormalization", *operands, axis=len(outer_axes), epsilon=epsilon)
    return h.transpose(h.reshape(y, transposed.shape), [(outer_axes + axes).index(i) for i in range(x.rank)])
