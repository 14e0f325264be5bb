"""A row states whether its failure needs threads or the memory planner, and only if it does."""

import random

import numpy as np
import pytest

import onnx_crosscheck
from onnx_crosscheck.check.required_setting import find_required_setting
from onnx_crosscheck.check.verdict import make_check
from onnx_crosscheck.process.messages import AdapterInfo, JobResult
from onnx_crosscheck.runtimes.adapter import Job, ThreadPolicy
from support import write_onnx_case

ADAPTER_INFO = AdapterInfo(
    {}, False, True, True, (), True, None, [], "", "", thread_policy=ThreadPolicy(), has_memory_planner=True
)
PRODUCTION_JOB = Job(b"model", {}, is_production=True)


def diagnose_failure(get_failure_rate, seed, job=PRODUCTION_JOB, adapter_info=ADAPTER_INFO):
    """Return the name of the setting that is reported if a job fails at `get_failure_rate(job)`."""
    generator, error = random.Random(seed), JobResult("error", "planted")
    failure = make_check(job, None).get_result(error)
    failure.verdict = "flaky" if get_failure_rate(job) < 1 else "error"

    def run_check(check):
        return check.get_result(error if generator.random() < get_failure_rate(check.job) else JobResult("ok", ""))

    setting = find_required_setting(failure, adapter_info, run_check)
    return setting and setting.name


@pytest.mark.parametrize("rate", [0.1, 0.5, 1])
def test_the_required_setting_is_found_at_any_failure_rate(rate):
    for seed in range(20):
        assert diagnose_failure(lambda job: rate * (ADAPTER_INFO.get_thread_count(job) > 1), seed) == "threads"
    names = [diagnose_failure(lambda job: rate * job.is_production, seed) for seed in range(100)]
    assert names.count("the memory planner") >= 97


@pytest.mark.parametrize("rate", [0.1, 0.5, 1])
def test_a_failure_that_needs_no_setting_is_rarely_attributed_to_one(rate):
    assert sum(bool(diagnose_failure(lambda job: rate, seed)) for seed in range(300)) <= (9 if rate < 1 else 0)


def test_a_rare_race_is_never_attributed_to_the_memory_planner():
    names = {diagnose_failure(lambda job: 0.003 * (not job.is_single_threaded), seed) for seed in range(30)}
    assert None in names and "the memory planner" not in names


def test_only_settings_that_the_job_had_are_tested():
    def get_failure_rate(job):
        return not job.is_single_threaded

    lean_job = Job(b"model", {})
    assert diagnose_failure(get_failure_rate, 0, lean_job) is None
    assert diagnose_failure(get_failure_rate, 0, lean_job, ADAPTER_INFO._replace(thread_policy=ThreadPolicy("3")))
    unaware_adapter = ADAPTER_INFO._replace(thread_policy=None, has_memory_planner=False)
    assert diagnose_failure(get_failure_rate, 0, adapter_info=unaware_adapter) is None


def test_the_rows_of_a_test_and_of_a_model_name_the_setting(scripted, tmp_path):
    x = np.float32([-1, 2])
    directory = write_onnx_case(
        tmp_path / "test", "g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }", [x], [-abs(x)]
    )
    runtimes = [f"scripted:always=incorrect,batched=1,needs={name}" for name in ("threads", "planner")]
    (tmp_path / "model.onnx").write_bytes((directory / "model.onnx").read_bytes())
    rows = onnx_crosscheck.run([directory, tmp_path / "model.onnx"], runtimes, jobs=1).rows
    assert [(row.verdict, row.at_fault) for row in rows] == [("mismatch", ["Abs"])] * 4
    for row in rows:
        expected = "threads" if row.runtime == runtimes[0] else "the memory planner"
        assert f"; it needs {expected} (4 of 4 reruns failed, and 0 of 4 " in row.detail
