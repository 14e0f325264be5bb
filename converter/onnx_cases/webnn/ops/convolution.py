"""conv2d and its transpose. `autoPad` and `activation` are options of early 2024."""

from typing import Literal

from onnx_cases.graph.windows import Axis, Window, make_window
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.layouts import convert_layout
from onnx_cases.lowering.widening import emit_op
from onnx_cases.webnn.graph import AutoPad, Index, Layout, Padding, Pair, Size
from onnx_cases.webnn.ops.activation import Activation, apply_activation
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import FLOAT_TYPES, require, require_operand, require_rank, require_type


def apply_auto_pad(window: Window, auto_pad: AutoPad) -> Window:
    """Pad `window` to give ceil(size / stride) outputs per axis, unless `auto_pad` is explicit."""
    if auto_pad == "explicit":
        return window
    axes = (_pad_axis(a, a.compute_same_padding(), auto_pad) for a in window.axes)
    return Window(list(axes))


def _pad_axis(axis: Axis, total_padding: int, auto_pad: AutoPad) -> Axis:
    return axis.split_padding(max(total_padding, 0), auto_pad == "same-upper")


def _require_operands(x: Value, filter: Value) -> None:
    require_rank(x, 4)
    require_rank(filter, 4, "filter")
    require_type(filter, [x.dtype], "filter")


@lowering("conv2d", FLOAT_TYPES)
def conv2d(
    g: Builder,
    x: Value,
    filter: Value,
    *,
    padding: Padding = (0, 0, 0, 0),
    strides: Pair = (1, 1),
    dilations: Pair = (1, 1),
    groups: Size = 1,
    input_layout: Layout = "nchw",
    filter_layout: Literal["oihw", "hwio", "ohwi", "ihwo"] = "oihw",
    bias: Value | None = None,
    auto_pad: AutoPad = "explicit",
    activation: Activation | None = None,
) -> Value:
    _require_operands(x, filter)
    x = convert_layout(g, x, input_layout, "nchw")
    filter = convert_layout(g, filter, filter_layout, "oihw")
    channels = filter.shape[0]
    require(x.shape[1] == filter.shape[1] * groups, "the input's channels must be the filter's times groups")
    require(channels % groups == 0, "groups must divide the output channels")
    require_operand(bias, x.dtype, [channels], "bias")
    window = apply_auto_pad(make_window(x.shape[2:], filter.shape[2:], padding, strides, dilations), auto_pad)
    require(min(window.count_windows()) > 0, "the dilated filter must fit in the padded input")
    shape = (x.shape[0], channels, *window.count_windows())
    y = emit_op(g, "Conv", x, filter, bias, shape=shape, group=groups, **window.make_attributes())
    return apply_activation(g, convert_layout(g, y, "nchw", input_layout), activation)


@lowering("convTranspose2d", FLOAT_TYPES)
def conv_transpose2d(
    g: Builder,
    x: Value,
    filter: Value,
    *,
    padding: Padding = (0, 0, 0, 0),
    strides: Pair = (1, 1),
    dilations: Pair = (1, 1),
    output_padding: tuple[Index, Index] = (0, 0),
    output_sizes: Pair | None = None,
    groups: Size = 1,
    input_layout: Layout = "nchw",
    filter_layout: Literal["iohw", "hwoi", "ohwi"] = "iohw",
    bias: Value | None = None,
    auto_pad: AutoPad = "explicit",
    activation: Activation | None = None,
) -> Value:
    _require_operands(x, filter)
    x = convert_layout(g, x, input_layout, "nchw")
    filter = convert_layout(g, filter, filter_layout, "iohw")
    channels = filter.shape[1] * groups
    require(x.shape[1] == filter.shape[0], "input and filter must have the same input channels")
    require(x.shape[1] % groups == 0, "groups must divide the input channels")
    require_operand(bias, x.dtype, [channels], "bias")

    axes, sizes, extra_paddings = [], [], []
    for i, axis in enumerate(make_window(x.shape[2:], filter.shape[2:], padding, strides, dilations).axes):
        unpadded_size = axis.compute_extent(axis.size)
        extra_padding = 0 if output_sizes else output_padding[i]
        size = unpadded_size - axis.pad_begin - axis.pad_end + extra_padding
        if auto_pad != "explicit":
            size = axis.size * axis.stride
            axis = _pad_axis(axis, unpadded_size + extra_padding - size, auto_pad)
        size = output_sizes[i] if output_sizes else size
        extra_padding = size - (unpadded_size - axis.pad_begin - axis.pad_end)
        require(
            0 <= extra_padding < axis.stride, "outputPadding or outputSizes must add less than the stride to the output"
        )
        require(size > 0, "the padding must leave a non-empty output")
        axes.append(axis)
        sizes.append(size)
        extra_paddings.append(extra_padding)

    shape, attributes = (x.shape[0], channels, *sizes), Window(axes).make_attributes()
    attributes.update(group=groups, output_padding=extra_paddings)
    y = emit_op(g, "ConvTranspose", x, filter, bias, shape=shape, **attributes)
    return apply_activation(g, convert_layout(g, y, "nchw", input_layout), activation)
