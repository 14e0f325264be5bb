"""The two JSON dialects as files."""

import json

import numpy as np
import pytest

from onnx_cases.case import AccuracyRule
from support import EXAMPLES, run_rows
from webnn.graphs import evaluate_model, load_cases, make_table, write_tests


def make_tensor(data, shape=None, type="float32", **extra_keys):
    return {"data": data, "type": type, **({} if shape is None else {"shape": shape}), **extra_keys}


def make_case(name, inputs, expected, **extra_keys):
    return {"name": name, "inputs": inputs, "expected": expected, **extra_keys}


def make_unary_case(name, data=(1, -2), expected=(1, 2), **extra_keys):
    return make_case(name, {"x": make_tensor(data, [2])}, make_tensor(expected, [2]), **extra_keys)


def assert_computes(case):
    assert (case.ruling, case.expected_output_error) == (None, None)
    for output, actual in zip(case.outputs, evaluate_model(case.model, case.inputs), strict=True):
        np.testing.assert_array_equal(actual, output.values, strict=True)


def test_the_examples():
    rows = run_rows([EXAMPLES / "webnn"], jobs=1)
    failures = [(row.verdict, row.blame) for row in rows if row.verdict != "pass"]
    assert failures == [("mismatch", "test")]
    assert len(rows) > 5


def test_the_operator_is_inferred_from_the_file_name_then_case_names(tmp_path):
    (case,) = load_cases(write_tests(tmp_path / "leaky_relu.json", make_unary_case("abs")))
    assert case.operators == ["leakyRelu"]
    tests = make_unary_case("plain abs float32 constant tensor"), make_unary_case("another one")
    cases = load_cases(write_tests(tmp_path / "a.txt", *tests))
    assert [case.operators for case in cases] == [["abs"]] * 2

    tests = (
        make_unary_case("abs float32"),
        make_unary_case("swish float32 constant tensor, max"),
        make_unary_case("untold"),
    )
    known, unknown, unnamed = load_cases(write_tests(tmp_path / "b.txt", *tests))
    assert_computes(known)
    assert unknown.ruling.verdict == unnamed.ruling.verdict == "unconvertible"
    assert "'swish'" in unknown.ruling.detail


def test_a_pasted_file(tmp_path):
    lines = ["test_data/abs.json", *json.dumps({"tests": [make_unary_case("one")]}, indent=1).splitlines()]
    lines.insert(2, "// a comment")
    path = tmp_path / "pasted.txt"
    path.write_bytes("".join(f"| {line} |\r\n" for line in lines).encode("utf-8-sig"))
    assert_computes(*load_cases(path))


VECTOR, ROW_MATRIX = make_tensor([1, 2], [2]), make_tensor([1, 2], [1, 2])
PER_OPERATOR_CASES = [
    make_case("sub", {"z": make_tensor(5), "a": VECTOR}, make_tensor([4, 3], [2])),
    make_case("sub", {"b": make_tensor(5), "a": VECTOR}, make_tensor([4, 3], [2])),
    make_case("gather", {"indices": make_tensor(1, type="int32"), "input": VECTOR}, make_tensor(2)),
    make_case("neg", {"x": make_tensor(3, [50, 50], constant=True)}, make_tensor(-3, [50, 50])),
    make_case("concat", [VECTOR | {"name": "p"}, VECTOR], make_tensor([1, 2, 1, 2], [4]), axis=0),
    make_case("split", {"x": VECTOR}, [make_tensor([1], [1]), make_tensor([2], [1])], splits=2),
    make_case("gemm", {"a": ROW_MATRIX, "b": ROW_MATRIX}, make_tensor(6, [1, 1]), options={"bTranspose": True, "c": 1}),
    make_case(
        "gemm",
        {"a": ROW_MATRIX, "b": ROW_MATRIX},
        make_tensor(7, [1, 1]),
        options={"bTranspose": True, "c": make_tensor([2], [1])},
    ),
    make_case(
        "cast",
        {"x": make_tensor([str(2**53 + 1)], [1], "int64")},
        make_tensor([str(2**53 + 1)], [1], "uint64"),
        type="uint64",
    ),
    make_case(
        "constant",
        {"start": make_tensor(7), "step": make_tensor(-2)},
        make_tensor([7, 5, 3], [3], "int8"),
        outputShape=[3],
        type="int8",
    ),
    make_case("reduceSum", {"x": ROW_MATRIX}, make_tensor([3], [1]), options={"axes": [-1]}),
    make_case("slice", {"x": ROW_MATRIX}, make_tensor([2], [1, 1]), starts=[-1], sizes=[-1], options={"axes": [-1]}),
    make_case("abs", {"a\0\n☺": VECTOR}, VECTOR | {"name": "a\0\n☺"}),
]


