"""Operators on linearly quantised tensors: each dequantises, applies an ONNX operator and quantises.

Only QuantizeLinear specifies how a tie is rounded.
"""

import itertools
from typing import Any, Unpack

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle import windows
from onnx_cases.oracle.accumulation import average_over_axes
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.elementary_functions import sigmoid
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interpolation import FLOAT32_ROUNDOFF
from onnx_cases.oracle.interval import IntervalTensor, select_where
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops import normalization, pooling, quantization
from onnx_cases.oracle.ops.activation import leaky_relu
from onnx_cases.oracle.ops.contrib.layout import POOL_VERSION, move_channels_first, move_channels_last
from onnx_cases.oracle.ops.data_movement import concat
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.registry import Ints, op

type ZeroPoint = IntegerInterval | None

# The error of adding an 8-bit zero point in float32, before the rounding to an integer.
_ZERO_POINT_ERROR = 4 * 256 * FLOAT32_ROUNDOFF

op("DequantizeLinear", domain=CONTRIB_DOMAIN)(quantization.dequantize_linear)
op("QuantizeLinear", domain=CONTRIB_DOMAIN)(quantization.quantize_linear)


def dequantize(x: Any, scale: Any, zero_point: Any) -> FloatInterval:
    """Dequantise `x` with one `scale` and an optional `zero_point`."""
    if not (isinstance(x, IntegerInterval) and isinstance(scale, FloatInterval)):
        raise UndefinedBehaviorError("a quantised operand needs an integer tensor and a float scale")
    return quantization.dequantize_linear(x, scale.reshape([]), zero_point and zero_point.reshape([]))


def quantize(y: FloatInterval, scale: FloatInterval, zero_point: ZeroPoint, dtype: DType) -> NumericInterval:
    """Quantise `y` to `dtype` with one `scale` and an optional `zero_point`."""
    quotient = (y / scale.reshape([])).widen_absolute(_ZERO_POINT_ERROR)
    return quantization.quantize_quotient(quotient, zero_point and zero_point.reshape([]), dtype)


def _check_broadcast_size(*operands: IntervalTensor) -> None:
    check_size(np.broadcast_shapes(*(x.shape for x in operands)), dtypes.FLOAT32)


@op("QLinearAdd", domain=CONTRIB_DOMAIN)
def qlinear_add(
    a: IntegerInterval, a_scale: FloatInterval, a_zero_point: ZeroPoint, b: IntegerInterval, b_scale: FloatInterval,
    b_zero_point: ZeroPoint, y_scale: FloatInterval, y_zero_point: ZeroPoint = None,
) -> NumericInterval:  # fmt: skip
    _check_broadcast_size(a, b)
    # Each operand may be multiplied by its own ratio of scales, so the errors do not cancel with the terms.
    terms = dequantize(a, a_scale, a_zero_point).add_roundoff(2), dequantize(b, b_scale, b_zero_point).add_roundoff(2)
    return quantize(terms[0] + terms[1], y_scale, y_zero_point, a.dtype)


@op("QLinearMul", domain=CONTRIB_DOMAIN)
def qlinear_mul(
    a: IntegerInterval, a_scale: FloatInterval, a_zero_point: ZeroPoint, b: IntegerInterval, b_scale: FloatInterval,
    b_zero_point: ZeroPoint, y_scale: FloatInterval, y_zero_point: ZeroPoint = None,
) -> NumericInterval:  # fmt: skip
    _check_broadcast_size(a, b)
    product = dequantize(a, a_scale, a_zero_point) * dequantize(b, b_scale, b_zero_point)
    return quantize(product, y_scale, y_zero_point, a.dtype)


@op("QLinearWhere", domain=CONTRIB_DOMAIN)
def qlinear_where(
    condition: IntervalTensor, a: IntegerInterval, a_scale: FloatInterval, a_zero_point: ZeroPoint,
    b: IntegerInterval, b_scale: FloatInterval, b_zero_point: ZeroPoint, y_scale: FloatInterval,
    y_zero_point: ZeroPoint,
) -> NumericInterval:  # fmt: skip
    _check_broadcast_size(condition, a, b)
    y = select_where(condition, dequantize(a, a_scale, a_zero_point), dequantize(b, b_scale, b_zero_point))
    return quantize(y, y_scale, y_zero_point, a.dtype)


