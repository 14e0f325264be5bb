"""A reproducer for each finding of a run."""

import contextlib
import dataclasses
import glob
import os
import queue
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from onnx_cases.case import LazyCase
from onnx_cases.sources.selection import CaseFilter
from onnx_crosscheck import options, system
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.formatting import escape_control_characters, format_count
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.report.rerun import can_shrink
from onnx_crosscheck.results.findings import Finding, group_findings
from onnx_crosscheck.results.reader import read_results
from onnx_crosscheck.results.rows import DISCREPANCIES, FILE_NAME, Results, Row
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.schedule.run import Request
from onnx_crosscheck.shrink import index
from onnx_crosscheck.shrink.index import ShrinkAttempt
from onnx_crosscheck.shrink.worker_client import ShrinkRequest, ShrinkWorker

type ProgressCallback = Callable[[ShrinkAttempt, int, int], None]
"""Called with each attempt, the number of completed findings and the total number."""

# If the smallest case of a finding no longer fails, the next ones are tried.
_MAX_CASES_PER_FINDING = 3
_MIN_BUDGET_SECONDS = 10


def is_results_path(path: str) -> bool:
    """Return whether `path` is a results file, or a directory that contains one."""
    if os.path.isdir(path):
        return os.path.isfile(os.path.join(path, FILE_NAME))
    return path.endswith(".jsonl")


def shrink_findings(
    path: str,
    output: str,
    case_filter: CaseFilter,
    runtime: str | None,
    jobs: int | None,
    timeout: float | None,
    progress: ProgressCallback | None,
) -> list[ShrinkAttempt]:
    """Shrink each finding of the results at `path`, and return the attempts in that order.

    Raises CannotRun only for an error that affects every finding.
    """
    results = read_results(path)
    header = results.header
    findings = _select_findings(results, case_filter, runtime)
    _, conversion = options.parse_options(header.case_options)
    timeout = timeout or header.settings.get("timeout")
    sources = {row.case: row.source for row in results.rows}
    index.claim_directory(output)
    attempts: list[ShrinkAttempt] = []
    for label in dict.fromkeys(finding.runtime for finding in findings):
        runtime_spec = header.get_spec(label or "")
        request = Request([], output, options=conversion, runtimes=[runtime_spec], timeout=timeout, jobs=jobs)
        runtime_findings = [finding for finding in findings if finding.runtime == label]
        for attempt in _shrink_in_parallel(runtime_findings, request, sources):
            attempts.append(attempt)
            if progress:
                progress(attempt, len(attempts), len(findings))
    indices = {id(finding): position for position, finding in enumerate(findings)}
    attempts.sort(key=lambda attempt: indices[id(attempt.finding)])
    index.write_index(output, attempts)
    return attempts


def _select_findings(results: Results, case_filter: CaseFilter, runtime: str | None) -> list[Finding]:
    """Return the selected findings. Grouping precedes filtering, so that they match the report."""
    runtimes = results.header.runtimes
    labels = [info.label for info in runtimes if runtime in (None, info.label, info.spec)]
    if runtime and not labels:
        names = ", ".join(info.label for info in runtimes)
        raise CannotRun(escape_control_characters(f"the results have no runtime {runtime}, only {names}"))
    rows = (r for r in results.rows if r.verdict in DISCREPANCIES and r.runtime in labels)
    findings = [
        dataclasses.replace(finding, rows=matching_rows)
        for finding in group_findings((row, "failing") for row in rows)
        if (matching_rows := [row for row in finding.rows if _matches_filter(row, case_filter)])
    ]
    if case_filter and not findings:
        raise CannotRun(escape_control_characters(f"no discrepancy in the results matches {case_filter}"))
    return findings


def _matches_filter(row: Row, case_filter: CaseFilter) -> bool:
    lazy_case = LazyCase(row.name, lambda _: None, row.case, row.source, row.suite)
    case = dataclasses.replace(lazy_case.convert(), operators=row.operators, dtype=row.dtype)
    return case_filter.may_match(lazy_case) and case_filter.matches_case(case)


