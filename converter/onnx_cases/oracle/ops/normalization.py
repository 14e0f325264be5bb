"""Softmax and the normalisations."""

import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.accumulation import accumulate_terms, average_over_axes, count_terms, sum_over_axes
from onnx_cases.oracle.budget import check_size
from onnx_cases.oracle.elementary_functions import exp, log, power
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, select_where
from onnx_cases.oracle.ops.ordering import flatten_to_matrix
from onnx_cases.oracle.ops.reduction import Axes, normalize_axes, subtract_max
from onnx_cases.oracle.precision import get_precision
from onnx_cases.oracle.registry import Ints, op

# The variance mean(x * x) - mean(x) ** 2 of ONNX's function bodies cancels if the mean is large. It
# is accepted while its error is at most this many roundings.
_MAX_CANCELLATION = 2048


def _mark_infinite_rows(y: FloatInterval, x: FloatInterval, axes: Axes) -> FloatInterval:
    """Mark `y` unspecified where `x` has +inf along `axes`: the formula gives 0, the stable form
    NaN.
    """
    return y.mark_undefined((x.high == np.inf).any(axes, keepdims=True))


@op("Softmax", since=13)
def softmax(x: FloatInterval, *, axis: int) -> FloatInterval:
    axes = normalize_axes(x, [axis])
    exponentials = exp(subtract_max(x, axes)[0])
    probabilities = (exponentials / sum_over_axes(exponentials, axes)).clip_bounds(0, 1 + 8 * x.precision.roundoff)
    return _mark_infinite_rows(probabilities, x, axes)


@op("LogSoftmax", since=13)
def log_softmax(x: FloatInterval, *, axis: int) -> FloatInterval:
    axes = normalize_axes(x, [axis])
    shifted_x, peak = subtract_max(x, axes)
    exponentials, is_peak = exp(shifted_x), shifted_x.value == 0
    # log1p preserves the other terms' contribution, even if it is negligible relative to 1.
    other_terms = np.where(is_peak, 0, exponentials.value).sum(axes, keepdims=True)
    exact = np.log1p(other_terms + (is_peak.sum(axes, keepdims=True) - 1))
    y = shifted_x - log(sum_over_axes(exponentials, axes)).with_value(exact)
    # It may also be computed as x - (peak + log(sum)).
    return _mark_infinite_rows(y.widen_absolute(np.abs(peak) * x.precision.roundoff), x, axes)


@op("Softmax")
def softmax_v1(x: FloatInterval, *, axis: int) -> FloatInterval:
    return softmax(flatten_to_matrix(x, axis), axis=1).reshape(x.shape)


@op("LogSoftmax")
def log_softmax_v1(x: FloatInterval, *, axis: int) -> FloatInterval:
    return log_softmax(flatten_to_matrix(x, axis), axis=1).reshape(x.shape)


def _compute_moments(x: FloatInterval, axes: Axes) -> tuple[FloatInterval, FloatInterval]:
    """Return the mean and variance of `x` over `axes`. The mean's error enters the variance
    squared.
    """
    mean = average_over_axes(x, axes)
    variance = average_over_axes(x.map_monotonic(np.add, x.make_constant(-mean.value)).add_roundoff().square(), axes)
    if not x.tracks_bounds:
        return mean, variance
    one_pass_error = 4 * np.sqrt(count_terms(x, axes)) * np.square(mean.value)
    error = np.minimum(one_pass_error, _MAX_CANCELLATION * variance.value) * x.precision.wide_roundoff
    # A running mean, as in Welford's method, adds an error proportional to the mean to every term.
    error += 4 * x.precision.wide_roundoff * np.abs(mean.value) * np.sqrt(variance.value)
    variance = variance.widen_absolute(zero_nonfinite(error + np.square(mean.get_radius()))).clip_bounds(0, np.inf)
    variance = variance.mark_undefined(np.isinf(mean.get_radius()) | np.isinf(mean.value))
    # Where the squares overflow, two passes give an infinity and one pass gives NaN.
    variance = variance.mark_undefined(variance.high == np.inf, UNSTABLE)
    return mean, variance


def _standardize_values(x: FloatInterval, mean: FloatInterval, deviation: FloatInterval) -> FloatInterval:
    """Compute (x - mean) / deviation, with a tolerance for x / deviation - mean / deviation."""
    return (x.add_roundoff(2) - mean.add_roundoff(2)) / deviation


