"""Comparison of actual outputs with expected outputs under an accuracy rule."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.model_analysis.norms import compute_rms
from onnx_crosscheck.check.accuracy import elementwise, interval
from onnx_crosscheck.check.accuracy.errors import ErrorMeasurement, compute_absolute_error
from onnx_crosscheck.check.accuracy.mismatch import Mismatch, describe_type_mismatch, describe_value_mismatch
from onnx_crosscheck.check.accuracy.norm import check_norm

_ELEMENTWISE_RULES = {
    "exact": elementwise.measure_exact,
    "ulp": elementwise.measure_ulp,
    "atol": elementwise.measure_atol,
    "allclose": elementwise.measure_allclose,
}
# Elements per chunk for the element-wise rules, which allocate several float64 temporaries.
_CHUNK_SIZE = 1 << 20


def compare_output(expected: ExpectedOutput, actual: Array) -> Mismatch | None:
    """Return None if `actual` has the type and shape of `expected` and satisfies its rule."""
    if expected.rule.mode == "open":
        return None
    if actual.dtype != expected.dtype or actual.shape != tuple(expected.shape):
        return describe_type_mismatch(expected, actual)
    assert expected.values is not None
    if expected.rule.mode != "tosa" and _is_bit_identical(expected.values, actual):
        return None
    expected_values = expected.values.reshape(-1)
    actual_values = actual.reshape(-1)
    with np.errstate(all="ignore"):
        if expected.rule.mode in _ELEMENTWISE_RULES and _is_within_tolerance(expected, expected_values, actual_values):
            return None
        measurement = measure_errors(expected, expected_values, actual_values)
        if not (measurement.aggregate_violation or measurement.is_mismatch.any()):
            return None
        return describe_value_mismatch(expected, expected_values, actual_values, measurement)


def apply_actual_scales(outputs: Sequence[ExpectedOutput], actual: Sequence[Array]) -> list[ExpectedOutput]:
    """Return `outputs`, with block-scaled values rescaled to the scales in `actual`."""
    rescaled, names = list(outputs), [output.name for output in outputs]
    for index, scaled_output in enumerate(outputs):
        if (name := scaled_output.rule.params.get("scale_tensor_name")) in names:
            from onnx_crosscheck.check.accuracy import tosa

            scale_index = names.index(name)
            rescaled[index] = tosa.rescale_blocks(scaled_output, outputs[scale_index], actual[scale_index])
    return rescaled


def _is_within_tolerance(expected: ExpectedOutput, expected_values: Array, actual: Array) -> bool:
    for start in range(0, actual.size, _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        if measure_errors(expected, expected_values[chunk], actual[chunk]).is_mismatch.any():
            return False
    return True


def _is_bit_identical(a: Array, b: Array) -> bool:
    if a.dtype != b.dtype or a.dtype.kind == "O":
        return False
    if a.size < 1 << 16:
        return a.tobytes() == b.tobytes()
    # `tobytes` is slow on a broadcast scalar.
    bits_dtype = f"u{a.itemsize}"
    return a.itemsize <= 8 and np.array_equal(a.view(bits_dtype), b.view(bits_dtype))


def measure_errors(expected: ExpectedOutput, expected_values: Array, actual: Array) -> ErrorMeasurement:
    """Measure the errors of the flat `actual` from `expected_values`, by the rule of `expected`."""
    if expected.is_from_oracle:
        return interval.measure_errors(expected, actual)
    if dtypes.get_name(actual.dtype) == "string":
        is_mismatch = np.asarray(expected_values != actual, bool)
        return ErrorMeasurement(is_mismatch, is_mismatch.astype(np.float64), 0)
    if expected.rule.mode != "tosa":
        measurement: ErrorMeasurement = _ELEMENTWISE_RULES[expected.rule.mode](
            expected_values, actual, **expected.rule.params
        )  # type: ignore[operator]
        return measurement
    from onnx_crosscheck.check.accuracy import tosa

    bounds = None if expected.bounds is None else expected.bounds.reshape(-1)
    return tosa.measure_errors(expected_values, actual, bounds, expected.rule.params)


def compute_mismatch_mask(expected: ExpectedOutput, actual: Array) -> Array:
    """Return a flat mask of mismatches in `actual`, all True if an aggregate bound fails."""
    assert expected.values is not None
    with np.errstate(all="ignore"):
        measurement = measure_errors(expected, expected.values.reshape(-1), actual.reshape(-1))
    return np.asarray(measurement.is_mismatch | bool(measurement.aggregate_violation))


def have_same_errors(expected: ExpectedOutput, first: Array, second: Array) -> bool:
    """Return whether `first` and `second` differ from `expected` in the same way."""
    if -1 in expected.shape or expected.values is None:
        expected = dataclasses.replace(expected, shape=first.shape)
    if (first.shape, first.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.is_from_oracle and expected.values is not None:
        mask = compute_mismatch_mask(expected, first)
        a, b, expected_values = (values.reshape(-1)[mask] for values in (first, second, expected.values))
        if a.dtype.kind == "O" or not np.array_equal(mask, compute_mismatch_mask(expected, second)):
            return bool(mask.any()) and np.array_equal(first, second)
        with np.errstate(all="ignore"):
            distance = compute_absolute_error(a, b)
            if check_norm(expected, first.reshape(-1)):
                # Elements near their expected values differ by rounding alone.
                return bool(compute_rms(distance) <= compute_rms(compute_absolute_error(a, expected_values)) / 2)
            return bool(((distance <= compute_absolute_error(a, expected_values) / 8) & np.isfinite(distance)).all())
    # Compare in both directions, since a relative bound lets any value match infinity.
    pairs = itertools.permutations([first, second])
    return not any(compare_output(dataclasses.replace(expected, values=x), y) for x, y in pairs)
