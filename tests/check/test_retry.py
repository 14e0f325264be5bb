"""A retry may explain a failure, and never turns it into a pass."""

import functools
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_crosscheck
from mocks.in_process import STATELESS_ADAPTER, FunctionProcess
from onnx_crosscheck.check.serial_rerun import merge_observed_failures
from onnx_crosscheck.process.job_executor import JobExecutor
from onnx_crosscheck.process.messages import JobResult, ProcessExit
from onnx_crosscheck.process.runtime_process import add_graph_summary
from onnx_crosscheck.results.gate import evaluate_gate
from onnx_crosscheck.results.rows import Header, Results
from onnx_crosscheck.runtimes.adapter import Tensor
from onnx_crosscheck.runtimes.ort.cpu import Cpu
from support import EXAMPLES, run_cli, run_rows

FAILURES = {
    "error": JobResult("error", "assertion failed"),
    "crash": JobResult("crash", "the process was killed by SIGSEGV", process_exit=ProcessExit(-11, "")),
    "timeout": JobResult("timeout", "no answer"),
    "memory": JobResult("memory", "bad_alloc"),
}


@functools.cache
def load_example_cases():
    return list(onnx_crosscheck.load(EXAMPLES))


@functools.cache
def open_cpu():
    return Cpu()


def run_on_cpu(job):
    return JobExecutor(open_cpu()).run_job(add_graph_summary(job))


def corrupt_outputs(job_result):
    outputs = [Tensor(kind, (*shape, 1), data) for kind, shape, data in job_result.outputs]
    return job_result._replace(outputs=outputs)


def check_cases(cases, run_job, adapter_info=STATELESS_ADAPTER):
    """Return the rows of a parallel run of `cases`, after any serial reruns."""
    checker = onnx_crosscheck.Checker("ort-cpu", connect=lambda _: FunctionProcess(run_job, adapter_info))
    rows = []
    for case, case_rows, failures in checker.submit(cases, is_serial=False) + checker.flush():
        if failures is not None:
            case_rows = checker.check(case)
            merge_observed_failures(case_rows, failures)
        rows += case_rows
    return rows


@settings(max_examples=150)
@given(
    injections=st.dictionaries(st.integers(0, 24), st.sampled_from(["mismatch", *FAILURES]), max_size=3),
    keeps_no_state=st.booleans(),
    shares_sessions=st.booleans(),
)
def test_a_failure_at_any_attempt_fails_the_run(injections, keeps_no_state, shares_sessions):
    attempt_numbers, injected = itertools.count(), []
    incorrect_ids = {case.id for case in load_example_cases() if case.expected_output_error}

    def run_job(job):
        job_result, kind = run_on_cpu(job), injections.get(next(attempt_numbers))
        # An error is correct for an invalid model. A repaired one has no expected output, and a
        # test with an incorrect one always mismatches.
        has_expected_output = not job.repair_of and incorrect_ids.isdisjoint(job.case_ids)
        is_undetectable = (kind == "error" and job_result.status != "ok") or (
            kind == "mismatch" and not (job_result.status == "ok" and has_expected_output)
        )
        if not kind or is_undetectable:
            return job_result
        injected.append(kind)
        return corrupt_outputs(job_result) if kind == "mismatch" else FAILURES[kind]

    adapter_info = STATELESS_ADAPTER._replace(
        keeps_no_state=keeps_no_state, shares_sessions=keeps_no_state and shares_sessions
    )
    rows = check_cases(load_example_cases(), run_job, adapter_info)
    assert evaluate_gate(Results(Header(3), rows)).failed == bool(injected)


def test_timeout_only_under_concurrent_load_passes_with_a_note(suite):
    (case,), attempt_numbers = onnx_crosscheck.load(suite("a")), itertools.count()
    (row,) = check_cases([case], lambda job: FAILURES["timeout"] if next(attempt_numbers) < 4 else run_on_cpu(job))
    assert (row.verdict, row.notes) == ("pass", ["retried serially after timeout: no answer"])


