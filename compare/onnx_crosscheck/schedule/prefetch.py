"""Prefetching of results for a caller, such as pytest, that requests one case at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.source import Source
from onnx_crosscheck.results.rows import Header
from onnx_crosscheck.schedule.dispatcher import TaskDispatcher, open_pool
from onnx_crosscheck.schedule.messages import CaseResult
from onnx_crosscheck.schedule.run import open_runtimes
from onnx_crosscheck.schedule.tasks import Settings, Slice, Task

_TASK_CASES = 100


class CaseReference(NamedTuple):
    """Identifies a case by its source, its index among the source's entries, and its id."""

    source: Source
    entry_index: int
    case: str


class CasePrefetcher:
    """Runs enqueued cases on `jobs` workers before their rows are requested."""

    def __init__(self, options: ConversionOptions, timeout: float | None, jobs: int | None) -> None:
        self._pool = open_pool(jobs)
        self._settings = Settings(options, timeout=timeout)
        self._pending_batches: Iterator[list[CaseResult]] = iter(())
        self._rows: dict[str, bytes] = {}

    def open(self, runtimes: Sequence[str], header: Header) -> None:
        """Start `runtimes` and record them in `header`. Raises CannotRun if one is unavailable."""
        open_runtimes(self._pool, runtimes, self._settings, header)

    def enqueue_cases(self, cases: Sequence[CaseReference]) -> None:
        """Declare the order in which `cases` will be requested. They start at the first request."""
        task_size = max(1, min(_TASK_CASES, len(cases) // self._pool.jobs))
        tasks = [_make_task(cases[start : start + task_size]) for start in range(0, len(cases), task_size)]
        self._pending_batches = TaskDispatcher(self._pool, self._settings, None).run_tasks(tasks)

    def get_rows(self, reference: CaseReference) -> bytes:
        """Return the results.jsonl lines of `reference`. Empty if its source has since changed."""
        if not self._wait_for_case(reference.case):
            self.enqueue_cases([reference])
            self._wait_for_case(reference.case)
        return self._rows.get(reference.case, b"")

    def _wait_for_case(self, case: str) -> bool:
        while case not in self._rows and (batch := next(self._pending_batches, None)):
            self._rows.update((case_result.case, case_result.rows) for case_result in batch)
        return case in self._rows

    def close(self) -> None:
        self._pool.close()


def _make_task(cases: Sequence[CaseReference]) -> Task:
    groups = itertools.groupby(cases, lambda reference: reference.source)
    return Task("run", [Slice(source, entry_indices=[w.entry_index for w in group]) for source, group in groups])