def _shrink_in_parallel(
    findings: Sequence[Finding], request: Request, sources: Mapping[str, str]
) -> Iterator[ShrinkAttempt]:
    """Shrink `findings`, which have one runtime, in parallel. `sources` maps case ids to paths."""
    try:
        worker_count = min(len(findings), _get_process_count(request))
    except CannotRun as error:
        yield from (ShrinkAttempt(finding, "", None, str(error)) for finding in findings)
        return
    workers = [ShrinkWorker() for _ in range(worker_count)]
    idle_workers: queue.SimpleQueue[ShrinkWorker] = queue.SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def run_on_idle_worker(finding: Finding) -> ShrinkAttempt:
        worker = idle_workers.get()
        try:
            return _shrink_finding(finding, request, worker, sources)
        finally:
            idle_workers.put(worker)

    threads = ThreadPoolExecutor(worker_count)
    try:
        pending = {threads.submit(run_on_idle_worker, finding) for finding in findings}
        while pending:
            completed, pending = wait(pending, system.MAX_BLOCKING_SECONDS, FIRST_COMPLETED)
            yield from (future.result() for future in completed)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.cancel()
        threads.shutdown()
        for worker in workers:
            worker.close()


def _get_process_count(request: Request) -> int:
    """Return the process count. As in `run`, a device gets one unless `jobs=` is set."""
    runtime = spec.parse_spec(request.runtimes[0])
    jobs = request.jobs or os.process_cpu_count() or 1
    with contextlib.closing(RuntimeProcess(runtime, request.timeout)) as runtime_process:
        return runtime.get_process_count(runtime_process.start().device_slot_count, jobs)


def _shrink_finding(
    finding: Finding, request: Request, worker: ShrinkWorker, sources: Mapping[str, str]
) -> ShrinkAttempt:
    assert request.output is not None
    name = index.make_reproducer_name(finding, spec.parse_spec(request.runtimes[0]).name)
    output, first_row = os.path.join(request.output, name), finding.rows[0]
    if not can_shrink(first_row):
        reason = "it must be rejected" if first_row.verdict == "accepted" else f"blame {first_row.blame}"
        return ShrinkAttempt(finding, name, None, reason)
    timeout = request.timeout or spec.DEFAULT_TIMEOUT
    budget_seconds = max(timeout, _MIN_BUDGET_SECONDS)
    deadline = time.monotonic() + _compute_time_limit(budget_seconds, timeout)
    errors = []
    for row in finding.rows[:_MAX_CASES_PER_FINDING]:
        case_request = dataclasses.replace(request, paths=[row.source], output=output)
        case_request.case_filter = CaseFilter(cases=(row.case,))
        preceding = [(sources[case], case) for case in row.preceded_by if case in sources]
        shrink_request = ShrinkRequest(case_request, budget_seconds, row.verdict, preceding)
        if (remaining_seconds := deadline - time.monotonic()) > 0:
            try:
                return ShrinkAttempt(finding, name, worker.shrink(shrink_request, remaining_seconds))
            except CannotRun as error:
                errors.append(str(error))
    return ShrinkAttempt(finding, name, None, errors[0])


def _compute_time_limit(search_seconds: float, timeout: float) -> float:
    """Return the time limit for one finding. A hanging case also takes `timeout` several times."""
    return 2 * search_seconds + 8 * timeout


def format_summary(attempts: Sequence[ShrinkAttempt], output: str) -> str:
    """Return the summary line for `attempts`, which were written to `output`."""
    names = {attempt.folder for attempt in attempts if attempt.shrunk}
    text = f"{format_count(len(names), 'reproducer')} for {format_count(len(attempts), 'finding')}"
    existing_names = {os.path.dirname(path) for path in glob.glob("*/issue.md", root_dir=output)}
    if stale_count := len(existing_names - names):
        text += f", plus {stale_count:,} from an earlier run"
    return escape_control_characters(f"{text}: see {os.path.join(output, index.INDEX_FILE_NAME)}")
