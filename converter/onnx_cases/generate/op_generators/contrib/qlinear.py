"""Operators on linearly quantised tensors."""

import math
from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.generate import quantized
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.layout import move_channels_last
from onnx_cases.generate.op_generators.convolution import draw_filters, draw_image
from onnx_cases.generate.op_generators.pooling import draw_pool_attributes
from onnx_cases.generate.op_generators.quantization import draw_input_params, draw_input_scale
from onnx_cases.generate.operand import Value
from onnx_cases.generate.values import Distribution


def draw_code_distribution(n: Node) -> Distribution | None:
    """Quantised tensors mostly span the range of their type."""
    return n.draw_optional("wide", 0.7)


def _draw_operand(n: Node, x: Value, p_omitted: float = 0) -> tuple[list[Value | None], float]:
    """Return `x` with a scale and a zero point, which has the probability `p_omitted` of being None.

    Also return the approximate dequantised magnitude of `x`.
    """
    (_, scale, zero_point), magnitude = draw_input_params(n, x, (), dtypes.FLOAT32)
    return [x, scale, n.draw_optional(zero_point, 1 - p_omitted)], magnitude


def draw_output_params(n: Node, magnitude: float, dtype: DType, p_omitted: float = 0) -> list[Value | None]:
    """Draw a scale for results of `magnitude`, and a zero point that may be None as in `_draw_operand`."""
    scale = quantized.draw_scale(n.g, magnitude / 128)
    return [scale, n.draw_optional(quantized.draw_zero_point(n.g, dtype), 1 - p_omitted)]


def _draw_output_like(n: Node, operand: Sequence[Value | None], magnitude: float) -> Sequence[Value | None]:
    """Kernels skip the requantisation if the output has the parameters of an `operand`."""
    return operand[1:] if operand[2] and n.draw_bool(0.25) else draw_output_params(n, magnitude, n.dtype)


@generates("com.microsoft.QuantizeLinear", cases=100)
def quantize_linear(n: Node) -> Sequence[Value]:
    x = n.draw_input(max_rank=5, distribution=n.draw_optional("ties", 0.15))
    granularity, has_zero_point = quantized.draw_granularity(n, x.shape, opset=13), n.draw_bool(0.85)
    dtype = n.resolve_type("T2") if has_zero_point else dtypes.UINT8
    scale = quantized.draw_scale(n.g, n.pick(2.0, quantized.estimate_scale(x, dtype)), granularity.shape, n.dtype)
    zero_point = quantized.draw_zero_point(n.g, dtype, granularity.shape) if has_zero_point else None
    return n(x, scale, zero_point, axis=_get_explicit_axis(granularity))


def _get_explicit_axis(granularity: quantized.Granularity) -> int | None:
    """Without `axis`, these operators quantise per tensor."""
    return 1 if granularity.shape and granularity.axis is None else granularity.axis


@generates("com.microsoft.DequantizeLinear", cases=35)
def dequantize_linear(n: Node) -> Sequence[Value]:
    x = n.draw_input(max_rank=5, distribution=draw_code_distribution(n))
    granularity = quantized.draw_granularity(n, x.shape, opset=13)
    scale = draw_input_scale(n, granularity.shape, n.resolve_type("T2"))
    zero_point = n.draw_optional(quantized.draw_zero_point(n.g, n.dtype, granularity.shape), 0.7)
    return n(x, scale, zero_point, axis=_get_explicit_axis(granularity))


@generates("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", cases=110)
def generate_binary(n: Node) -> Sequence[Value]:
    x = n.draw_input(max_rank=5, distribution=draw_code_distribution(n))
    y = n.draw_tensor(n.draw_broadcastable(x.shape), distribution=draw_code_distribution(n))
    (a, a_max), (b, b_max) = (_draw_operand(n, operand, 0.05) for operand in n.permute([x, y]))
    magnitude = a_max + b_max if n.op_type.endswith("Add") else a_max * b_max
    return n(*a, *b, *draw_output_params(n, magnitude, n.dtype, 0.05))


@generates("com.microsoft.QLinearWhere", cases=60)
def qlinear_where(n: Node) -> Sequence[Value]:
    shape = n.draw_shape(max_rank=5)
    condition = n.draw_tensor(n.draw_broadcast_source(shape), dtypes.BOOL)
    tensors = [n.draw_tensor(n.draw_broadcast_source(shape), distribution=draw_code_distribution(n)) for _ in range(2)]
    (a, a_max), (b, b_max) = (_draw_operand(n, x) for x in tensors)
    return n(condition, *a, *b, *_draw_output_like(n, n.pick(a, b), max(a_max, b_max)))


