"""Convolutions and Col2Im."""

import math
from collections.abc import Sequence
from typing import Any

from onnx_cases.dtypes import DType
from onnx_cases.generate import windows
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.generate.values import Distribution

_MAX_PRODUCTS = 40_000_000


def draw_image(n: Node, spatial_rank: int | None = None, distribution: Distribution | None = None) -> Value:
    """Draw the node's first operand, of shape (N, C, D1, ..., Dn), where n is `spatial_rank`."""
    if n.supplied:
        return n.draw_input(2 + (spatial_rank or 1), 2 + (spatial_rank or 3), allow_empty=False)
    return n.draw_input(shape=windows.draw_image_shape(n, spatial_rank), distribution=distribution)


def _draw_group_channels(n: Node, groups: int) -> int:
    """Draw the number of output channels in each of `groups` groups."""
    return windows.draw_channels(n) if groups <= 2 else n.pick(1, 1, 1, 2, 3, 8 if groups < 8 else 1)


def draw_filters(
    n: Node, x: Value, dtype: DType | None = None, distribution: Distribution | None = None, **options: Any
) -> tuple[Value, dict[str, Any]]:
    """Draw the weights and attributes of a convolution of `x`. `options` go to `draw_window`."""
    group = windows.draw_groups(n, x.shape[1])
    window = windows.draw_window(n, x.shape[2:], **options)
    shape = group * _draw_group_channels(n, group), x.shape[1] // group, *window.kernel_shape
    require(math.prod(shape) * math.prod(x.shape[2:]) <= _MAX_PRODUCTS)
    attributes = {
        "group": group if group > 1 else n.draw_optional(1),
        "kernel_shape": n.draw_optional(window.kernel_shape),
    }
    return n.draw_tensor(shape, dtype, distribution=distribution), window.attributes | attributes


@generates("Conv", cases=600)
def conv(n: Node) -> Sequence[Value]:
    x = draw_image(n)
    w, attributes = draw_filters(n, x)
    return n(x, w, n.draw_optional(n.draw_tensor(w.shape[:1]), 0.6), **attributes)


@generates("ConvTranspose", cases=400)
def conv_transpose(n: Node) -> Sequence[Value]:
    x = draw_image(n)
    group = windows.draw_groups(n, x.shape[1])
    window = windows.draw_window(n, x.shape[2:], must_fit=False)
    group_channels, attributes = _draw_group_channels(n, group), window.attributes
    require(x.size * group_channels * math.prod(axis.stride * axis.kernel_size for axis in window.axes) < 5e6)
    output_padding = n.draw_optional([n.draw_int(0, axis.stride - 1) for axis in window.axes], 0.4)
    full_sizes = [
        axis.compute_extent(axis.size) + (output_padding[i] if output_padding else 0)
        for i, axis in enumerate(window.axes)
    ]
    if attributes["auto_pad"] != "VALID" and n.draw_bool(0.2):
        output_shape = [max(size - n.pick(-1, 0, 1, 1, 2, 3), 1) for size in full_sizes]
        # ONNX's checker rejects an output_shape that is smaller than the input.
        require(all(size >= axis.size for size, axis in zip(output_shape, window.axes, strict=True)))
        attributes |= {"output_shape": output_shape, "pads": None}
    return n(
        x, n.draw_tensor((x.shape[1], group_channels, *window.kernel_shape)),
        n.draw_optional(n.draw_tensor([group_channels * group]), 0.6),
        group=group if group > 1 else n.draw_optional(1),
        kernel_shape=n.draw_optional(window.kernel_shape), output_padding=output_padding,
        **attributes,
    )  # fmt: skip


@generates("Col2Im", cases=80)
def col2im(n: Node) -> Sequence[Value]:
    if x := n.supplied:
        require(x.rank == 3 and x.size)
        block_counts = _draw_factors(n, x.shape[2])
        block_shape = _draw_factors(n, n.draw_divisor(x.shape[1]))
        sizes = [count + size - 1 for count, size in zip(block_counts, block_shape, strict=True)]
        return n(x, image_shape=sizes, block_shape=block_shape)
    batch, channels, *sizes = windows.draw_image_shape(n, n.pick(2, 2, 2, 3))
    window = windows.draw_window(n, sizes, auto_pad=False)
    del window.attributes["auto_pad"]
    count = math.prod(axis.count_windows() for axis in window.axes)
    x = n.draw_input(shape=(batch, min(channels, 4) * math.prod(window.kernel_shape), count))
    return n(x, image_shape=sizes, block_shape=window.kernel_shape, **window.attributes)


def _draw_factors(n: Node, number: int) -> tuple[int, int]:
    first = n.draw_divisor(number)
    return first, number // first
