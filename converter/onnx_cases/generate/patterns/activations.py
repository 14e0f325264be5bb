"""Activations as exporters decompose them, which an optimiser fuses into one node."""

import math

from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import Pattern, pattern


def _build_half_product(p: Pattern, x: Value, gate: Value) -> Value:
    """Return x * gate / 2, in one of the orders that exporters use."""
    order, x = p.draw_int(0, 2), p.again(x)
    if order == 0:
        return p("Mul", p("Mul", x, 0.5), gate)
    return p("Mul", p("Mul", x, gate), 0.5) if order == 1 else p("Mul", x, p("Mul", gate, 0.5))


def _draw_biased_input(p: Pattern) -> Value:
    x = p.input(1)
    return p("Add", x, p.draw_axis_weights(x, -1)) if p.draw_bool(0.3) else x


@pattern("gelu", 600)
def build_gelu(p: Pattern) -> Value:
    x = _draw_biased_input(p)
    if p.g.opset >= 20 and p.draw_bool(0.25):
        return p.draw_output("Gelu", x)
    scaled = p("Div", x, math.sqrt(2)) if p.draw_bool(0.8) else p("Mul", x, math.sqrt(0.5))
    return _build_half_product(p, x, p("Add", p("Erf", scaled), 1))


@pattern("gelu by tanh", 450)
def build_tanh_gelu(p: Pattern) -> Value:
    x, factor = _draw_biased_input(p), math.sqrt(2 / math.pi)
    if p.draw_bool():
        cube = p("Pow", p.again(x), 3) if p.draw_bool(0.7) else p("Mul", p("Mul", x, x), p.again(x))
        tanh_input = p("Mul", p("Add", p.again(x), p("Mul", cube, 0.044715)), factor)
    else:
        polynomial = p("Add", p("Mul", p("Mul", x, 0.044715), p.again(x)), 1)
        tanh_input = p("Mul", p("Mul", p.again(x), factor), polynomial)
    return _build_half_product(p, x, p("Add", p("Tanh", tanh_input), 1))


@pattern("swish", 400)
def build_swish(p: Pattern) -> Value:
    x = p.input()
    scaled = p("Mul", x, p.pick(1.702, 1, -1, 0.5)) if p.draw_bool() else x
    if p.draw_bool(0.25):
        return p("Div", p.again(x), p("Add", p("Exp", p("Neg", scaled)), 1))
    return p("Mul", p.again(x), p("Sigmoid", scaled))


@pattern("hard swish", 400)
def build_hard_swish(p: Pattern) -> Value:
    x = p.input()
    if p.draw_bool(0.25):
        gate = p("HardSigmoid", x, alpha=p.mutate(1 / 6, None, 0.17), beta=p.mutate(0.5, 0.6))
        return p("Mul", p.again(x), gate)
    shifted, variant = p("Add", x, 3), p.draw_int(0, 2)
    if variant == 0:
        gate = p("Clip", shifted, min=p.mutate(0, None, -1), max=p.mutate(6, None, 5, 6.05))
    else:
        gate = p("Min", p("Relu", shifted) if variant == 1 else p("Max", shifted, 0), 6)
    mul_position = p.draw_int(0, 2)
    y = p("Mul", p.again(x), gate) if mul_position == 0 else gate
    y = p("Div", y, 6) if p.draw_bool() else p("Mul", y, 1 / 6)
    return p("Mul", p.again(x), y) if mul_position == 1 else y


@pattern("softplus and mish", 200)
def build_mish(p: Pattern) -> Value:
    x = p.input()
    softplus = p("Log", p("Add", p("Exp", x), 1)) if p.draw_bool(0.7) else p("Softplus", x)
    return p("Mul", p.again(x), p("Tanh", softplus)) if p.draw_bool(0.7) else softplus


@pattern("leaky relu", 400)
def build_leaky_relu(p: Pattern) -> Value:
    x, variant = p.input(), p.draw_int(0, 4)
    slope = p.pick_operand(0.1, 0.01, 0.2, 1.5, -0.5, p.draw_axis_weights(x, 1))
    if variant < 2:
        return p("Max", p.again(x), p("Mul", x, slope))
    if variant == 2:
        return p.g.add_op("Where", p("Greater", x, 0), p.again(x), p("Mul", p.again(x), slope))
    if variant == 3:
        return p("Sub", p("Relu", x), p("Mul", p("Relu", p("Neg", p.again(x))), slope))
    negative = p("Mul", p("Sub", x, p("Abs", p.again(x))), slope)
    return p("Add", p("Relu", p.again(x)), p("Mul", negative, 0.5))


@pattern("softmax", 450)
def build_softmax(p: Pattern) -> Value:
    x = p.input(1)
    axis = p.pick(-1, p.draw_int(-x.rank, x.rank - 1))

    def reduce_axis(op_type: str, y: Value) -> Value:
        axes = p.mutate([axis], [0], [-1], list(range(x.rank)))
        return p(op_type, y, axes=axes, keepdims=p.mutate(1, 0))

    if p.draw_bool(0.3):
        masked = p("Add", x, p.input(shape=p.draw_broadcastable(x.shape)))
        probabilities = p("Softmax", masked, axis=axis)
        return p("Log", probabilities) if p.draw_bool(0.3) else probabilities
    shifted = p("Sub", x, reduce_axis("ReduceMax", p.again(x))) if p.draw_bool(0.7) else x
    exponentials = p("Exp", shifted)
    total = reduce_axis("ReduceSum", exponentials)
    return p("Div", exponentials, total) if p.draw_bool(0.8) else p("Sub", shifted, p("Log", total))
