"""Elementwise unary operators."""

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.tosa.ops.arithmetic import apply_zero_point, is_zero, saturate
from onnx_cases.tosa.ops.binding import lowering, map_to_onnx

map_to_onnx("ABS BITWISE_NOT CEIL COS EXP FLOOR LOG RECIPROCAL SIN", LOGICAL_NOT="Not")


@lowering("CLZ")
def clz(g: Builder, x: Value) -> Value:
    """A binary search for the number of bits that `x` needs."""
    bits = x.bit_width
    min_by_length = g.make_const([(1 << length) // 2 for length in range(bits)], x.dtype)
    length = zero = g.make_const(0, x.dtype)
    for step in (step for step in (32, 16, 8, 4, 2, 1) if step < bits):
        candidate = g.helper.add(length, g.make_const(step, x.dtype))
        threshold = g.helper.op("Gather", min_by_length, candidate, result=(x.dtype, candidate.shape))
        length = g.where(g.op("Less", x, threshold), length, candidate)
    return g.where(g.op("Less", x, zero), zero, g.sub(g.make_const(bits, x.dtype), length))


@lowering("NEGATE")
def negate(g: Builder, x: Value, x_zp: Value, out_zp: Value) -> Value:
    h = g.helper
    if x.dtype not in (t.INT8, t.INT16):
        return g.op("Neg", x)
    widened = h.cast(x, t.INT32)
    if x.dtype == t.INT8 and not (is_zero(x_zp) and is_zero(out_zp)):
        negated = g.op("Neg", apply_zero_point(g, "Sub", widened, x_zp))
        return saturate(g, apply_zero_point(g, "Add", negated, out_zp), x.dtype)
    # In TOSA, negating the minimum value saturates. ONNX's Neg leaves that undefined.
    widened = h.op("Max", widened, h.make_const(-t.get_integer_range(x.dtype)[1], t.INT32))
    return g.op("Neg", h.cast(widened, x.dtype))


@lowering("RSQRT")
def rsqrt(g: Builder, x: Value) -> Value:
    return g.op("Reciprocal", g.op("Sqrt", x))
