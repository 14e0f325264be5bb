"""The array versions of erf and erfc, against the standard library's."""

import math

import numpy as np
import pytest

from onnx_cases.oracle.error_function import compute_erf

parametrize_function = pytest.mark.parametrize(("is_complement", "reference"), [(False, math.erf), (True, math.erfc)])


@parametrize_function
def test_the_error_is_a_few_ulp(is_complement, reference):
    rng = np.random.default_rng(0)
    # The error of a series is greatest halfway between two points of the grid.
    midpoints = (np.arange(29 * 512) + 0.5) / 512
    x = np.concatenate([rng.uniform(0, 29, 20_000), 10 ** rng.uniform(-323, 2, 20_000), midpoints])
    x = np.stack([x, -x]).T
    expected = np.vectorize(reference)(x)
    errors = np.abs(compute_erf(x, is_complement) - expected) / np.spacing(np.abs(expected))
    assert errors.max() <= 6


@parametrize_function
@pytest.mark.parametrize("x", [0.0, -0.0, math.inf, -math.inf, math.nan, 1e308, -1e308])
def test_special_values_are_exact(is_complement, reference, x):
    actual = compute_erf(np.array(x), is_complement)
    assert actual.shape == ()
    assert repr(float(actual)) == repr(reference(x))


def test_an_empty_array_keeps_its_shape():
    assert compute_erf(np.zeros((2, 0))).shape == (2, 0)
