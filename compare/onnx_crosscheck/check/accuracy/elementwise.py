"""The element-wise accuracy rules, which need only expected values. All arrays are flat."""

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_crosscheck.check.accuracy.errors import ErrorMeasurement, compute_absolute_error, widen_dtype


def measure_exact(expected: Array, actual: Array) -> ErrorMeasurement:
    """Measure the errors of `actual`, which must equal `expected`."""
    return measure_atol(expected, actual, value=0)


def measure_atol(expected: Array, actual: Array, *, value: float, signed_zero: bool = False) -> ErrorMeasurement:
    """Measure the errors of `actual` against the absolute tolerance `value`."""
    error = compute_absolute_error(expected, actual)
    return _check_zero_signs(ErrorMeasurement(error > value, error, value), expected, actual, signed_zero)


def _check_zero_signs(
    measurement: ErrorMeasurement, expected: Array, actual: Array, signed_zero: bool
) -> ErrorMeasurement:
    if signed_zero:
        measurement.is_mismatch |= (expected == 0) & (actual == 0) & (np.signbit(expected) != np.signbit(actual))
    return measurement


def measure_allclose(expected: Array, actual: Array, *, rtol: float, atol: float) -> ErrorMeasurement:
    """Measure the errors of `actual` against `atol + rtol * |expected|`. Integers must be exact."""
    if dtypes.is_integer(actual.dtype) or actual.dtype == dtypes.BOOL:
        return measure_exact(expected, actual)
    error = compute_absolute_error(expected, actual)
    magnitude = np.abs(widen_dtype(expected))
    tolerance = atol + rtol * np.where(np.isfinite(magnitude), magnitude, 0)
    return ErrorMeasurement(error > tolerance, error, tolerance)


def measure_ulp(expected: Array, actual: Array, *, value: float, signed_zero: bool = False) -> ErrorMeasurement:
    """Measure errors in ULPs against the tolerance `value`.

    Non-finite values must match exactly.
    """
    if not dtypes.is_float(actual.dtype):
        return measure_atol(expected, actual, value=value)
    expected = expected.astype(actual.dtype, copy=False)
    a, b = _compute_ordinals(expected), _compute_ordinals(actual)
    # Only the distance between two float64s can overflow.
    error = (np.abs(a - b) if actual.itemsize < 8 else compute_absolute_error(a, b)).astype(np.float64)
    is_finite = np.isfinite(expected) & np.isfinite(actual)
    if not is_finite.all():
        is_special = ~is_finite
        error[is_special] = compute_absolute_error(expected[is_special], actual[is_special])
    return _check_zero_signs(ErrorMeasurement(error > value, error, value, "ULP"), expected, actual, signed_zero)


def _compute_ordinals(values: Array) -> Array:
    """Return each float's signed index among the floats of its type. Both zeros map to 0."""
    size = values.dtype.itemsize
    bits = np.ascontiguousarray(values).view(f"i{size}").astype(np.int64)
    return np.where(bits < 0, -(bits & ((1 << (8 * size - 1)) - 1)), bits)
