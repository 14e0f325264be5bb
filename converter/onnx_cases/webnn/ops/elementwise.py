"""Element-wise unary, binary and logical operators, with cast, clamp and where."""

import math
from collections.abc import Collection

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType, Shape
from onnx_cases.lowering import nan
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.casts import cast_saturating
from onnx_cases.lowering.shapes import broadcast_shapes
from onnx_cases.lowering.widening import emit_op
from onnx_cases.webnn.graph import Size, parse_data_type
from onnx_cases.webnn.ops.binding import lowering
from onnx_cases.webnn.ops.rules import (
    ALL_TYPES,
    FLOAT_TYPES,
    SIGNED_TYPES,
    cast_number,
    require,
    require_operand,
    require_type,
    widen_4bit,
)


def register_unary(name: str, op_type: str, types: Collection[DType]) -> None:
    """Register the lowering of the unary operator `name`, on `types`, to ONNX's `op_type`."""

    @lowering(name, types)
    def lower(g: Builder, x: Value) -> Value:
        return emit_op(g, op_type, x)


def _register_binary(name: str, op_type: str) -> None:
    @lowering(name, ALL_TYPES)
    def lower(g: Builder, a: Value, b: Value) -> Value:
        return emit_op(g, op_type, a, b, data_count=2, shape=_broadcast_operands(a, b))


def _register_comparison(name: str, op_type: str) -> None:
    @lowering(name, ALL_TYPES)
    def lower(g: Builder, a: Value, b: Value) -> Value:
        return g.helper.cast(_compare_operands(g, op_type, a, b), t.UINT8)


def _register_logical(name: str, op_type: str) -> None:
    @lowering(name, [t.UINT8])
    def lower(g: Builder, a: Value, b: Value) -> Value:
        shape = _broadcast_operands(a, b)
        bool_operands = g.helper.cast(a, t.BOOL), g.helper.cast(b, t.BOOL)
        return g.helper.cast(g.op(op_type, *bool_operands, result=(t.BOOL, shape)), t.UINT8)


def _broadcast_operands(a: Value, b: Value) -> Shape:
    require_type(b, [a.dtype], "the second operand")
    return broadcast_shapes(a.shape, b.shape)


def _compare_operands(g: Builder, op_type: str, a: Value, b: Value) -> Value:
    return emit_op(g, op_type, a, b, data_count=2, shape=_broadcast_operands(a, b), dtype=t.BOOL)


for _name in "ceil cos erf exp floor log reciprocal sin sqrt tan".split():
    register_unary(_name, _name.capitalize(), FLOAT_TYPES)
register_unary("abs", "Abs", SIGNED_TYPES)
register_unary("neg", "Neg", SIGNED_TYPES)
register_unary("identity", "Identity", ALL_TYPES)
register_unary("roundEven", "Round", FLOAT_TYPES)

for _name in "add sub mul div max min".split():
    _register_binary(_name, _name.capitalize())

_register_comparison("equal", "Equal")
_register_comparison("greater", "Greater")
_register_comparison("greaterOrEqual", "GreaterOrEqual")
_register_comparison("lesser", "Less")
_register_comparison("lesserOrEqual", "LessOrEqual")

_register_logical("logicalAnd", "And")
_register_logical("logicalOr", "Or")
_register_logical("logicalXor", "Xor")


@lowering("sign", SIGNED_TYPES)
def sign(g: Builder, x: Value) -> Value:
    result = emit_op(g, "Sign", x)
    if not x.is_float:
        return result
    # WebNN gives 0 for NaN, which is neither positive nor negative. ONNX does not specify it.
    return g.helper.where(g.helper.op("IsNaN", x), g.make_scalar(0, like=x), result)


