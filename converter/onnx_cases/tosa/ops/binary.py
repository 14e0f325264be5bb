"""Elementwise binary operators. A sum or quotient that overflows violates a REQUIRE."""

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType
from onnx_cases.lowering import nan
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.tosa.ops.arithmetic import UNSIGNED, floor_divide, is_zero, round_shift, to_scalar
from onnx_cases.tosa.ops.binding import lowering, map_to_onnx, propagates_nan

map_to_onnx("ADD POW SUB", INTDIV="Div", LOGICAL_AND="And", LOGICAL_OR="Or", LOGICAL_XOR="Xor")
map_to_onnx("BITWISE_AND BITWISE_OR BITWISE_XOR")


@lowering("MAXIMUM")
def maximum(g: Builder, a: Value, b: Value, *, nan_mode: str) -> Value:
    return nan.select_pairwise(g, "Max", a, b, propagate=propagates_nan(a, nan_mode))


@lowering("MINIMUM")
def minimum(g: Builder, a: Value, b: Value, *, nan_mode: str) -> Value:
    return nan.select_pairwise(g, "Min", a, b, propagate=propagates_nan(a, nan_mode))


@lowering("MUL")
def mul(g: Builder, a: Value, b: Value, shift: Value, *, out: DType) -> Value:
    h = g.helper
    may_overflow = a.dtype in (t.INT32, t.INT64) and (
        _get_max_magnitude(a) * _get_max_magnitude(b) > t.get_integer_range(out)[1]
    )
    if not may_overflow and (a.dtype != t.INT32 or is_zero(shift)):
        return g.mul(h.cast(a, out), h.cast(b, out))
    if a.dtype == t.INT64:
        # TOSA keeps the low 64 bits. There is no wider type, but an unsigned product wraps.
        return h.cast(g.mul(h.cast(a, t.UINT64), h.cast(b, t.UINT64)), out)
    # TOSA keeps the low 32 bits. ONNX guarantees that for Cast, but not for a Mul that overflows.
    product = g.mul(h.cast(a, t.INT64), h.cast(b, t.INT64))
    return h.cast(product if is_zero(shift) else round_shift(g, product, to_scalar(g, shift)), out)


def _get_max_magnitude(x: Value) -> int:
    """Return an upper bound on the absolute values of the integer tensor `x`."""
    minimum, maximum = t.get_integer_range(x.dtype) if x.data is None else (x.data.min(), x.data.max())
    return max(-int(minimum), int(maximum))


@lowering("LOGICAL_LEFT_SHIFT")
def logical_left_shift(g: Builder, x: Value, amount: Value, *, past_width: bool = False) -> Value:
    return _shift_bits(g, "LEFT", x, amount, past_width)


@lowering("LOGICAL_RIGHT_SHIFT")
def logical_right_shift(g: Builder, x: Value, amount: Value, *, past_width: bool = False) -> Value:
    return _shift_bits(g, "RIGHT", x, amount, past_width)


@lowering("ARITHMETIC_RIGHT_SHIFT")
def arithmetic_right_shift(g: Builder, x: Value, amount: Value, *, round: bool) -> Value:
    h = g.helper
    # A negative number is inverted before and after the shift, which extends its sign.
    sign = h.op("Neg", h.cast(h.op("Less", x, h.make_scalar(0, like=x)), x.dtype))
    result = g.op("BitwiseXor", _shift_bits(g, "RIGHT", g.op("BitwiseXor", x, sign), amount), sign)
    if not round:
        return result
    # The last bit to be shifted out, or 0 if there is none.
    one = g.make_scalar(1, like=x)
    round_bit = _shift_bits(g, "RIGHT", _shift_bits(g, "LEFT", x, one), amount)
    return g.add(result, g.op("BitwiseAnd", round_bit, one))


def _shift_bits(g: Builder, direction: str, x: Value, amount: Value, past_width: bool = False) -> Value:
    """Shift `x` logically. With `past_width`, an `amount` of the bit width or more yields 0."""
    h = g.helper
    if past_width:
        # ONNX does not define such a shift, so it becomes a shift of 0 by 0.
        in_range = h.cast(h.op("Less", amount, h.make_scalar(x.bit_width, like=x)), x.dtype)
        x, amount = h.mul(x, in_range), h.mul(amount, in_range)
    unsigned = UNSIGNED[x.dtype]
    result = g.op("BitShift", h.cast(x, unsigned), h.cast(amount, unsigned), direction=direction)
    return h.cast(result, x.dtype)


@lowering("TABLE")
def table(g: Builder, x: Value, entries: Value) -> Value:
    h = g.helper

    def look_up(index: Value) -> Value:
        return g.op("Gather", entries, index, result=(entries.dtype, x.shape))

    position = h.sub(h.cast(x, t.INT32), h.make_const(t.get_integer_range(x.dtype)[0], t.INT32))
    if x.dtype == t.INT8:
        return look_up(position)
    step = g.make_const(128, t.INT32)
    index, fraction = floor_divide(g, position, step)
    base = h.cast(look_up(index), t.INT32)
    next_entry = h.cast(look_up(g.add(index, g.make_const(1, t.INT32))), t.INT32)
    return g.add(g.mul(base, step), g.mul(g.sub(next_entry, base), fraction))
