"""The specification's integer helpers, exact for every value that its REQUIREs allow."""

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.casts import clamp

UNSIGNED = {t.INT8: t.UINT8, t.INT16: t.UINT16, t.INT32: t.UINT32, t.INT64: t.UINT64}

# Indexed by the shift. 2**63 does not fit int64; 2**63 - 1 divides a product of int32 the same way.
_DIVISORS = np.array([*(1 << shift for shift in range(63)), 2**63 - 1], t.INT64)
_HALVES = np.array([(1 << shift) // 2 for shift in range(64)], t.INT64)


def is_zero(x: Value) -> bool:
    """Return whether `x` is a constant whose elements are all zero."""
    return x.data is not None and not x.data.any()


def to_scalar(g: Builder, x: Value, dtype: DType | None = None) -> Value:
    """Reshape the one-element operand `x` to rank 0, and cast it to `dtype` if specified."""
    return g.helper.reshape(g.helper.cast(x, x.dtype if dtype is None else dtype), ())


def apply_zero_point(g: Builder, op_type: str, x: Value, zero_point: Value) -> Value:
    """Apply `op_type`, Add or Sub, to `x` and `zero_point`, unless that is a constant 0."""
    return x if is_zero(zero_point) else g.op(op_type, x, to_scalar(g, zero_point, x.dtype))


def saturate(g: Builder, x: Value, dtype: DType) -> Value:
    """Cast int32 `x` with saturation to `dtype`, an integer type of at most 32 bits."""
    if t.get_bit_width(dtype) < 32:
        x = clamp(g, x, *t.get_integer_range(dtype))
    return g.helper.cast(x, dtype)


def floor_divide(g: Builder, x: Value, divisor: Value) -> tuple[Value, Value]:
    """Return `divmod(x, divisor)`. ONNX's Div alone would round toward zero."""
    remainder = g.op("Mod", x, divisor)
    return g.div(g.sub(x, remainder), divisor), remainder


def round_shift(g: Builder, x: Value, shift: Value) -> Value:
    """Compute `(x + (1 << shift) / 2) >> shift` in int64."""
    h = g.helper
    index = clamp(g, h.cast(shift, t.INT32), 0, 63)
    half, divisor = (
        h.op("Gather", h.make_const(table), index, result=(t.INT64, index.shape)) for table in (_HALVES, _DIVISORS)
    )
    return floor_divide(g, g.add(x, half), divisor)[0]


def apply_scale(g: Builder, x: Value, multiplier: Value, shift: Value, *, double_round: bool = False) -> Value:
    """Compute the specification's apply_scale_32 or apply_scale_16 of `x`, as int32."""
    h = g.helper
    x = h.cast(x, t.INT64)
    product = g.mul(x, h.cast(multiplier, t.INT64))
    if double_round:
        is_large_shift = h.op("Greater", h.cast(shift, t.INT32), h.make_const(31, t.INT32))
        adjustment = h.mul(h.cast(is_large_shift, t.INT64), h.make_const(1 << 30, t.INT64))
        is_negative = g.op("Less", x, h.make_const(0, t.INT64))
        product = g.add(product, g.where(is_negative, h.op("Neg", adjustment), adjustment))
    return h.cast(round_shift(g, product, shift), t.INT32)
