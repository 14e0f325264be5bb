import contextlib
import dataclasses
import re
import sys

import numpy as np
import pytest

import onnx_crosscheck
from onnx_crosscheck.check.case_execution import CaseExecution
from onnx_crosscheck.check.retry import RetryPolicy
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.check.session_batching import SessionBatcher
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec
from support import make_webnn_case, run_rows, write_onnx_case, write_webnn_file


@contextlib.contextmanager
def run_batched(cases, runtime_spec="ort-cpu", warmup_cases=None):
    """Yield batched executions of `cases`, after running `warmup_cases` or `cases` in isolation."""
    runtime = spec.parse_spec(runtime_spec)
    with contextlib.closing(RuntimeProcess(runtime, 10)) as runtime_process:
        batcher, runner = (SessionBatcher(runtime.process_key, runtime_process), Runner(RetryPolicy(runtime_process)))
        for case in cases if warmup_cases is None else warmup_cases:
            batcher.run([CaseExecution(lambda _: runner, case, True)])
        batcher.run(executions := [CaseExecution(lambda _: runner, case, True) for case in cases])
        yield executions, runtime, runtime_process


def is_batched(execution):
    return any(job_result.shared_with for job_result in execution.first_job_results.values())


def make_abs_cases(tmp_path, *expected, dtype="float32"):
    cases = [make_webnn_case(f"c{i}", "abs", [-i], [y], dtype) for i, y in enumerate(expected)]
    return list(onnx_crosscheck.load(write_webnn_file(tmp_path / "abs.json", *cases)))


def test_batched_outputs_and_notes_equal_isolated_ones():
    generated = onnx_crosscheck.load("suite:ops,seed=5,cases=500")
    cases = [dataclasses.replace(case, suite="onnx") for case in generated]
    with run_batched(cases) as (executions, runtime, runtime_process):
        passing = [t for t in executions if is_batched(t) and t.get_result(runtime).verdict == "pass"]
        assert len(passing) > 150
        for execution in passing:
            batched, isolated = (execution.get_result(runtime).job_result, runtime_process(execution.job))
            assert (batched.providers, batched.notes) == (isolated.providers, isolated.notes), execution.case.id
            is_random = re.search("Random|Bernoulli|Multinomial|Dropout", execution.case.name)
            assert is_random or batched.outputs == isolated.outputs, execution.case.id


def test_mismatch_is_rerun_in_isolation_and_other_members_pass(tmp_path):
    with run_batched(make_abs_cases(tmp_path, 0, 1, 7, 3)) as (executions, runtime, _):
        results = [execution.get_result(runtime) for execution in executions]
        assert [result.verdict for result in results] == ["pass", "pass", "mismatch", "pass"]
        assert all(map(is_batched, executions))
        assert [not result.job_result.shared_with for result in results] == [False, False, True, False]


def test_error_in_a_shared_session_fails_only_one_row(tmp_path):
    graph = "g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    x = np.float32([4, 5])
    directories = [write_onnx_case(tmp_path / f"{i}", graph, [x, [i]], [x[[i % 2]]]) for i in (0, 1, 9)]
    cases = list(onnx_crosscheck.load(directories))
    with run_batched(cases, warmup_cases=cases[:1]) as (executions, runtime, _):
        assert [execution.get_result(runtime).verdict for execution in executions] == ["pass", "pass", "error"]


def test_new_kernel_runs_in_isolation_before_batching(tmp_path):
    cases = make_abs_cases(tmp_path, 0, 1, dtype="float16")
    with run_batched(cases, warmup_cases=make_abs_cases(tmp_path, 0)) as (executions, runtime, _):
        assert list(map(is_batched, executions)) == [False, True]
        notes = [execution.get_result(runtime).job_result.notes for execution in executions]
        assert notes == [["computed float16 in float32"]] * 2


@pytest.mark.parametrize("runtime_spec", ["ort-cpu:opt=all", "ort-cpu:session.set_denormal_as_zero=1", "reference"])
def test_batching_is_disabled_if_models_could_interact(runtime_spec):
    with contextlib.closing(RuntimeProcess(spec.parse_spec(runtime_spec), 10)) as runtime_process:
        assert not runtime_process.start().shares_sessions


def test_two_runtimes_share_sessions_of_the_same_cases(suite):
    rows = run_rows(suite(*"abcdef"), "ort-cpu", f"ort-cpu:python={sys.executable}", jobs=1)
    assert [row.verdict for row in rows] == ["pass"] * 12


@pytest.mark.parametrize("indices", [[9], [0, 9]], ids=["first run", "after a pass"])
def test_a_kernel_that_failed_in_isolation_shares_no_session(tmp_path, indices):
    graph = "g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    x = np.float32([4, 5])
    directories = [
        write_onnx_case(tmp_path / f"{number}", graph, [x, [index]], [x[:1]])
        for number, index in enumerate([*indices, 0, 0])
    ]
    *warmup_cases, first, second = onnx_crosscheck.load(directories)
    with run_batched([first, second], warmup_cases=warmup_cases) as (executions, runtime, _):
        assert not any(map(is_batched, executions))
        assert [execution.get_result(runtime).verdict for execution in executions] == ["pass", "pass"]
