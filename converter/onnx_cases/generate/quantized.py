"""Scales and zero points."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType, Shape
from onnx_cases.generate import values
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Sampler
from onnx_cases.oracle.float_interval import zero_nonfinite


class Granularity(NamedTuple):
    """The layout of quantisation parameters: per tensor, per axis or per block."""

    shape: Shape = ()
    """The shape of the scale and of the zero point."""
    axis: int | None = None
    block_size: int | None = None


def draw_granularity(sampler: Sampler, shape: Shape, opset: int) -> Granularity:
    """Draw a granularity that `opset` allows for a tensor of `shape`."""
    kind = sampler.pick("tensor", "tensor", "axis", "axis", *["block"] * 2 * (opset >= 21))
    if kind == "tensor" or opset < 13 or not shape or 0 in shape:
        return Granularity()
    axis = sampler.draw_int(0, len(shape) - 1)
    axis_attribute = sampler.pick(axis, axis - len(shape), None if axis == 1 else axis)
    if kind == "axis":
        return Granularity((shape[axis],), axis_attribute)
    block_size = sampler.pick(1, 2, 2, 3, 4, 16, 32, shape[axis], sampler.draw_divisor(shape[axis]))
    scale_shape = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    return Granularity(scale_shape, axis_attribute, block_size)


def estimate_scale(x: Value, dtype: DType) -> float:
    """Return the approximate scale that maps the elements of `x` onto the range of `dtype`."""
    max_value = dtypes.get_max_finite(dtype) if dtypes.is_float(dtype) else 2 ** (dtypes.get_bit_width(dtype) - 1)
    return float(zero_nonfinite(x.interval.value.astype(np.float64), np.abs).max(initial=0) or 1) / max_value


def draw_scale(
    g: GraphGenerator,
    magnitude: float,
    shape: Sequence[int] = (),
    dtype: DType = dtypes.FLOAT32,
    p_constant: float = 0.8,
) -> Value:
    """Draw scales near `magnitude`. A third are powers of two, which make rounding ties exact.

    A few are negative, which ONNX allows and which reverses the order of the quantised values.
    """
    size, max_exponent = math.prod(shape), 12 if dtype == dtypes.FLOAT16 else 100
    # Only the exponent is used, since the last digits of a computed value differ among machines.
    exponent = math.frexp(magnitude)[1] + g.pick(-3, -1, -1, 0, 0, 0, 0, 1, 2)
    exponents = np.clip(exponent + values.draw_indices(g, size, 3) - 1, -max_exponent, max_exponent)
    is_power_of_two = g.draw_bool(0.35) or "e8m0" in dtype.name
    scales = np.ldexp(0.5 + values.draw_uniform(g, size) / 2 * (not is_power_of_two), exponents)
    if dtypes.is_integer(dtype):
        scales = np.ceil(scales).clip(1, 2**30)
    elif "e8m0" not in dtype.name and g.draw_bool(0.03):
        scales = -scales
    return g.make_value(scales.reshape(shape), dtype, p_constant)


def draw_zero_point(g: GraphGenerator, dtype: DType, shape: Sequence[int] = (), p_constant: float = 0.8) -> Value:
    """Draw zero points: 0, the midpoint or a limit of `dtype`, or any value. Only 0 for int32."""
    size = math.prod(shape)
    zero_points = np.zeros(size, np.int64)
    if dtypes.is_float(dtype):
        zero_points += values.draw_indices(g, size, 3) * g.draw_bool(0.08)
    elif dtypes.get_bit_width(dtype) < 32 and g.draw_bool(0.8):
        minimum, maximum = dtypes.get_integer_range(dtype)
        midpoint = (minimum + maximum + 1) // 2
        if g.draw_bool(0.4):
            zero_points += g.pick(midpoint, midpoint, midpoint + 1, minimum, maximum)
        else:
            zero_points = minimum + values.draw_indices(g, size, maximum - minimum + 1)
    return g.make_value(zero_points.reshape(shape).astype(dtype), p_constant=p_constant)
