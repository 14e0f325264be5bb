"""Pooling operators and MaxUnpool."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases.generate import values, windows
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.convolution import draw_image
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


def draw_pool_attributes(n: Node, x: Value) -> dict[str, Any]:
    window = windows.draw_window(n, x.shape[2:], dilated=n.has_parameter("dilations"), p_wide_pads=0.04)
    return window.attributes | {"kernel_shape": window.kernel_shape, "ceil_mode": n.pick(None, 0, 1, 1)}


@generates("MaxPool", cases=350)
def max_pool(n: Node) -> Sequence[Value]:
    # Incorrect zero padding is detectable only with negative inputs.
    x = draw_image(n, distribution=n.draw_optional("negative", 0.15))
    has_indices = n.version >= 8 and n.draw_bool(0.3)
    order = n.draw_flag() if has_indices else None
    return n(x, storage_order=order, outputs=1 + has_indices, **draw_pool_attributes(n, x))


@generates("AveragePool", cases=350)
def average_pool(n: Node) -> Sequence[Value]:
    x = draw_image(n)
    return n(x, count_include_pad=n.pick(None, 0, 1, 1), **draw_pool_attributes(n, x))


def _draw_norm_order(n: Node) -> int | None:
    return n.pick(None, 1, 2, 3, 3, 4)


@generates("LpPool", cases=130)
def lp_pool(n: Node) -> Sequence[Value]:
    x = draw_image(n)
    return n(x, p=_draw_norm_order(n), **draw_pool_attributes(n, x))


@generates("GlobalAveragePool", "GlobalMaxPool", cases=70)
def generate_global_pool(n: Node) -> Sequence[Value]:
    return n(draw_image(n, None if n.supplied or n.draw_bool(0.95) else 4))


@generates("GlobalLpPool", cases=40)
def global_lp_pool(n: Node) -> Sequence[Value]:
    return n(draw_image(n), p=_draw_norm_order(n))


@generates("MaxUnpool", cases=60)
def max_unpool(n: Node) -> Sequence[Value]:
    """Each index lies in the element's own window, as one from MaxPool does."""
    x = draw_image(n)
    window = windows.draw_window(n, x.shape[2:], dilated=False, auto_pad=False, p_wide_pads=0, must_fit=False)
    has_shape = n.draw_bool(0.4)
    extra_sizes = [n.draw_int(0, axis.stride - 1) * has_shape for axis in window.axes]
    sizes = [
        a.compute_extent(a.size) - a.pad_begin - a.pad_end + s for a, s in zip(window.axes, extra_sizes, strict=True)
    ]
    require(min(sizes) > 0 and math.prod((*x.shape[:2], *sizes)) < 200_000)
    coordinates = list(np.indices(x.shape).reshape(x.rank, -1))
    for i, axis in enumerate(window.axes, 2):
        coordinates[i] = (
            coordinates[i] * axis.stride - axis.pad_begin + values.draw_indices(n, x.size, axis.kernel_size)
        )
    shape = (*x.shape[:2], *sizes)
    indices = np.ravel_multi_index(coordinates, (shape[0] or 1, *shape[1:]), mode="clip")
    return n(
        x, n.g.make_value(indices.reshape(x.shape), np.dtype(np.int64), 0.3),
        output_shape=shape if has_shape else None, kernel_shape=window.kernel_shape,
        strides=window.attributes["strides"], pads=window.attributes["pads"],
    )  # fmt: skip