@op("QLinearConcat", domain=CONTRIB_DOMAIN)
def qlinear_concat(
    y_scale: FloatInterval, y_zero_point: IntegerInterval, *operands: NumericInterval, axis: int
) -> IntervalTensor:
    """`operands` has a tensor, a scale and a zero point for each part."""
    parts = itertools.starmap(dequantize, itertools.batched(operands, 3, strict=True))
    return concat(*(quantize(part, y_scale, y_zero_point, y_zero_point.dtype) for part in parts), axis=axis)


@op("QLinearSigmoid", domain=CONTRIB_DOMAIN)
def qlinear_sigmoid(
    x: IntegerInterval, scale: FloatInterval, zero_point: ZeroPoint, y_scale: FloatInterval,
    y_zero_point: ZeroPoint = None,
) -> NumericInterval:  # fmt: skip
    return quantize(sigmoid(dequantize(x, scale, zero_point)), y_scale, y_zero_point, x.dtype)


@op("QLinearLeakyRelu", domain=CONTRIB_DOMAIN)
def qlinear_leaky_relu(
    x: IntegerInterval, scale: FloatInterval, zero_point: ZeroPoint, y_scale: FloatInterval,
    y_zero_point: ZeroPoint = None, *, alpha: float,
) -> NumericInterval:  # fmt: skip
    return quantize(leaky_relu(dequantize(x, scale, zero_point), alpha=alpha), y_scale, y_zero_point, x.dtype)


@op("QLinearSoftmax", domain=CONTRIB_DOMAIN)
def qlinear_softmax(
    x: IntegerInterval, scale: FloatInterval, zero_point: ZeroPoint, y_scale: FloatInterval, y_zero_point: ZeroPoint,
    *, axis: int, opset: int,
) -> NumericInterval:  # fmt: skip
    softmax = normalization.softmax if opset >= 13 else normalization.softmax_v1
    return quantize(softmax(dequantize(x, scale, zero_point), axis=axis), y_scale, y_zero_point, x.dtype)


@op("QLinearAveragePool", domain=CONTRIB_DOMAIN)
def qlinear_average_pool(
    x: IntegerInterval, scale: FloatInterval, zero_point: ZeroPoint, y_scale: FloatInterval,
    y_zero_point: ZeroPoint = None, *, ceil_mode: int, channels_last: int, count_include_pad: int,
    **window: Unpack[windows.Attributes],
) -> NumericInterval:  # fmt: skip
    image = dequantize(move_channels_first(x, channels_last), scale, zero_point)
    y = pooling.average_pool(
        image, ceil_mode=ceil_mode, count_include_pad=count_include_pad, version=POOL_VERSION, **window
    )
    return move_channels_last(quantize(y, y_scale, y_zero_point, x.dtype), channels_last)


@op("QLinearGlobalAveragePool", domain=CONTRIB_DOMAIN)
def qlinear_global_average_pool(
    x: IntegerInterval, scale: FloatInterval, zero_point: ZeroPoint, y_scale: FloatInterval, y_zero_point: ZeroPoint,
    *, channels_last: int,
) -> NumericInterval:  # fmt: skip
    y = pooling.global_average_pool(dequantize(move_channels_first(x, channels_last), scale, zero_point))
    return move_channels_last(quantize(y, y_scale, y_zero_point, x.dtype), channels_last)


@op("QLinearReduceMean", domain=CONTRIB_DOMAIN)
def qlinear_reduce_mean(
    x: IntegerInterval, scale: FloatInterval, zero_point: ZeroPoint, y_scale: FloatInterval,
    y_zero_point: ZeroPoint = None, *, axes: Ints, keepdims: int,
) -> NumericInterval:  # fmt: skip
    reduced_axes = normalize_axes(x, axes or range(x.rank))
    y = average_over_axes(dequantize(x, scale, zero_point), reduced_axes)
    y = y if keepdims else y.move_elements(lambda array: array.squeeze(reduced_axes))
    return quantize(y, y_scale, y_zero_point, x.dtype)


@op("QLinearConv", domain=CONTRIB_DOMAIN)
def qlinear_conv(
    x: IntegerInterval, scale: FloatInterval, *operands: Any, channels_last: int, group: int,
    **window: Unpack[windows.Attributes],
) -> NumericInterval:  # fmt: skip
    """`operands` are the remaining inputs of ONNX's QLinearConv."""
    y = quantization.qlinear_conv(move_channels_first(x, channels_last), scale, *operands, group=group, **window)
    return move_channels_last(y, channels_last)
