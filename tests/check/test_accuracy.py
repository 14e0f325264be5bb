"""The element-wise accuracy rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_cases.case import AccuracyRule, ExpectedOutput, NormBound
from onnx_crosscheck.check.accuracy import compare_output, have_same_errors

NAN, INF = float("nan"), float("inf")


def compare_values(expected, actual, dtype, mode, **params):
    expected, actual = np.asarray(expected, dtype), np.asarray(actual, dtype)
    return compare_output(
        ExpectedOutput("y", expected.dtype, expected.shape, expected, AccuracyRule(mode, params)), actual
    )


@given(st.sampled_from([16, 32]), st.data(), st.integers(1, 40), st.sampled_from([-INF, INF]))
def test_ulp_distance_is_the_number_of_steps(width, data, steps, direction):
    dtype = np.dtype(f"float{width}")
    start = end = dtype.type(data.draw(st.floats(-1000, 1000, width=width)))
    for _ in range(steps):
        end = np.nextafter(end, dtype.type(direction))
    assert not compare_values([start], [end], dtype, "ulp", value=steps)
    assert compare_values([start], [end], dtype, "ulp", value=steps - 1).difference.worst[0].error == steps


@pytest.mark.parametrize(
    ("mode", "params"), [("ulp", {"value": 2**40}), ("atol", {"value": 1e300}), ("allclose", {"rtol": 9, "atol": 9})]
)
def test_nan_and_infinity_match_only_themselves(mode, params):
    values = [NAN, INF, -INF, 65504]
    for i, expected in enumerate(values):
        for j, actual in enumerate(values):
            assert bool(compare_values([expected, 0], [actual, -0.0], "float16", mode, **params)) == (i != j)


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1))
def test_64_bit_differences_are_exact(a, b):
    assert bool(compare_values([a], [b], "int64", "exact")) == (a != b)
    assert bool(compare_values([a], [b], "int64", "ulp", value=1)) == (abs(a - b) > 1)


def test_last_element_of_a_large_tensor_is_compared():
    actual = np.ones((3, 1 << 20), np.float32)
    actual[-1, -1] = 2
    result = compare_values(np.broadcast_to(np.float32(1), actual.shape), actual, "float32", "exact")
    assert (result.difference.differing, result.difference.worst[0].index) == (1, [2, 2**20 - 1])


@pytest.mark.parametrize(("actual", "symptom"), [([NAN, 2], "nan"), ([INF, 2], "infinity"), ([NAN, 3], "value")])
def test_special_symptom_must_explain_every_mismatched_element(actual, symptom):
    assert compare_values([1, 2], actual, "float32", "exact").difference.symptom == symptom


def make_oracle_output(values, tolerance, **fields):
    values = np.float32(values)
    bounds = np.float64([values - tolerance, values + tolerance])
    return ExpectedOutput("y", values.dtype, values.shape, values, AccuracyRule("band"), bounds, **fields)


@pytest.mark.parametrize(("other_error", "is_same"), [(0.011, True), (0.02, False)])
def test_norm_violations_are_the_same_only_if_they_are_close(other_error, is_same):
    expected = make_oracle_output([1] * 64, 0.1, norm=NormBound(0.001, None))
    first, second = expected.values + np.float32(0.01), expected.values + np.float32(other_error)
    assert compare_output(expected, first) and compare_output(expected, second)
    assert have_same_errors(expected, first, second) == is_same


@pytest.mark.parametrize(("other_value", "is_same"), [(100, True), (101, False)])
def test_errors_against_a_supplied_output_are_compared_by_its_rule(other_value, is_same):
    expected = ExpectedOutput("y", np.dtype("int32"), (1,), np.int32([0]), AccuracyRule("exact"))
    assert have_same_errors(expected, np.int32([100]), np.int32([other_value])) == is_same


def test_errors_are_comparable_if_a_dimension_is_unknown():
    expected = ExpectedOutput("y", np.dtype("int32"), (-1,), np.int32([0]), AccuracyRule("exact"))
    assert have_same_errors(expected, np.int32([1, 2]), np.int32([1, 2]))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_large_tensors_are_compared_for_any_element_size(dtype):
    values = np.ones(1 << 16)
    assert not compare_values(values, values, dtype, "exact")
    assert compare_values(values, -values, dtype, "exact")
