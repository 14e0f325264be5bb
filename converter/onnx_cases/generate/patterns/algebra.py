"""Arithmetic and logic that an optimiser simplifies."""

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import NUMERIC_TYPES, Pattern, pattern

# The type categories are about equally likely, since casts between categories are the most lossy.
_CAST_TYPES = (
    *[FLOAT32] * 4, FLOAT16, FLOAT16, FLOAT64, dtypes.BFLOAT16, *[BOOL] * 5,
    INT32, INT32, INT64, INT64, *map(np.dtype, ["int8", "uint8", "int16", "uint16", "uint32"]),
    np.dtype("uint64"),
)  # fmt: skip
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


@pattern("neutral operand", 900, NUMERIC_TYPES)
def build_neutral_operand(p: Pattern) -> Value:
    op_type, number = p.pick(
        ("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Mul", 0), ("Mul", -1), ("Div", -1),
        ("Pow", 1), ("Pow", 0), ("Pow", 2), ("Pow", 3), ("Pow", 0.5), ("Pow", -1),
        ("Mul", 4), ("Div", 2), ("Div", 8), ("Div", 3), ("Max", 0), ("Min", 0),
    )  # fmt: skip
    x = p.input(shape=p.pick(None, None, None, (), (1,)))
    y = p(op_type, x, number) if p.draw_bool(0.8) else p(op_type, number, x)
    return p(p.pick("Add", "Mul"), y, p.input(shape=p.draw_broadcast_source(y.shape))) if p.draw_bool() else y


@pattern("product with a reciprocal", 350, NUMERIC_TYPES)
def build_reciprocal_product(p: Pattern) -> Value:
    x = p.input(low=p.pick(1, None))
    denominator = p.pick(x, x, p("Sqrt", x) if p.g.accepts_inputs("Sqrt", x) else x)
    variant = p.draw_int(0, 3) if dtypes.is_float(p.dtype) else 0
    if variant < 2:
        inverse = p("Div", 1, denominator)
    else:
        inverse = p("Pow", denominator, -1) if variant == 2 else p("Reciprocal", denominator)
    return p("Mul", inverse, p.input(shape=p.draw_broadcastable(x.shape)))


