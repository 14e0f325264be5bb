"""Messages between a RuntimeProcess and its child. A run request is a list of jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from onnx_crosscheck import system
from onnx_crosscheck.runtimes.adapter import Job, Registration, Tensor, ThreadPolicy


class OpenRequest(NamedTuple):
    """A request to instantiate `adapter` with `options`."""

    adapter: str
    """As `module:class`."""
    options: dict[str, str]
    is_detailed: bool = False
    """Also request `kernels` and `process_options`, which are slow to compute."""


class ServeForks(NamedTuple):
    """A request, sent instead of jobs, for the process to become a fork server."""


class AdapterInfo(NamedTuple):
    """The properties of an open adapter. `Adapter` documents each field."""

    description: dict[str, str]
    is_device: bool
    fork_safe: bool
    keeps_no_state: bool
    outline_if: tuple[bytes, ...]
    runs_any_model: bool
    repro_template: str | None
    """As an absolute path."""
    requirements: list[str]
    python: str
    numpy: str
    """`python` and `numpy` are the versions in the runtime's environment."""
    reads_paths: bool = False
    shares_sessions: bool = False
    reduced_precisions: tuple[str, ...] = ()
    can_race: bool = True
    kernels: Sequence[Registration] = ()
    process_options: Sequence[dict[str, str]] = ({},)
    thread_policy: ThreadPolicy | None = None
    has_memory_planner: bool = False

    def get_thread_count(self, job: Job) -> int:
        """Return the number of threads that `job` runs on, or 1 if the adapter does not control it."""
        return self.thread_policy.get_count(job) if self.thread_policy else 1

    @property
    def device_slot_count(self) -> int | None:
        return len(self.process_options) if self.is_device else None


class ProcessExit(NamedTuple):
    """The exit status and final message of a process."""

    status: int
    last_line: str
    """The last output line, or the cause from a panic or sanitizer report."""

    def __str__(self) -> str:
        description = system.describe_status(self.status)
        return f"{description}, after printing: {self.last_line}" if self.last_line else description


class JobResult(NamedTuple):
    """The status of one job, with its outputs or its error `detail`."""

    status: Literal["ok", "unsupported", "error", "memory", "crash", "timeout"]
    detail: str
    outputs: Sequence[Tensor] = ()
    providers: Sequence[str] = ()
    notes: Sequence[str] = ()
    is_fresh: bool = True
    """Whether this was the first job of its process."""
    pid: int = 0
    sequence_number: int = 0
    """With `pid`, identifies the job in the runtime's JobHistory."""
    shared_with: Sequence[str] = ()
    """The ids of the cases in its session, if there were several."""
    is_memory_low: bool = False
    """For an allocation failure: system memory was low, or device memory may have been."""
    process_exit: ProcessExit | None = None
    """Set after a crash."""
    runs: Sequence[Sequence[Tensor]] = ()
    """For a job with several runs, the outputs of each that completed. `outputs` are those of the first."""
    input_set: int = 0
    """In the result of one run, the index of its input set in the job."""
    has_modified_buffer: bool = False
    """The error is a write to the inputs, or to the outputs of an earlier run."""
    is_from_earlier_inputs: bool = False
    """The job ended while it ran `Job.earlier_inputs`."""

    @property
    def has_varying_runs(self) -> bool:
        """Whether two runs returned different outputs. Runs of one input set with equal outputs share one list."""
        return len(set(map(id, self.runs))) > 1

    @property
    def is_out_of_memory(self) -> bool:
        was_killed = self.process_exit is not None and self.process_exit.status in system.OUT_OF_MEMORY_STATUSES
        return was_killed or self.status == "memory"

    @property
    def may_be_caused_by_load(self) -> bool:
        """Whether system load could have caused the failure."""
        return self.is_memory_low or self.status == "timeout"


class RunReport(NamedTuple):
    """The progress of a job with several runs. Each report restarts the timeout."""

    event: Literal["earlier", "ready", "completed"]
    """An earlier input set starts, all of those have ended, or one of the job's own runs has ended."""
    outputs: Sequence[Tensor] | int = ()
    """The run's outputs, or the index of a run of the same input set that had equal outputs."""


class RunLog:
    """Collects the reports of one job, so that a crash loses none of its completed runs."""

    def __init__(self) -> None:
        self._runs: list[Sequence[Tensor]] = []
        self._last_event = ""

    def append(self, report: RunReport) -> None:
        self._last_event = report.event
        if report.event == "completed":
            self._runs.append(self._runs[report.outputs] if isinstance(report.outputs, int) else report.outputs)

    def complete_result(self, job_result: JobResult) -> JobResult:
        """Return `job_result` with the reported runs."""
        if not self._last_event:
            return job_result
        outputs = self._runs[0] if job_result.status == "ok" else ()
        is_from_earlier_inputs = self._last_event == "earlier"
        return job_result._replace(outputs=outputs, runs=self._runs, is_from_earlier_inputs=is_from_earlier_inputs)
