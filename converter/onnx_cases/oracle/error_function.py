"""erf and erfc of float64 arrays, to a few ULP, from Taylor series around the points of a grid."""

import functools
import math

import numpy as np

from onnx_cases.dtypes import Array

# Beyond this magnitude, both functions are constant in float64.
_MAX_ARGUMENT = 28
_POINTS_PER_UNIT = 512
_DEGREE = 8
# Temporary arrays of this size stay in the processor's cache.
_CHUNK_SIZE = 1 << 13


@functools.cache
@np.errstate(under="ignore")
def _compute_coefficients(is_complement: bool) -> list[Array]:
    x = np.linspace(-_MAX_ARGUMENT, _MAX_ARGUMENT, 2 * _MAX_ARGUMENT * _POINTS_PER_UNIT + 1)
    function, sign = (math.erfc, -1) if is_complement else (math.erf, 1)
    series = [np.vectorize(function)(x), sign * 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    # Both functions satisfy f'' = -2 x f'.
    for k in range(1, _DEGREE):
        series.append(-2 * (k * x * series[k] + (k - 1) * series[k - 1]) / (k * (k + 1)))
    return series


@np.errstate(invalid="ignore", under="ignore")
def compute_erf(x: Array, is_complement: bool = False) -> Array:
    """Return erf(x), or with `is_complement` erfc(x), which is 1 - erf(x) without cancellation."""
    result = np.array(np.clip(x, -_MAX_ARGUMENT, _MAX_ARGUMENT), np.float64, order="C")
    for start in range(0, result.size, _CHUNK_SIZE):
        chunk = result.reshape(-1)[start : start + _CHUNK_SIZE]
        points = np.rint(chunk * _POINTS_PER_UNIT)
        offsets = chunk - points / _POINTS_PER_UNIT
        indices = points.astype(np.intp) + _MAX_ARGUMENT * _POINTS_PER_UNIT
        chunk[:] = 0
        for coefficients in reversed(_compute_coefficients(is_complement)):
            chunk *= offsets
            chunk += coefficients.take(indices, mode="clip")
    return result if is_complement else np.copysign(result, x, out=result)