@generates("com.microsoft.QLinearConcat", cases=60)
def qlinear_concat(n: Node) -> Sequence[Value]:
    shape = n.draw_shape(1, 5)
    axis = n.draw_int(0, len(shape) - 1)
    shapes = [(*shape[:axis], n.pick(0, 1, 2, 3, 17), *shape[axis + 1 :]) for _ in range(n.pick(0, 1, 1, 1, 2, 4))]
    parts = [_draw_operand(n, n.draw_tensor(s, distribution=draw_code_distribution(n))) for s in (shape, *shapes)]
    output = _draw_output_like(n, n.pick_from(parts)[0], max(magnitude for _, magnitude in parts))
    return n(*output, *(x for part, _ in parts for x in part), axis=n.draw_axis_sign(axis, len(shape), since=1))


@generates("com.microsoft.QLinearSigmoid", cases=45)
def qlinear_sigmoid(n: Node) -> Sequence[Value]:
    operand, _ = _draw_operand(n, n.draw_input(distribution=draw_code_distribution(n)), 0.05)
    return n(*operand, *draw_output_params(n, 0.5, n.dtype, 0.05))


@generates("com.microsoft.QLinearLeakyRelu", cases=45)
def qlinear_leaky_relu(n: Node) -> Sequence[Value]:
    operand, magnitude = _draw_operand(n, n.draw_input(distribution=draw_code_distribution(n)), 0.05)
    return n(*operand, *draw_output_params(n, magnitude, n.dtype, 0.05), alpha=n.pick(None, 0.0, 0.3, -0.5, 2.0))


@generates("com.microsoft.QLinearSoftmax", cases=80)
def qlinear_softmax(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5, distribution=draw_code_distribution(n))
    operand, _ = _draw_operand(n, x, 0.05)
    output = draw_output_params(n, 0.5, n.dtype)
    if n.draw_bool(0.7):
        # The parameters that quantisers use for a probability.
        output = [
            n.make_control(1 / 256, dtypes.FLOAT32),
            n.make_control(dtypes.get_integer_range(n.dtype)[0], n.dtype),
        ]
    return n(
        *operand, *output, axis=n.draw_optional(n.draw_axis(x.rank, since=1), 0.8), opset=n.pick(1, 11, 12, 13, 21)
    )


@generates("com.microsoft.QLinearAveragePool", cases=150)
def qlinear_average_pool(n: Node) -> Sequence[Value]:
    x, channels_last = draw_image(n, distribution=draw_code_distribution(n)), n.draw_flag()
    operand, magnitude = _draw_operand(n, move_channels_last(n, x, channels_last), 0.05)
    attributes = {name: value for name, value in draw_pool_attributes(n, x).items() if n.has_parameter(name)}
    output = _draw_output_like(n, operand, magnitude)
    return n(*operand, *output, channels_last=channels_last, count_include_pad=n.draw_flag(), **attributes)


@generates("com.microsoft.QLinearGlobalAveragePool", cases=60)
def qlinear_global_average_pool(n: Node) -> Sequence[Value]:
    x, channels_last = draw_image(n, distribution=draw_code_distribution(n)), n.draw_flag()
    operand, magnitude = _draw_operand(n, move_channels_last(n, x, channels_last))
    return n(*operand, *_draw_output_like(n, operand, magnitude), channels_last=channels_last)


@generates("com.microsoft.QLinearReduceMean", cases=5)
def qlinear_reduce_mean(n: Node) -> Sequence[Value]:
    x = n.draw_input(1, 5, allow_empty=False, distribution=draw_code_distribution(n))
    operand, magnitude = _draw_operand(n, x, 0.05)
    output = _draw_output_like(n, operand, magnitude)
    return n(*operand, *output, axes=n.draw_axes(x.rank, since=1), keepdims=n.pick(0, 1))


@generates("com.microsoft.QLinearConv", cases=130)
def qlinear_conv(n: Node) -> Sequence[Value]:
    x, channels_last = draw_image(n, distribution=draw_code_distribution(n)), n.pick(None, 0, 1, 1, 1, 1)
    w, attributes = draw_filters(n, x, n.resolve_type("T2"), draw_code_distribution(n))
    data, x_max = _draw_operand(n, move_channels_last(n, x, channels_last))
    (_, w_scale, w_zero_point), w_max = draw_input_params(n, w, n.pick((), w.shape[:1]), dtypes.FLOAT32)
    if n.draw_bool(0.7):
        # Symmetric weights have their own kernels.
        w_zero_point = n.make_control([0] * w_scale.size if w_scale.rank else 0, w.dtype)
    output = draw_output_params(n, x_max * w_max * math.sqrt(math.prod(w.shape[1:])), x.dtype)
    bias = n.draw_optional(n.draw_tensor(w.shape[:1], dtypes.INT32, -20_000, 20_000), 0.6)
    return n(*data, w, w_scale, w_zero_point, *output, bias, channels_last=channels_last, **attributes)
