"""Activation functions. WebNN casts each of their coefficients to the input's type."""

from typing import Literal

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import broadcast_shapes
from onnx_cases.lowering.widening import emit_op, widen_for_product
from onnx_cases.webnn.graph import Double, Index
from onnx_cases.webnn.ops.binding import LOWERINGS, lowering
from onnx_cases.webnn.ops.elementwise import register_unary
from onnx_cases.webnn.ops.rules import FLOAT_TYPES, SIGNED_TYPES, cast_number, require, require_axis, require_type

type Activation = Literal[
    "clamp", "elu", "gelu", "hardSigmoid", "hardSwish", "leakyRelu", "linear", "relu", "sigmoid",
    "softplus", "softsign", "tanh",
]  # fmt: skip


def apply_activation(g: Builder, x: Value, name: str | None) -> Value:
    """Apply the activation `name` to `x` with its default options. None is the identity."""
    return LOWERINGS[name].lower_call(g, {"x": x})[0] if name else x


register_unary("gelu", "Gelu", FLOAT_TYPES)
register_unary("hardSwish", "HardSwish", FLOAT_TYPES)
register_unary("relu", "Relu", SIGNED_TYPES)
register_unary("sigmoid", "Sigmoid", FLOAT_TYPES)
register_unary("softsign", "Softsign", FLOAT_TYPES)
register_unary("tanh", "Tanh", FLOAT_TYPES)


@lowering("elu", FLOAT_TYPES)
def elu(g: Builder, x: Value, *, alpha: Double = 1) -> Value:
    return g.op("Elu", x, alpha=cast_number(alpha, x.dtype))


@lowering("hardSigmoid", FLOAT_TYPES)
def hard_sigmoid(g: Builder, x: Value, *, alpha: Double = 0.2, beta: Double = 0.5) -> Value:
    alpha, beta = cast_number(alpha, x.dtype), cast_number(beta, x.dtype)
    return g.op("HardSigmoid", x, alpha=alpha, beta=beta)


@lowering("leakyRelu", FLOAT_TYPES)
def leaky_relu(g: Builder, x: Value, *, alpha: Double = 0.01) -> Value:
    return g.op("LeakyRelu", x, alpha=cast_number(alpha, x.dtype))


@lowering("linear", FLOAT_TYPES)
def linear(g: Builder, x: Value, *, alpha: Double = 1, beta: Double = 0) -> Value:
    alpha, beta = cast_number(alpha, x.dtype), cast_number(beta, x.dtype)
    # If beta nearly cancels the product, the product's rounding error or overflow would dominate.
    rounds_once = alpha in (-1, 0, 1) or beta == 0
    widened = x if rounds_once else widen_for_product(g, x)
    y = g.add(g.mul(widened, g.make_scalar(alpha, like=widened)), g.make_scalar(beta, like=widened))
    return g.helper.cast(y, x.dtype)


@lowering("prelu", SIGNED_TYPES)
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    require_type(slope, [x.dtype], "slope")
    # ONNX broadcasts only the slope.
    return emit_op(g, "PRelu", g.helper.expand(x, broadcast_shapes(x.shape, slope.shape)), slope, data_count=2)


@lowering("softmax", FLOAT_TYPES)
def softmax(g: Builder, x: Value, axis: Index | None = None) -> Value:
    require(axis is not None or x.rank == 2, "an axis is required unless the input's rank is 2")
    axis = 1 if axis is None else axis
    require_axis(axis, x)
    return emit_op(g, "Softmax", x, axis=axis)


@lowering("softplus", FLOAT_TYPES)
def softplus(g: Builder, x: Value, *, steepness: Double = 1) -> Value:
    if steepness == 1:
        return g.op("Softplus", x)
    # In float16 the product can overflow, and Softplus underflow, where the result does neither.
    widened = g.helper.cast(x, t.FLOAT32)
    factor = g.make_scalar(cast_number(steepness, x.dtype), like=widened)
    return g.helper.cast(g.div(g.op("Softplus", g.mul(widened, factor)), factor), x.dtype)
