"""Conversion of a test directory or a standalone graph to a case, and its verdict."""

import io
import json
import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnx_cases.case import AccuracyRule
from support import EXAMPLES, run_rows
from tosa.files import (
    RESULT_FILE,
    convert_case,
    make_compliance,
    make_graph,
    make_operator,
    make_tensor,
    make_unary_graph,
    serialize_graph,
    write_case,
)

X = np.array([[1, -2], [3, -4]], np.int32)
V0_40 = (0, 40)
RESULT_FIELD = {"expected_result_file": ["expected.npy"]}


def make_json_tensor(name, data):
    return {"type": name, "data": data}


def serialize_npy(values, **options):
    file = io.BytesIO()
    np.save(file, values, **options)
    return file.getvalue()


def make_invalid_graph(op="ADD"):
    tensors = [make_tensor(name, "INT32", [2]) for name in "xzy"]
    attributes = {"nan_mode": "PROPAGATE"} if op == "MAXIMUM" else {}
    return make_graph([make_operator(op, "xzx", **attributes)], tensors, "xz")


def test_examples():
    rows = run_rows([EXAMPLES / "tosa"])
    assert {(row.name.split("_")[0], row.runtime, row.verdict) for row in rows} == {
        ("add", None, "rejected"),
        ("add", "ort-cpu", "rejected"),
        ("gather", "ort-cpu", "pass"),
        ("reciprocal", "ort-cpu", "pass"),
    }


def test_changed_result_is_a_mismatch(tmp_path):
    data = [[[30, 31], [10, 11]], [[-20, -21], [-20, -21]]]
    changes = {
        "value": make_json_tensor("int32", (np.array(data) + 1).tolist()),
        "shape": make_json_tensor("int32", np.reshape(data, (4, 2)).tolist()),
        "type": make_json_tensor("float32", data),
        "range": make_json_tensor("int64", (np.array(data) + 2**32).tolist()),
    }
    for name, result in changes.items():
        shutil.copytree(EXAMPLES / "tosa" / "gather_2x3x2_i32", tmp_path / name)
        (tmp_path / name / "result.json").write_text(json.dumps(result))
    assert {row.name: (row.verdict, row.blame) for row in run_rows([tmp_path])} == {
        "value": ("mismatch", "undecided"),
        "shape": ("mismatch", "test"),
        "type": ("mismatch", "test"),
        "range": ("mismatch", "test"),
    }


@pytest.mark.parametrize(
    ("name", "tree", "label", "verdict"),
    [
        ("unlabelled", make_invalid_graph(), {"expected_failure": True}, "rejected"),
        ("add_ERRORIF", make_invalid_graph(), {}, "rejected"),
        ("add_ERRORIF", make_invalid_graph(), {"expected_failure": False}, "invalid"),
        ("unlabelled", make_invalid_graph(), {}, "invalid"),
        ("unlabelled", make_unary_graph(), {"expected_failure": True}, "accepted"),
        ("abs_ERRORIF", make_unary_graph(), {}, "accepted"),
    ],
)
def test_label_and_validation_are_independent(tmp_path, name, tree, label, verdict):
    ruling = convert_case(write_case(tmp_path / name, tree, **label)).ruling
    assert ruling.verdict == verdict
    assert ("WrongInputList" in ruling.detail) == (verdict != "accepted")


def test_arity_error_is_run_only_if_the_onnx_checker_rejects_it(tmp_path):
    add = convert_case(write_case(tmp_path / "add", make_invalid_graph(), expected_failure=True))
    onnx.checker.check_model(add.repaired, full_check=True)
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(add.model)
    maximum = convert_case(write_case(tmp_path / "max", make_invalid_graph("MAXIMUM"), expected_failure=True))
    assert maximum.model and list(maximum.inputs) == ["x", "z"] and maximum.repaired is None


@pytest.mark.parametrize(
    "files",
    [
        {"x.npy": X},
        {"x.npy": X.astype(">i8")},
        {"x.npy": np.asfortranarray(X)},
        {"x.json": make_json_tensor("int32", X.tolist())},
        {"x.json": b"\xef\xbb\xbf{data: [[1, -2],\r\n[3, -4,]], /* wide */ type: 'int64'}"},
    ],
)
@pytest.mark.parametrize("tree", [make_unary_graph(), serialize_graph(make_unary_graph(version=V0_40))])
def test_all_data_formats_yield_the_same_values(tmp_path, files, tree):
    case = convert_case(write_case(tmp_path, tree, files | {"expected.npy": abs(X)}, **RESULT_FIELD))
    assert (case.operators, case.dtype) == (["ABS"], "int32")
    np.testing.assert_array_equal(case.inputs["x"], X, strict=True)
    np.testing.assert_array_equal(case.outputs[0].values, abs(X), strict=True)


