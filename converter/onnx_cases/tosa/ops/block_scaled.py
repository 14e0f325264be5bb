"""Operators that consume or produce block values and block scales as two tensors.

Values of type int8 are MXINT8. The rules have validated `block_size`.
"""

import math

import ml_dtypes

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType, Shape
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.widening import narrow_type
from onnx_cases.tosa.graph import BLOCK_SIZE, MXINT8_ONE
from onnx_cases.tosa.ops.binding import get_dims, lowering
from onnx_cases.tosa.ops.convolution import conv
from onnx_cases.tosa.ops.data_layout import reshape
from onnx_cases.tosa.ops.reduction import reduce_max
from onnx_cases.tosa.ops.scatter_gather import row_gather
from onnx_cases.tosa.ops.tensor import matmul_t

_MIN_SCALE, _MAX_SCALE = 2.0**-127, 2.0**127


@lowering("CAST_FROM_BLOCK_SCALED")
def cast_from_block_scaled(g: Builder, x: Value, scale: Value, *, block_size: int, out: DType) -> Value:
    # ONNX multiplies in the output type, which must therefore represent every scale.
    compute_dtype = out if out == t.BFLOAT16 and x.dtype != t.INT8 else t.FLOAT32
    output_dtype = None if x.dtype == t.INT8 else t.to_onnx(compute_dtype)
    scale = _adjust_scale(g, scale, x.dtype)
    y = _add_block_node(g, "DequantizeLinear", x, scale, compute_dtype, output_dtype=output_dtype)
    return narrow_type(g.helper, y, out)


@lowering("CAST_TO_BLOCK_SCALED")
def cast_to_block_scaled(g: Builder, x: Value, *, block_size: int, out: DType) -> list[Value]:
    x_float = g.helper.cast(x, t.FLOAT32)
    scale = _compute_block_scale(g, x_float, block_size, out)
    values = _add_block_node(
        g,
        "QuantizeLinear",
        x_float,
        _adjust_scale(g, scale, out),
        out,
        output_dtype=t.to_onnx(out),
        precision=None if out == t.INT8 else t.to_onnx(t.FLOAT32),
    )
    return [values, scale]


def _add_block_node(g: Builder, op_type: str, x: Value, scale: Value, out: DType, **attributes: int | None) -> Value:
    if x.shape == (BLOCK_SIZE,):
        # ONNX interprets a one-element scale vector as a per-tensor scale.
        return g.op(op_type, x, g.helper.reshape(scale, ()), result=(out, x.shape), **attributes)
    blocks = {"axis": x.rank - 1, "block_size": BLOCK_SIZE}
    return g.op(op_type, x, scale, result=(out, x.shape), **blocks, **attributes)


def _adjust_scale(g: Builder, scale: Value, dtype: DType) -> Value:
    """Divide `scale` by 64 if `dtype` is MXINT8, whose bits ONNX interprets as an integer."""
    h = g.helper
    if dtype != t.INT8:
        return scale
    return h.mul(h.cast(scale, t.FLOAT32), h.make_const(1 / MXINT8_ONE, t.FLOAT32))


def _compute_block_scale(g: Builder, x: Value, block_size: int, dtype: DType) -> Value:
    """Compute calc_block_scale: the smallest power of two that scales a block into `dtype`."""
    h = g.helper
    shape = (*x.shape[:-1], x.shape[-1] // block_size)
    blocks = h.reshape(g.op("Abs", x), (*shape, block_size))
    max_value = h.reshape(reduce_max(g, blocks, axis=x.rank, nan_mode="PROPAGATE"), shape)
    # A value equal to `limit` is a tie. It rounds down in FP8E4M3, and up in the other types.
    limit = _get_rounding_limit(dtype)
    divisor, mode = (limit, "up") if dtype == t.FLOAT8E4M3 else (limit / 2, "down")
    ratio = g.div(max_value, g.make_scalar(divisor, like=x))
    # ONNX does not specify round_mode="down" outside the range of the scale type.
    for comparison, scale_limit in ("Less", _MIN_SCALE), ("Greater", _MAX_SCALE):
        bound = h.make_scalar(scale_limit, like=x)
        ratio = h.where(h.op(comparison, ratio, bound), bound, ratio)
    is_infinite = h.op("Equal", max_value, h.make_scalar(math.inf, like=x))
    ratio = h.where(is_infinite, h.make_scalar(math.nan, like=x), ratio)
    return g.cast(ratio, t.FLOAT8E8M0, round_mode=mode)


def _get_rounding_limit(dtype: DType) -> float:
    """Return the largest finite value of `dtype` plus half an ULP."""
    if dtype == t.INT8:
        return (t.get_integer_range(dtype)[1] + 0.5) / MXINT8_ONE
    max_value = t.get_max_finite(dtype)
    return max_value + math.ldexp(float(ml_dtypes.finfo(dtype).eps), math.frexp(max_value)[1] - 2)


def _dequantize(g: Builder, x: Value, scale: Value, block_size: int) -> Value:
    return cast_from_block_scaled(g, x, scale, block_size=block_size, out=t.FLOAT32)


@lowering("CONV2D_BLOCK_SCALED")
def conv2d_block_scaled(
    g: Builder,
    x: Value,
    x_scale: Value,
    weight: Value,
    weight_scale: Value,
    bias: Value,
    *window: Value,
    block_size: int,
) -> Value:
    pad, stride, dilation = map(get_dims, window)
    x = _dequantize(g, x, x_scale, block_size)
    weight = _dequantize(g, weight, weight_scale, block_size)
    return conv(g, x, weight, bias, pad=pad, stride=stride, dilation=dilation, acc_type="FP32")


@lowering("MATMUL_T_BLOCK_SCALED")
def matmul_t_block_scaled(g: Builder, a: Value, a_scale: Value, b: Value, b_scale: Value, *, block_size: int) -> Value:
    a = _dequantize(g, a, a_scale, block_size)
    b = _dequantize(g, b, b_scale, block_size)
    zero = g.make_scalar(0, like=a)
    return matmul_t(g, a, b, zero, zero, out=t.FLOAT32)


@lowering("RESHAPE_BLOCK_SCALED")
def reshape_block_scaled(g: Builder, x: Value, *operands: Value, block_size: int) -> list[Value]:
    *scales, shape = operands
    y = reshape(g, x, shape)
    return [y, *(g.reshape(s, (*y.shape[:-1], y.shape[-1] // block_size)) for s in scales)]


@lowering("ROW_GATHER_BLOCK_SCALED")
def row_gather_block_scaled(g: Builder, *operands: Value, block_size: int, out_shape: Shape) -> list[Value]:
    *parts, indices, row_count = operands
    return [row_gather(g, part, indices, row_count, out_shape=out_shape) for part in parts]
