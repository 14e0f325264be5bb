"""Dispatch of one action on every case to a pool of workers."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from onnx_cases.sources.source import Source
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.schedule import tasks
from onnx_crosscheck.schedule.local import LocalPool
from onnx_crosscheck.schedule.messages import CaseResult, DescribeResponse, ProgressUpdate, Report, SkippedPath
from onnx_crosscheck.schedule.tasks import Action, Settings, Slice, Task

type ProgressCallback = Callable[[float, int], None]
"""Called with the fraction of the work that is complete and the number of finished cases."""


class Pool(Protocol):
    """A set of `jobs` workers that run tasks."""

    jobs: int

    def start_workers(self, count: int) -> None:
        """Start `count` workers early, to overlap their imports with the main process's work."""

    def limit_default_jobs(self, count: int) -> None:
        """Use at most `count` workers, unless the user specified the worker count."""

    def describe_runtimes(self, settings: Settings, runtimes: list[str]) -> DescribeResponse: ...

    def run(self, settings: Settings, tasks: Sequence[Task]) -> Iterator[Report | Task]:
        """Run `tasks`. Yield each report as it arrives, and each task after its last case."""

    def close(self) -> None: ...


def open_pool(jobs: int | None, scheduler: str | None = None) -> Pool:
    """Return a pool on the Dask cluster at `scheduler`, or else one of `jobs` local workers."""
    if jobs is not None and jobs < 1:
        raise CannotRun(f"jobs must be above 0, not {jobs}")
    if scheduler:
        from onnx_crosscheck.schedule.cluster import ClusterPool

        return ClusterPool(scheduler)
    return LocalPool(jobs)


def compute_digest(items: Sequence[object]) -> str:
    """Return a short hexadecimal hash of the representation of `items`."""
    return hashlib.sha256(ascii(items).encode()).hexdigest()[:16]


class TaskDispatcher:
    """Runs tasks on `pool`, retries cases serially, and reports to `progress`."""

    def __init__(self, pool: Pool, settings: Settings, progress: ProgressCallback | None) -> None:
        self._pool = pool
        self._settings = settings
        self._progress = progress
        self.has_results = False
        self.skipped_paths: dict[str, str] = {}
        self.listed_cases: list[tuple[str, str]] = []
        """After `select_shard`: the source and id of every case of every shard."""

    def run_slices(self, action: Action, slices: Iterable[Slice]) -> Iterator[list[CaseResult]]:
        """Plan tasks that apply `action` to `slices`, and yield their results in batches."""
        return self.run_tasks(tasks.plan_tasks(action, slices, self._pool.jobs), action)

    def run_tasks(self, planned_tasks: list[Task], action: Action = "run") -> Iterator[list[CaseResult]]:
        """Run `planned_tasks` for `action`, and yield each case's result once, in batches.

        A case that timed out or ran out of memory is rerun serially at the end.
        """
        sources = [case_slice.source for task in planned_tasks for case_slice in task.slices]
        total_cost, finished_cost, case_count = (sum(task.cost for task in planned_tasks) or 1, 0.0, 0)
        costs = {source.name: source.cost for source in sources}
        partial_costs: dict[tuple[str, int], float] = {}
        rounds = [planned_tasks]
        for batch in rounds:
            for event in self._pool.run(self._settings, batch):
                if isinstance(event, Task):
                    finished_cost += 0 if event.is_serial else event.cost
                    for case_slice in event.slices:
                        partial_costs.pop((case_slice.source.name, case_slice.part_index), None)
                elif isinstance(event, ProgressUpdate):
                    partial_costs[event.source, event.part_index] = event.fraction * costs.get(event.source, 0)
                elif isinstance(event, SkippedPath):
                    self.skipped_paths[event.source] = event.reason
                else:
                    for case_result in event:
                        if case_result.retry_serially is not None:
                            rounds.append([_make_serial_task(action, case_result, sources)])
                    if final_results := [case_result for case_result in event if case_result.retry_serially is None]:
                        self.has_results = True
                        case_count += len(final_results)
                        yield final_results
                if self._progress and action != "list" and isinstance(event, ProgressUpdate | list):
                    self._progress((finished_cost + sum(partial_costs.values())) / total_cost, case_count)

    def select_shard(self, sources: list[Source], index: int, count: int) -> tuple[list[Slice], str]:
        """Return shard `index`, which has every `count`-th case by id, and a digest of all ids.

        Shards therefore differ in size by at most one case.
        """
        if not 1 <= index <= count:
            raise CannotRun(f"there is no shard {index}/{count}: shard indices start at 1")
        batches = self.run_slices("list", map(Slice, sources))
        listed_cases = sorted((case_result.case, case_result.source) for batch in batches for case_result in batch)
        self.listed_cases = [(source, case) for case, source in listed_cases]
        selected_ids = defaultdict(list)
        for case, source in listed_cases[index - 1 :: count]:
            selected_ids[source].append(case)
        slices = [Slice(s, included_ids=frozenset(selected_ids[s.name])) for s in sources if s.name in selected_ids]
        return slices, compute_digest([case for case, _ in listed_cases])


def _make_serial_task(action: Action, case_result: CaseResult, sources: Iterable[Source]) -> Task:
    candidates = (s for s in sources if s.name == case_result.source and case_result.case.startswith(s.key))
    case_source = max(candidates, key=lambda source: len(source.key))
    slices = [Slice(case_source, included_ids=frozenset([case_result.case]))]
    return Task(action, slices, is_serial=True, observed_failures=case_result.retry_serially or ())
