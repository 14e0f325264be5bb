"""Each file of `--inputs` is one more input set."""

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from check.model.model_helpers import (
    CORRECT_RUNTIME,
    check_case,
    check_recorded_outputs,
    check_with_runtime,
    load_case,
    map_outputs,
    parse_model,
)
from onnx_crosscheck import options
from support import run_cli

MODEL = parse_model("g (float[n] x) => (float[n] y) { a = Abs(x) y = Tanh(a) }")


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{size}.npz" for size in (2, 3, 4)]
    for path in paths:
        np.savez(path, x=np.linspace(0.1, 1, int(path.stem)))
    return paths


def make_negating_runtime(size):
    def run_job(job):
        job_result = CORRECT_RUNTIME(job)
        return map_outputs(job_result, lambda y: -y if y.size == size else y)

    return run_job


@pytest.mark.parametrize("size", [2, 3, 4])
def test_every_set_is_checked(tmp_path, paths, size, monkeypatch):
    monkeypatch.setattr("onnx_crosscheck.check.model.model_check._MAX_COST", 1)
    case = load_case(MODEL, tmp_path, inputs=paths)
    assert [line[:23] for line in check_case(case).inputs] == [f"supplied: x float32 [{n}]" for n in "234"]
    row = check_with_runtime(case, make_negating_runtime(size))
    assert (row.verdict, row.difference.expected_shape) == ("mismatch", [size])


def test_an_invalid_later_set_is_reported(tmp_path):
    model = parse_model("g (int64[2] i) => (float[2] y) { y = Gather(w, i) }", w=np.float32([1, 2]))
    np.savez(tmp_path / "valid.npz", i=[0, 1])
    np.savez(tmp_path / "invalid.npz", i=[0, 2])
    row = check_case(load_case(model, tmp_path, inputs=[tmp_path / "valid.npz", tmp_path / "invalid.npz"]))
    assert (row.verdict, "input set 2" in row.detail) == ("invalid", True)


def test_an_export_keeps_every_set(tmp_path, paths):
    row = check_recorded_outputs(tmp_path, MODEL, CORRECT_RUNTIME, inputs=paths)
    assert (row.verdict, len(row.inputs)) == ("agree", 3)
    row = check_recorded_outputs(tmp_path, MODEL, make_negating_runtime(4), inputs=paths)
    assert (row.verdict, "on input set 3" in row.detail) == ("mismatch", True)
    row = check_recorded_outputs(tmp_path, MODEL, make_negating_runtime(4), inputs=paths[0])
    assert (row.verdict, len(row.inputs)) == ("agree", 1)


def test_the_command_records_every_file_and_reports_coverage(tmp_path, paths):
    onnx.save(MODEL, tmp_path / "model.onnx")
    report, flags = tmp_path / "report", [f"--inputs={path}" for path in paths]
    stdout = run_cli("run", tmp_path / "model.onnx", "-r", "ort-cpu", "-o", report, *flags).stdout
    results = onnx_crosscheck.read_results(report)
    assert (len(results.rows[0].inputs), results.rows[0].coverage) == (3, 1)
    assert options.format_arguments(results.header.settings["target"]) == flags
    texts = [(report / name).read_text() for name in ("report.md", "report.html", "junit.xml")]
    assert all("the oracle verified 100% of the model" in text for text in (stdout, *texts))
    header, line = (report / "results.csv").read_text().splitlines()
    assert (header.rpartition(",")[2], line.rpartition(",")[2]) == ("coverage", "1")


def test_stored_settings_accept_one_path_as_a_string(paths):
    stored = {"inputs": str(paths[0])}
    assert options.serialize_options(options.parse_options(stored)[1]) == stored
    assert options.format_arguments(stored) == [f"--inputs={paths[0]}"]
