"""Channels-last images, and the operators that differ from ONNX's only in layout."""

from collections.abc import Sequence

import numpy as np

from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.convolution import draw_filters, draw_image
from onnx_cases.generate.op_generators.pooling import draw_pool_attributes
from onnx_cases.generate.operand import Value


def move_channels_last(n: Node, x: Value, is_channels_last: int | None = True) -> Value:
    """Return a copy of the input or constant `x` with its second axis last, if `is_channels_last`."""
    assert x.data is not None
    return n.g.make_value(np.moveaxis(x.data, 1, -1).copy(), p_constant=x.is_constant) if is_channels_last else x


@generates("com.microsoft.NhwcConv", cases=25)
def nhwc_conv(n: Node) -> Sequence[Value]:
    x = draw_image(n, 2)
    w, attributes = draw_filters(n, x)
    bias = n.draw_optional(n.draw_tensor(w.shape[:1]))
    return n(move_channels_last(n, x), move_channels_last(n, w), bias, **attributes)


@generates("com.microsoft.NhwcMaxPool", cases=110)
def nhwc_max_pool(n: Node) -> Sequence[Value]:
    x = draw_image(n, distribution=n.pick("wide", "negative", None))
    return n(move_channels_last(n, x), **draw_pool_attributes(n, x))
