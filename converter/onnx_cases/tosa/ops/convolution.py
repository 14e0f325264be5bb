"""Tensor operators: the convolutions.

`local_bound` only selects the error bound. An ERROR_IF ensures that floats have zero points of 0.
ONNX has no accumulator, so float operands are cast to `acc_type`.
"""

import functools
import math

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType
from onnx_cases.graph.windows import Window, make_window
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.layouts import to_channels_first, to_channels_last
from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.lowering.widening import gather_static
from onnx_cases.tosa.graph import DTYPES
from onnx_cases.tosa.ops.arithmetic import floor_divide, to_scalar
from onnx_cases.tosa.ops.binding import lowering

# The maximum number of products of zero-point-adjusted bytes whose sum always fits int32.
_MAX_BYTE_PRODUCTS = (2**31 - 1) // 255**2


@lowering("CONV2D")
@lowering("CONV3D")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    *zero_points: Value,
    pad: list[int],
    stride: list[int],
    dilation: list[int],
    acc_type: str,
    local_bound: bool = False,
) -> Value:
    h = g.helper
    window = make_window(x.shape[1:-1], weight.shape[1:-1], pad, stride, dilation)
    acc = DTYPES[acc_type]
    if t.is_float(acc):
        x = to_channels_first(g, h.cast(x, acc))
        weight = to_channels_first(g, h.cast(weight, acc))
        y = convolve(g, x, weight, _broadcast_bias(g, bias, weight.shape[0], acc), window=window)
        return h.cast(to_channels_last(g, y), bias.dtype)
    x_zp, weight_zp = zero_points
    x = to_channels_first(g, x)
    weight = to_channels_first(g, h.cast(weight, t.INT8))
    return g.add(to_channels_last(g, convolve_integers(g, x, weight, x_zp, weight_zp, window)), bias)


@lowering("DEPTHWISE_CONV2D")
def depthwise_conv2d(
    g: Builder,
    x: Value,
    weight: Value,
    *operands: Value,
    pad: list[int],
    stride: list[int],
    dilation: list[int],
    acc_type: str,
    local_bound: bool = False,
) -> Value:
    h = g.helper
    height, width, channels, multiplier = weight.shape
    weight = h.cast(weight, DTYPES[acc_type] if weight.is_float else t.INT8)
    weight = h.transpose(h.reshape(weight, (height, width, channels * multiplier, 1)), [2, 0, 1, 3])
    return conv(g, x, weight, *operands, pad=pad, stride=stride, dilation=dilation, acc_type=acc_type)


@lowering("TRANSPOSE_CONV2D")
def transpose_conv2d(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    x_zp: Value,
    weight_zp: Value,
    *,
    out_pad: list[int],
    stride: list[int],
    acc_type: str,
    local_bound: bool = False,
) -> Value:
    h = g.helper
    acc = DTYPES[acc_type]
    channels, *kernel, _ = weight.shape
    # ONNX's pads can only crop the output. TOSA's can also add elements, equal to the bias.
    crop, extension = [max(-n, 0) for n in out_pad], [max(n, 0) for n in out_pad]
    window = make_window(x.shape[1:3], kernel, crop, stride)
    output_ranges = [range(axis.pad_begin, axis.compute_extent(axis.size) - axis.pad_end) for axis in window.axes]
    has_bias = t.is_float(acc) and not any(extension)
    if t.is_float(acc):
        y = g.op(
            "ConvTranspose",
            to_channels_first(g, h.cast(x, acc)),
            h.transpose(h.cast(weight, acc), [3, 0, 1, 2]),
            _broadcast_bias(g, bias, channels, acc) if has_bias else None,
            result=(acc, (x.shape[0], channels, *map(len, output_ranges))),
            **window.make_attributes(),
        )
        y = to_channels_last(g, y)
    else:
        y = _transpose_conv_integers(g, x, h.cast(weight, t.INT8), x_zp, weight_zp, stride)
        for axis, span in enumerate(output_ranges, 1):
            y = h.slice(y, axis, span.start, span.stop) if len(span) < y.shape[axis] else y
    if any(extension):
        y = h.op("Pad", y, h.make_ints([0, *extension[::2], 0, 0, *extension[1::2], 0]))
    return h.cast(y if has_bias else g.add(y, h.cast(bias, acc)), bias.dtype)


def _broadcast_bias(g: Builder, bias: Value, channels: int, dtype: DType) -> Value:
    return g.helper.expand(g.helper.cast(bias, dtype), (channels,))


