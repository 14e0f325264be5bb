"""A runtime in a child process that starts on demand and restarts after a crash or timeout."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from onnx_crosscheck.errors import CannotRun, RuntimeUnavailableError
from onnx_crosscheck.process.child_process import ChildProcess
from onnx_crosscheck.process.history import JobHistory
from onnx_crosscheck.process.launching import ProcessFactory
from onnx_crosscheck.process.memory import count_oom_kills, is_memory_low
from onnx_crosscheck.process.messages import AdapterInfo, JobResult, ProcessExit, RunLog, RunReport
from onnx_crosscheck.process.sanitizer_reports import find_sanitizer_report
from onnx_crosscheck.runtimes.adapter import Job, Unsupported
from onnx_crosscheck.runtimes.spec import DEFAULT_TIMEOUT, RuntimeSpec

_START_TIMEOUT = 300
_DEFAULT_MODEL_TIMEOUT = 600.0
SMALL_JOB_BYTES = 1 << 18


class ProcessHandle(Protocol):
    """The interface that the retry policy needs. `RuntimeProcess` documents each method."""

    def lock_process(self) -> AbstractContextManager[object]: ...
    def start(self) -> AdapterInfo: ...
    def run_batch(self, jobs: Sequence[Job], timeout_fraction: float = 1) -> list[JobResult]: ...
    def restart(self) -> None: ...
    def get_restart_seconds(self) -> float: ...
    def get_preceding_jobs(self, process_id: int, sequence_number: int) -> list[Job]: ...


def add_graph_summary(job: Job) -> Job:
    """Return `job` with the GraphSummary of its model in `outline`."""
    from onnx_crosscheck.process import model_files
    from onnx_crosscheck.process.summarize import summarize_model

    return job if job.outline else job._replace(outline=summarize_model(model_files.read_serialized_model(job)))


def prepare_job(job: Job, adapter_info: AdapterInfo) -> Job:
    """Convert `job` to the form that `adapter_info` specifies. Raises Unsupported if too large."""
    if job.path and not adapter_info.reads_paths:
        from onnx_crosscheck.process import model_files

        job = model_files.embed_external_data(job)
    # Skip offset 0: IR version 10 has the same encoding there as the element type float16.
    needs_summary = any(not marker or job.model.find(marker, 1) > 0 for marker in adapter_info.outline_if)
    return add_graph_summary(job) if needs_summary and not job.outline else job


class RuntimeProcess:
    """Runs jobs and returns their results. It never retries: see `check.retry`.

    Args:
        spec: The runtime.
        timeout: Seconds for one run of a job. None selects the defaults for a test and for a full model.
        fork: Fork the process, which takes milliseconds. Only worker processes are fork-safe.
        cwd: The process's working directory.
        history: The job history, if several processes share one.
    """

    def __init__(
        self,
        spec: RuntimeSpec,
        timeout: float | None,
        fork: bool = False,
        cwd: str | None = None,
        history: JobHistory | None = None,
    ) -> None:
        self._spec = spec
        self.timeout = timeout
        self._factory = ProcessFactory(spec, fork, cwd)
        self._history = history or JobHistory()
        self._child: ChildProcess | None = None
        self._spare: ChildProcess | None = None
        self._keeps_spare = self._is_open = self._has_run_job = False
        self._start_seconds: float | None = None
        self._oom_kill_count = 0
        self.on_job_result: Callable[[], None] = lambda: None

    def assign_slot(self, options: Mapping[str, str], keeps_spare: bool) -> None:
        """Override `options`, such as the GPU index, in processes that start later.

        With `keeps_spare`, the first restart also starts a standby process for the next restart.
        """
        request = self._factory.request
        self._factory.request = request._replace(options=self._spec.options | dict(options))
        self._keeps_spare = keeps_spare

    def launch(self, is_detailed: bool = False) -> ChildProcess:
        """Start the process without waiting for its adapter. See `OpenRequest.is_detailed`."""
        if not self._child:
            self._launch_time = time.monotonic()
            self._child, self._spare = self._spare or self._factory.start_process(is_detailed), None
            self._is_open = False
            self._oom_kill_count = count_oom_kills()
            if self._keeps_spare and self._factory.adapter_info:
                self._spare = self._factory.start_process()
        return self._child

    def start(self) -> AdapterInfo:
        """Wait for the adapter and return its info. Raises CannotRun if the runtime is missing."""
        child = self.launch()
        if self._is_open and self._factory.adapter_info:
            return self._factory.adapter_info
        try:
            child.channel.set_timeout(_START_TIMEOUT)
            reply: AdapterInfo | RuntimeUnavailableError = child.channel.receive()
        except EOFError, TimeoutError:
            reply = RuntimeUnavailableError(f"while starting, its process {self._stop()}")
        if isinstance(reply, RuntimeUnavailableError):
            self.close()
            reply.runtime = self._spec.text
            raise reply
        self._factory.adapter_info, self._is_open = self._factory.adapter_info or reply, True
        self._start_seconds = self._start_seconds or time.monotonic() - self._launch_time
        if self._factory.adopt_as_fork_server(child):
            self._child = None
            return self.start()
        if self._spec.launcher:
            # Discard sanitizer reports from start-up, which no case caused.
            child.read_new_output()
        return self._factory.adapter_info

    def lock_process(self) -> AbstractContextManager[object]:
        """Exclude other workers' jobs from the process. A no-op, since this one is not shared."""
        return contextlib.nullcontext()

    def get_restart_seconds(self) -> float:
        """Return the duration of a restart, or 0 if it is only a fork. Raises CannotRun."""
        if not self._factory.adapter_info:
            self.start()
        return 0 if self._factory.has_cheap_restart else self._start_seconds or 0

    def get_preceding_jobs(self, process_id: int, sequence_number: int) -> list[Job]:
        """Return the jobs that process `process_id` ran before `sequence_number`."""
        return self._history.get_preceding_jobs(process_id, sequence_number)

    def restart(self) -> None:
        """Make the next job the first of its process."""
        if self._has_run_job:
            self._stop()

    def __call__(self, job: Job) -> JobResult:
        return self.run_batch([job])[0]

    def run_batch(self, jobs: Sequence[Job], timeout_fraction: float = 1) -> list[JobResult]:
        """Run a non-empty prefix of `jobs`, each within `timeout_fraction` of its timeout.

        The batch ends when the process exits, when the batch deadline passes, or when a stateful
        runtime raises an exception.
        """
        try:
            adapter_info = self.start()
            prepared_jobs = [prepare_job(jobs[0], adapter_info)]
        except Unsupported as error:
            return [JobResult("unsupported", str(error))]
        except CannotRun as error:
            return [JobResult("crash", f"the runtime could not be started: {error}")]
        # A launcher's report is attributed to the one job that was running.
        with contextlib.suppress(Unsupported):
            prepared_jobs.extend(prepare_job(job, adapter_info) for job in jobs[1:] if not self._spec.launcher)
        assert self._child
        child = self._child
        job_results: list[JobResult] = []
        for job in prepared_jobs:
            is_fresh, self._has_run_job = not self._has_run_job, True
            timeout = self._get_timeout(job) * timeout_fraction
            job_result, is_last = self._receive_result(child, None if job_results else prepared_jobs, timeout)
            if job_result.is_out_of_memory:
                was_killed = job_result.process_exit and count_oom_kills() > self._oom_kill_count
                # Other programs can exhaust device memory, which system statistics do not include.
                is_low = bool(was_killed or adapter_info.is_device or is_memory_low(job.byte_count))
                job_result = job_result._replace(is_memory_low=is_low)
            sequence_number = self._history.append(child.pid, job)
            job_results.append(job_result._replace(is_fresh=is_fresh, pid=child.pid, sequence_number=sequence_number))
            self.on_job_result()
            if is_last:
                break
        return job_results

    def _get_timeout(self, job: Job) -> float:
        is_large_model = job.is_whole and (job.path or job.byte_count >= SMALL_JOB_BYTES)
        return self.timeout or (_DEFAULT_MODEL_TIMEOUT if is_large_model else DEFAULT_TIMEOUT)

    def _receive_result(self, child: ChildProcess, request: list[Job] | None, timeout: float) -> tuple[JobResult, bool]:
        """Send `request` if set. Return the next result, and whether it ends the batch."""
        run_log = RunLog()
        try:
            child.channel.set_timeout(timeout)
            if request:
                child.channel.send(request)
            while isinstance(message := child.channel.receive(), RunReport):
                run_log.append(message)
                self.on_job_result()
            job_result, is_last = message
        except TimeoutError:
            self._stop()
            return run_log.complete_result(JobResult("timeout", f"no answer within {timeout:g} s")), True
        except EOFError:
            process_exit = self._stop()
            job_result = JobResult("crash", f"the process {process_exit}", process_exit=process_exit)
            return run_log.complete_result(job_result), True
        job_result = run_log.complete_result(job_result)
        if self._spec.launcher and (report := find_sanitizer_report(child.read_new_output())):
            job_result = JobResult("crash", f"{os.path.basename(self._spec.launcher[0])}: {report}")
        if job_result.status == "crash":
            self._stop()
        return job_result, is_last

    def _stop(self) -> ProcessExit | None:
        child, self._child, self._has_run_job = self._child, None, False
        return child.stop() if child else None

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def close(self) -> None:
        self._stop()
        spare, self._spare = self._spare, None
        if spare:
            spare.stop()
        self._factory.close()


class RuntimeProcessPool:
    """One RuntimeProcess for each `RuntimeSpec.process_key`, created on demand by `factory`."""

    def __init__(self, factory: Callable[[RuntimeSpec], RuntimeProcess]) -> None:
        self._factory = factory
        self._processes: dict[str, RuntimeProcess] = {}

    def __call__(self, runtime: RuntimeSpec) -> RuntimeProcess:
        if runtime.process_key not in self._processes:
            self._processes[runtime.process_key] = self._factory(runtime)
        return self._processes[runtime.process_key]

    def close(self) -> None:
        for runtime_process in self._processes.values():
            runtime_process.close()