@pattern("chain of constants", 700, NUMERIC_TYPES)
def build_constant_chain(p: Pattern) -> Value:
    y = p.input()
    for _ in range(p.pick(2, 2, 3, 4)):
        number = p.pick(2, 3, -2, 0.5, 10, 1, -1)
        operand = p.pick_operand(number, p.draw_axis_weights(y, 1), p.draw_weights(p.draw_broadcastable(y.shape)))
        y = p(p.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", "Pow"), y, operand)
    return y


@pattern("function and its inverse", 400, NUMERIC_TYPES)
def build_inverse_pair(p: Pattern) -> Value:
    def apply_unary(op_type: str, x: Value) -> Value:
        return p("Pow", x, 2) if op_type == "Pow" else p(op_type, x)

    first, second = p.pick(
        ("Neg", "Neg"), ("Abs", "Neg"), ("Abs", "Abs"), ("Relu", "Relu"), ("Abs", "Relu"),
        ("Neg", "Relu"), ("Exp", "Log"), ("Sqrt", "Pow"), ("Pow", "Pow"), ("Floor", "Ceil"),
        ("Reciprocal", "Reciprocal"), ("Sqrt", "Reciprocal"), ("Sign", "Abs"), ("Round", "Floor"),
    )[:: p.pick(1, -1)]  # fmt: skip
    return apply_unary(second, apply_unary(first, p.input()))


@pattern("operand that cancels", 350, NUMERIC_TYPES)
def build_canceling_operand(p: Pattern) -> Value:
    x = p.input()
    y = p.pick(p.input(shape=p.draw_broadcastable(x.shape)), p.draw_weights(p.draw_broadcast_source(x.shape)))
    if p.draw_bool(0.25):
        return p(p.pick("Sub", "Div", "Max", "Mul", "Add", *_COMPARISONS), x, p.again(x))
    if p.draw_bool(0.25):
        return p(p.pick("Add", "Sub"), x, p.pick(p("Mul", y, -1), p("Sub", 0, y)))
    first, second = p.pick(("Add", "Sub"), ("Mul", "Div"), ("Div", "Mul"))
    return p(second, p(first, x, y), p.again(y))


def add_clamp(p: Pattern, x: Value) -> Value:
    """Apply Relu, Clip, Max or Min to `x`."""
    low, high = sorted(p.pick(-4, -1, 0, 0, 0.5, 1, 2, 6) for _ in range(2))
    if p.draw_bool(0.4):
        low, high = (abs(bound) if x.dtype.kind == "u" else bound for bound in (low, high))
        return p("Clip", x, min=p.draw_optional(low, 0.8), max=p.draw_optional(high, 0.8))
    return p("Relu", x) if p.draw_bool() else p("Max", x, low) if p.draw_bool() else p("Min", x, high)


@pattern("chain of clamps", 900, NUMERIC_TYPES)
def build_clamp_chain(p: Pattern) -> Value:
    y = add_clamp(p, add_clamp(p, p.input()))
    return add_clamp(p, y) if p.draw_bool(0.2) else y


@pattern("negated condition", 450, NUMERIC_TYPES)
def build_negated_condition(p: Pattern) -> list[Value]:
    x = p.input()
    condition = p(p.pick_from(_COMPARISONS), x, p.pick_operand(0, 1, p.input(shape=p.draw_broadcast_source(x.shape))))
    condition = p.pick(condition, condition, p.input(shape=x.shape, dtype=BOOL))
    for _ in range(p.pick(1, 1, 1, 2)):
        condition = p("Not", condition)
    if p.draw_bool(0.2):
        constant = p.g.make_value(np.full(p.draw_broadcast_source(x.shape), p.draw_bool()))
        return [p(p.pick("And", "Or", "Xor"), condition, constant)]
    shapes = (p.draw_broadcastable(x.shape) for _ in range(p.pick(1, 1, 2)))
    return [p.g.add_op("Where", condition, x, p.draw_weights(shape)) for shape in shapes]


@pattern("constant condition", 200, NUMERIC_TYPES)
def build_constant_condition(p: Pattern) -> Value:
    x = p.input()
    mask = np.full(p.draw_broadcastable(x.shape), p.draw_bool())
    mask.reshape(-1)[-1:] ^= p.should_mutate(2)
    branches = p.permute([x, p.input(shape=p.draw_broadcast_source(x.shape))])
    return p.g.add_op("Where", p.g.make_value(mask), *branches)


@pattern("chain of casts", 2500, _CAST_TYPES)
def build_cast_chain(p: Pattern) -> Value:
    y = x = p.input(0 if p.should_mutate() else 1, 3, low=p.draw_optional(0))
    for _ in range(p.pick(1, 1, 1, 2)):
        y = p("Cast", y, to=p.pick_from(_CAST_TYPES))
    if p.draw_bool(0.2):
        y = p.draw_output(p.pick("Transpose", "Reshape", "Abs", "Add", "Less", "Gather", "Concat"), y)
    return p("Cast", y, to=p.pick(x.dtype, p.pick_from(_CAST_TYPES), p.pick_from(_CAST_TYPES)))


@pattern("expanded operand", 350, NUMERIC_TYPES)
def build_expanded_operand(p: Pattern) -> Value:
    y = p.draw_output(p.pick("Expand", "Expand", "Tile"))
    other = p.input(shape=p.mutate(y.shape, p.draw_broadcast_source(y.shape)))
    return p(p.pick("Add", "Mul", "Sub", "Max", "Less"), y, other)


@pattern("value passed through", 250, NUMERIC_TYPES)
def build_noop_chain(p: Pattern) -> list[Value]:
    """Eliminating these no-op nodes must keep their graph outputs distinct."""
    x = p.input()
    values = [p.pick(x, x, p("Add", x, 1), p.draw_weights(x.shape))]
    for _ in range(p.draw_int(2, 4)):
        op_type = p.pick("Identity", "Identity", "Dropout", "Cast", "Sum", "Max")
        attributes = {"to": p.dtype} if op_type == "Cast" else {}
        values.append(p(op_type, p.pick_from(values), **attributes))
    return [*p.draw_subset(values[1:]), p("Mul", values[-1], x)]
