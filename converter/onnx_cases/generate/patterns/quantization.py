"""Quantise and dequantise nodes, which an optimiser drops, moves or turns into integer kernels."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from onnx_cases.generate import values
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import Pattern, pattern
from onnx_cases.generate.patterns.algebra import add_clamp
from onnx_cases.generate.patterns.shapes import MOVEMENT_OPS
from onnx_cases.generate.quantized import Granularity
from onnx_cases.generate.sampler import require

QUANTIZABLE_TYPES = (*[FLOAT32] * 15, FLOAT16)
_FOUR_BIT_TYPES = tuple(map(np.dtype, [ml_dtypes.int4, ml_dtypes.uint4]))
_OPSET_21_TYPES = (*map(np.dtype, ["int16", "uint16"]), *_FOUR_BIT_TYPES)


class QuantParams(NamedTuple):
    """The quantisation parameters of a tensor."""

    dtype: DType
    scale: Value
    zero_point: Value | None
    axis: int | None = None
    block_size: int | None = None

    def quantize(self, p: Pattern, x: Value) -> Value:
        attributes: dict[str, Any] = {"axis": self.axis, "block_size": self.block_size}
        if not self.zero_point and self.dtype != UINT8:
            require(p.g.opset >= 21)
            attributes["output_dtype"] = self.dtype
        return p("QuantizeLinear", x, self.scale, self.zero_point, **attributes)

    def dequantize(self, p: Pattern, x: Value) -> Value:
        return p("DequantizeLinear", x, self.scale, self.zero_point, axis=self.axis, block_size=self.block_size)

    def fake_quantize(self, p: Pattern, x: Value) -> Value:
        return self.dequantize(p, self.quantize(p, x))

    def draw_dequantized(self, p: Pattern, shape: tuple[int, ...], p_constant: float = 0) -> Value:
        """Draw integers from the full range of `dtype`, and dequantise them."""
        low, high = dtypes.get_integer_range(self.dtype)
        data = low + values.draw_indices(p, int(np.prod(shape)), high - low + 1).reshape(shape)
        return self.dequantize(p, p.g.make_value(data, self.dtype, p_constant))


def draw_params(
    p: Pattern, dtype: DType | None = None, radius: float = 4, granularity: Granularity | None = None
) -> QuantParams:
    """Draw parameters for a range of about 2 * `radius`. By default they are per tensor."""
    if dtype is None:
        dtype = p.pick_from(_OPSET_21_TYPES) if p.g.opset >= 21 and p.draw_bool(0.25) else p.pick(UINT8, INT8)
    low, high = dtypes.get_integer_range(dtype)
    shape, axis, block_size = granularity or Granularity()
    size = int(np.prod(shape))
    step = 2 * radius / (high - low) * p.mutate(1, 0.1, 10, -1)
    scale = (0.6 + values.draw_uniform(p, size)) * step
    if p.draw_bool(0.3):
        scale = np.copysign(np.ldexp(1.0, np.frexp(scale)[1]), scale)
    midpoint = (low + high + 1) // 2
    point = p.pick(midpoint, midpoint, low, low, high, p.draw_int(low, high), p.draw_int(low, high))
    points = low + (point - low + values.draw_indices(p, size, p.pick(1, 1, 3))) % (high - low + 1)
    zero_point = p.draw_optional(p.g.make_value(points.reshape(shape), dtype, not p.should_mutate(0.3)), 0.8)
    scale_value = p.g.make_value(scale.reshape(shape), p.dtype, not p.should_mutate(0.3))
    return QuantParams(dtype, scale_value, zero_point, axis, block_size)


def draw_params_for(p: Pattern, x: Value) -> QuantParams:
    """Draw parameters for `x`. A mutation makes them per-axis."""
    axis = p.draw_int(-x.rank, x.rank - 1) if x.rank and p.should_mutate(2) else None
    return draw_params(p, granularity=None if axis is None else Granularity((x.shape[axis],), axis))


def estimate_radius(y: Value) -> float:
    """Return a power of two that bounds the finite values of `y`, up to 4096."""
    magnitudes = np.abs(y.interval.value)
    exponent = np.frexp(np.max(magnitudes, initial=0.01, where=np.isfinite(magnitudes)))[1]
    return float(2.0 ** min(exponent, 12))


def calibrate_params(p: Pattern, y: Value, like: QuantParams) -> QuantParams:
    """Draw parameters that cover the values of `y`, as calibration would."""
    return draw_params(p, p.mutate(like.dtype, None), estimate_radius(y))


def draw_bias(p: Pattern, x: Value, input_scale: Value, weight_scale: Value) -> Value:
    """Draw a dequantised int32 bias shaped like `x`, whose scale is the product of the two scales."""
    scale = np.multiply(input_scale.interval.value, weight_scale.interval.value) * p.mutate(1, 2, 1.05)
    require(not scale.ndim or scale.shape == x.shape)
    bias = p.g.make_value(values.draw_indices(p, x.size, 4000).reshape(x.shape) - 2000, INT32)
    return p("DequantizeLinear", bias, p.g.make_value(scale, p.dtype), axis=0 if scale.ndim else None)


def mutate_params(p: Pattern, first: QuantParams) -> QuantParams:
    """Return `first`, or as a mutation parameters that differ from it, usually in one field."""
    other = draw_params(p, first.dtype)
    if first.axis is not None:
        return p.mutate(first, other)
    variants = first._replace(scale=other.scale), first._replace(zero_point=other.zero_point)
    return p.mutate(first, *variants, draw_params(p))


@pattern("quantised twice", 700, QUANTIZABLE_TYPES)
def build_requantization(p: Pattern) -> Value:
    x = p.input(0, 4)
    first = draw_params_for(p, x)
    second = p.pick(mutate_params(p, first), draw_params(p, first.dtype))
    y = first.fake_quantize(p, x) if p.draw_bool(0.7) else first.draw_dequantized(p, x.shape)
    return second.fake_quantize(p, y) if p.draw_bool(0.7) else second.quantize(p, y)


@pattern("clamp before quantising", 700, QUANTIZABLE_TYPES)
def build_clamped_quantization(p: Pattern) -> Value:
    x = p.input(0, 4)
    x = draw_params(p).draw_dequantized(p, x.shape) if p.draw_bool(0.3) else x
    params = draw_params(p, radius=p.pick(0.5, 1, 3, 3, 6))
    y = params.quantize(p, add_clamp(p, x))
    return params.dequantize(p, y) if p.draw_bool() else y


@pattern("move beside quantisation", 1200, QUANTIZABLE_TYPES)
def build_quantized_movement(p: Pattern) -> Value:
    """Quantise on one side of the data movement only, so that an optimiser adds the other side."""
    x = p.input(1, 4)
    params, is_input_quantized = draw_params_for(p, x), p.draw_bool(0.6)
    y = params.draw_dequantized(p, x.shape, p.draw_bool(0.15)) if is_input_quantized else x
    for _ in range(p.pick(1, 1, 2)):
        y = p.draw_output(p.pick(*MOVEMENT_OPS, "MaxPool"), y)
    return p("Add", y, p.input(shape=y.shape)) if is_input_quantized else draw_params_for(p, y).quantize(p, y)


@pattern("quantised layer", 1600, QUANTIZABLE_TYPES)
def build_quantized_layer(p: Pattern) -> Value:
    """Build a quantised layer whose int32 bias has the product of the two scales as its scale."""
    op_type = p.pick("Conv", "Conv", "Gemm", "Gemm", "MatMul", "ConvTranspose")
    input_params = draw_params(p)
    scales: list[Value] = []

    def quantize_input(index: int, x: Value) -> Value:
        if index and p.should_mutate(0.5):
            return x
        if index < 2:
            axis = p.mutate(0 if op_type == "Conv" else x.rank - 1, 0, x.rank - 1)
            per_axis = Granularity((x.shape[axis],), axis) if p.draw_bool(0.4) else None
            params = (
                draw_params(p, p.mutate(p.pick(INT8, input_params.dtype), None), 1, per_axis) if index else input_params
            )
            scales.append(params.scale)
            return params.draw_dequantized(p, x.shape, bool(index) and not p.should_mutate())
        return draw_bias(p, x, scales[0], scales[-1])

    y = p.draw_output(op_type, transform=quantize_input)
    y = add_clamp(p, y) if p.draw_bool(0.2) else y
    return calibrate_params(p, y, input_params).fake_quantize(p, y) if p.draw_bool(0.8) else y


@pattern("integer product into floats", 600, [FLOAT32])
def build_integer_matmul(p: Pattern) -> Value:
    x, columns = p.input(2, 3), p.draw_size()
    if p.draw_bool(0.6):
        a, scale, zero_point = p.add_node("DynamicQuantizeLinear", x, outputs=3)
    else:
        params = draw_params(p, p.pick(UINT8, INT8))
        a = p.g.draw_tensor(params.dtype, x.shape, p_constant=0, distribution="wide")
        scale = params.scale
        zero_point = params.zero_point or p.g.make_value(0, params.dtype)
    weights = draw_params(p, p.pick(UINT8, INT8), 1, p.draw_optional(Granularity((columns,), 1), 0.4))
    b = p.g.draw_tensor(weights.dtype, [x.shape[-1], columns], p_constant=1, distribution="wide")
    y = p("Cast", p("MatMulInteger", a, b, p.mutate(zero_point, None), weights.zero_point), to=FLOAT32)
    factor = p.mutate(weights.scale, p.draw_weights(p.draw_broadcast_source(y.shape)))
    y = p("Mul", y, p("Mul", scale, factor))
    return p("Add", y, p.draw_axis_weights(y, -1)) if p.draw_bool() else y


@pattern("weights quantised in blocks", 300, QUANTIZABLE_TYPES, since=21)
def build_blocked_weights(p: Pattern) -> Value:
    block_size = p.mutate(p.pick(16, 32), 8, 24)
    dtype = p.pick(*_FOUR_BIT_TYPES, *_FOUR_BIT_TYPES, INT8, UINT8)
    shape, axis = [p.pick(16, 32, 40, 64), p.pick(1, 3, 8, 17)], p.mutate(0, 1)
    scale_shape = [-(-size // block_size) if i == axis else size for i, size in enumerate(shape)]
    weights, zero_point = (p.g.draw_tensor(dtype, s, p_constant=1, distribution="wide") for s in (shape, scale_shape))
    scale = p.g.draw_tensor(p.dtype, scale_shape, 0.01, 0.5, p_constant=1)
    b = p(
        "DequantizeLinear", weights, scale, p.draw_optional(zero_point), axis=axis,
        block_size=block_size,
    )  # fmt: skip
    y = p("MatMul", p.input(shape=[*p.pick((1,), (3,), (2, 2)), shape[0]]), b)
    return p("Add", y, p.draw_axis_weights(y, -1)) if p.draw_bool(0.3) else y
