"""ONNX's backend-test layout, read and written."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_crosscheck
from onnx_crosscheck import CannotRun
from support import EXAMPLES, make_webnn_case, run_rows, write_onnx_case, write_webnn_file

ADD_GRAPH = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
X = np.float32([1, 2])


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def load_ruling(path):
    (case,) = onnx_crosscheck.load(path)
    return case.ruling


def test_onnx_directories_are_compared_with_their_own_tolerance(tmp_path):
    write_onnx_case(tmp_path / "near", ADD_GRAPH, [X], [2 * X * 1.0009])
    write_onnx_case(tmp_path / "far", ADD_GRAPH, [X], [2 * X * 1.0011])
    strict_directory = write_onnx_case(tmp_path / "strict", ADD_GRAPH, [X], [2 * X * 1.0009])
    (strict_directory / "data.json").write_text('{"rtol": 1e-5}')
    verdicts = {row.name: row.verdict for row in run_rows(tmp_path)}
    assert verdicts == {"near": "pass", "far": "mismatch", "strict": "mismatch"}


def test_every_data_set_is_a_case(tmp_path):
    directory = write_onnx_case(tmp_path / "add", ADD_GRAPH, [X], [2 * X])
    other_directory = write_onnx_case(tmp_path / "other", ADD_GRAPH, [X], [3 * X])
    shutil.move(other_directory / "test_data_set_0", directory / "test_data_set_1")
    assert [row.verdict for row in run_rows(directory)] == ["pass", "mismatch"]


@pytest.mark.parametrize(("item_count", "verdict"), [(2, "pass"), (1, "mismatch")])
def test_a_sequence_is_compared_with_its_length(tmp_path, item_count, verdict):
    graph = "g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }"
    directory = write_onnx_case(tmp_path / "sequence", graph, [X], [])
    expected = numpy_helper.from_list([X] * item_count).SerializeToString()
    (directory / "test_data_set_0/output_0.pb").write_bytes(expected)
    assert [row.verdict for row in run_rows(directory)] == [verdict]


def test_missing_or_mismatched_data_is_invalid(tmp_path):
    assert "2 output files" in load_ruling(write_onnx_case(tmp_path / "a", ADD_GRAPH, [X], [X, X])).detail
    assert "float64" in load_ruling(write_onnx_case(tmp_path / "b", ADD_GRAPH, [np.float64([1, 2])], [X])).detail
    oversized_tensor = onnx.TensorProto(data_type=1, dims=[2**20, 2**20])
    (tmp_path / "b/test_data_set_0/input_0.pb").write_bytes(oversized_tensor.SerializeToString())
    assert "--max-tensor-mb" in load_ruling(tmp_path / "b").detail


@pytest.mark.parametrize("location", ["inside.bin", "../outside.bin", "link.bin", "ABSOLUTE"])
def test_external_data_must_be_inside_the_test_directory(tmp_path, location):
    graph = "g (float[2] x) => (float[2] y) <float[2] w = {0, 0}> { y = Add(x, w) }"
    directory = write_onnx_case(tmp_path / "case", graph, [X], [2 * X])
    for path in directory / "inside.bin", tmp_path / "outside.bin":
        path.write_bytes(X.tobytes())
    (directory / "link.bin").symlink_to(tmp_path / "outside.bin")
    model = onnx.load(directory / "model.onnx")
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location.replace("ABSOLUTE", str(tmp_path / "outside.bin")))
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    (row,) = run_rows(directory)
    assert row.verdict == ("pass" if location == "inside.bin" else "invalid")


def test_an_export_is_deterministic_and_gives_the_same_verdicts(tmp_path):
    def list_verdicts(path):
        return [(r.case, r.name, r.suite, r.runtime, r.verdict, r.blame) for r in run_rows(path)]

    for name in "one", "two", "two":
        onnx_crosscheck.convert(EXAMPLES, tmp_path / name)
    assert read_files(tmp_path / "one") == read_files(tmp_path / "two")
    assert list_verdicts(tmp_path / "one") == list_verdicts(EXAMPLES)
    for record in tmp_path.glob("one/*/*/case.json"):
        assert json.loads(record.read_text())["must_refuse"] == ("cases" not in record.parts[-3:])


def test_an_edited_export_does_not_pass(suite, tmp_path):
    onnx_crosscheck.convert(suite("a"), tmp_path / "out")
    (directory,) = (tmp_path / "out/cases").iterdir()
    assert (directory / "config.txt").read_text().split() == [
        "per_sample_tolerance:", "0.0", "relative_per_sample_tolerance:", "0.0",
    ]  # fmt: skip
    edited_tensor = numpy_helper.from_array(np.float32([1.5, 2.0001]))
    (directory / "test_data_set_0/output_0.pb").write_bytes(edited_tensor.SerializeToString())
    assert [row.verdict for row in run_rows(directory)] == ["mismatch"]
    (directory / "case.json").unlink()
    with pytest.raises(CannotRun, match="not an export"):
        onnx_crosscheck.convert(suite("a"), tmp_path / "out")


def test_case_names_cannot_escape_the_output_directory(tmp_path):
    names = ["../../up", "/etc/x", "a\0b", "CON", "💥", "x" * 999, "a b", "a_b", "A B"]
    path = write_webnn_file(tmp_path / "t.json", *(make_webnn_case(n, "abs", [1], [1]) for n in names))
    onnx_crosscheck.convert(path, tmp_path / "deep/out")
    models = list(tmp_path.rglob("model.onnx"))
    assert len({str(model).lower() for model in models}) == len(names)
    assert {model.parent.parent for model in models} == {tmp_path / "deep/out/cases"}
    assert {row.name for row in run_rows(tmp_path / "deep/out")} == set(names)


def test_stale_cases_from_an_earlier_export_are_counted(suite, tmp_path):
    assert onnx_crosscheck.convert(suite("a", "b"), tmp_path / "out").left == 0
    assert onnx_crosscheck.convert(suite("a"), tmp_path / "out").left == 1


def test_an_export_preserves_the_oracle_intervals(tmp_path):
    onnx_crosscheck.convert("suite:ops,cases=400", tmp_path, operators=["Max", "Exp"], jobs=1)
    generated = {case.name: case for case in onnx_crosscheck.load("suite:ops,cases=400", "Max-")}
    generated |= {case.name: case for case in onnx_crosscheck.load("suite:ops,cases=400", "Exp-")}
    exported = list(onnx_crosscheck.load(tmp_path))
    assert any(case.outputs[0].bounds is not None for case in exported)
    for case in exported:
        np.testing.assert_equal(vars(case.outputs[0]), vars(generated[case.name].outputs[0]))
