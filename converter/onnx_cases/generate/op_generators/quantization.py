"""Linear quantisation, and the operators that compute on quantised numbers."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType, Shape
from onnx_cases.generate import quantized
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.convolution import draw_filters, draw_image
from onnx_cases.generate.op_generators.linalg import draw_rhs_shape
from onnx_cases.generate.operand import Value
from onnx_cases.generate.quantized import Granularity
from onnx_cases.generate.values import Distribution

_FLOATS = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16)


def _resolve_input_type(n: Node, name: str) -> DType:
    """Return the type of the input `name`, whose type variable differs between versions."""
    return n.resolve_type(n.schema.inputs[n.schema.input_indices[name]].type_variable)


def _draw_granularity(n: Node, x: Value) -> Granularity:
    granularity = quantized.draw_granularity(n, x.shape, n.version)
    # With a scalar scale, `axis` has no effect.
    has_unused_axis = not granularity.shape and x.rank and n.draw_bool(0.15)
    return granularity._replace(axis=n.draw_axis(x.rank)) if has_unused_axis else granularity


@generates("QuantizeLinear", cases=220)
def quantize_linear(n: Node) -> Sequence[Value]:
    x = n.draw_input(max_rank=5, distribution=n.draw_optional("ties", 0.15))
    granularity, dtype = _draw_granularity(n, x), _resolve_input_type(n, "y_zero_point")
    if x.rank == 1 and granularity.shape and not granularity.block_size and n.version >= 21:
        # The specification says that an input of rank 1 is quantised per tensor.
        granularity = Granularity()
    has_zero_point = n.draw_bool(0.75)
    has_output_dtype = n.has_parameter("output_dtype") and n.draw_bool(0.3 if has_zero_point else 0.8)
    dtype = dtype if has_zero_point or has_output_dtype else dtypes.UINT8
    magnitude = 2.0 if n.draw_bool(0.25) else quantized.estimate_scale(x, dtype)
    scale = quantized.draw_scale(n.g, magnitude, granularity.shape, _resolve_input_type(n, "y_scale"), 0.6)
    is_float8 = dtypes.is_float(dtype) and dtypes.get_bit_width(dtype) == 8
    return n(
        x, scale,
        quantized.draw_zero_point(n.g, dtype, granularity.shape, 0.6) if has_zero_point else None,
        axis=granularity.axis, block_size=granularity.block_size,
        output_dtype=dtype if has_output_dtype else None,
        saturate=n.draw_flag() if is_float8 or n.draw_bool(0.1) else None,
        precision=n.draw_optional(n.pick_from(_FLOATS), 0.2),
    )  # fmt: skip


def _draw_distribution(n: Node) -> Distribution | None:
    return n.draw_optional("wide", 0.5)


def draw_input_scale(n: Node, shape: Shape = (), dtype: DType = dtypes.FLOAT32) -> Value:
    return quantized.draw_scale(n.g, n.pick(0.002, 0.02, 0.02, 0.1, 1, 1, 20), shape, dtype, 0.7)


@generates("DequantizeLinear", cases=110)
def dequantize_linear(n: Node) -> Sequence[Value]:
    x = n.draw_input(max_rank=5, distribution=_draw_distribution(n))
    granularity, dtype = _draw_granularity(n, x), _resolve_input_type(n, "x_scale")
    return n(
        x, draw_input_scale(n, granularity.shape, dtype),
        n.draw_optional(quantized.draw_zero_point(n.g, n.dtype, granularity.shape, 0.6), 0.7),
        axis=granularity.axis, block_size=granularity.block_size,
        output_dtype=n.draw_optional(
            n.pick_from(_FLOATS), 1 if dtypes.get_bit_width(dtype) == 8 else 0.3
        ),
    )  # fmt: skip


@generates("DynamicQuantizeLinear", cases=90)
def dynamic_quantize_linear(n: Node) -> Sequence[Value]:
    if not n.supplied and n.draw_bool(0.08):
        return n(n.g.make_value(np.full(n.draw_shape(), n.pick(0, 0, 1.5, -3)), n.dtype, 0), outputs=3)
    return n(n.draw_input(), outputs=3)


def _draw_matrices(n: Node) -> tuple[Value, Value, Shape, Shape]:
    """Draw two operands and the shapes of their zero points: per tensor, per row or per column."""
    a = n.draw_input(1, 4, distribution=_draw_distribution(n))
    b = n.draw_tensor(draw_rhs_shape(n, a.shape), n.resolve_type("T2"), distribution=_draw_distribution(n))
    if min(a.rank, b.rank) < 2 or not (a.size and b.size):
        return a, b, (), ()
    rows = a.shape[:1] if a.rank == 2 else (*a.shape[:-1], 1)
    columns = b.shape[1:] if b.rank == 2 else (*b.shape[:-2], 1, b.shape[-1])
    return a, b, rows if n.draw_bool(0.12) else (), columns if n.draw_bool(0.4) else ()


@generates("MatMulInteger", cases=130)
def matmul_integer(n: Node) -> Sequence[Value]:
    a, b, rows, columns = _draw_matrices(n)
    a_zero = quantized.draw_zero_point(n.g, a.dtype, rows)
    b_zero = quantized.draw_zero_point(n.g, b.dtype, columns)
    return n(a, b, n.draw_optional(a_zero, 0.7), n.draw_optional(b_zero, 0.7))


def draw_input_params(n: Node, x: Value, shape: Shape, dtype: DType) -> tuple[list[Value], float]:
    """Return `x` with a scale and a zero point, and its approximate dequantised magnitude."""
    scale, zero_point = draw_input_scale(n, shape, dtype), quantized.draw_zero_point(n.g, x.dtype, shape)
    elements, zero_points = (v.interval.value.astype(np.float64) for v in (x, zero_point))
    distance = np.abs(elements - zero_points.flat[0]).max(initial=1, where=np.isfinite(elements))
    return [x, scale, zero_point], float(distance * np.abs(scale.interval.value).max())


def _draw_output_params(n: Node, magnitude: float, term_count: int, dtype: DType) -> list[Value]:
    """Draw a scale and zero point that rarely saturate on `term_count` products of `magnitude`."""
    step = magnitude * math.sqrt(term_count or 1) / 128
    return [quantized.draw_scale(n.g, step, (), dtype), quantized.draw_zero_point(n.g, n.resolve_type("T3"))]


@generates("QLinearMatMul", cases=130)
def qlinear_matmul(n: Node) -> Sequence[Value]:
    a, b, rows, columns = _draw_matrices(n)
    dtype = dtypes.FLOAT32 if n.draw_bool(0.6) else _resolve_input_type(n, "a_scale")
    (left, a_max) = draw_input_params(n, a, rows, dtype)
    (right, b_max) = draw_input_params(n, b, columns, dtype)
    return n(*left, *right, *_draw_output_params(n, a_max * b_max, a.shape[-1], dtype))


@generates("ConvInteger", cases=150)
def conv_integer(n: Node) -> Sequence[Value]:
    x = draw_image(n, distribution=_draw_distribution(n))
    w, attributes = draw_filters(n, x, n.resolve_type("T2"), _draw_distribution(n))
    w_zero = quantized.draw_zero_point(n.g, w.dtype, w.shape[:1] if n.draw_bool(0.25) else ())
    x_zero = quantized.draw_zero_point(n.g, x.dtype)
    return n(x, w, n.draw_optional(x_zero, 0.7), n.draw_optional(w_zero, 0.7), **attributes)


@generates("QLinearConv", cases=220)
def qlinear_conv(n: Node) -> Sequence[Value]:
    x = draw_image(n, distribution=_draw_distribution(n))
    if n.draw_bool(0.7):
        n.bind_type("T3", x.dtype)
    w, attributes = draw_filters(n, x, n.resolve_type("T2"), _draw_distribution(n))
    data, x_max = draw_input_params(n, x, (), dtypes.FLOAT32)
    weights, w_max = draw_input_params(n, w, w.shape[:1] if n.draw_bool(0.4) else (), dtypes.FLOAT32)
    output = _draw_output_params(n, x_max * w_max, math.prod(w.shape[1:]), dtypes.FLOAT32)
    bias = n.draw_tensor(w.shape[:1], dtypes.INT32, -20_000, 20_000, _draw_distribution(n))
    return n(*data, *weights, *output, n.draw_optional(bias, 0.6), **attributes)
