"""Elementwise operators."""

from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value

_DOMAINS: dict[str, tuple[float, float | None]] = {
    "Acos": (-1, 1), "Asin": (-1, 1), "Atanh": (-1, 1), "Acosh": (1, None),
    "Log": (0, None), "Log1p": (-1, None), "Sqrt": (0, None),
}  # fmt: skip
_FACTORS = (None, 0.0, 1.0, -1.0, 0.5, 0.01, 0.2, 2.0, -0.25, 3.5)


@generates(
    "Abs", "BitwiseNot", "Ceil", "Floor", "IsNaN", "Neg", "Not", "Reciprocal", "Relu", "Round",
    "Sign", cases=30,
)  # fmt: skip
@generates(
    *_DOMAINS, "Asinh", "Atan", "Cos", "Cosh", "Erf", "Exp", "Expm1", "HardSwish", "Mish",
    "Sigmoid", "Sin", "Sinh", "Softplus", "Softsign", "Tan", "Tanh",
    cases=50,
)  # fmt: skip
def generate_unary(n: Node) -> Sequence[Value]:
    low, high = _DOMAINS.get(n.op_type, (None, None)) if n.draw_bool(0.85) else (None, None)
    return n(n.draw_input(low=low, high=high))


@generates("Elu", "LeakyRelu", "Swish", "ThresholdedRelu", cases=70)
def generate_alpha_activation(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), alpha=n.pick_from(_FACTORS))


@generates("Celu", cases=70)
def celu(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), alpha=n.pick(None, 1.0, 0.5, 2.0, 0.01, -1.0))


@generates("Selu", cases=70)
def selu(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), alpha=n.pick_from(_FACTORS), gamma=n.pick_from(_FACTORS))


@generates("HardSigmoid", cases=70)
def hard_sigmoid(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), alpha=n.pick(1 / 6, *_FACTORS), beta=n.pick(None, 0.5, *_FACTORS))


@generates("Shrink", cases=40)
def shrink(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), lambd=n.pick(None, 0.0, 0.5, 1.5, 2.0), bias=n.pick_from(_FACTORS))


@generates("Gelu", cases=80)
def gelu(n: Node) -> Sequence[Value]:
    return n(n.draw_input(), approximate=n.pick(None, "none", "tanh"))


@generates("IsInf", cases=30)
def is_inf(n: Node) -> Sequence[Value]:
    x = n.draw_input(distribution=n.pick("special", "special", "wide"))
    return n(x, detect_negative=n.draw_flag(), detect_positive=n.draw_flag())


def _draw_pair(n: Node) -> list[Value]:
    """Draw two broadcastable operands in random order. They may be the same value."""
    x = n.draw_input()
    pair = [x, x if n.draw_bool(0.04) else n.draw_tensor(n.draw_broadcastable(x.shape))]
    return pair[:: n.pick(1, 1, -1)]


@generates("Add", "Mul", "Sub", cases=100)
@generates("And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Or", "Xor", cases=25)
@generates("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", cases=50)
def generate_binary(n: Node) -> Sequence[Value]:
    return n(*_draw_pair(n))


def _draw_divisor(n: Node, x: Value) -> Value:
    y = n.draw_tensor(n.draw_broadcastable(x.shape))
    if n.is_float:
        return y
    assert y.data is not None
    return n.g.make_value(np.where(y.data == 0, 3, y.data), n.dtype, 0.5)


@generates("Div", cases=100)
def div(n: Node) -> Sequence[Value]:
    if n.is_float:
        return generate_binary(n)
    return n(x := n.draw_input(), _draw_divisor(n, x))


@generates("Mod", cases=90)
def mod(n: Node) -> Sequence[Value]:
    """Until version 28, floats need `fmod`."""
    return n(x := n.draw_input(), _draw_divisor(n, x), fmod=1 if n.is_float and n.version < 28 else n.draw_flag())


@generates("Pow", cases=200)
def power(n: Node) -> Sequence[Value]:
    dtype = n.resolve_type("T1") if "T1" in n.schema.type_choices else n.dtype
    x = n.draw_input(low=n.draw_optional(0))
    if n.draw_bool(0.45):
        # Runtimes have a fast path for each of these exponents.
        exponents = (2, 2, 3, 1, 0, 4, 0.5, 0.5, -1, -2, -0.5, 1.5)
        integer_exponents = exponents[:6] if dtype.kind == "u" else [e for e in exponents if e % 1 == 0]
        exponent = n.pick_from(exponents if dtypes.is_float(dtype) else integer_exponents)
        return n(x, n.make_control(np.full(n.draw_broadcast_source(x.shape), exponent), dtype))
    low, high = n.pick((-4, 4), (0, 9), (0, 40), (None, None))
    return n(x, n.draw_tensor(n.draw_broadcastable(x.shape), dtype, low, high))


@generates("BitShift", cases=40)
def bit_shift(n: Node) -> Sequence[Value]:
    x, bits = n.draw_input(), dtypes.get_bit_width(n.dtype)
    low, high = n.pick((0, bits - 1), (0, bits - 1), (-2, bits + 2))
    shift = n.draw_tensor(n.draw_broadcastable(x.shape), low=low, high=high, distribution="wide")
    return n(x, shift, direction=n.pick("LEFT", "RIGHT"))


@generates("PRelu", cases=100)
def prelu(n: Node) -> Sequence[Value]:
    x = n.draw_input()
    per_channel = x.rank > 2 and n.draw_bool(0.3)
    shape = (x.shape[1], *[1] * (x.rank - 2)) if per_channel else n.draw_broadcast_source(x.shape)
    return n(x, n.draw_tensor(shape))


@generates("Max", "Min", cases=70)
@generates("Mean", "Sum", cases=50)
def generate_variadic(n: Node) -> Sequence[Value]:
    """These operators support broadcasting from version 8."""
    operands = [n.draw_input()]
    for _ in range(n.pick(0, 1, 1, 1, 2, 2, 4)):
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        operands.append(n.draw_tensor(n.draw_broadcastable(shape) if n.version >= 8 else shape))
    return n(*n.permute(operands))


@generates("Clip", cases=130)
def clip(n: Node) -> Sequence[Value]:
    x, bounds = n.draw_input(), n.draw_tensor([2]).data
    assert bounds is not None
    if n.draw_bool(0.2):
        bounds = np.array(n.pick([0, 6], [0, 1], [1, 1]), n.dtype)
    # The result for min > max is specified only from version 13.
    bounds = bounds if n.version >= 13 and n.draw_bool(0.15) else np.sort(bounds)
    low, high = (n.draw_optional(bound, 0.8) for bound in (bounds if n.version >= 11 else bounds.tolist()))
    return n(x, min=low, max=high)


@generates("Where", cases=60)
def where(n: Node) -> Sequence[Value]:
    a, b = _draw_pair(n)
    shape = n.draw_broadcastable(np.broadcast_shapes(a.shape, b.shape))
    return n(n.draw_tensor(shape, dtypes.BOOL), a, b)
