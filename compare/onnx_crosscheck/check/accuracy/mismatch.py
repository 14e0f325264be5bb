"""The text and the statistics that describe a mismatch."""

import math
from typing import Any, NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_crosscheck.check.accuracy.errors import ErrorMeasurement, widen_dtype
from onnx_crosscheck.formatting import format_error_value
from onnx_crosscheck.results.rows import Difference, Element, Symptom

_MAX_ELEMENTS = 5
_SEGMENT_COUNT = 64


class Mismatch(NamedTuple):
    """A mismatched output, as a row's `detail` and `difference`."""

    detail: str
    difference: Difference


def _make_difference(expected: ExpectedOutput, actual: Array, symptom: Symptom) -> Difference:
    return Difference(
        expected.name,
        symptom,
        dtypes.get_name(expected.dtype),
        [int(size) for size in expected.shape],
        dtypes.get_name(actual.dtype),
        list(actual.shape),
    )


def describe_type_mismatch(expected: ExpectedOutput, actual: Array) -> Mismatch:
    """Return the mismatch for an `actual` whose type or shape differs from `expected`."""
    difference = _make_difference(expected, actual, "type" if actual.dtype != expected.dtype else "shape")
    return Mismatch(
        f"{difference.output}: actual {difference.actual_type} {difference.actual_shape}, "
        f"expected {difference.expected_type} {difference.expected_shape}",
        difference,
    )


def describe_value_mismatch(
    expected: ExpectedOutput, expected_values: Array, actual: Array, measurement: ErrorMeasurement
) -> Mismatch:
    """Return the mismatch that `measurement` found. `expected_values` and `actual` are flat."""
    size = actual.size
    error = np.broadcast_to(measurement.error, size)
    tolerance = np.broadcast_to(np.asarray(measurement.tolerance, np.float64), size)
    indices = np.flatnonzero(measurement.is_mismatch)
    # A mismatched NaN or infinity has a tolerance of 0, however wide its bound.
    tolerance = np.where(measurement.is_mismatch & ~np.isfinite(tolerance), 0, tolerance)
    symptom = _classify_symptom(expected_values[indices], actual[indices])
    difference = _make_difference(expected, actual.reshape(expected.shape), symptom)
    difference.differing, difference.total, difference.unit = (len(indices), size, measurement.unit)

    error_ratio = _compute_error_ratio(error, tolerance)
    candidates = indices if len(indices) else np.arange(size)
    for index in candidates[np.argsort(-error_ratio[candidates], kind="stable")[:_MAX_ELEMENTS]]:
        difference.worst.append(
            Element(
                [int(i) for i in np.unravel_index(index, expected.shape)],
                _format_value(expected_values[index]),
                _format_value(actual[index]),
                _round_if_finite(error[index]),
                _round_if_finite(tolerance[index]),
            )
        )
    step = max(1, math.ceil(size / _SEGMENT_COUNT))
    for start in range(0, size, step):
        index = start + int(error_ratio[start : start + step].argmax())
        difference.errors.append((index, _round_if_finite(error[index]), _round_if_finite(tolerance[index])))

    label = f"{difference.output} ({difference.actual_type} {difference.actual_shape})"
    if not len(indices):
        return Mismatch(f"{label}: {measurement.aggregate_violation}", difference)
    worst = difference.worst[0]
    return Mismatch(
        f"{label}: {len(indices):,} of {size:,} elements "
        f"{f'exceed the {measurement.bound} bound' if measurement.bound else 'differ'}; "
        f"worst at {worst.index}: actual {worst.actual}, expected {worst.expected} "
        f"(error {format_error_value(worst.error, difference.unit)}, "
        f"allowed {format_error_value(worst.allowed, difference.unit)})"
        + (f"; {measurement.aggregate_violation}" if measurement.aggregate_violation else ""),
        difference,
    )


def _compute_error_ratio(error: Array, tolerance: Array) -> Array:
    """Return `error / tolerance`, which still increases with `error` where `tolerance` is 0."""
    ratio = error / np.maximum(tolerance, 1e-150)
    return np.where(np.isnan(ratio), np.inf, ratio)


def _classify_symptom(expected_values: Array, actual: Array) -> Symptom:
    """Return the special symptom that explains every mismatched element, or else `value`."""
    if not actual.size or not dtypes.is_float(actual.dtype):
        return "value"
    a, b = widen_dtype(expected_values), widen_dtype(actual)
    is_nan = np.isnan(a) | np.isnan(b)
    if is_nan.all():
        return "nan"
    if (is_nan | np.isinf(a) | np.isinf(b)).all():
        return "infinity"
    return "signed zero" if ((a == 0) & (b == 0)).all() else "value"


def _format_value(value: Any) -> str:
    return str(value)[:80]


def _round_if_finite(number: Any) -> float | None:
    return float(f"{float(number):.6g}") if math.isfinite(number) else None
