"""Required and optional cases, and other features of the current upstream tests."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

import onnx_crosscheck
from onnx_crosscheck.report import write_reports
from onnx_crosscheck.results.gate import evaluate_gate
from support import make_webnn_case, write_webnn_file
from webnn.graphs import convert_table, make_table


def make_ones(dtype, *shape):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("name", "arguments", "result", "level"),
    [
        ("abs", [make_ones("int32", 1)], make_ones("int32", 1), "required"),
        ("relu", [make_ones("int32", 1)], make_ones("int32", 1), "optional"),
        ("abs", [make_ones("float16", *[1] * 5)], make_ones("float16", *[1] * 5), "required"),
        ("abs", [make_ones("float16", *[1] * 6)], make_ones("float16", *[1] * 6), "optional"),
        ("cast", [make_ones("int8"), "int64"], make_ones("int64"), "optional"),
        ("equal", [make_ones("int32"), make_ones("int32")], make_ones("uint8"), "required"),
        ("equal", [make_ones("uint8"), make_ones("uint8")], make_ones("uint8"), "optional"),
        ("gather", [make_ones("int8", 2), make_ones("int32", 1)], make_ones("int8", 1), "required"),
        ("gather", [make_ones("int8", 2), make_ones("int64", 1)], make_ones("int8", 1), "optional"),
        ("gather", [make_ones("int8", 2), make_ones("int32")], make_ones("int8"), "optional"),
        ("concat", [[make_ones("int8", 1), make_ones("int8", 1)], 0], make_ones("int8", 2), "optional"),
        ("split", [make_ones("int32", 2), 2], [make_ones("int32", 1)] * 2, "required"),
    ],
)
def test_the_level_follows_the_specifications_tensor_limits(name, arguments, result, level):
    assert convert_table(make_table(name, arguments, result)).level == level


def test_intermediate_operands_do_not_affect_the_level():
    test = make_table("cast", [make_ones("float32"), "int64"], make_ones("float32"))
    (first,) = operators = test["graph"]["operators"]
    cast_back_arguments = [{"input": "wide"}, {"type": "float32"}]
    operators.append({"name": "cast", "arguments": cast_back_arguments, "outputs": first["outputs"]})
    first["outputs"] = "wide"
    assert convert_table(test).level == "required"


def test_reports_count_each_level_also_after_an_export(tmp_path):
    rows = ("correct", [1], "float32"), ("incorrect", [2], "float32"), ("rare", [1], "int64")
    path = write_webnn_file(tmp_path / "a.json", *(make_webnn_case(n, "abs", [-1], y, t) for n, y, t in rows))
    onnx_crosscheck.convert(path, tmp_path / "export", jobs=1)
    results = onnx_crosscheck.run(tmp_path / "export", ["oracle"], jobs=1)
    (tmp_path / "out").mkdir()
    write_reports(results, evaluate_gate(results, False, None), str(tmp_path / "out"))
    for name in "report.md", "report.html":
        report = (tmp_path / "out" / name).read_text("utf-8")
        assert "passes 1 of the 2 required and 1 of the 1 optional" in report
    assert (tmp_path / "out" / "results.csv").read_text("utf-8").count('"required"') == 2


def test_a_bigint_bound_may_be_saved_as_text():
    x = np.int64([2**62])
    case = convert_table(make_table("clamp", [x], x, {"maxValue": f"{2**53 + 1}n"}))
    assert np.int64(2**53 + 1).tobytes() in case.model


@pytest.mark.parametrize("key", ["type", "dataType"])
def test_cast_accepts_both_names_of_its_type_argument(key):
    test = make_table("cast", [make_ones("float32"), "int8"], make_ones("int8"))
    test["graph"]["operators"][0]["arguments"] = [{key: "int8", "input": "in0"}]
    assert convert_table(test).outputs[0].dtype == np.int8


@pytest.mark.parametrize(("expected", "is_impossible"), [(5, False), (5.5, False), (25, True)])
def test_a_pooled_value_above_the_input_norm_is_blamed_on_the_test(expected, is_impossible):
    case = convert_table(make_table("l2Pool2d", [np.float32([[[[3, 4]]]])], np.float32([[[[expected]]]])))
    assert bool(case.expected_output_error) == is_impossible


@pytest.mark.parametrize(("dtype", "bound"), [("int64", 2**63 + 12), ("uint64", 2**70)])
def test_a_bigint_bound_beyond_the_type_saturates(dtype, bound):
    case = convert_table(make_table("clamp", [make_ones(dtype)], make_ones(dtype), {"minValue": bound}))
    low, high = (to_array(t).item() for t in onnx.load_from_string(case.model).graph.initializer)
    assert low == high == np.iinfo(dtype).max
