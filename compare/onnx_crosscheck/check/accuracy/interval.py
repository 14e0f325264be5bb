"""The oracle's tolerance intervals as an accuracy rule. All arrays are flat."""

import numpy as np

from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_crosscheck.check.accuracy.errors import ErrorMeasurement, compute_absolute_error, widen_dtype
from onnx_crosscheck.check.accuracy.norm import check_norm


def measure_errors(expected: ExpectedOutput, actual: Array) -> ErrorMeasurement:
    """Measure the errors of `actual`. The tolerance is the distance to the bound on its side."""
    assert expected.values is not None
    expected_values = widen_dtype(expected.values.reshape(-1))
    actual_values = widen_dtype(actual)
    if actual_values.dtype.kind == "O":
        is_mismatch = np.asarray(expected_values != actual_values, np.bool_)
        error, tolerance = is_mismatch.astype(np.float64), np.zeros(())
    elif expected.bounds is None:
        error = compute_absolute_error(expected_values, actual_values)
        tolerance = np.zeros(())
        is_mismatch = error > 0
    else:
        low, high = widen_dtype(expected.bounds.reshape(2, -1))
        error = compute_absolute_error(expected_values, actual_values)
        tolerance = compute_absolute_error(expected_values, np.where(actual_values < expected_values, low, high))
        is_mismatch = ~((low <= actual_values) & (actual_values <= high)) & (error > 0)
    if expected.undefined_flags is not None:
        is_unspecified = expected.undefined_flags.reshape(-1) != 0
        is_mismatch = is_mismatch & ~is_unspecified
        tolerance = np.where(is_unspecified, np.inf, tolerance)
    return ErrorMeasurement(is_mismatch, error, tolerance, aggregate_violation=check_norm(expected, actual_values))


def clamp_to_interval(expected: ExpectedOutput, values: Array) -> Array:
    """Return `values`, each clamped to its tolerance interval in `expected`."""
    assert expected.values is not None
    flat_values = widen_dtype(values.reshape(-1))
    clamped = widen_dtype(expected.values.reshape(-1))
    if expected.bounds is not None:
        low, high = widen_dtype(expected.bounds.reshape(2, -1))
        clamped = np.where(
            flat_values < low,
            low,
            np.where(flat_values > high, high, np.where(flat_values == flat_values, flat_values, clamped)),
        )
    if expected.undefined_flags is not None:
        clamped = np.where(expected.undefined_flags.reshape(-1) != 0, flat_values, clamped)
    return clamped.astype(expected.dtype).reshape(expected.shape)
