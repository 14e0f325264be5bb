"""Conversion between the channels-last layout and ONNX's, and the operators that differ only in layout."""

from typing import Unpack

from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle import windows
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.convolution import conv
from onnx_cases.oracle.ops.pooling import max_pool
from onnx_cases.oracle.registry import op

POOL_VERSION = 19
"""The version of ONNX's pools that the contrib pools follow."""


def move_channels_first[T: IntervalTensor](x: T, is_channels_last: int = True) -> T:
    """Transpose `x` from (N, ..., C) to (N, C, ...), if `is_channels_last`."""
    return x.transpose(0, x.rank - 1, *range(1, x.rank - 1)) if is_channels_last else x


def move_channels_last[T: IntervalTensor](x: T, is_channels_last: int = True) -> T:
    """Transpose `x` from (N, C, ...) to (N, ..., C), if `is_channels_last`."""
    return x.transpose(0, *range(2, x.rank), 1) if is_channels_last else x


@op("NhwcConv", domain=CONTRIB_DOMAIN)
def nhwc_conv(
    x: FloatInterval,
    w: FloatInterval,
    bias: FloatInterval | None = None,
    *,
    group: int,
    **window: Unpack[windows.Attributes],
) -> FloatInterval:
    """The filters are channels-last too, unlike those of NhwcFusedConv."""
    return move_channels_last(conv(move_channels_first(x), move_channels_first(w), bias, group=group, **window))


@op("NhwcMaxPool", domain=CONTRIB_DOMAIN)
def nhwc_max_pool(x: NumericInterval, *, ceil_mode: int, **window: Unpack[windows.Attributes]) -> NumericInterval:
    (y,) = max_pool(move_channels_first(x), ceil_mode=ceil_mode, outputs=1, version=POOL_VERSION, **window)
    return move_channels_last(y)