@lowering("pow", ALL_TYPES)
def power(g: Builder, a: Value, b: Value) -> Value:
    shape = _broadcast_operands(a, b)
    if a.dtype != t.UINT64:
        return emit_op(g, "Pow", a, b, data_count=2, shape=shape)
    # Pow has no unsigned base, and int64 represents neither every operand nor every result. It does
    # represent half the exponent and the result's square root: a^b = (a^(b / 2))^2 * a^(b % 2).
    h, two = g.helper, g.make_scalar(2, like=b)
    base = h.cast(a, t.INT64)
    root = h.cast(emit_op(g, "Pow", base, h.cast(h.div(b, two), t.INT64), shape=shape), t.UINT64)
    is_odd = h.cast(h.op("Mod", b, two), t.BOOL)
    odd_factor = h.cast(h.where(is_odd, base, h.make_scalar(1, like=base)), t.UINT64)
    return g.mul(g.mul(root, root), odd_factor)


@lowering("notEqual", ALL_TYPES)
def not_equal(g: Builder, a: Value, b: Value) -> Value:
    return g.helper.cast(g.op("Not", _compare_operands(g, "Equal", a, b)), t.UINT8)


@lowering("logicalNot", [t.UINT8])
def logical_not(g: Builder, a: Value) -> Value:
    return g.helper.cast(g.op("Not", g.helper.cast(a, t.BOOL)), t.UINT8)


@lowering("isNaN", FLOAT_TYPES)
def is_nan(g: Builder, a: Value) -> Value:
    return g.helper.cast(g.op("IsNaN", a), t.UINT8)


@lowering("isInfinite", FLOAT_TYPES)
def is_infinite(g: Builder, a: Value) -> Value:
    return g.helper.cast(g.op("IsInf", a), t.UINT8)


@lowering("cast", ALL_TYPES)
def cast(g: Builder, x: Value, type: str) -> Value:
    dtype = parse_data_type(type, "type")
    if x.is_float and t.get_bit_width(dtype) == 4:
        # WebNN truncates, and ONNX rounds when it casts to these types.
        return cast_saturating(g, x, dtype)
    return g.cast(x, dtype)


@lowering("clamp", ALL_TYPES)
def clamp(g: Builder, x: Value, *, min_value: int | float = -math.inf, max_value: int | float = math.inf) -> Value:
    low, high = cast_number(min_value, x.dtype), cast_number(max_value, x.dtype)
    require(not low > high, f"minValue {low} must not be greater than maxValue {high}")
    # A NaN bound has no effect. Both bounds are always given, because ONNX's defaults are the
    # largest finite numbers, which would change an infinity.
    low = -math.inf if math.isnan(low) else low
    high = math.inf if math.isnan(high) else high
    bounds = g.make_scalar(low, like=x), g.make_scalar(high, like=x)
    if x.is_float:
        # Upstream's tests expect NaN to stay NaN, which ONNX's Clip does not guarantee.
        return nan.clip(g, x, *bounds, propagate=True)
    return emit_op(g, "Clip", x, *bounds, data_count=3)


@lowering("where", ALL_TYPES, operand_index=1)
def where(g: Builder, condition: Value, true_value: Value, false_value: Value) -> Value:
    require_type(condition, [t.UINT8], "condition")
    broadcast_shapes(condition.shape, _broadcast_operands(true_value, false_value))
    branches = widen_4bit(g, true_value), widen_4bit(g, false_value)
    return g.helper.cast(g.where(g.helper.cast(condition, t.BOOL), *branches), true_value.dtype)


@lowering("constant", ALL_TYPES)
def constant(g: Builder, start: Value, step: Value, output_shape: list[Size], type: str = "float32") -> Value:
    """Early 2024's range. ONNX's Range rejects a step of 0, and its length depends on rounding."""
    require_operand(start, start.dtype, (), "start")
    require_operand(step, start.dtype, (), "step")
    g.limits.check_tensor(output_shape, 8, "outputShape")
    # A narrower type would round the products, and could not represent every integer above 2^24.
    wide_dtype = t.FLOAT64 if start.is_float else t.UINT64 if start.dtype == t.UINT64 else t.INT64
    indices = g.make_const(np.arange(math.prod(output_shape), dtype=wide_dtype).reshape(output_shape))
    start = g.helper.cast(start, wide_dtype)
    step = g.helper.cast(step, wide_dtype)
    return cast(g.helper, g.add(start, g.mul(indices, step)), type)