def _allow_folded_form(
    y: FloatInterval, x: FloatInterval, mean: FloatInterval, deviation: FloatInterval, scale: FloatInterval
) -> FloatInterval:
    """Widen `y` for the folded form x * a + b, valid if ONNX prescribes no order of operations.

    Its terms may overflow or be infinite where `y` is finite.
    """
    factor = zero_nonfinite(scale.get_magnitude() / deviation.value)
    magnitude = np.maximum(np.maximum(zero_nonfinite(x.get_magnitude()), mean.get_magnitude()), 1)
    term = factor * magnitude
    # A subnormal factor may be flushed, and so may each product with it.
    threshold = y.precision.flush_threshold
    y = y.widen_absolute(2 * threshold * zero_nonfinite(np.where(factor < threshold, magnitude, 1)))
    is_infinite = np.isinf(scale.get_magnitude()) | np.isinf(mean.get_magnitude())
    return y.mark_undefined(is_infinite | (term > y.promote_to_float32().precision.max_finite), UNSTABLE)


def _align_to_channels(values: FloatInterval, x: FloatInterval) -> FloatInterval:
    return values.reshape([*values.shape, *[1] * (x.rank - 1 - values.rank)])


def _cast_to_stash_type(x: FloatInterval, stash_type: int) -> FloatInterval:
    stash = dtypes.from_onnx(stash_type)
    # A runtime may keep the input's type if it is wider than stash_type.
    return x.with_dtype(stash).add_roundoff(int(stash.itemsize < x.dtype.itemsize or stash == dtypes.BFLOAT16))


def _narrow_statistic(statistic: FloatInterval, dtype: DType) -> FloatInterval:
    """Allow for two roundings of `statistic` in `dtype`, but for no overflow of that type."""
    narrow = get_precision(dtype)
    return statistic.widen_relative(2 * narrow.roundoff, narrow.underflow_error)


@op("BatchNormalization")
def batch_normalization(
    x: FloatInterval,
    scale: FloatInterval,
    bias: FloatInterval,
    mean: FloatInterval,
    variance: FloatInterval,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
    version: int,
) -> tuple[FloatInterval, ...]:
    """Until version 14, a node with more than one output is in training mode."""
    shape, x = x.shape, x.reshape([-1, 1]) if x.rank == 1 else x
    running = mean, variance
    compute_dtype = max((x, scale, mean), key=lambda interval: interval.precision.roundoff).dtype
    scale, bias, mean, variance = (_align_to_channels(v, x).with_dtype(compute_dtype) for v in (scale, bias, *running))
    extra_outputs: tuple[FloatInterval, ...] = ()
    if training_mode or (version < 14 and outputs > 1):
        axes = (0, *x.spatial_axes) if spatial else (0,)
        if version >= 15:
            # "The computation of ReduceMean and ReduceVar uses float to avoid overflow".
            mean, variance = (
                _narrow_statistic(v, compute_dtype) for v in _compute_moments(x.promote_to_float32(), axes)
            )
        else:
            mean, variance = _compute_moments(x.with_dtype(compute_dtype), axes)
        current = [v.reshape(old.shape) for v, old in zip((mean, variance), running, strict=True)]
        updated = (
            old * momentum + new * (1 - old.coerce_operand(momentum)) for old, new in zip(running, current, strict=True)
        )
        # The last two outputs of versions before 14 are unspecified.
        extra_outputs = *updated, *(new.with_dtype(x.dtype).mark_undefined(True) for new in current)
    deviation = (variance + epsilon).sqrt()
    if variance.dtype != compute_dtype:
        mean = mean.with_dtype(compute_dtype)
        deviation = deviation.with_dtype(compute_dtype).add_roundoff(2)
    y = _standardize_values(x.with_dtype(compute_dtype), mean, deviation) * scale + bias
    return _allow_folded_form(y, x, mean, deviation, scale).with_dtype(x.dtype).reshape(shape), *extra_outputs


@op("InstanceNormalization")
def instance_normalization(
    x: FloatInterval, scale: FloatInterval, bias: FloatInterval, *, epsilon: float
) -> FloatInterval:
    mean, variance = _compute_moments(x, x.spatial_axes)
    deviation, scale = (variance + epsilon).sqrt(), _align_to_channels(scale, x)
    y = _standardize_values(x, mean, deviation) * scale + _align_to_channels(bias, x)
    return _allow_folded_form(y, x, mean, deviation, scale)