@pytest.mark.parametrize("test", PER_OPERATOR_CASES, ids=lambda test: test["name"])
def test_forms_of_the_per_operator_dialect(tmp_path, test):
    assert_computes(*load_cases(write_tests(tmp_path / "any.json", test)))


@pytest.mark.parametrize(("majority_type", "minority_type"), [("int64", "int32"), ("int32", "int64")])
def test_a_file_has_one_default_index_type(tmp_path, majority_type, minority_type):
    tests = [
        make_case("case", {"x": VECTOR}, make_tensor(1, type=t)) for t in (majority_type, majority_type, minority_type)
    ]
    first, _, last = load_cases(write_tests(tmp_path / "arg_max.json", *tests))
    assert_computes(first)
    assert majority_type in last.expected_output_error


def test_tolerances_are_those_of_the_dialect(tmp_path):
    x = np.float32([[1, 2]])
    tests = (make_case("layerNormalization", {"x": ROW_MATRIX}, ROW_MATRIX), make_table("layerNormalization", [x], x))
    rules = [case.outputs[0].rule for case in load_cases(write_tests(tmp_path / "both.json", *tests))]
    assert rules == [AccuracyRule("atol", {"value": 1 / 1024}), AccuracyRule("ulp", {"value": 14})]


@pytest.mark.parametrize(
    ("invalid_test", "message"),
    [
        (make_unary_case("bad", data=[1]), "1 values do not fill shape [2]"),
        (make_unary_case("bad", data=[1, None]), "element 1"),
        (make_case("bad", {"x": make_tensor([300], [1], "uint8")}, VECTOR), "outside uint8"),
        (make_case("bad", {"x": make_tensor([99], [1], "int4")}, VECTOR), "outside int4"),
        (make_case("bad", {"x": make_tensor(1, [2**20] * 3)}, VECTOR), "--max-tensor-mb"),
        (make_case("bad", {"x": make_tensor([], [0])}, VECTOR), "shape"),
        (make_case("bad", {"x": VECTOR}, []), "one or more"),
        ({"name": "bad", "inputs": {"x": VECTOR}}, "`expected`"),
        ({"name": "bad", "graph": {"inputs": {}}}, "`operators`"),
        (7, "Expected `object`"),
    ],
)
def test_one_invalid_case_gives_one_invalid_row(tmp_path, invalid_test, message):
    path = write_tests(tmp_path / "abs.json", invalid_test, make_unary_case("good"))
    invalid_case, valid_case = load_cases(path)
    assert invalid_case.ruling.verdict == "invalid"
    assert message in invalid_case.ruling.detail
    assert str(path) in invalid_case.ruling.detail
    assert_computes(valid_case)


def test_a_table_of_several_operators_and_outputs(tmp_path):
    x = np.float32([1, -2])
    test = make_table("add", [x, x], [x + x, np.maximum(x + x, 0) * x])
    test["graph"]["operators"] = [
        {"name": "add", "arguments": [{"a": "in0", "b": "in0"}], "outputs": "out0"},
        {"name": "relu", "arguments": [{"input": "out0"}], "outputs": "positive"},
        {"name": "mul", "arguments": [{"a": "positive"}, {"b": "in0"}], "outputs": "out1"},
    ]
    (case,) = load_cases(write_tests(tmp_path / "graph.json", test))
    assert_computes(case)
    assert case.operators == ["add", "relu", "mul"]
    assert list(case.inputs) == ["in0"]
    assert case.outputs[1].rule == AccuracyRule("ulp", {"value": 2})
