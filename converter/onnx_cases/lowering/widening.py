"""Compute in a wider type than the test's, if ONNX lacks that type or to avoid rounding twice."""

from collections.abc import Sequence
from typing import Any

from onnx_cases import dtypes as t
from onnx_cases.dtypes import Array, DType
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import replace_axis

# Types that represent every value of the key exactly, the most widely supported first.
WIDER_TYPES: dict[DType, tuple[DType, ...]] = {
    t.BOOL: (t.INT32, t.FLOAT32),
    **dict.fromkeys((t.INT4, t.UINT4, t.INT8, t.UINT8, t.INT16, t.UINT16), (t.INT32, t.FLOAT32, t.INT64)),
    **dict.fromkeys((t.INT32, t.UINT32), (t.INT64, t.FLOAT64)),
    **dict.fromkeys((t.FLOAT8E4M3, t.FLOAT8E5M2, t.BFLOAT16, t.FLOAT16), (t.FLOAT32,)),
    **dict.fromkeys((t.FLOAT4E2M1, t.FLOAT6E2M3, t.FLOAT6E3M2, t.FLOAT8E8M0), (t.FLOAT32,)),
}


def widen_for_product(g: Builder, x: Value) -> Value:
    """Cast the float `x` to the next wider type, in which the product of two values is exact."""
    return g.helper.cast(x, t.FLOAT64 if x.dtype == t.FLOAT32 else t.FLOAT32)


def narrow_type(g: Builder, x: Value, dtype: DType) -> Value:
    """Cast `x` back to the narrower `dtype`, disabling fp8's default saturation of infinities."""
    is_fp8 = t.is_float(dtype) and t.get_bit_width(dtype) == 8
    return g.cast(x, dtype, saturate=0 if is_fp8 else None)


def emit_op(
    g: Builder,
    op_type: str,
    x: Value,
    *other_inputs: Value | None,
    shape: Sequence[int] | None = None,
    dtype: DType | None = None,
    data_count: int = 1,
    **attributes: Any,
) -> Value:
    """Add `op_type` in the type of `x`, or in a wider type if ONNX does not define it for that.

    The result has the shape and type of `x`, unless `shape` or `dtype` is given. Only the first
    `data_count` inputs are widened. The others, such as indices and axes, keep their type.
    """
    types = [value.dtype if value else None for value in other_inputs]
    if g.supports_types(op_type, x.dtype, *types):
        result = (x.dtype if dtype is None else dtype, x.shape if shape is None else tuple(shape))
        return g.op(op_type, x, *other_inputs, result=result, **attributes)
    candidates = (
        c
        for c in WIDER_TYPES.get(x.dtype, ())
        if g.supports_types(op_type, *[c] * data_count, *types[data_count - 1 :])
    )
    wide_dtype = next(candidates, x.dtype)
    operands = [value and g.helper.cast(value, wide_dtype) for value in (x, *other_inputs[: data_count - 1])]
    wide_result = None if shape is None else (wide_dtype if dtype is None else dtype, tuple(shape))
    y = g.op(op_type, *operands, *other_inputs[data_count - 1 :], result=wide_result, **attributes)
    is_index = op_type in ("ArgMax", "ArgMin")
    return narrow_type(g.helper, y, x.dtype) if y.dtype == wide_dtype and not is_index else y


def gather_static(g: Builder, x: Value, axis: int, indices: Array) -> Value:
    """Gather the constant `indices` along `axis` of `x`, like `numpy.take`."""
    shape = replace_axis(x.shape, axis, *indices.shape)
    return emit_op(g, "Gather", x, g.make_const(indices, t.INT32), shape=shape, axis=axis)