@op("GroupNormalization")
def group_normalization(
    x: FloatInterval,
    scale: FloatInterval,
    bias: FloatInterval,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 0,
    version: int,
) -> FloatInterval:
    """Until version 21 there is a scale and a bias for each group, not each channel.

    Version 21 prescribes two stages, so the scale cannot be folded into the first.
    """
    groups = x.reshape([x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups])
    groups = _cast_to_stash_type(groups, stash_type) if stash_type else groups
    mean, variance = _compute_moments(groups, (2,))
    deviation = (variance + epsilon).sqrt()
    y = _standardize_values(groups, mean, deviation).with_dtype(x.dtype).add_roundoff()

    def broadcast_to_groups(values: FloatInterval) -> FloatInterval:
        aligned = _align_to_channels(values, groups if version < 21 else x)
        shape = groups.shape if version < 21 else x.shape
        return aligned.move_elements(lambda a: np.broadcast_to(a, shape).reshape(groups.shape))

    scale = broadcast_to_groups(scale)
    y = y * scale + broadcast_to_groups(bias)
    return (_allow_folded_form(y, groups, mean, deviation, scale) if version < 21 else y).reshape(x.shape)


def _list_trailing_axes(x: FloatInterval, axis: int) -> Axes:
    return tuple(range(normalize_axes(x, [axis])[0], x.rank))


@op("LayerNormalization")
def layer_normalization(
    x: FloatInterval,
    scale: FloatInterval,
    bias: FloatInterval | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[FloatInterval, FloatInterval, FloatInterval]:
    promoted = _cast_to_stash_type(x, stash_type)
    mean, variance = _compute_moments(promoted, _list_trailing_axes(x, axis))
    deviation = (variance + epsilon).sqrt()
    y = _standardize_values(promoted, mean, deviation).with_dtype(scale.dtype).add_roundoff() * scale
    return y if bias is None else y + bias, mean, 1 / deviation


@op("RMSNormalization")
def rms_normalization(
    x: FloatInterval, scale: FloatInterval, *, axis: int, epsilon: float, stash_type: int
) -> FloatInterval:
    promoted = _cast_to_stash_type(x, stash_type)
    y = promoted / (average_over_axes(promoted.square(), _list_trailing_axes(x, axis)) + epsilon).sqrt()
    return y.with_dtype(scale.dtype).add_roundoff() * scale


@op("MeanVarianceNormalization")
def mean_variance_normalization(x: FloatInterval, *, axes: Ints, epsilon: float | None = None) -> FloatInterval:
    """Until version 29 the specification has no epsilon, and the function body uses 1e-9."""
    promoted = x if epsilon is None else x.promote_to_float32()
    mean, variance = _compute_moments(promoted, normalize_axes(x, axes or range(x.rank)))
    deviation = variance.sqrt() + (1e-9 if epsilon is None else epsilon)
    if epsilon is None:
        deviation = deviation.extend_bounds(variance.sqrt())
    return _standardize_values(promoted, mean, deviation).with_dtype(x.dtype)


@op("LpNormalization")
def lp_normalization(x: FloatInterval, *, axis: int, p: int, version: int) -> FloatInterval:
    """From version 22, a norm of zero gives zeros."""
    if p not in (1, 2):
        raise UndefinedBehaviorError(f"p must be 1 or 2, not {p}")
    axes = normalize_axes(x, [axis])
    norm = sum_over_axes(abs(x), axes) if p == 1 else sum_over_axes(x.square(), axes).sqrt()
    is_zero = norm.equals(0)
    return select_where(is_zero, x.make_constant(0), x / norm).mark_undefined(is_zero.value & (version < 22))


@op("LRN")
def lrn(x: FloatInterval, *, alpha: float, beta: float, bias: float, size: int) -> FloatInterval:
    def sum_neighbors(squares: Array) -> Array:
        padding = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)]
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(squares, padding), size, 1)
        return np.asarray(windows.sum(-1))

    if not x.size:
        return x
    check_size((x.shape[0], x.shape[1] + size - 1, *x.spatial_shape), x.dtype)
    squares = accumulate_terms(x.square(), sum_neighbors, size, is_scaled=True)
    return x / power(squares * (x.coerce_operand(alpha) / size) + bias, x.coerce_operand(beta))
