"""Matrix products of integers, whose exact int32 sums are then scaled."""

from onnx_cases import dtypes
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.contrib.activation import add_bias
from onnx_cases.oracle.ops.contrib.fused import transpose_operand
from onnx_cases.oracle.ops.contrib.qlinear import ZeroPoint, quantize
from onnx_cases.oracle.ops.quantization import dynamic_quantize_linear, matmul_integer
from onnx_cases.oracle.registry import op


def _squeeze_scalar[N: NumericInterval](parameter: N) -> N:
    return parameter.reshape([]) if parameter.shape == (1,) else parameter


def _scale_sum(total: IntegerInterval, a_scale: FloatInterval, b_scale: FloatInterval) -> FloatInterval:
    """Return total * a_scale * b_scale in float32. The scales may be multiplied first, in their own type."""
    scale = _squeeze_scalar(a_scale) * _squeeze_scalar(b_scale)
    return total.to_float(dtypes.FLOAT32).add_roundoff(2) * scale.expand(total.shape)


@op("MatMulIntegerToFloat", domain=CONTRIB_DOMAIN)
def matmul_integer_to_float(
    a: IntegerInterval, b: IntegerInterval, a_scale: FloatInterval, b_scale: FloatInterval,
    a_zero_point: ZeroPoint = None, b_zero_point: ZeroPoint = None, bias: FloatInterval | None = None,
) -> FloatInterval:  # fmt: skip
    """Both scales broadcast to the product, as in the Mul nodes that this operator replaces."""
    if a_zero_point and a_zero_point.size != 1:
        raise OracleUnsupportedError("the oracle supports only a scalar a_zero_point")
    y = _scale_sum(matmul_integer(a, b, a_zero_point, b_zero_point), a_scale, b_scale).with_dtype(a_scale.dtype)
    return add_bias(y.add_roundoff(), bias)


@op("DynamicQuantizeMatMul", domain=CONTRIB_DOMAIN)
def dynamic_quantize_matmul(
    a: FloatInterval, b: IntegerInterval, b_scale: FloatInterval, b_zero_point: ZeroPoint = None,
    bias: FloatInterval | None = None,
) -> FloatInterval:  # fmt: skip
    """`a` is quantised as by DynamicQuantizeLinear."""
    quantized, a_scale, a_zero_point = dynamic_quantize_linear(a)
    assert isinstance(quantized, IntegerInterval) and isinstance(a_zero_point, IntegerInterval)
    return matmul_integer_to_float(quantized, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)


@op("QGemm", domain=CONTRIB_DOMAIN)
def qgemm(
    a: IntegerInterval, a_scale: FloatInterval, a_zero_point: IntegerInterval, b: IntegerInterval,
    b_scale: FloatInterval, b_zero_point: IntegerInterval, c: IntegerInterval | None = None,
    y_scale: FloatInterval | None = None, y_zero_point: ZeroPoint = None, *, alpha: float, trans_a: int, trans_b: int,
) -> NumericInterval:  # fmt: skip
    """`c` is added to the integer sum, so `alpha` scales it too."""
    if (a.rank, b.rank) != (2, 2) or (y_scale is None) != (y_zero_point is None):
        raise UndefinedBehaviorError("A and B must be matrices, and y_scale needs y_zero_point")
    a, b = transpose_operand(a, trans_a, False), transpose_operand(b, trans_b, False)
    total = matmul_integer(a, b, a_zero_point.reshape([]), b_zero_point)
    y = _scale_sum(total if c is None else total + c.expand(total.shape), a_scale * alpha, b_scale)
    return quantize(y, y_scale, y_zero_point, y_zero_point.dtype) if y_scale and y_zero_point else y
