"""Invalid graphs, self-contradictory tests, and tolerances."""

import numpy as np
import onnx
import pytest

from onnx_cases.case import AccuracyRule
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from webnn.graphs import convert_table, make_table


def make_floats(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def make_ints(*shape):
    return make_floats(*shape, dtype=np.int32)


IMAGE = make_floats(1, 2, 4, 4)
INVALID_CALLS = [
    ("add", [make_floats(2), make_floats(3)], {}, "broadcastable"),
    ("add", [make_floats(2), make_ints(2)], {}, "data type of the second operand"),
    ("add", [make_floats(2)], {}, "it takes \\(a, b\\)"),
    ("add", [make_floats(2), "missing"], {}, "neither an input nor"),
    ("argMax", [make_floats(2), 1], {}, "axis 1 must be less"),
    ("argMax", [make_floats(2), 0], {"outputDataType": "uint8"}, "outputDataType"),
    ("averagePool2d", [IMAGE], {"outputSizes": [3, 3]}, "outputSizes must be"),
    ("averagePool2d", [IMAGE], {"windowDimensions": [5, 5]}, "must fit"),
    ("batchNormalization", [IMAGE, make_floats(3), make_floats(2)], {}, "shape of mean"),
    ("cast", [make_floats(2), "float64"], {}, "not a WebNN data type"),
    ("clamp", [make_floats(2)], {"minValue": 2, "maxValue": 1}, "greater than maxValue"),
    ("concat", [[make_floats(2, 2), make_floats(2, 3)], 0], {}, "shape of input 1"),
    ("conv2d", [IMAGE, make_floats(2, 3, 1, 1)], {}, "channels"),
    ("conv2d", [IMAGE, make_floats(2, 2, 1, 1)], {"strides": [0, 1]}, "strides"),
    ("conv2d", [IMAGE, make_floats(2, 2, 1, 1)], {"padding": [1, 1]}, "padding"),
    ("convTranspose2d", [IMAGE, make_floats(2, 1, 1, 1)], {"outputPadding": [1, 0]}, "less than the stride"),
    ("expand", [make_floats(2), [1]], {}, "unidirectionally"),
    ("gather", [make_floats(2), make_floats(2)], {}, "data type of indices"),
    ("gatherElements", [make_floats(2, 2), make_ints(2, 1)], {}, "shape of indices"),
    ("gatherND", [make_floats(2), make_ints(2)], {}, "last size of indices"),
    ("gemm", [make_floats(2, 3), make_floats(2, 3)], {}, "columns"),
    ("gru", [make_floats(2, 1, 1), make_floats(1, 3, 1), make_floats(1, 3, 1), 3, 1], {}, "steps"),
    ("lstm", [make_floats(1, 1, 1), make_floats(1, 3, 1), make_floats(1, 4, 1), 1, 1], {}, "shape of weight"),
    ("logicalNot", [make_floats(2)], {}, "must be uint8"),
    ("pad", [make_floats(2), [2], [0]], {"mode": "reflection"}, "reflection"),
    ("pad", [make_floats(2, 2), [0, 0], [2**31, 2**31]], {}, "max-tensor-mb"),
    ("quantizeLinear", [make_floats(4), make_floats(3), make_ints(3)], {}, "blockwise"),
    ("reduceSum", [make_floats(2, 2)], {"axes": [0, 0]}, "must not repeat"),
    ("reshape", [make_floats(4), [3]], {}, "cannot be reshaped"),
    ("reshape", [make_floats(4), [-1]], {}, "newShape"),
    ("sin", [make_ints(2)], {}, "must be float32 or float16"),
    ("slice", [make_floats(4), [2], [3]], {}, "must not exceed"),
    ("softmax", [make_floats(2, 2, 2)], {}, "axis is required"),
    ("split", [make_floats(4), 3], {}, "must divide"),
    ("transpose", [make_floats(2, 2)], {"permutation": [0]}, "one per axis"),
]


@pytest.mark.parametrize(("name", "arguments", "options", "rule"), INVALID_CALLS)
def test_an_invalid_graph_reports_the_violated_rule(name, arguments, options, rule):
    with pytest.raises(InvalidTestError, match=f"^{name}: .*{rule}"):
        convert_table(make_table(name, arguments, make_floats(1), options))


def test_unknown_operators_and_options_are_unconvertible():
    with pytest.raises(UnconvertibleError, match="'fancy'"):
        convert_table(make_table("relu", [make_floats(1)], make_floats(1), {"fancy": True}))
    with pytest.raises(UnconvertibleError, match="'swish'"):
        convert_table(make_table("swish", [make_floats(1)], make_floats(1)))
    assert convert_table(make_table("relu", [make_floats(1)], make_floats(1), {"label": "mine"})).model


@pytest.mark.parametrize("expected", [make_floats(3, 2), make_ints(2, 3)])
def test_the_model_follows_the_rules_and_not_the_expected_output(expected):
    valid_case, mismatched_case = (
        convert_table(make_table("relu", [make_floats(2, 3)], y)) for y in (make_floats(2, 3), expected)
    )
    assert valid_case.expected_output_error is None
    assert "float32 [2, 3]" in mismatched_case.expected_output_error
    assert mismatched_case.model == valid_case.model
    assert (mismatched_case.outputs[0].dtype, mismatched_case.outputs[0].shape) == (expected.dtype, expected.shape)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cast", [np.float32([2**31]), "int32"]),
        ("cast", [np.float32([np.nan]), "int32"]),
        ("div", [make_ints(1), make_ints(1) * 0]),
        ("quantizeLinear", [make_floats(1), make_floats(1) * 0, make_ints(1)]),
    ],
)
def test_data_with_no_defined_result(name, arguments):
    assert convert_table(make_table(name, arguments, make_ints(1))).violated_precondition


def test_only_the_operator_under_test_is_a_subject():
    options = {"inputLayout": "nhwc", "filterLayout": "ohwi"}
    test = make_table("conv2d", [make_floats(1, 3, 3, 2), make_floats(4, 1, 1, 2)], make_floats(1, 3, 3, 4), options)
    test["graph"]["inputs"]["in1"]["constant"] = True
    nodes = onnx.load_from_string(convert_table(test).model).graph.node
    roles = [(node.name.split(".")[0], node.op_type) for node in nodes]
    assert roles == [("helper", "Transpose"), ("subject", "Conv"), ("helper", "Transpose")]


def test_an_explicit_tolerance_overrides_the_default():
    test = make_table("exp", [make_floats(1)], make_floats(1))
    case = convert_table(test | {"tolerance": {"metricType": "ULP", "value": 0}})
    assert case.outputs[0].rule == AccuracyRule("ulp", {"value": 0})
    for invalid_tolerance in ({"metricType": "RTOL", "value": 1}, {"metricType": "ULP", "value": float("inf")}):
        with pytest.raises(InvalidTestError, match="tolerance"):
            convert_table(test | {"tolerance": invalid_tolerance})


def test_an_absolute_tolerance_is_measured_from_the_unrounded_value():
    half = make_floats(1, dtype=np.float16)
    test = make_table("sin", [half], half)
    test["graph"]["expectedOutputs"]["out0"]["data"] = [0.8414709848]
    assert convert_table(test).outputs[0].values.tolist() == [0.8414709848]
