"""The growth that an expected mismatch may have before it fails the run."""

import pytest

from onnx_crosscheck.results.expected_failures import ExpectedFailure
from onnx_crosscheck.results.rows import Element
from report.sample_results import make_mismatch


def make_row(error=10, allowed=2, differing=3):
    row = make_mismatch("a")
    row.difference.worst = [Element([0, 0], "1", "2", error, allowed)]
    row.difference.differing = differing
    return row


@pytest.mark.parametrize(
    ("before", "after", "is_regression"),
    [
        ({}, {"error": 40}, False),
        ({}, {"error": 41}, True),
        # Errors are compared as multiples of their own element's tolerance.
        ({}, {"error": 4000, "allowed": 200}, False),
        ({}, {"error": 4001, "allowed": 200}, True),
        ({}, {"error": 10, "allowed": 0.25}, True),
        ({}, {"error": 40, "allowed": 0}, False),
        ({"allowed": 0}, {"error": 41, "allowed": 200}, True),
        ({}, {"error": None}, True),
        ({}, {"differing": 6}, False),
        ({}, {"differing": 7}, True),
        ({"error": None}, {"error": None}, False),
        ({"error": None}, {"error": None, "differing": 4}, True),
    ],
)
def test_expected_mismatch_accepts_limited_growth(before, after, is_regression):
    assert bool(ExpectedFailure.from_row(make_row(**before)).describe_regression(make_row(**after))) == is_regression
