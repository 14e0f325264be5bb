"""Transforms run before the runtime, under the same retry policy as any job."""

import numpy as np
import onnx
import pytest

from check.model.model_helpers import CORRECT_RUNTIME, check_with_runtime, load_case, map_outputs, parse_model
from mocks.in_process import FunctionProcess
from onnx_crosscheck.check import runner
from onnx_crosscheck.check.retry import RetryPolicy
from onnx_crosscheck.check.verdict import make_check
from onnx_crosscheck.process.messages import JobResult
from onnx_crosscheck.runtimes.adapter import Job

UNSUPPORTED = JobResult("unsupported", "no kernel")


def test_a_transform_need_not_run_the_original_model(monkeypatch):
    class ReverseTransform:
        def apply(self, job, is_supported):
            return job._replace(model=job.model[::-1]), ["reversed"]

    models = []
    process = FunctionProcess(lambda job: models.append(job.model) or JobResult("ok", ""))
    monkeypatch.setattr(runner, "load_transform", lambda _: ReverseTransform())
    result = runner.Runner(RetryPolicy(process), ["any"]).run(make_check(Job(b"ab", {}), None))
    assert (models, result.job_result.notes) == ([b"ba"], ["reversed"])


@pytest.fixture
def case(tmp_path):
    np.savez(tmp_path / "inputs.npz", x=np.int16([1, -2]))
    model = parse_model("g (int16[2] x) => (int16[2] y) { y = Abs(x) }")
    return load_case(model, tmp_path, inputs=tmp_path / "inputs.npz")


def is_promoted(job):
    return len(onnx.load_from_string(job.model).graph.node) > 1


@pytest.mark.parametrize(("offset", "expected"), [(0, "agree"), (1, "mismatch")])
def test_a_retry_repeats_the_transformed_model(case, offset, expected):
    def run_job(job):
        return map_outputs(CORRECT_RUNTIME(job), lambda y: y + offset) if is_promoted(job) else UNSUPPORTED

    row = check_with_runtime(case, run_job, "ort-cpu:widen=true")
    assert (row.verdict, row.note_kinds) == (expected, ["transform"])


def test_a_flaky_failure_during_a_support_query_is_kept(case):
    failures = [JobResult("error", "injected")]

    def run_job(job):
        if not is_promoted(job):
            return UNSUPPORTED
        return failures.pop() if failures else CORRECT_RUNTIME(job)

    row = check_with_runtime(case, run_job, "ort-cpu:widen=true")
    assert (row.verdict, row.signature.text) == ("flaky", "injected")
