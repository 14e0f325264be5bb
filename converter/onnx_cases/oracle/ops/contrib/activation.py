"""The Gelu family, and the other operators that add a bias before an activation."""

import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.elementary_functions import tanh
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.ops import activation
from onnx_cases.oracle.ops.normalization import softmax
from onnx_cases.oracle.ops.ordering import flatten_to_matrix
from onnx_cases.oracle.registry import op


def add_bias(x: FloatInterval, bias: FloatInterval | None) -> FloatInterval:
    """Add the vector `bias` along the last axis of `x`, unless it is None."""
    if bias is None:
        return x
    if bias.rank != 1 or bias.shape != x.shape[-1:]:
        raise UndefinedBehaviorError(f"bias shape {bias.shape} does not match input shape {x.shape}")
    return x + bias


@op("Gelu", "BiasGelu", domain=CONTRIB_DOMAIN)
def gelu(x: FloatInterval, bias: FloatInterval | None = None) -> FloatInterval:
    return activation.gelu(add_bias(x, bias), approximate="none")


@op("FastGelu", domain=CONTRIB_DOMAIN)
def fast_gelu(x: FloatInterval, bias: FloatInterval | None = None) -> FloatInterval:
    """The documentation rounds both coefficients to six decimals, and either they or the exact ones may be used."""
    x = add_bias(x, bias)
    y = activation.gelu(x, approximate="tanh")
    if not x.tracks_bounds:
        return y
    linear, cubic = (x.coerce_operand(c).with_dtype(dtypes.FLOAT32).round_as_output() for c in (0.797885, 0.035677))
    return y.extend_bounds(x * ((tanh(x * linear + x * x.square() * cubic) + 1) * 0.5), np.isfinite(y.value))


op("QuickGelu", domain=CONTRIB_DOMAIN)(activation.swish)


@op("BiasSplitGelu", domain=CONTRIB_DOMAIN)
def bias_split_gelu(x: FloatInterval, bias: FloatInterval) -> FloatInterval:
    halves = add_bias(x, bias).reshape([*x.shape[:-1], 2, x.shape[-1] // 2])
    return halves[..., 0, :] * gelu(halves[..., 1, :])


@op("BiasAdd", domain=CONTRIB_DOMAIN)
def bias_add(x: FloatInterval, bias: FloatInterval, skip: FloatInterval) -> FloatInterval:
    return add_skip(x, skip, bias)


def add_skip(x: FloatInterval, skip: FloatInterval, bias: FloatInterval | None) -> FloatInterval:
    """Return x + skip + bias, summed in any order. `skip` must broadcast to `x`."""
    skip = skip.expand(x.shape)
    if bias is None:
        return x + skip
    total = add_bias(x + skip, bias)
    return total.extend_bounds(x + bias + skip).extend_bounds(skip + bias + x) if x.tracks_bounds else total


@op("BiasSoftmax", domain=CONTRIB_DOMAIN)
def bias_softmax(x: FloatInterval, bias: FloatInterval, *, axis: int, is_inner_broadcast: int) -> FloatInterval:
    """A row of `bias` is shared by consecutive rows of `x` with `is_inner_broadcast`. Otherwise the rows cycle."""
    rows = flatten_to_matrix(x, axis)
    if not x.size:
        return x
    bias_rows = bias.reshape([-1, rows.shape[1]])
    repeat_count, remainder = divmod(rows.shape[0], bias_rows.shape[0])
    if remainder or math.prod(bias.shape[bias.rank - x.rank + axis % x.rank :]) != rows.shape[1]:
        raise UndefinedBehaviorError(f"bias shape {bias.shape} does not match input shape {x.shape}")
    indices = np.arange(rows.shape[0])
    indices = indices // repeat_count if is_inner_broadcast else indices % bias_rows.shape[0]
    return softmax(rows + bias_rows[indices], axis=1).reshape(x.shape)
