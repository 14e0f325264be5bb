"""Random operators and Dropout. The bounds are the specified range, and the value one sample."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import ILLEGAL, UNSPECIFIED, IntervalTensor, merge_flags, reduce_flags
from onnx_cases.oracle.registry import Ints, Scope, op
from onnx_cases.oracle.values import UnknownValue, Value, make_interval

# A sample beyond these limits has a probability below 1e-20.
_MAX_DEVIATIONS = 10
_MIN_LOG_PROBABILITY = -50


def _sample_uniform(shape: Sequence[int]) -> Array:
    """Return uniform samples in [0, 1) of `shape`, which are the same on every machine."""
    bits = np.frombuffer(Random(0).randbytes(4 * math.prod(shape)), "<u4")
    return np.asarray(bits * 2.0**-32).reshape(shape)


def _make_range(dtype: DType, sample: Array, low: Array | float, high: Array | float) -> IntervalTensor:
    value, min_value, max_value = (
        make_interval(np.broadcast_to(x, sample.shape), dtype).value for x in (sample, low, high)
    )
    return make_interval(value, dtype).with_arrays(value, min_value, max_value)


def _require_float_type(dtype: DType) -> DType:
    if not dtypes.is_float(dtype):
        raise UndefinedBehaviorError(f"the output type must be a float type, not {dtypes.get_name(dtype)}")
    return dtype


def _make_float_range(dtype: int, sample: Array, low: float, high: float) -> IntervalTensor:
    """Return `sample` bounded by `low` and `high`, widened by the rounding error of scaling."""
    interval = _make_range(_require_float_type(dtypes.from_onnx(dtype)), sample, min(low, high), max(low, high))
    assert isinstance(interval, FloatInterval)
    return interval.widen_absolute(4 * interval.precision.roundoff * max(abs(low), abs(high)))


@op("RandomUniform")
def random_uniform(*, shape: Ints, dtype: int, low: float, high: float, seed: float = 0) -> IntervalTensor:
    check_size(shape, dtypes.from_onnx(dtype))
    sample = np.asarray(low + _sample_uniform(shape) * (high - low))
    return _make_float_range(dtype, sample, low, high).mark_undefined(low > high, ILLEGAL)


@op("RandomNormal")
def random_normal(*, shape: Ints, dtype: int, mean: float, scale: float, seed: float = 0) -> IntervalTensor:
    check_size(shape, dtypes.from_onnx(dtype))
    # The sum of three uniform samples has a standard deviation of 0.5.
    sample = np.asarray(mean + scale * 2 * (_sample_uniform([3, *shape]).sum(0) - 1.5))
    radius = _MAX_DEVIATIONS * scale
    return _make_float_range(dtype, sample, mean - radius, mean + radius).mark_undefined(scale < 0, ILLEGAL)


@op("RandomUniformLike")
def random_uniform_like(
    x: IntervalTensor, *, dtype: int = 0, low: float, high: float, seed: float = 0
) -> IntervalTensor:
    dtype = dtype or dtypes.to_onnx(x.dtype)
    return random_uniform(shape=list(x.shape), dtype=dtype, low=low, high=high)


@op("RandomNormalLike")
def random_normal_like(
    x: IntervalTensor, *, dtype: int = 0, mean: float, scale: float, seed: float = 0
) -> IntervalTensor:
    dtype = dtype or dtypes.to_onnx(x.dtype)
    return random_normal(shape=list(x.shape), dtype=dtype, mean=mean, scale=scale)


@op("Bernoulli")
def bernoulli(p: FloatInterval, *, dtype: int = 0, seed: float = 0) -> IntervalTensor:
    output_dtype = dtypes.from_onnx(dtype) if dtype else p.dtype
    samples = _make_range(output_dtype, np.asarray(_sample_uniform(p.shape) < p.value), p.low >= 1, p.high > 0)
    return samples.add_flags(p.undefined_flags).mark_undefined(~((p.value >= 0) & (p.value <= 1)), ILLEGAL)


@op("Multinomial")
def multinomial(x: FloatInterval, *, dtype: int, sample_size: int, seed: float = 0) -> IntervalTensor:
    """The bounds are the first and the last class with a non-negligible probability."""
    check_size((x.shape[0], sample_size), dtypes.from_onnx(dtype))
    peak = x.low.max(1, keepdims=True)
    is_possible = x.high - peak >= _MIN_LOG_PROBABILITY
    first = is_possible.argmax(1)
    last = x.shape[1] - 1 - is_possible[:, ::-1].argmax(1)
    sample = np.repeat(x.value.argmax(1)[:, None], sample_size, 1)
    samples = _make_range(dtypes.from_onnx(dtype), sample, first[:, None], last[:, None])
    samples = samples.add_flags(reduce_flags(x.undefined_flags, 1))
    return samples.mark_undefined(~np.isfinite(peak))


@op("Dropout")
def dropout_v7(x: FloatInterval, *, ratio: float, version: int, scope: Scope) -> tuple[FloatInterval, Value]:
    """Before version 12, the mask is unspecified in inference mode."""
    if version < 10 and scope.tracks_bounds:
        return x, UnknownValue("Dropout's mask is bool in its description but float in its schema", UNSPECIFIED)
    mask = make_interval(np.ones(x.shape, np.bool_), x.dtype if version < 10 else dtypes.BOOL)
    return x, mask.mark_undefined(True)


@op("Dropout", since=12)
def dropout(
    x: FloatInterval, ratio: FloatInterval | None = None, is_training: bool | None = None, *, seed: int = 0
) -> tuple[FloatInterval, IntervalTensor]:
    ratio = x.make_constant(0.5) if ratio is None else ratio.reshape(())
    if not is_training or ratio.high == 0:
        return x, make_interval(np.ones(x.shape, np.bool_))
    if not 0 <= ratio.value < 1:
        raise UndefinedBehaviorError(f"ratio must be in [0, 1), not {ratio.value}")
    is_kept = np.asarray(_sample_uniform(x.shape) >= ratio.value)
    least_precise = max(x, ratio, key=lambda interval: interval.precision.roundoff)
    scaled = (x.with_dtype(least_precise.dtype) / (1 - ratio.with_dtype(least_precise.dtype))).with_dtype(x.dtype)
    y = x.make_constant(0).replace_where(is_kept, scaled).extend_bounds(scaled).extend_bounds(x.make_constant(0))
    # A dropped infinity may be multiplied by zero, and an 8-bit float may or may not saturate.
    y = y.mark_undefined(~scaled.is_bounded()).add_flags(merge_flags(x.undefined_flags, ratio.undefined_flags))
    return y, _make_range(dtypes.BOOL, is_kept, False, True)