@pytest.mark.parametrize(("is_memory_low", "verdict"), [(True, "pass"), (False, "flaky")])
def test_out_of_memory_passes_on_retry_only_if_memory_was_low(suite, is_memory_low, verdict):
    job_results = iter([FAILURES["memory"]._replace(is_memory_low=is_memory_low)])
    cases = list(onnx_crosscheck.load(suite("a")))
    (row,) = check_cases(cases, lambda job: next(job_results, None) or run_on_cpu(job))
    assert row.verdict == verdict
    assert "bad_alloc" in str([row.detail, row.notes])


def test_a_serial_rerun_keeps_what_another_runtime_observed(suite, scripted):
    runtimes = (f"{scripted},always=hang-four-times", f"{scripted}/,always=segfault-once".replace("=scripted", "=b"))
    rows = run_rows(suite("a"), *runtimes, timeout=0.5, jobs=1)
    assert [(row.verdict, row.observed) for row in rows] == [("pass", None), ("flaky", "crash")]


@pytest.mark.parametrize("options", ["", ",batched=yes", ",device=yes"])
def test_a_corrupted_process_names_the_case_that_corrupted_it(suite, scripted, options):
    rows = run_rows(suite("a", "b", "c corrupt", "d", "e incorrect"), scripted + options, jobs=2)
    assert [row.verdict for row in rows] == ["pass", "pass", "pass", "flaky", "mismatch"]
    flaky_row = rows[3]
    assert (flaky_row.observed, flaky_row.blame) == ("mismatch", "runtime")
    assert flaky_row.preceded_by == ["abs.json::c corrupt"]
    assert flaky_row.detail.endswith("fails after 1 earlier case: abs.json::c corrupt")
    assert flaky_row.difference.worst[0].actual == "2.5"


def test_workers_that_share_a_device_do_not_blame_valid_cases(suite, scripted, tmp_path):
    for index in range(4):
        suite("a", "b corrupt" if index % 2 else "b", "c", file=f"suite/{index}.json")
    rows = run_rows(tmp_path / "suite", f"{scripted},device=yes", jobs=2)
    assert {row.verdict for row in rows} == {"pass", "flaky"}
    for row in rows:
        assert row.verdict == "pass" or [case[-7:] for case in row.preceded_by] == ["corrupt"]


def test_failure_that_no_history_reproduces_reports_its_rate(suite, scripted, tmp_path):
    process = run_cli("run", suite("a", "segfault-once"), "-r", scripted, "-o", tmp_path / "out")
    row = json.loads((tmp_path / "out/results.jsonl").read_text().splitlines()[-1])
    assert (process.returncode, row["verdict"], row["observed"]) == (1, "flaky", "crash")
    assert row["detail"].startswith("crash in 1 of ")
    assert row["detail"].endswith("no earlier cases reproduce it")


@pytest.mark.parametrize("is_mismatch", [True, False])
def test_failure_only_in_a_shared_session_is_flaky(suite, is_mismatch):
    def run_job(job):
        job_result = run_on_cpu(job)
        if not job.derived_from:
            return job_result
        return corrupt_outputs(job_result) if is_mismatch else FAILURES["error"]

    cases = list(onnx_crosscheck.load(suite("a", "b", "c")))
    rows = check_cases(cases, run_job, STATELESS_ADAPTER._replace(shares_sessions=True))
    verdicts = {row.name: row.verdict for row in rows}
    assert verdicts == {"a": "pass", "b": "flaky", "c": "flaky" if is_mismatch else "pass"}
    detail = next(row.detail for row in rows if row.name == "b")
    assert detail.endswith("in one session of abs.json::b, abs.json::c")


@pytest.mark.parametrize("path", ["tosa/add_ERRORIF_WrongInputList_2x3_i32", "webnn/graphs.json"])
def test_an_illegal_memory_access_is_a_crash(scripted, path):
    rows = run_rows(EXAMPLES / path, f"{scripted},always=illegal-access")
    assert {(row.verdict, row.blame) for row in rows if row.runtime} == {("crash", "runtime")}


def test_failures_after_the_first_are_confirmed_in_one_process(suite, scripted, tmp_path):
    rows = run_rows(suite("a", *(f"incorrect {index}" for index in range(6)), "raise"), scripted, jobs=1)
    assert sorted(row.verdict for row in rows) == ["error", *["mismatch"] * 6, "pass"]
    lines = (tmp_path / "marks/jobs").read_text().splitlines()
    assert len({line.split()[0] for line in lines}) == 3