@pytest.mark.parametrize(
    ("tosa_type", "file", "content", "value"),
    [
        ("FP8E5M2", "x.json", make_json_tensor("uint8", [0x3C]), 1.0),
        ("FP8E4M3", "x.json", make_json_tensor("float8_e4m3fn", 448.0), 448.0),
        ("BF16", "x.npy", np.array(-2, ml_dtypes.bfloat16).view("V2"), -2.0),
        ("FP32", "x.json", b'{"type": "float32", "data": -0}', -0.0),
        ("FP16", "x.json", b'{"type": "float16", "data": [-Infinity]}', -np.inf),
    ],
)
def test_scalars_and_narrow_floats(tmp_path, tosa_type, file, content, value):
    x = convert_case(write_case(tmp_path, make_unary_graph("IDENTITY", tosa_type, ()), {file: content})).inputs["x"]
    assert (x.shape, repr(float(x))) == ((), repr(value))


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("x.npy", b"", "not a .npy file"),
        ("x.npy", serialize_npy(X)[:-1], "15 bytes"),
        ("x.npy", serialize_npy(np.array([print]), allow_pickle=True), "not a .npy file of numbers"),
        ("x.npy", serialize_npy(X).replace(b"(2, 2), }     ", b"(99999,99999)}"), "--max-tensor-mb"),
        ("x.npy", X.reshape(4), r"int32 [4]"),
        ("x.npy", X.astype(np.float32), "float32"),
        ("x.npy", X.astype(np.int64) << 32, "outside the range of INT32"),
        ("x.json", make_json_tensor("int32", [[1], [2, 3, 4]]), "differ in length"),
        ("x.json", make_json_tensor("int32", [[1, 2], [3, 4.5]]), "element 3 is 4.5"),
        ("x.json", make_json_tensor("int32", [[1, 2], [3, None]]), "element 3 is None"),
        ("x.json", make_json_tensor("int32", [[1, 2], [3, [4]]]), "element 3"),
        ("x.json", b'{"type": "int32", "data": [[1, 2], [3, 4 5]]}', "not valid JSON"),
        ("x.json", make_json_tensor("object", X.tolist()), "not a data type"),
        ("other.npy", X, "no such file"),
    ],
)
def test_malformed_data_is_invalid(tmp_path, file, content, reason):
    ruling = convert_case(write_case(tmp_path, make_unary_graph(), {file: content})).ruling
    assert ruling.verdict == "invalid"
    assert reason in ruling.detail and str(tmp_path / "x.") in ruling.detail


@pytest.mark.parametrize(
    ("description", "reason"),
    [
        ({"ifm_file": ["../x.npy"]}, "resolves outside"),
        ({"tosa_file": "../test.json"}, "resolves outside"),
        ({"expected_result_file": ["../x.npy"]}, "resolves outside"),
        (RESULT_FIELD, "no such file"),
        ({"ifm_name": ["z"]}, "no input 'z'"),
        ({"ifm_file": ["x.npy"] * 2}, "differ in length"),
        ({"ofm_name": []}, "disagree about 'y'"),
        ({"expected_failure": "no"}, "$.expected_failure"),
        ({"meta": make_compliance("ULP", "INT32", ulp=1)}, "does not apply to int32"),
    ],
)
def test_malformed_descriptor_is_invalid(tmp_path, description, reason):
    write_case(tmp_path, make_unary_graph(), {"x.npy": X}).joinpath("desc.json").unlink()
    ruling = convert_case(write_case(tmp_path / "test", make_unary_graph(), {"x.npy": X}, **description)).ruling
    assert ruling.verdict == "invalid" and reason in ruling.detail


@pytest.mark.parametrize("meta", [make_compliance("CLOSE", "FP32"), make_compliance("ULP", "FP32", ulp=1, q=2)])
def test_unknown_rule_is_unconvertible(tmp_path, meta):
    files = {"x.npy": X.astype(np.float32), RESULT_FILE: abs(X).astype(np.float64)}
    case = convert_case(write_case(tmp_path, make_unary_graph(tosa_type="FP32"), files, meta=meta))
    assert case.ruling.verdict == "unconvertible" and "compliance mode" in case.ruling.detail


