"""Normwise error of a tensor: its root mean square and its systematic scale error.

Rounding errors of different elements are nearly independent, so these two statistics separate
rounding from a systematic error far better than any single element does.
"""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import ExpectedOutput, NormBound
from onnx_cases.dtypes import Array
from onnx_cases.oracle.reduced_precision import get_working_precision

# A bound is this multiple of the largest value in the simulated runs.
_MARGIN = 3
# Added to the margin for a sample of one element. It decreases with the square root of the count.
_SMALL_SAMPLE_MARGIN = 9
# An approximation such as that of Erf has a systematic error which the runs simulate as noise.
# Up to this limit, all of the noise may therefore be a scale error.
MAX_APPROXIMATION_SCALE = 2.0**-7


def get_compared_mask(expected: ExpectedOutput) -> Array:
    """Return a flat mask of the elements whose tolerance interval is finite."""
    assert expected.values is not None
    limits = expected.values if expected.bounds is None else expected.bounds
    mask = np.isfinite(limits.astype(np.float64).reshape(-1, expected.values.size)).all(0)
    return np.asarray(mask if expected.undefined_flags is None else mask & (expected.undefined_flags.reshape(-1) == 0))


def get_compared_values(expected: ExpectedOutput) -> tuple[Array, Array]:
    """Return `get_compared_mask(expected)`, and the expected values that it selects, as float64."""
    assert expected.values is not None
    mask = get_compared_mask(expected)
    return mask, expected.values.reshape(-1)[mask].astype(np.float64)


def compute_rms(values: Array) -> float:
    """Return the root mean square, without overflow or underflow in the squares."""
    max_magnitude = float(np.abs(values).max(initial=0))
    return (
        max_magnitude * math.sqrt(np.square(values / max_magnitude).mean())
        if 0 < max_magnitude < math.inf
        else max_magnitude
    )


def compute_scale_error(values: Array, errors: Array) -> float:
    """Return the `s` for which `values * s` is the least-squares fit to `errors`."""
    rms = compute_rms(values)
    return float(((values / rms) * (errors / rms)).mean()) if rms else 0.0


def compute_norm_bound(expected: ExpectedOutput, runs: Sequence[Array]) -> NormBound | None:
    """Return the bound for an output that had the values `runs` under simulated rounding.

    Returns None if the tolerance intervals are too narrow to admit a systematic error.
    """
    if expected.bounds is None:
        return None
    mask, values = get_compared_values(expected)
    errors = [run.reshape(-1)[mask] - values for run in runs]
    noise, rms = max(map(compute_rms, errors)), compute_rms(values)
    if not 0 < noise < math.inf:
        return None
    variances = sum(np.square(error / noise) for error in errors)
    # If a few elements dominate the error, the statistics are those of a small sample.
    sample_margin = _SMALL_SAMPLE_MARGIN * np.linalg.norm(variances) / np.sum(variances)
    if not dtypes.is_float(expected.dtype):
        return NormBound(float((_MARGIN + sample_margin) * noise), None)
    precision = get_working_precision(expected.dtype)
    # The actual and the expected output are both rounded to the type, unlike the runs.
    rms_error = (_MARGIN + sample_margin) * noise + 2 * (precision.roundoff * rms + precision.underflow_error)
    if rms <= noise:
        return NormBound(float(rms_error), None) if math.isfinite(rms_error) else None
    scales = np.array([compute_scale_error(values, error) for error in errors])
    # Noise that passes through a normalisation scales the output down equally in every run.
    scale = _MARGIN * (abs(scales.mean()) / 2 + np.abs(scales - scales.mean()).max())
    approximation_error = min(_MARGIN * noise / rms, MAX_APPROXIMATION_SCALE)
    scale_error = max(scale, approximation_error) + sample_margin * noise / rms
    return NormBound(float(rms_error), float(scale_error + 2 * (precision.roundoff + precision.underflow_error / rms)))


def rejects_zeros(expected: ExpectedOutput) -> bool:
    """Return whether the norm bound of `expected` would reject a constant or halved output."""
    if not expected.norm:
        return False
    mask, values = get_compared_values(expected)
    rms_error, scale_error = expected.norm
    if 2 * values.size < mask.size:
        return False
    has_tight_scale = scale_error is not None and scale_error < 0.5
    return has_tight_scale or rms_error < compute_rms(values - values.mean()) / 2
