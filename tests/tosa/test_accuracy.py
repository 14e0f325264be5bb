"""Each compliance mode on values derived from the specification."""

import numpy as np
import pytest

from onnx_cases.case import AccuracyRule, ExpectedOutput
from onnx_cases.dtypes import BFLOAT16, FLOAT4E2M1, FLOAT8E4M3, FLOAT8E5M2, FLOAT8E8M0, FLOAT16, FLOAT32, INT8
from onnx_crosscheck.check.accuracy import apply_actual_scales, compare_output

INF, NAN = np.inf, np.nan
ULP = 2.0**-10
"""One unit in the last place of a float16 between 1 and 2."""
DOT_PRODUCT_INFO = {"s": 0, "ksb": 2, "abs_bound": 4, "variance_error_bound": 100}
SIN_INFO = {"base_bound": 2, "bound_as_magnitude": True, "normal_divisor": 2}


def compare_with_rule(mode, info, dtype, reference, bounds, actual):
    reference_dtype = dtype if dtype == INT8 else np.float64
    values = np.array(reference, reference_dtype).reshape(-1)
    bounds = None if bounds is None else np.full(values.shape, bounds, reference_dtype)
    rule = AccuracyRule("tosa", {"mode": mode, f"{mode.lower()}_info": info})
    expected = ExpectedOutput("y", dtype, values.shape, values, rule, bounds)
    return compare_output(expected, np.array(actual, reference_dtype).reshape(-1).astype(dtype))


@pytest.mark.parametrize(
    ("mode", "info", "dtype", "reference", "bounds", "accepted", "rejected"),
    [
        ("EXACT", {}, FLOAT16, 1.5, None, [1.5], [1.5 + ULP, NAN]),
        ("EXACT", {}, FLOAT16, NAN, None, [NAN], [0, INF]),
        ("EXACT", {}, FLOAT16, -INF, None, [-INF], [INF, -65504]),
        ("EXACT", {}, FLOAT16, 2.0**-20, None, [2.0**-20, 0], [2.0**-21]),
        ("EXACT", {}, FLOAT8E5M2, 2.0**-16, None, [2.0**-16], [0]),
        ("ULP", {"ulp": 2}, FLOAT16, 1.5, None, [1.5 + 2 * ULP, 1.5 - 2 * ULP], [1.5 + 3 * ULP]),
        ("ULP", {"ulp": 2}, FLOAT32, 0, None, [0, -0.0], [1e-45]),
        ("ULP", {"ulp": 0.5}, FLOAT16, 65500, None, [65504, INF], [65472]),
        ("ULP", {"ulp": 0.5}, FLOAT8E4M3, 1000, None, [NAN], [448]),
        ("ULP", {"ulp": 0.5, "ulp_lower": 1}, FLOAT16, -1 - 0.9 * ULP, None, [-1], [-1 - 2 * ULP]),
        ("ULP", {"ulp": 0.5, "ulp_lower": 1}, FLOAT16, -1 - 0.1 * ULP, None, [-1], [-1 - ULP]),
        ("MAX_RELATIVE", {"max": 100, "scale": 0.01, "ulp_bound": 20}, FLOAT32, 5, None, [6], [6.1]),
        ("MAX_RELATIVE", {"max": 64, "scale": 0.01, "ulp_bound": 20}, BFLOAT16, 5, None, [15], [16]),
        ("REDUCE_PRODUCT", {"n": 6}, FLOAT16, 1, None, [1 + 3 * ULP], [1 + 4 * ULP]),
        ("ABS_ERROR", {"base_bound": 1}, FLOAT16, 1, 2, [1 + 3 * ULP], [1 + 4 * ULP]),
        ("ABS_ERROR", {"lower_bound": 0.5}, FLOAT16, 0, 5, [ULP / 2], [ULP * 0.51]),
        ("ABS_ERROR", SIN_INFO, FLOAT16, 0, 4, [0.25], [0.251]),
        ("PRECOMPUTED", {}, FLOAT32, 8, 0.5, [7.5, 8.5], [7.4, 8.6]),
        ("PRECOMPUTED", {}, FLOAT32, NAN, INF, [NAN], [1]),
        ("DOT_PRODUCT", DOT_PRODUCT_INFO, FLOAT16, 1, 2, [1 + 4 * ULP], [1 + 5 * ULP, NAN]),
        ("DOT_PRODUCT", DOT_PRODUCT_INFO, FLOAT16, 0, 0, [0], [2.0**-24]),
        ("DOT_PRODUCT", DOT_PRODUCT_INFO, FLOAT16, NAN, INF, [NAN], [0]),
        ("FROM_BLOCK", {}, BFLOAT16, 3, 0.5, [3 + 2**-6], [3 + 2**-5]),
        ("ULP", {"ulp": 1}, FLOAT4E2M1, 100, None, [6], [4]),
        ("ULP", {"ulp": 1}, FLOAT8E8M0, 1, None, [0.25, 2], [4, NAN]),
        ("FP_SPECIAL", {}, FLOAT32, 3, 3, [3, 99], [-3, INF, NAN]),
        ("FP_SPECIAL", {}, FLOAT32, INF, NAN, [INF, NAN], [-INF, 1]),
        ("RESCALE_INEXACT", {"unsigned_data": False}, INT8, -1, 0, [-1, 0], [-2, 1]),
        ("RESCALE_INEXACT", {"unsigned_data": True}, INT8, 127, -128, [127, -128], [126, -127]),
    ],
)
def test_bounds(mode, info, dtype, reference, bounds, accepted, rejected):
    passed = [compare_with_rule(mode, info, dtype, reference, bounds, value) is None for value in accepted + rejected]
    assert passed == [True] * len(accepted) + [False] * len(rejected)


def test_mismatch_reports_bound_index_and_error():
    detail = compare_with_rule("PRECOMPUTED", {}, FLOAT32, [1, 2], 0.5, [1, 4]).detail
    assert all(part in detail for part in ("PRECOMPUTED", "[1]", "error 2", "allowed 0.5"))


@pytest.mark.parametrize(
    ("data_set", "errors", "violated"),
    [(0, [1, 1], None), (3, [1, 1], "bias"), (3, [1, -1], None), (3, [2, -2], "variance")],
)
def test_dot_product_bias_and_variance_are_bounded(data_set, errors, violated):
    actual = 1.5 + ULP * np.resize(errors, 100)
    mismatch = compare_with_rule("DOT_PRODUCT", {"s": data_set, "ksb": 2}, FLOAT16, [1.5] * 100, 2, actual)
    assert f"{violated} bound" in mismatch.detail if violated else mismatch is None


@pytest.mark.parametrize(
    ("value", "scale", "is_correct"), [(64, 1, True), (32, 2, True), (64, 2, False), (16, 4, False)]
)
def test_block_values_are_compared_using_the_actual_scale(value, scale, is_correct):
    ulp = {"mode": "ULP", "ulp_info": {"ulp": 1}}
    values_rule = AccuracyRule("tosa", ulp | {"data_type": "MXINT8", "scale_tensor_name": "s"})
    outputs = [
        ExpectedOutput("y", INT8, (32,), np.full(32, 64.4), values_rule),
        ExpectedOutput("s", FLOAT8E8M0, (1,), np.ones(1), AccuracyRule("tosa", ulp)),
    ]
    actual = [np.full(32, value, INT8), np.full(1, scale, FLOAT8E8M0)]
    assert any(map(compare_output, apply_actual_scales(outputs, actual), actual, strict=True)) != is_correct