@pytest.mark.parametrize(("reference", "stored_dtype"), [(X / 4, np.float16), (X / 3, np.float64)])
def test_reference_values_are_narrowed_only_if_lossless(tmp_path, reference, stored_dtype):
    files = {"x.npy": X.astype(np.float16), RESULT_FILE: reference, "y.npy": X}
    meta = make_compliance("ULP", "FP16", ulp=1)
    (y,) = convert_case(write_case(tmp_path, make_unary_graph(tosa_type="FP16"), files, meta=meta)).outputs
    assert (y.dtype, y.values.dtype, y.rule.params["mode"]) == (np.float16, stored_dtype, "ULP")
    assert (y.values == reference).all()


def test_0_40_floats_have_an_absolute_tolerance(tmp_path):
    files = {"x.npy": X.astype(np.float32), "expected.npy": abs(X).astype(np.float32)}
    case = convert_case(write_case(tmp_path, make_unary_graph(tosa_type="FLOAT", version=V0_40), files, **RESULT_FIELD))
    assert case.outputs[0].rule == AccuracyRule("atol", {"value": 1e-3})


def test_precondition_violation_is_recorded(tmp_path):
    case = convert_case(write_case(tmp_path, make_unary_graph(shape=[1]), {"x.npy": np.array([-(2**31)], np.int32)}))
    assert "ABS" in case.violated_precondition


def test_standalone_graph_is_named_by_its_path_line(tmp_path):
    text = "operators/add/add_ERRORIF_7/test.json\r\n\r\n" + json.dumps(make_invalid_graph())
    (tmp_path / "pasted.txt").write_text(text)
    case = convert_case(tmp_path / "pasted.txt")
    assert (case.name, case.ruling.verdict) == ("add_ERRORIF_7", "rejected")


def test_standalone_graph_passes_only_with_a_constant_output(tmp_path):
    shapes = {"x": [1, 8, 300], "z": [1, 300, 8], "y": [1, 8, 8]}
    tensors = [make_tensor(name, "FLOAT", shape) for name, shape in shapes.items()]
    trees = {
        "const": make_graph([make_operator("CONST", [])], [make_tensor("y", "INT8", [2], [1, 255])], [], V0_40),
        "matmul": make_graph([make_operator("MATMUL", "xz")], tensors, "xz", V0_40),
        "tanh": make_unary_graph("TANH", "FP16", [500]),
    }
    for name, tree in trees.items():
        (tmp_path / f"{name}.tosa").write_bytes(serialize_graph(tree))
    verdicts = {row.name: row.verdict for row in run_rows([tmp_path])}
    assert verdicts == {"const.tosa": "pass", "matmul.tosa": "agree", "tanh.tosa": "agree"}
    assert convert_case(tmp_path / "const.tosa").outputs[0].values.tolist() == [1, -1]


@pytest.mark.parametrize(("zero_point", "verdict"), [([], "unconvertible"), ([1, 0], "rejected"), ([0, 0], "accepted")])
def test_standalone_graph_with_a_missing_zero_point_is_not_accepted(tmp_path, zero_point, verdict):
    tensors = [make_tensor(name, "INT16", [1], zero_point if name == "z" else []) for name in "xzy"]
    steps = [make_operator("CONST", [], "z"), make_operator("NEGATE", "xzz")]
    (tmp_path / "ERRORIF.json").write_text(json.dumps(make_graph(steps, tensors, "xz")))
    assert convert_case(tmp_path / "ERRORIF.json").ruling.verdict == verdict


def test_standalone_wide_resize_tolerates_float32_coordinates(tmp_path):
    tensors = [make_tensor("x", "FLOAT", [1, 1, 1500, 1]), make_tensor("y", "FLOAT", [1, 1, 4498, 1])]
    geometry = {"scale": [1, 1, 3, 1], "offset": [0, 0], "border": [0, 0], "mode": "BILINEAR"}
    tree = make_graph([make_operator("RESIZE", "x", **geometry)], tensors, version=V0_40)
    (tmp_path / "resize.tosa").write_bytes(serialize_graph(tree))
    assert [row.verdict for row in run_rows([tmp_path])] == ["agree"]
