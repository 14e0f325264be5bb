"""Pooling and resampling.

Padding is excluded from a window's result, and a window that covers only padding gives 0, as the
conformance tests expect. ONNX defines no result for such a window, so the model never pools one.
"""

import math
from collections.abc import Collection, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Array, DType
from onnx_cases.graph.windows import Axis, Window, make_window
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.layouts import convert_layout
from onnx_cases.lowering.shapes import replace_axis
from onnx_cases.lowering.widening import emit_op, gather_static
from onnx_cases.webnn.graph import AutoPad, Index, Layout, Padding, Pair
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.convolution import apply_auto_pad
from onnx_cases.webnn.ops.rules import (
    ALL_TYPES,
    FLOAT_TYPES,
    cast_number,
    require,
    require_axes,
    require_rank,
    widen_4bit,
)

type Rounding = Literal["floor", "ceil"]
type Scale = Annotated[float, msgspec.Meta(gt=0, lt=2**32)]


def _register_pooling(name: str, op_type: str, types: Collection[DType]) -> None:
    @lowering(name, types)
    def lower(
        g: Builder,
        x: Value,
        *,
        window_dimensions: Pair | None = None,
        padding: Padding = (0, 0, 0, 0),
        strides: Pair = (1, 1),
        dilations: Pair = (1, 1),
        layout: Layout = "nchw",
        output_shape_rounding: Rounding | None = None,
        output_sizes: Pair | None = None,
        rounding_type: Rounding = "floor",
        auto_pad: AutoPad = "explicit",
    ) -> Value:
        """`roundingType` is the earlier name of `outputShapeRounding`."""
        require_rank(x, 4)
        x = convert_layout(g, x, layout, "nchw")
        kernel_shape = window_dimensions or x.shape[2:]
        window = apply_auto_pad(make_window(x.shape[2:], kernel_shape, padding, strides, dilations), auto_pad)
        floor_sizes = window.count_windows()
        ceil_sizes = window.count_windows(ceil=True)
        rounding = output_shape_rounding or rounding_type
        sizes = output_sizes or (ceil_sizes if rounding == "ceil" else floor_sizes)
        require(sizes in (floor_sizes, ceil_sizes), f"outputSizes must be {list(floor_sizes)} or {list(ceil_sizes)}")
        require(min(sizes) > 0, "the dilated window must fit in the padded input")
        g.limits.check_tensor(x.shape[:2] + sizes, x.dtype.itemsize, "the result")
        # `_compute_span` allocates several 8-byte numbers for each window along an axis.
        g.limits.check_tensor([max(sizes)], 64, "the windows along one axis")
        return convert_layout(g, _emit_pooling(g, op_type, x, window.axes, sizes), "nchw", layout)


_register_pooling("averagePool2d", "AveragePool", FLOAT_TYPES)
_register_pooling("l2Pool2d", "LpPool", FLOAT_TYPES)
_register_pooling("maxPool2d", "MaxPool", ALL_TYPES)


def _emit_pooling(g: Builder, op_type: str, x: Value, axes: Sequence[Axis], sizes: Sequence[int]) -> Value:
    h = g.helper
    spans = [_compute_span(axis, count) for axis, count in zip(axes, sizes, strict=True)]
    if g.supports_types(op_type, x.dtype):
        y = _emit_onnx_pool(g, op_type, x, axes, spans)
    else:
        y = _emit_gather_max_pool(g, widen_4bit(g, x), axes, spans)
    for axis_index, span in enumerate(spans, 2):
        if not span.has_data.all():
            y = _insert_zeros(h, y, axis_index, span.has_data)
    return h.cast(y, x.dtype)


class _Span(NamedTuple):
    """The overlap of the input with the windows along one axis."""

    has_data: Array
    """For every window, whether it covers any element of the input."""
    first: Array
    last: Array
    """The first and last input position that a window covers, for each window that is pooled."""


def _compute_span(axis: Axis, count: int) -> _Span:
    starts = np.arange(count) * axis.stride - axis.pad_begin
    first = np.where(starts < 0, starts % axis.dilation, starts)
    last = np.minimum(starts + axis.compute_extent(1) - 1, axis.size - 1)
    last -= (last - starts) % axis.dilation
    has_data = first <= last
    if not has_data.any():
        # The operator still needs a window. It covers element 0, and its result is unused.
        return _Span(has_data, np.array([0]), np.array([0]))
    return _Span(has_data, first[has_data], last[has_data])


