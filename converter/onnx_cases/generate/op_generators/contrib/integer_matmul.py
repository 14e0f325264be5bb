"""Matrix products of integers, whose exact int32 sums are then scaled."""

import math
from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.dtypes import DType, Shape
from onnx_cases.generate import quantized
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.op_generators.contrib.qlinear import draw_code_distribution, draw_output_params
from onnx_cases.generate.op_generators.linalg import draw_rhs_shape
from onnx_cases.generate.op_generators.quantization import draw_input_params, draw_input_scale
from onnx_cases.generate.operand import Value


def _draw_weights(n: Node, a_shape: Shape, dtype: DType) -> tuple[Value, Value, Value | None, Value | None]:
    """Draw the right operand with its scale of `dtype`, its zero point and a bias."""
    b = n.draw_tensor(draw_rhs_shape(n, a_shape), n.resolve_type("T2"), distribution=draw_code_distribution(n))
    shape = n.pick((), (1,), b.shape[1:], b.shape[1:]) if b.rank == 2 and b.size else ()
    zero_point = n.draw_optional(quantized.draw_zero_point(n.g, b.dtype, n.pick(shape, shape, ())), 0.7)
    bias = n.draw_optional(n.draw_tensor(b.shape[-1:], dtype)) if b.rank > 1 else None
    return b, draw_input_scale(n, shape, dtype), zero_point, bias


@generates("com.microsoft.MatMulIntegerToFloat", cases=130)
def matmul_integer_to_float(n: Node) -> Sequence[Value]:
    a, dtype = n.draw_input(1, 4, distribution=draw_code_distribution(n)), n.pick(*[dtypes.FLOAT32] * 7, dtypes.FLOAT16)
    b, b_scale, b_zero_point, bias = _draw_weights(n, a.shape, dtype)
    a_zero_point = n.draw_optional(quantized.draw_zero_point(n.g, a.dtype), 0.7)
    return n(a, b, draw_input_scale(n, n.pick((), (1,)), dtype), b_scale, a_zero_point, b_zero_point, bias)


@generates("com.microsoft.DynamicQuantizeMatMul", cases=110)
def dynamic_quantize_matmul(n: Node) -> Sequence[Value]:
    a = n.g.draw_tensor(dtypes.FLOAT32, n.draw_shape(1, 4), p_constant=0.05)
    return n(a, *_draw_weights(n, a.shape, dtypes.FLOAT32))


@generates("com.microsoft.QGemm", cases=150)
def qgemm(n: Node) -> Sequence[Value]:
    a, trans_a, trans_b = n.draw_input(2, 2, distribution=draw_code_distribution(n)), n.draw_flag(), n.draw_flag()
    (row_count, depth), column_count = a.shape[:: -1 if trans_a else 1], n.draw_size()
    b_shape = (depth, column_count)[:: -1 if trans_b else 1]
    b = n.draw_tensor(b_shape, n.resolve_type("TB"), distribution=draw_code_distribution(n))
    left, a_max = draw_input_params(n, a, (), dtypes.FLOAT32)
    right, b_max = draw_input_params(n, b, n.pick((), (column_count,)), dtypes.FLOAT32)
    c = n.draw_tensor(n.draw_broadcast_source((row_count, column_count)), dtypes.INT32, -20_000, 20_000)
    output = draw_output_params(n, a_max * b_max * math.sqrt(depth or 1), a.dtype) if n.draw_bool(0.6) else []
    alpha = n.pick(None, None, 1.0, 0.5, 0.35, -2.0)
    return n(*left, *right, n.draw_optional(c, 0.6), *output, alpha=alpha, transA=trans_a, transB=trans_b)
