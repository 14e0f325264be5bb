"""Partitioning of sources into tasks for workers."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.selection import CaseFilter
from onnx_cases.sources.source import Source
from onnx_crosscheck.check.serial_rerun import ObservedFailure

type Action = Literal["list", "run", "convert"]

# The target cost of a task: large enough to amortise dispatch, and small enough to balance the load
# between workers.
_TASK_COST = 1 << 20
_MAX_TASK_SOURCES = 24
_MAX_PARTS_PER_WORKER = 32


def _get_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key.startswith("ONNX_CROSSCHECK_")}


@dataclass
class Settings:
    """The settings that all tasks of a command share."""

    options: ConversionOptions = field(default_factory=ConversionOptions)
    case_filter: CaseFilter = field(default_factory=CaseFilter)
    timeout: float | None = None
    runtimes: list[str] = field(default_factory=list)
    shared_process_counts: dict[str, int] = field(default_factory=dict)
    """The process count of each runtime that has fewer processes than there are workers."""
    device_slots: dict[str, Sequence[dict[str, str]]] = field(default_factory=dict)
    """For each device, `AdapterInfo.process_options`."""
    devices_with_spare: list[str] = field(default_factory=list)
    """The devices that have enough slots for each worker to keep a spare process."""
    export_directory: str = ""
    cwd: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=_get_environment)
    """The ONNX_CROSSCHECK_ variables, as defaults for workers on other machines."""


@dataclass
class Slice:
    """Every `part_count`-th case of `source` from `part_index`, filtered by id."""

    source: Source
    part_index: int = 0
    part_count: int = 1
    included_ids: frozenset[str] | None = None
    skipped_ids: frozenset[str] = frozenset()
    entry_indices: list[int] | None = None
    """Entry indices, which override `part_index`. A worker caches the source's entries."""


@dataclass
class Task:
    """The unit of work that is dispatched to a worker: one `action` on `slices`."""

    action: Action
    slices: list[Slice]
    is_serial: bool = False
    """No other task is running, so a timeout or an out-of-memory failure is final."""
    is_traced: bool = False
    """Send CaseStarted before each step, because a worker has already died on this task."""
    observed_failures: Sequence[ObservedFailure] = ()
    """With `is_serial`: the failures in the first run of the task's single case."""

    @property
    def cost(self) -> float:
        return sum(case_slice.source.cost / case_slice.part_count for case_slice in self.slices)


def plan_tasks(action: Action, slices: Iterable[Slice], jobs: int) -> list[Task]:
    """Group `slices` into tasks for `jobs` workers, largest first so that none delays the end."""
    slices = sorted(slices, key=lambda case_slice: -case_slice.source.cost)
    cost_per_worker = sum(case_slice.source.cost for case_slice in slices) / jobs
    max_cost = min(_TASK_COST, cost_per_worker / 8)
    max_sources = min(_MAX_TASK_SOURCES, len(slices) // (8 * jobs))
    tasks: list[Task] = []
    cost = 0
    for case_slice in slices:
        source = case_slice.source
        if action != "list" and (part_count := _count_parts(source, cost_per_worker, jobs)) > 1:
            tasks += [
                Task(action, [dataclasses.replace(case_slice, part_index=part_index, part_count=part_count)])
                for part_index in range(part_count)
            ]
            cost = _TASK_COST
        elif tasks and cost + source.cost <= max_cost and len(tasks[-1].slices) < max_sources:
            tasks[-1].slices.append(case_slice)
            cost += source.cost
        else:
            tasks.append(Task(action, [case_slice]))
            cost = source.cost
    return tasks


def _count_parts(source: Source, cost_per_worker: float, jobs: int) -> int:
    """Return how many parts to split `source` into, so that other workers are not left idle."""
    if source.is_cheap_to_list:
        return min(_MAX_PARTS_PER_WORKER * jobs, -(-source.cost // (_TASK_COST // 4)))
    is_large = source.is_divisible and source.cost > max(cost_per_worker, 1 << 18)
    return min(jobs, -(-source.cost // int(cost_per_worker))) if is_large else 1
