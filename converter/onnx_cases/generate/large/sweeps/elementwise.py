"""Elementwise operators, and others that the generators of `suite:ops` build from a shape or a size."""

from collections.abc import Sequence

from onnx_cases import dtypes
from onnx_cases.generate.large.node import LargeNode
from onnx_cases.generate.large.sweep import TYPES, sweeps
from onnx_cases.generate.operand import Value

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitCast BitwiseNot Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp Expm1
    Floor GeGLU Gelu HardSigmoid HardSwish Identity IsInf LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round
    Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt SwiGLU Swish Tan Tanh ThresholdedRelu
"""
_BINARY = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean
    Min Mod Mul Or PRelu Pow Sub Sum Where Xor
"""
ELEMENTWISE_OPS = (_UNARY + _BINARY).split()


@sweeps(_UNARY, rows=(1, 2, 3), columns=(1, 3, 17))
@sweeps(_BINARY, rows=(1, 2, 3), columns=(1, 3, 17))
@sweeps("ConstantOfShape EyeLike If Loop Pack Shape Size Unpack", rows=(1, 2, 3), columns=(1, 3, 17))
@sweeps("DequantizeLinear DynamicQuantizeLinear QuantizeLinear", rows=(2, 3), columns=(2, 3, 17))
def build_from_shape(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    return n.run_generator((rows, columns), other_shape=(rows, columns))


@sweeps(_BINARY, "broadcast", rows=(2, 3), columns=(2, 3, 17))
def build_broadcast(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    return n.run_generator((rows, columns), other_shape=n.pick((rows, 1), (rows, 1), (columns,), (columns,), ()))


def build_with_extremes(n: LargeNode) -> Sequence[Value]:
    """A vectorised loop may treat extreme values differently from the scalar loop of a small tensor."""
    n.g.has_extremes = True
    return build_from_shape(n, 2, 4099)


@sweeps("IsNaN", rows=(1, 2, 3), columns=(1, 3, 17))
def is_nan(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    array = n.draw_terms((rows, columns))
    array[array > 0] = float("nan")
    return n(n.make_input(array))


@sweeps("Cast CastLike", rows=(1, 2, 3), columns=(1, 3, 17))
def build_cast(n: LargeNode, rows: int, columns: int) -> Sequence[Value]:
    choices = [choice.dtype for choice in n.schema.type_choices["T2"] if dtypes.get_name(choice.dtype) in TYPES]
    to = n.pick_from([dtype for dtype in choices if dtype not in (n.dtype, dtypes.BOOL)])
    x = n.draw_input(shape=(rows, columns), low=0 if to.kind == "u" else -100, high=100)
    return n(x, to=to) if n.op_type == "Cast" else n(x, n.draw_tensor((), to))


@sweeps("BlackmanWindow HammingWindow HannWindow", types=["int64"], length=(1,))
@sweeps("Range", types=["float32", "int32", "int64"], length=(1,))
@sweeps("NonMaxSuppression", max_thresholds={"length": 1024}, length=(1,))
def build_from_size(n: LargeNode, length: int) -> Sequence[Value]:
    return n.run_generator(size=length)
