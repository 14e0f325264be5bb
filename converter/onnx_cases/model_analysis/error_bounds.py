"""Tolerance intervals from a nominal value and its samples in simulated runs."""

from collections.abc import Sequence

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.model_analysis.node_evaluation import to_point_interval
from onnx_cases.model_analysis.perturbation import UNSTABLE_SHAPE
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.values import UnknownValue, Value

_MARGIN = 6
# A relative rounding error above both of these limits can mask a bug in a later node.
_MAX_RELATIVE_ERROR = 2.0**-8
_MAX_ROUNDOFFS = 256
_SAMPLE_SIZE = 1024


def compute_tolerance_interval(value: Value, samples: Sequence[Value], has_sampled_flips: bool = False) -> Value:
    """Return a tolerance interval around `value` that contains its `samples`.

    Float samples are random, so they get a margin. Samples of other types are already extremes.
    With `has_sampled_flips`, the runs flipped only a sample of a quantiser's elements, so every
    element is allowed the largest deviation of any.
    """
    if all(sample is value for sample in samples):
        return to_point_interval(value, tracked=True)
    if isinstance(value, list):
        lists = [sample for sample in samples if isinstance(sample, list) and len(sample) == len(value)]
        items = [
            compute_tolerance_interval(item, item_samples) for item, *item_samples in zip(value, *lists, strict=True)
        ]
        return items if len(lists) == len(samples) else UNSTABLE_SHAPE
    if not isinstance(value, IntervalTensor):
        return UNSTABLE_SHAPE
    arrays = [x.value for x in samples if isinstance(x, IntervalTensor) and x.shape == value.shape]
    if len(arrays) < len(samples):
        return UNSTABLE_SHAPE
    interval = type(value)(value.dtype, value.value)
    if isinstance(interval, FloatInterval):
        return _compute_float_interval(interval, arrays, has_sampled_flips)
    for array in arrays:
        interval = interval.extend_bounds(interval.with_arrays(array))
    return interval


def _compute_float_interval(interval: FloatInterval, arrays: Sequence[Array], has_sampled_flips: bool) -> FloatInterval:
    center, deviation = interval.value, np.zeros(interval.shape)
    for array in arrays:
        deviation = np.maximum(deviation, np.abs(array - center))
    if not np.isfinite(deviation).all():
        for array in arrays:
            is_same = (array == center) | (np.isnan(array) & np.isnan(center))
            interval = interval.mark_undefined(~(is_same | np.isfinite(array - center)), UNSTABLE)
        deviation = zero_nonfinite(deviation)
    if not deviation.any():
        return interval
    # The few samples of an element may all be small, so the deviations of its row and of the tensor
    # are added, with more weight where the element is large.
    row_rms = np.sqrt(np.square(deviation).mean(-1, keepdims=True)) if deviation.ndim else deviation
    magnitude = zero_nonfinite(center, np.abs)
    proportional_deviation = magnitude * (deviation.mean() / (magnitude.mean() or 1))
    radius = _MARGIN * (deviation + np.maximum((row_rms + deviation.mean()) / 2, proportional_deviation))
    if has_sampled_flips:
        radius = np.maximum(radius, 2 * deviation.max())
    return interval.with_arrays(center, center - radius, center + radius, interval.undefined_flags)


def compute_drift(value: Value, sample: Value) -> float:
    """Return the deviation of `sample` from `value`, scaled so that above 1 it can mask a bug."""
    if isinstance(sample, UnknownValue):
        return np.inf
    if sample is value or not (isinstance(value, FloatInterval) and isinstance(sample, FloatInterval)):
        return 0
    if value.shape != sample.shape or not value.size:
        return np.inf if value.size else 0
    # An odd stride samples every column.
    selection = np.s_[:: value.size // _SAMPLE_SIZE | 1]
    nominal = value.value.flat[selection]
    perturbed = sample.value.flat[selection]
    is_finite = np.isfinite(nominal)
    magnitude = np.abs(nominal[is_finite]).sum()
    deviation = np.abs(nominal - perturbed)[is_finite].sum()
    limit = max(_MAX_RELATIVE_ERROR, _MAX_ROUNDOFFS * value.precision.roundoff)
    return float(2 * _MARGIN * deviation / (magnitude or 1) / limit) if np.isfinite(deviation) else np.inf
