"""Edits to a test that must be detected."""

import json
import math

import numpy as np
import pytest

from onnx_cases.case import AccuracyRule
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from webnn.graphs import convert_table, evaluate_model, load_cases, make_operand, make_table, write_tests

X = np.float32([1, -2])
VECTOR = {"data": [1, -2], "shape": [2], "type": "float32"}
ZERO_TOLERANCE = {"metricType": "ULP", "value": 0}


def make_chain_table(operators, **expected):
    calls = [
        {"name": name, "arguments": [{"operand": value} for value in arguments], "outputs": result}
        for name, *arguments, result in operators
    ]
    outputs = {name: make_operand(array) for name, array in expected.items()}
    return {"graph": {"inputs": {"x": make_operand(X)}, "operators": calls, "expectedOutputs": outputs}}


@pytest.mark.parametrize(
    "path",
    [
        (),
        ("tolerance",),
        ("graph",),
        ("graph", "operators", 0),
        ("graph", "inputs", "in0"),
        ("graph", "expectedOutputs", "out0", "descriptor"),
    ],
)
def test_an_unknown_key_in_a_table_is_reported(path):
    test = parent = make_table("identity", [X], X) | {"tolerance": dict(ZERO_TOLERANCE), "comment": "a note"}
    assert convert_table(test).model
    for key in path:
        parent = parent[key]
    parent["tolerence"] = ZERO_TOLERANCE
    with pytest.raises(InvalidTestError, match="tolerence"):
        convert_table(test)


@pytest.mark.parametrize(
    ("extra_keys", "message"),
    [
        ({"axis": 0}, "'axis' is unknown"),
        ({"layout": "nhwc"}, "'layout' belongs in `options`"),
        ({"expected": VECTOR | {"dims": [3]}}, "`dims`"),
    ],
)
def test_an_unknown_key_in_a_per_operator_case_is_reported(tmp_path, extra_keys, message):
    test = {"inputs": {"x": VECTOR}, "expected": VECTOR} | extra_keys
    (case,) = load_cases(write_tests(tmp_path / "max_pool2d.json", test))
    assert message in case.ruling.detail


def test_a_tolerance_is_applied_or_rejected(tmp_path):
    test, path = {"inputs": {"x": VECTOR}, "expected": VECTOR}, tmp_path / "exp.json"
    (case,) = load_cases(write_tests(path, test | {"tolerance": ZERO_TOLERANCE}))
    assert case.outputs[0].rule == AccuracyRule("ulp", {"value": 0})
    path.write_text(json.dumps({"tests": [test], "tolerance": ZERO_TOLERANCE}))
    assert "`tolerance` belongs in a case" in load_cases(path)[0].ruling.detail


def test_a_second_shape_must_agree_and_none_may_be_dynamic():
    test = make_table("identity", [X], X)
    output = test["graph"]["expectedOutputs"]["out0"]
    output["shape"] = [1, 2]
    with pytest.raises(InvalidTestError, match="two different shapes"):
        convert_table(test)
    output["descriptor"]["shape"] = [{"name": "batch", "maxSize": 4}, 2]
    with pytest.raises(UnconvertibleError, match="dynamic sizes"):
        convert_table(test)


def test_a_summed_tolerance_depends_on_the_output_type():
    operators = [("sigmoid", "x", "single"), ("cast", "single", "float16", "half"), ("greater", "single", "x", "truth")]
    case = convert_table(make_chain_table(operators, single=X, half=X.astype(np.float16), truth=np.uint8([0, 1])))
    assert [output.rule.params["value"] for output in case.outputs] == [34, 10, 0]


def test_listed_arguments_are_matched_by_position_regardless_of_name():
    test = make_table("prelu", [X, X * 3], X)
    (operator,) = test["graph"]["operators"]
    for arguments, first_input in [
        ([{"slope": "in1"}, {"input": "in0"}], "in1"),
        ([{"slope": "in1", "input": "in0"}], "in0"),
    ]:
        operator["arguments"] = arguments
        assert next(iter(convert_table(test).inputs)) == first_input


def test_a_result_does_not_shadow_an_input():
    case = convert_table(make_chain_table([("abs", "x", "x"), ("neg", "x", "y")], y=-X))
    assert evaluate_model(case.model, case.inputs)[0].tolist() == [-1, 2]


def test_a_bound_too_large_for_a_double():
    case = convert_table(make_table("clamp", [X], X, {"minValue": -(10**400)}))
    assert evaluate_model(case.model, case.inputs)[0].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("elu", [X], {"alpha": math.nan}, "alpha"),
        ("layerNormalization", [X], {"epsilon": math.inf}, "epsilon"),
        ("split", [np.zeros(8193, np.int8), 8193], {}, "valid tensor count"),
        ("concat", [[X] * 8193, 0], {}, "valid tensor count"),
        ("maxPool2d", [np.int8([[[[1]]]])], {"padding": [0, 0, 0, 2**29]}, "--max-tensor-mb"),
    ],
)
def test_numbers_out_of_bounds(name, arguments, options, message):
    with pytest.raises(InvalidTestError, match=message):
        convert_table(make_table(name, arguments, X, options))


def test_an_lstm_too_long_to_unroll_is_rejected_early():
    weights, steps = np.ones((1, 4, 1), np.float32), 10**6
    arguments = [weights[:, :1], weights, weights, steps, 1]
    test = make_table("lstm", arguments, X, {"peepholeWeight": weights[:, :3, 0]})
    test["graph"]["inputs"]["in0"]["data"] = 1
    test["graph"]["inputs"]["in0"]["descriptor"]["shape"] = [steps, 1, 1]
    with pytest.raises(InvalidTestError, match="unrolled, it is over the limit"):
        convert_table(test)
