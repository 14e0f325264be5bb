"""Type and shape inference for nodes whose lowering does not specify the results."""

from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

from onnx_cases import dtypes
from onnx_cases.dtypes import BOOL, DType, Shape
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.graph.builder import Operand
from onnx_cases.graph.schemas import Schema
from onnx_cases.graph.serialization import is_static, make_tensor_type
from onnx_cases.lowering.shapes import broadcast_shapes

_TYPE_PRESERVING_OPS = frozenset(
    "Abs Add And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Cos Div Elu Erf Exp "
    "Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Log Max Min Mod Mul Neg Not Or Pow "
    "Reciprocal Relu Round Sigmoid Sign Sin Softplus Softsign Sqrt Sub Tan Tanh Xor".split()
)  # fmt: skip
_BOOLEAN_OPS = frozenset(["Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"])


def infer_results(
    schema: Schema, node: onnx.NodeProto, opset: int, inputs: Sequence[Operand]
) -> list[tuple[DType, Shape]]:
    """Return the type and static shape of each output of `node`, on `inputs` in `opset`."""
    op_type = node.op_type
    is_elementwise = op_type in _TYPE_PRESERVING_OPS or op_type in _BOOLEAN_OPS
    if is_elementwise and all(value.dtype == inputs[0].dtype for value in inputs):
        shape = broadcast_shapes(*[value.shape for value in inputs])
        return [(BOOL if op_type in _BOOLEAN_OPS else inputs[0].dtype, shape)]
    types = {value.name: make_tensor_type(value.dtype, value.shape) for value in inputs}
    # Inference reads shapes, axes and scales, which are short vectors.
    short_inputs = (v for v in inputs if v.rank < 2 and v.size <= 64)
    data = {v.name: numpy_helper.from_array(v.data) for v in short_inputs if v.data is not None}
    try:
        imports = [helper.make_opsetid("", opset)]
        inferred_types = schema.infer_outputs(node, types, input_data=data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise InvalidTestError(f"the operands are invalid for ONNX {op_type}: {error}") from None
    results = []
    for tensor in (inferred_types[name].tensor_type for name in node.output):
        if not is_static(tensor):
            raise UnconvertibleError(f"ONNX infers no static shape for this {op_type}")
        results.append((dtypes.from_onnx(tensor.elem_type), tuple(size.dim_value for size in tensor.shape.dim)))
    return results
