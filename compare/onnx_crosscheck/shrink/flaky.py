"""The conditions under which a flaky case fails: earlier cases in its process, or repetition."""

import dataclasses
import time
from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from onnx_cases.case import Case, LazyCase
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.sources.selection import CaseFilter
from onnx_crosscheck.check import verdict
from onnx_crosscheck.check.checker import is_runnable
from onnx_crosscheck.check.replay import HistoryReplay
from onnx_crosscheck.process.runtime_process import SMALL_JOB_BYTES
from onnx_crosscheck.schedule.run import Request
from onnx_crosscheck.shrink import initial_failure
from onnx_crosscheck.shrink.executor import CandidateExecutor

_MAX_CANDIDATE_COUNT = 500
_MAX_REPEAT_COUNT = 500
_MAX_REPEAT_SECONDS = 5


class Trigger(NamedTuple):
    """The conditions that make a case fail although it passes in a new process."""

    preceding_cases: Sequence[Case] = ()
    repeat_count: int = 1
    is_one_session: bool = False
    """The `repeat_count` runs share a session."""


def load_recorded_cases(request: Request, references: Sequence[tuple[str, str]]) -> list[Case]:
    """Load the cases with the (source, id) pairs in `references`, in that order."""
    entries: dict[tuple[str, str], LazyCase | None] = {}
    for source, case_id in set(references):
        selection = dataclasses.replace(request, paths=[source], case_filter=CaseFilter(cases=(case_id,)))
        entries[source, case_id] = next(initial_failure.find_entries(selection), None)
    return [entry.convert() for reference in references if (entry := entries[reference])]


def load_earlier_cases(request: Request, case: Case) -> list[Case]:
    """Load the small cases that precede `case` under the path of `request`."""
    entries = initial_failure.find_entries(dataclasses.replace(request, case_filter=CaseFilter()))
    preceding = deque(takewhile(lambda entry: entry.id != case.id, entries), _MAX_CANDIDATE_COUNT)
    cases = (entry.convert() for entry in preceding)
    return [other for other in cases if other.byte_count < SMALL_JOB_BYTES]


def find_trigger(case: Case, candidates: Sequence[Case], executor: CandidateExecutor) -> Trigger | None:
    """Return the fewest `candidates` after which `case` fails, or else a repeat count."""
    runtime_process = executor.process_pool(executor.runtime)
    job = verdict.make_job(case)
    expected = (
        case.outputs if case.has_expected_values else executor.compute_expected(initial_failure.make_sample(case))
    )
    check = verdict.make_check(job, None if isinstance(expected, OracleUnsupportedError) else expected)

    def is_failing() -> bool:
        return check.get_result(runtime_process(job)).is_failure

    runtime_process.timeout = executor.timeout
    runnable = {other.id: other for other in candidates if is_runnable(other)}
    history = [verdict.make_job(other) for other in candidates if other.id in runnable]
    if sequence := HistoryReplay(runtime_process).find_sequence(history, is_failing):
        return Trigger([runnable[other.case_ids[0]].select_input_set(0) for other in sequence])
    runtime_process.restart()
    deadline = time.monotonic() + _MAX_REPEAT_SECONDS
    for run_count in range(1, _MAX_REPEAT_COUNT + 1):
        if is_failing():
            runtime_process.restart()
            # One failure is a poor estimate of the rate, so allow for a much lower one.
            return Trigger(repeat_count=max(_MAX_REPEAT_COUNT, 20 * run_count))
        if time.monotonic() > deadline:
            break
    return None
