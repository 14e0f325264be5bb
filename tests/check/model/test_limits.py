"""Standalone models that exceed --timeout or --max-tensor-mb in the oracle."""

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from check.model.model_helpers import check_case, load_case, parse_model
from mocks.in_process import FunctionProcess
from onnx_cases.case import Case
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.model_analysis.indexed_model import load_indexed_model
from onnx_cases.oracle.budget import limit_oracle
from onnx_crosscheck.process.messages import JobResult
from support import run_cli, run_rows

LOOP = """g (float[1] x) => (float[1] y) {
    y = Loop(n, go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
        d = %s w = Neg(v) }> }"""
FILLED = "g (float[1] x) => (float[1] y) { c = ConstantOfShape(s) m = Mul(c, x) y = ReduceMax(m) }"


def save_inputs(directory, **inputs):
    np.savez(directory / "inputs.npz", **inputs)
    return directory / "inputs.npz"


def check_with_stub(case, job_result):
    """Return the row of `case`, and the jobs received by a stub that returns `job_result`."""
    jobs = []

    def run_job(job):
        jobs.append(job)
        return job_result

    (row,) = onnx_crosscheck.Checker(connect=lambda _: FunctionProcess(run_job)).check(case)
    return row, jobs


@pytest.mark.parametrize("has_inputs", [False, True])
def test_an_infinite_loop_gives_one_timeout_row(tmp_path, has_inputs):
    onnx.save(parse_model(LOOP % "GreaterOrEqual(i, i)", n=10**12, go=True), tmp_path / "loop.onnx")
    inputs = save_inputs(tmp_path, x=np.float32([1])) if has_inputs else None
    (row,) = run_rows(tmp_path / "loop.onnx", timeout=0.3, inputs=inputs)
    assert (row.verdict, row.blame) == ("timeout", "runtime")


def test_a_loop_that_only_the_runtime_finishes_is_unverified(tmp_path):
    model = parse_model(LOOP % "Identity(c)", n=10**12, go=True)
    case = load_case(model, tmp_path)
    row, jobs = check_with_stub(case, JobResult("ok", "", [(1, (1,), bytes(4))]))
    assert (row.verdict, len(jobs)) == ("unverified", 1)
    assert "--timeout" in row.detail


def test_a_short_loop_is_verified(tmp_path):
    assert check_case(load_case(parse_model(LOOP % "Identity(c)", n=3, go=True), tmp_path)).verdict == "agree"


@pytest.mark.parametrize("has_inputs", [False, True])
def test_no_runtime_runs_a_model_with_an_oversized_tensor(tmp_path, has_inputs):
    options = {"inputs": save_inputs(tmp_path, x=np.float32([1]))} if has_inputs else {}
    case = load_case(parse_model(FILLED, s=[10**10]), tmp_path, **options)
    row, jobs = check_with_stub(case, JobResult("error", "it was run"))
    assert (row.verdict, jobs) == ("invalid", [])
    assert "at node 'c', shape [10000000000] is over the limit of 1024 MB" in row.detail


@pytest.mark.parametrize(("limit", "verdict"), [("1", "invalid"), ("2", "agree")])
def test_max_tensor_mb_sets_the_size_limit(tmp_path, limit, verdict):
    onnx.save(parse_model(FILLED, s=[300_000]), tmp_path / "model.onnx")
    options = "--inputs", save_inputs(tmp_path, x=np.float32([1])), "--max-tensor-mb", limit
    run_cli("run", tmp_path / "model.onnx", "-r", "ort-cpu", "-o", tmp_path / "output", *options)
    (row,) = onnx_crosscheck.read_results(tmp_path / "output").rows
    assert row.verdict == verdict


def test_a_raised_size_limit_applies_when_the_model_is_opened_for_its_check():
    model = parse_model("g (float[300000000] x) => (float y) { y = ReduceMax<keepdims = 0>(x) }")
    case = Case("id", "name", "model.onnx", "onnx", model=model.SerializeToString())
    with pytest.raises(InvalidTestError, match="--max-tensor-mb"):
        load_indexed_model(case)
    with limit_oracle(Limits(max_tensor_mb=2048)):
        assert list(load_indexed_model(case).inputs) == ["x"]
