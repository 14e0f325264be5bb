"""Verdicts and blame, as the interface defines them."""

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from mocks.in_process import FunctionProcess
from onnx_crosscheck.process.messages import JobResult
from support import (
    EXAMPLES,
    get_corpus_directory,
    make_webnn_case,
    run_cli,
    run_rows,
    write_onnx_case,
    write_webnn_file,
)

ADD = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
X = np.float32([1, 2])


def get_verdicts_by_name(rows):
    return {row.name: (row.verdict, row.blame) for row in rows}


def test_a_changed_value_shape_or_type_is_a_mismatch(tmp_path):
    cases = {name: make_webnn_case(name, "abs", [-1, 2], [1, 2]) for name in ("correct", "shape", "type")}
    cases["value"] = make_webnn_case("value", "abs", [-1, 2], [1, 2.0000002])
    cases["shape"]["graph"]["expectedOutputs"]["y"]["descriptor"]["shape"] = [2, 1]
    cases["type"]["graph"]["expectedOutputs"]["y"]["descriptor"]["dataType"] = "float16"
    rows = run_rows(write_webnn_file(tmp_path / "t.json", *cases.values()))
    assert get_verdicts_by_name(rows) == {
        "correct": ("pass", None),
        "value": ("mismatch", "undecided"),
        "shape": ("mismatch", "test"),
        "type": ("mismatch", "test"),
    }
    value = next(row for row in rows if row.name == "value")
    assert (value.difference.differing, value.difference.worst[0].index) == (1, [1])
    assert value.others == {"oracle": "mismatch"}
    assert value.agrees_with == ["oracle"]
    assert "Abs(x)" in value.graph


def test_blame_uses_the_comparison_runtimes(suite, scripted):
    rows = run_rows(suite("incorrect", "raise", "misoptimise", "no-kernel"), f"{scripted},opt=all")
    assert get_verdicts_by_name(rows) == {
        "incorrect": ("mismatch", "runtime"),
        "raise": ("error", "runtime"),
        "misoptimise": ("mismatch", "optimizer"),
        "no-kernel": ("unsupported", None),
    }


def test_crash_on_an_incorrect_test_fails_the_run(tmp_path, scripted):
    case = make_webnn_case("segfault", "abs", [-1, 2], [1, 2])
    case["graph"]["expectedOutputs"]["y"]["descriptor"]["shape"] = [2, 1]
    process = run_cli("run", write_webnn_file(tmp_path / "t.json", case), "-r", scripted, "-o", tmp_path / "out")
    (row,) = onnx_crosscheck.read_results(tmp_path / "out").rows
    assert (row.verdict, row.blame, process.returncode) == ("crash", "test", 1)
    assert "do not fail the run" not in process.stdout


def test_standalone_model_agrees_or_mismatches_and_never_passes(tmp_path, scripted):
    model = onnx.load(write_onnx_case(tmp_path / "add", ADD, [X], [X]) / "model.onnx")
    onnx.save(model, tmp_path / "standalone.onnx")
    rows = run_rows(tmp_path / "standalone.onnx", "ort-cpu", "reference", f"{scripted},always=incorrect")
    assert [(row.verdict, row.blame) for row in rows] == [("agree", None), ("agree", None), ("mismatch", "runtime")]


@pytest.mark.parametrize(
    ("names", "options", "status"),
    [
        (["passing", "no-kernel"], [], 0),
        (["passing", "no-kernel"], ["--strict"], 1),
        (["no-kernel"], [], 1),
        (["passing", "incorrect"], [], 1),
        (["passing"], ["-k", "no such case"], 2),
        (["passing"], ["-r", "no-such-runtime"], 2),
        (["passing"], ["--shard", "0/2"], 2),
    ],
)
def test_exit_status(suite, scripted, tmp_path, names, options, status):
    process = run_cli("run", suite(*names), "-r", scripted, "-o", tmp_path / "out", *options)
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr


def test_widening_is_off_by_default_and_adds_a_note(tmp_path):
    graph = "g (int16[3] x) => (int64 y) { y = ArgMax<keepdims = 0>(x) }"
    directory = write_onnx_case(tmp_path / "argmax", graph, [np.int16([3, 32767, 32766])], [np.int64(1)])
    default, widened = run_rows(directory, "ort-cpu", "ort-cpu:widen=true")
    assert (default.verdict, widened.verdict) == ("unsupported", "pass")
    assert widened.notes == ["widened ArgMax from int16 to int32"]


def test_cases_can_be_loaded_changed_and_checked_in_memory(suite):
    (case,) = onnx_crosscheck.load(suite("one"))
    with onnx_crosscheck.Checker(["ort-cpu"]) as checker:
        assert [row.verdict for row in checker.check(case)] == ["pass"]
        case.inputs["x"] = np.float32([7, 7])
        assert [row.verdict for row in checker.check(case)] == ["mismatch"]


def test_starter_corpus_and_its_export_have_equal_verdicts(tmp_path):
    def get_verdicts(path):
        rows = run_rows(path, "ort-cpu", "reference")
        return {(row.case, row.runtime): (row.verdict, row.blame) for row in rows}

    direct = get_verdicts(get_corpus_directory("starter"))
    assert len({case for case, _ in direct}) == 54
    assert sorted(v for v in direct.values() if v[0] != "pass") == [
        *[("mismatch", "test")] * 2,
        *[("rejected", None)] * 3,
    ]
    onnx_crosscheck.convert(get_corpus_directory("starter"), tmp_path)
    assert len(list(tmp_path.rglob("model.onnx"))) == 54
    for model in (tmp_path / "cases").rglob("model.onnx"):
        onnx.checker.check_model(model, full_check=True)
    assert get_verdicts(tmp_path) == direct


def test_standalone_model_preserves_a_zero_dimension(tmp_path):
    graph = "g (float[0,N] x) => (float[0,N] y) { y = Abs(x) }"
    onnx.save(onnx.load(write_onnx_case(tmp_path / "a", graph, [], []) / "model.onnx"), tmp_path / "b.onnx")
    (row,) = run_rows(tmp_path / "b.onnx")
    assert (row.verdict, "x float32 [0, " in row.inputs[0]) == ("unverified", True)


def test_missing_kernel_is_not_a_rejection_when_widening():
    def connect(runtime):
        def run(job):
            nodes = onnx.load_from_string(job[0]).graph.node
            widened = any(node.op_type == "Cast" for node in nodes)
            return JobResult("ok" if widened else "unsupported", "no int32 Add")

        return FunctionProcess(run)

    (case,) = onnx_crosscheck.load(EXAMPLES / "tosa/add_ERRORIF_WrongInputList_2x3_i32")
    rows = onnx_crosscheck.Checker("ort-cpu:widen=true", connect=connect).check(case)
    assert [row.verdict for row in rows] == ["rejected", "unsupported"]


@pytest.mark.parametrize("options", [{"jobs": -1}, {"timeout": 0}, {"shard": (3, 2)}])
def test_api_rejects_invalid_options(suite, options):
    with pytest.raises(onnx_crosscheck.CannotRun):
        run_rows(suite("a"), **options)


@pytest.mark.parametrize(("name", "verdict"), [("segfault", "crash"), ("hang", "timeout")])
def test_crash_or_timeout_blames_the_runtime_even_if_no_other_passes(tmp_path, scripted, name, verdict):
    path = write_webnn_file(tmp_path / "t.json", make_webnn_case(name, "abs", [1], [2]))
    (row,) = run_rows(path, scripted, timeout=0.5)
    assert (row.verdict, row.blame, set(row.others.values())) == (verdict, "runtime", {"mismatch"})
