"""Tensor operators, apart from convolution and pooling."""

import math

import numpy as np

from onnx_cases import dtypes as t
from onnx_cases.dtypes import DType
from onnx_cases.lowering import nan
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.shapes import compute_matmul_shape
from onnx_cases.tosa.ops.arithmetic import apply_zero_point, to_scalar
from onnx_cases.tosa.ops.binding import lowering, propagates_nan


def _register_arg_extremum(op: str, op_type: str) -> None:
    @lowering(op)
    def lower(g: Builder, x: Value, *, axis: int, nan_mode: str, out: DType) -> Value:
        x = x if g.supports_types(op_type, x.dtype) else g.helper.cast(x, t.FLOAT32)
        if nan_mode == "LOWEST":  # 0.40's rule
            index = nan.find_first_extremum(g, op_type, nan.replace_nan(g, x, -math.inf), axis)
        else:
            index = nan.find_extremum_index(g, op_type, x, axis, propagate=propagates_nan(x, nan_mode))
        return g.helper.cast(index, out)


_register_arg_extremum("ARGMAX", "ArgMax")
_register_arg_extremum("ARGMIN", "ArgMin")


@lowering("MATMUL")
def matmul(g: Builder, a: Value, b: Value, a_zp: Value, b_zp: Value, *, out: DType) -> Value:
    h = g.helper
    result = out, compute_matmul_shape(a.shape, b.shape)
    if a.dtype == t.INT8:
        zero_points = to_scalar(g, a_zp), to_scalar(g, b_zp, t.INT8)
        return g.op("MatMulInteger", a, h.cast(b, t.INT8), *zero_points, result=result)
    # The output's type is the accumulator's. Only int8 has a zero point.
    widened = apply_zero_point(g, "Sub", h.cast(b, out), b_zp) if b.dtype == t.INT8 else h.cast(b, out)
    return g.op("MatMul", h.cast(a, out), widened, result=result)


@lowering("MATMUL_T")
def matmul_t(g: Builder, a: Value, b: Value, a_zp: Value, b_zp: Value, *, out: DType) -> Value:
    *batch, rows, columns = range(b.rank)
    return matmul(g, a, g.helper.transpose(b, [*batch, columns, rows]), a_zp, b_zp, out=out)


@lowering("FULLY_CONNECTED")
def fully_connected(g: Builder, x: Value, weight: Value, bias: Value, x_zp: Value, weight_zp: Value) -> Value:
    """Only in 0.40."""
    if x.is_float:
        shape = x.shape[0], weight.shape[0]
        return g.op("Gemm", x, weight, bias, transB=1, result=(x.dtype, shape))
    weight = g.helper.transpose(g.helper.cast(weight, t.INT8), [1, 0])
    return g.add(matmul(g, x, weight, x_zp, weight_zp, out=bias.dtype), bias)


@lowering("FFT2D")
def fft2d(g: Builder, real: Value, imag: Value, *, inverse: bool, local_bound: bool = False) -> list[Value]:
    h = g.helper
    parts = [h.append_axis(part) for part in (real, imag)]
    y = h.op("Concat", *parts, axis=3, result=(real.dtype, (*real.shape, 2)))
    for axis in 2, 1:
        y = _add_dft_node(g, y, axis, inverse=inverse)
    if inverse:
        # ONNX divides by the length and TOSA does not. It is a power of two, so rescaling is exact.
        y = g.mul(y, g.make_scalar(math.prod(real.shape[1:]), like=y))
    return _split_complex(g, y)


@lowering("RFFT2D")
def rfft2d(g: Builder, real: Value, *, local_bound: bool = False) -> list[Value]:
    h = g.helper
    _, height, width = real.shape
    rows = _add_dft_node(g, h.append_axis(real), 2, onesided=True)
    real, imag = _split_complex(g, _add_dft_node(g, rows, 1))
    # Where every sine is zero, TOSA requires an exact zero, but ONNX allows rounding error.
    is_real = np.zeros(imag.shape[1:], t.BOOL)
    is_real[np.ix_([0, height // 2], [0, width // 2])] = True
    return [real, h.where(h.make_const(is_real), h.make_scalar(0, like=imag), imag)]


def _add_dft_node(g: Builder, x: Value, axis: int, inverse: bool = False, onesided: bool = False) -> Value:
    shape = [*x.shape[:-1], 2]
    if onesided:
        shape[axis] = shape[axis] // 2 + 1
    operands, result = (x, None, g.make_const(axis, t.INT64)), (x.dtype, tuple(shape))
    return g.op("DFT", *operands, inverse=int(inverse), onesided=int(onesided), result=result)


def _split_complex(g: Builder, x: Value) -> list[Value]:
    h = g.helper
    return [h.reshape(h.slice(x, 3, part, part + 1), x.shape[:-1]) for part in (0, 1)]