def _insert_zeros(h: Builder, y: Value, axis_index: int, has_data: Array) -> Value:
    """Insert a zero into `y` along `axis_index` for each window where `has_data` is False."""
    zero_index = y.shape[axis_index]
    pads = h.make_ints([0] * 4 + [int(axis == axis_index) for axis in range(4)])
    y = emit_op(h, "Pad", y, pads, shape=replace_axis(y.shape, axis_index, zero_index + 1))
    return gather_static(h, y, axis_index, np.where(has_data, has_data.cumsum() - 1, zero_index))


def _emit_onnx_pool(g: Builder, op_type: str, x: Value, axes: Sequence[Axis], spans: list[_Span]) -> Value:
    x, rows = _crop_axis(g.helper, x, 2, axes[0], spans[0])
    x, columns = _crop_axis(g.helper, x, 3, axes[1], spans[1])
    window = Window([rows, columns])
    counts = tuple(len(span.first) for span in spans)
    shape, ceil_mode = (*x.shape[:2], *counts), counts != window.count_windows()
    return emit_op(g, op_type, x, shape=shape, ceil_mode=int(ceil_mode), **window.make_attributes())


def _crop_axis(h: Builder, x: Value, axis_index: int, axis: Axis, span: _Span) -> tuple[Value, Axis]:
    """Crop `x` and `axis` so that every window covers data. The padding never grows.

    Ceil rounding allows a window that is longer than the padded input; it is cropped to the data.
    """
    if span.has_data.all() and axis.count_windows() > 0:
        return x, axis
    count = len(span.first)
    if count == 1:
        start, end = int(span.first[0]), int(span.last[0]) + 1
        axis = axis._replace(kernel_size=(end - 1 - start) // axis.dilation + 1)
    elif axis.dilation > axis.size:
        # The dilation is larger than the input, so each window covers at most one element.
        return gather_static(h, x, axis_index, span.first), Axis(count, 1, 1, 1, 0, 0)
    else:
        start = int(span.has_data.argmax()) * axis.stride - axis.pad_begin
        end = start + axis.compute_extent(count)
    if start > 0 or end < axis.size:
        x = h.slice(x, axis_index, max(start, 0), min(end, axis.size))
    before, after = max(-start, 0), min(max(end - axis.size, 0), axis.pad_end)
    return x, axis._replace(size=x.shape[axis_index], pad_begin=before, pad_end=after)


def _emit_gather_max_pool(g: Builder, x: Value, axes: Sequence[Axis], spans: list[_Span]) -> Value:
    """Max-pool `x` for integer types that MaxPool lacks. A padding tap repeats an input element."""
    for axis_index, axis, span in zip((2, 3), axes, spans, strict=True):
        count, width = len(span.first), min(axis.kernel_size, axis.size)
        g.limits.check_tensor((count, width), 8, "the windows")
        taps = span.first[:, None] + np.arange(width) * axis.dilation
        windows = gather_static(g, x, axis_index, np.minimum(taps, span.last[:, None]))
        shape = replace_axis(x.shape, axis_index, count)
        x = emit_op(g, "ReduceMax", windows, g.make_ints([axis_index + 1]), shape=shape, keepdims=0)
    return x


@lowering("resample2d", (*FLOAT_TYPES, t.UINT8, t.INT8))
def resample2d(
    g: Builder,
    x: Value,
    *,
    mode: Literal["nearest-neighbor", "linear"] = "nearest-neighbor",
    scales: tuple[Scale, Scale] = (1, 1),
    sizes: Pair | None = None,
    axes: tuple[Index, Index] = (2, 3),
) -> Value:
    require_rank(x, 4)
    require_axes(axes, x)
    shape = list(x.shape)
    for i, axis in enumerate(axes):
        scaled_size = math.floor(shape[axis] * cast_number(scales[i], t.FLOAT32))
        shape[axis] = sizes[i] if sizes else scaled_size
    require(min(shape) > 0, "the scales must leave at least one element on each axis")
    # WebNN samples at outputSize / inputSize even when scales are given, as ONNX does for sizes.
    # ONNX's defaults, half_pixel and round_prefer_floor, are WebNN's formulas.
    onnx_mode = mode.removesuffix("-neighbor")
    return emit_op(g, "Resize", x, None, None, g.make_ints(shape), shape=shape, mode=onnx_mode)
