"""Type conversion operators."""

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.casts import cast_saturating
from onnx_cases.lowering.widening import narrow_type
from onnx_cases.tosa.ops.arithmetic import UNSIGNED, apply_scale, apply_zero_point, saturate, to_scalar
from onnx_cases.tosa.ops.binding import lowering


@lowering("CAST")
def cast(g: Builder, x: Value, *, out: DType, input_unsigned: bool = False) -> Value:
    h = g.helper
    if input_unsigned:
        x = h.cast(x, UNSIGNED[x.dtype])
    if x.is_float and t.is_integer(out):
        # Round and TOSA both round ties to even, and the result is exact in the input type.
        rounded = h.cast(g.op("Round", h.cast(x, t.FLOAT32)), x.dtype)
        return cast_saturating(g, rounded, out)
    return narrow_type(g, x, out)


@lowering("RESCALE")
def rescale(
    g: Builder,
    x: Value,
    multiplier: Value,
    shift: Value,
    x_zp: Value,
    out_zp: Value,
    *,
    scale32: bool,
    rounding_mode: str,
    per_channel: bool,
    input_unsigned: bool = False,
    output_unsigned: bool = False,
    out: DType,
) -> Value:
    h = g.helper
    # SINGLE_ROUND's result is always within INEXACT_ROUND's bound.
    double_round = scale32 and rounding_mode == "DOUBLE_ROUND"
    if not per_channel:
        multiplier, shift = to_scalar(g, multiplier), to_scalar(g, shift)
    if input_unsigned:
        x, x_zp = h.cast(x, UNSIGNED[x.dtype]), h.cast(x_zp, UNSIGNED[x.dtype])
    # Unsigned results are stored in the bits of the signed type.
    dtype = UNSIGNED[out] if output_unsigned else out
    value = apply_zero_point(g, "Sub", h.cast(x, t.INT64), x_zp)
    value = apply_scale(g, value, multiplier, shift, double_round=double_round)
    return h.cast(saturate(g, apply_zero_point(g, "Add", value, h.cast(out_zp, dtype)), dtype), out)
