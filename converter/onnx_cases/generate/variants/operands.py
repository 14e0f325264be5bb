"""The distinction between operands that hold data and those that control an operator."""

from onnx_cases import dtypes
from onnx_cases.generate.operand import Value

# After the first, the float operands of these operators are scales, sizes, ratios or thresholds.
_OPS_WITH_FLOAT_CONTROLS = frozenset(
    "DequantizeLinear Dropout MaxRoiPool NonMaxSuppression OneHot QLinearConv QLinearMatMul QuantizeLinear Range "
    "Resize RoiAlign".split()
)


def is_float_data(op_type: str, index: int, x: Value) -> bool:
    """Whether `x`, operand `index` of an `op_type` node, is a float tensor whose values may be replaced."""
    return dtypes.is_float(x.dtype) and not (index and op_type in _OPS_WITH_FLOAT_CONTROLS)