def _transpose_conv_integers(
    g: Builder, x: Value, weight: Value, x_zp: Value, weight_zp: Value, stride: list[int]
) -> Value:
    """Compute an uncropped integer transposed convolution, which ONNX lacks.

    The result may have trailing zeros. Outputs that are a stride apart use the same weights, so
    each such phase is an ordinary convolution. The phases are computed as channels and then
    interleaved. Dilating `x` instead would multiply the cost by `stride`, which can be 8192.
    """
    h = g.helper
    batch, *sizes, in_channels = x.shape
    out_channels, *kernel, _ = weight.shape
    # The stride has no effect along an axis of size 1.
    sy, sx = (stride[i] if sizes[i] > 1 else kernel[i] for i in (0, 1))
    weight = _split_phases(g, _split_phases(g, weight, 2, sx, weight_zp), 1, sy, weight_zp)
    ky, kx = weight.shape[2], weight.shape[4]
    weight = h.reshape(h.transpose(weight, [1, 3, 0, 5, 2, 4]), (sy * sx * out_channels, in_channels, ky, kx))
    window = make_window(sizes, (ky, kx), (ky - 1, ky - 1, kx - 1, kx - 1), (1, 1))
    y = convolve_integers(g, to_channels_first(g, x), weight, x_zp, weight_zp, window)
    height, width = y.shape[2:]
    y = h.transpose(h.reshape(y, (batch, sy, sx, out_channels, height, width)), [0, 4, 1, 5, 2, 3])
    return h.reshape(y, (batch, height * sy, width * sx, out_channels))


def _split_phases(g: Builder, weight: Value, axis: int, stride: int, zero_point: Value) -> Value:
    """Split `axis` of `weight` into two axes: the phase, and its weights in reverse order."""
    h = g.helper
    size = weight.shape[axis]
    index = np.add.outer(np.arange(stride), np.arange(0, size, stride)[::-1])
    if index.size > size:
        shape = replace_axis(weight.shape, axis, index.size - size)
        padding = h.expand(to_scalar(g, zero_point, weight.dtype), shape)
        weight = h.concat([weight, padding], axis)
    return gather_static(h, weight, axis, index)


def convolve(g: Builder, x: Value, weight: Value, *operands: Value, window: Window) -> Value:
    """Add a channels-first Conv (`operands` is the bias) or ConvInteger (the zero points)."""
    op_type, dtype = ("Conv", x.dtype) if x.is_float else ("ConvInteger", t.INT32)
    shape = (x.shape[0], weight.shape[0], *window.count_windows())
    geometry = window.make_attributes() | {"group": x.shape[1] // weight.shape[1]}
    return g.op(op_type, x, weight, *operands, result=(dtype, shape), **geometry)


def convolve_integers(g: Builder, x: Value, weight: Value, x_zp: Value, weight_zp: Value, window: Window) -> Value:
    """Convolve `x` with `weight` exactly, channels first: int8 in int32, and int16 in int64."""
    h = g.helper
    weight, weight_zp = h.cast(weight, t.INT8), to_scalar(g, weight_zp, t.INT8)
    if x.dtype == t.INT8:
        return convolve(g, x, weight, to_scalar(g, x_zp), weight_zp, window=window)
    parts = _split_kernel(g, weight, weight_zp)

    # ConvInteger takes only bytes, so convolve each byte separately. int16 has no zero point.
    def convolve_byte(byte: Value, dtype: DType) -> Value:
        byte, zero = h.cast(byte, dtype), h.make_const(0, dtype)
        partial = (convolve(g, byte, part, zero, weight_zp, window=window) for part in parts)
        return functools.reduce(g.add, [h.cast(y, t.INT64) for y in partial])

    high, low = floor_divide(g, h.cast(x, t.INT32), h.make_const(256, t.INT32))
    return g.add(g.mul(convolve_byte(high, t.INT8), h.make_const(256, t.INT64)), convolve_byte(low, t.UINT8))


def _split_kernel(g: Builder, weight: Value, zero_point: Value) -> list[Value]:
    """Split `weight` into kernels that add up to it and whose sums cannot overflow int32."""
    term_count = math.prod(weight.shape[1:])
    part_count = math.ceil(term_count / _MAX_BYTE_PRODUCTS)
    if part_count == 1:
        return [weight]
    g.limits.check_tensor((part_count, *weight.shape), 1, "the kernel, split into exact parts")
    part_ids = np.arange(term_count).reshape(weight.shape[1:]) // _MAX_BYTE_PRODUCTS
    return [g.helper.where(g.make_const(part_ids == part), weight, zero_point) for part in range(part_count)]
