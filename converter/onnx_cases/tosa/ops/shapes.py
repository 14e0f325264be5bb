"""Shape operators. The model computes them on int64 vectors, so that the runtime is tested."""

from onnx_cases import dtypes as t
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.widening import emit_op
from onnx_cases.tosa.ops.binding import get_dims, lowering, map_to_onnx

# The operands of a division are not negative, so rounding toward zero is rounding down.
map_to_onnx("", ADD_SHAPE="Add", SUB_SHAPE="Sub", MUL_SHAPE="Mul", DIV_FLOOR_SHAPE="Div")
map_to_onnx("", MAX_SHAPE="Max", MIN_SHAPE="Min", MOD_SHAPE="Mod")

_POWERS = [1 << exponent for exponent in range(63)]


@lowering("ASSERT_EQUAL_SHAPE")
def assert_equal_shape(g: Builder, a: Value, b: Value, *, allow_broadcast: bool) -> list[Value]:
    """The rules have validated the assertion, so it needs no node."""
    return []


@lowering("CONCAT_SHAPE")
def concat_shape(g: Builder, *parts: Value) -> Value:
    return g.concat(parts, 0)


@lowering("DIM")
def dim(g: Builder, x: Value, *, axis: int) -> Value:
    return g.slice(emit_op(g, "Shape", x, dtype=t.INT64, shape=[x.rank]), 0, axis, axis + 1)


@lowering("DIV_CEIL_SHAPE")
def div_ceil_shape(g: Builder, a: Value, b: Value) -> Value:
    return g.add(g.div(a, b), g.op("Sign", g.op("Mod", a, b)))


@lowering("EXP2_SHAPE")
def exp2_shape(g: Builder, x: Value) -> Value:
    h = g.helper
    power = g.op("BitShift", g.make_const(1, t.UINT64), h.cast(x, t.UINT64), direction="LEFT")
    return h.cast(power, t.INT64)


@lowering("LOG2_CEIL_SHAPE")
def log2_ceil_shape(g: Builder, x: Value) -> Value:
    return _count_powers(g, x, "Greater", _POWERS)


@lowering("LOG2_FLOOR_SHAPE")
def log2_floor_shape(g: Builder, x: Value) -> Value:
    return _count_powers(g, x, "GreaterOrEqual", _POWERS[1:])


def _count_powers(g: Builder, x: Value, comparison: str, powers: list[int]) -> Value:
    """For each element of `x`, count the `powers` for which `comparison` is true."""
    h = g.helper
    matches = h.cast(g.op(comparison, h.reshape(x, (x.size, 1)), g.make_ints(powers)), t.INT64)
    return g.op("ReduceSum", matches, g.make_ints([1]), keepdims=0, result=(t.INT64, x.shape))


@lowering("SLICE_SHAPE")
def slice_shape(g: Builder, x: Value, start: Value, size: Value) -> Value:
    (first,), (count,) = get_dims(start), get_dims(size)
    return g.slice(x, 0, first, first + count)
