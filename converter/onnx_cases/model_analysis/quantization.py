"""Rounding at a quantiser, in a model that is simulated without segmentation.

A value near a threshold may round in either direction. Such a flip moves later values near other
thresholds, until the error is as large as the quantisation noise. Intervals would grow without
bound, so each simulated run quantises its own operand and then flips a sample of the candidates.
"""

from collections.abc import Sequence

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.model_analysis.perturbation import choose_directions
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.precision import compute_half_ulp
from onnx_cases.oracle.values import make_interval

# Each run flips every candidate, or a sample of this size or of this fraction of the tensor.
_MIN_FLIP_COUNT = 32
_MIN_FLIP_FRACTION = 1 / 64


def flip_elements(
    runs: Sequence[IntervalTensor], interval: IntervalTensor, local_interval: IntervalTensor, rng: np.random.Generator
) -> list[IntervalTensor]:
    """Return `runs` with elements moved by one quantisation step, within `interval`.

    `interval` allows for the accumulated error of the operands, and `local_interval` only for
    the node's rounding. The latter marks the ties, which a runtime may all round in one direction.
    """
    is_candidate = _find_candidates(interval)
    is_tie = _find_candidates(local_interval)
    probability = compute_flip_probability(interval)
    directions = choose_directions(interval, len(runs), rng)
    flipped = []
    for run, is_up in zip(runs, directions, strict=True):
        is_flipped = is_candidate
        if probability < 1:
            is_flipped = is_tie | (is_candidate & (rng.random(run.shape) < probability))
            is_up = np.where(is_tie, is_up, rng.random(run.shape) < 0.5)
        value = run.value.astype(np.float64)
        shifted = np.clip(value + (2 * is_up - 1) * _get_step(run), interval.low, interval.high)
        value = np.where(is_flipped, shifted, value).astype(run.value.dtype)
        flipped.append(make_interval(value, run.dtype, tracks_bounds=False))
    return flipped


def compute_flip_probability(interval: IntervalTensor) -> float:
    """Return the probability that a run flips a candidate element of `interval`."""
    flip_count = max(_MIN_FLIP_COUNT, _MIN_FLIP_FRACTION * interval.size)
    return min(flip_count / max(int(_find_candidates(interval).sum()), 1), 1)


def _find_candidates(interval: IntervalTensor) -> Array:
    return np.asarray(interval.low < interval.high)


def _get_step(x: IntervalTensor) -> Array | float:
    """Return the distance to the next quantised value: 1, except in float8 and float4."""
    if isinstance(x, FloatInterval) and x.dtype.itemsize == 1:
        return 2 * compute_half_ulp(np.maximum(np.abs(x.value), x.precision.min_normal), x.precision)
    return 1
