"""Tensor operators: pooling."""

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Array
from onnx_cases.graph.windows import Axis, Window, make_window
from onnx_cases.lowering import nan
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.layouts import to_channels_first, to_channels_last
from onnx_cases.lowering.widening import narrow_type
from onnx_cases.tosa.graph import DTYPES
from onnx_cases.tosa.ops.arithmetic import apply_scale, apply_zero_point, saturate
from onnx_cases.tosa.ops.binding import get_dims, lowering, propagates_nan
from onnx_cases.tosa.ops.convolution import convolve_integers


@lowering("MAX_POOL2D")
def max_pool2d(g: Builder, x: Value, *, kernel: list[int], stride: list[int], pad: list[int], nan_mode: str) -> Value:
    h = g.helper
    window = make_window(x.shape[1:3], kernel, pad, stride)
    y = nan.reduce_extremum(
        g,
        to_channels_first(g, x if g.supports_types("MaxPool", x.dtype) else h.cast(x, t.FLOAT32)),
        lambda builder, values: _add_pool_node(builder, "MaxPool", values, window),
        is_max=True,
        propagate=propagates_nan(x, nan_mode),
    )
    return narrow_type(h, to_channels_last(g, y), x.dtype)


@lowering("AVG_POOL2D")
def avg_pool2d(
    g: Builder,
    x: Value,
    x_zp: Value,
    out_zp: Value,
    *,
    kernel: list[int],
    stride: list[int],
    pad: list[int],
    acc_type: str,
) -> Value:
    h = g.helper
    window = make_window(x.shape[1:3], kernel, pad, stride)
    acc = DTYPES[acc_type]
    if t.is_float(acc):
        y = _add_pool_node(g, "AveragePool", to_channels_first(g, h.cast(x, acc)), window)
        return narrow_type(h, to_channels_last(g, y), x.dtype)

    batch, height, width, channels = x.shape
    planes = h.reshape(to_channels_first(g, x), (batch * channels, 1, height, width))
    rows, columns = map(_trim_padding_taps, window.axes)
    window = window._replace(axes=[rows, columns])
    ones = h.expand(h.make_const(1, t.INT8), (1, 1, rows.kernel_size, columns.kernel_size))
    sums = h.cast(convolve_integers(g, planes, ones, x_zp, h.make_const(0, t.INT8), window), t.INT64)
    multiplier, shift = _compute_reciprocal_scale(np.outer(_count_taps(rows), _count_taps(columns)))
    y = apply_scale(g, sums, h.make_const(multiplier), h.make_const(shift))
    y = to_channels_last(g, h.reshape(y, (batch, channels, *y.shape[2:])))
    return saturate(g, apply_zero_point(g, "Add", y, out_zp), x.dtype)


@lowering("MAX_POOL2D_ADAPTIVE")
def max_pool2d_adaptive(g: Builder, x: Value, *window: Value, nan_mode: str) -> Value:
    kernel, stride, pad = map(get_dims, window)
    return max_pool2d(g, x, kernel=kernel, stride=stride, pad=pad, nan_mode=nan_mode)


@lowering("AVG_POOL2D_ADAPTIVE")
def avg_pool2d_adaptive(g: Builder, x: Value, x_zp: Value, out_zp: Value, *window: Value, acc_type: str) -> Value:
    kernel, stride, pad = map(get_dims, window)
    return avg_pool2d(g, x, x_zp, out_zp, kernel=kernel, stride=stride, pad=pad, acc_type=acc_type)


def _add_pool_node(g: Builder, op_type: str, x: Value, window: Window) -> Value:
    result = x.dtype, (*x.shape[:2], *window.count_windows())
    # Constant folding of a pooling node would import the oracle, and is slow for a large window.
    return g.add_multi_output_op(op_type, x, results=[result], fold=False, **window.make_attributes())[0]


def _trim_padding_taps(axis: Axis) -> Axis:
    """Return `axis` without the taps that are in the padding at every window position."""
    max_offset = (axis.count_windows() - 1) * axis.stride
    before = min(axis.pad_begin, max_offset)
    after = min(axis.pad_end, max_offset)
    unused = (axis.pad_begin - before) + (axis.pad_end - after)
    return axis._replace(kernel_size=axis.kernel_size - unused, pad_begin=before, pad_end=after)


def _count_taps(axis: Axis) -> Array:
    """Count the input elements in each window of `axis`. Equal counts collapse to one."""
    start = np.arange(axis.count_windows()) * axis.stride - axis.pad_begin
    lengths: Array = np.minimum(start + axis.kernel_size, axis.size) - np.maximum(start, 0)
    return lengths if np.ptp(lengths) else lengths[:1]


def _compute_reciprocal_scale(count: Array) -> tuple[Array, Array]:
    bits = np.frexp(count - 1)[1].astype(t.INT64)
    return (((1 << 30) + 1) << bits) // count, 30 + bits
