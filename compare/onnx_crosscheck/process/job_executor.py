"""Execution of a job's runs in one session. It requires only numpy and the runtime."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from onnx_crosscheck.process.messages import JobResult, RunLog, RunReport
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Job, Note, Tensor, Unsupported
from onnx_crosscheck.runtimes.echoed_text import format_error, run_ignoring_echoed_text
from onnx_crosscheck.runtimes.error_classification import is_fatal_device_error, is_out_of_memory

NO_SESSION_NOTE = "each input set ran in a new session, since the adapter only implements run(job)"
# A nondeterministic model returns new outputs on every run. Repetition stops at this total size.
_MAX_DISTINCT_OUTPUT_BYTES = 256 << 20


class BufferModifiedError(Exception):
    """The runtime wrote to memory that belongs to its caller."""


def find_defining_class(adapter: Adapter, member: str) -> type:
    """Return the class from which `adapter` inherits `member`."""
    return next(base for base in type(adapter).__mro__ if member in vars(base))


def has_sessions(adapter: Adapter) -> bool:
    """Return whether `adapter` may be called through `load` and `run_session`, bypassing `run`."""
    return find_defining_class(adapter, "run") is Adapter


class _Session:
    """The model of `job`, which is loaded on its first run."""

    def __init__(self, adapter: Adapter, job: Job) -> None:
        self._adapter, self.job = adapter, job
        self._handles: list[Any] = []
        """The result of `Adapter.load`, once it has been called."""
        self._retained_answers: list[Answer] = []
        """The first and the latest answer. Retaining all would prevent the reuse of their memory."""

    def run(self, job: Job) -> Answer:
        """Run `job`. Raises BufferModifiedError if that changes its inputs or earlier outputs."""
        answer = Answer(*run_ignoring_echoed_text(self._run_in_directory, job))
        if answer.read_inputs:
            _require_same_inputs(job.inputs, dict(zip(job.inputs, answer.read_inputs())))
        for earlier in self._retained_answers:
            current_outputs = earlier.read_outputs() if earlier.read_outputs else ()
            for index, (original, current) in enumerate(zip(earlier.outputs, current_outputs)):
                if current != original:
                    raise BufferModifiedError(f"the runtime overwrote output {index} of an earlier run")
        self._retained_answers[1:] = [answer]
        return answer

    def _run_in_directory(self, job: Job) -> Answer:
        if not job.path:
            return self._run_on_adapter(job)
        previous_directory = os.getcwd()
        os.chdir(os.path.dirname(job.path))
        try:
            return self._run_on_adapter(job)
        finally:
            os.chdir(previous_directory)

    def _run_on_adapter(self, job: Job) -> Answer:
        # To classify an error, `run_ignoring_echoed_text` runs a copy of the model.
        if job.model is not self.job.model or not has_sessions(self._adapter):
            return self._adapter.run(job)
        self._handles = self._handles or [self._adapter.load(job)]
        return self._adapter.run_session(self._handles[0], job)


class JobExecutor:
    """Runs jobs on `adapter`, and caches one session for a job that continues it."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._has_sessions = adapter, has_sessions(adapter)
        self._cached_session: _Session | None = None

    def run_job(self, job: Job, report_run: Callable[[RunReport], None] | None = None) -> JobResult:
        """Run `job`, and convert its outputs or its exception to a JobResult.

        If `report_run` is set, it receives the outputs of a job with several runs, and the result omits them.
        """
        run_log = RunLog()
        try:
            job_result = self._run_sequence(job, report_run or run_log.append)
        except Exception as error:
            job_result = _convert_error(error)
        return job_result if report_run or not job.has_several_runs else run_log.complete_result(job_result)

    def _run_sequence(self, job: Job, report_run: Callable[[RunReport], None]) -> JobResult:
        session, set_jobs = self._open_session(job, report_run), job.split_input_sets()
        # An adapter may pass the job's own memory to the runtime.
        checksums = [_compute_checksums(set_job.inputs) for set_job in set_jobs]
        distinct_outputs: list[list[tuple[int, list[Tensor]]]] = [[] for _ in set_jobs]
        providers: dict[str, None] = {}
        notes = dict.fromkeys([NO_SESSION_NOTE] if job.later_inputs and not self._has_sessions else [])
        run_count, distinct_bytes = len(set_jobs) * job.repeat_count, 0
        for run_index in range(run_count):
            repetition, set_index = divmod(run_index, len(set_jobs))
            if repetition and distinct_bytes > _MAX_DISTINCT_OUTPUT_BYTES:
                notes[f"it stopped after {run_index} of {run_count} runs, since their outputs differ"] = None
                break
            answer = session.run(set_jobs[set_index])
            if repetition in (0, job.repeat_count - 1):
                _require_same_inputs(checksums[set_index], _compute_checksums(set_jobs[set_index].inputs))
            # Send only built-in types, since the parent cannot unpickle the runtime's types.
            outputs = [Tensor(int(t), tuple(map(int, shape)), data) for t, shape, data in answer.outputs]
            providers.update(dict.fromkeys(map(str, answer.providers)))
            notes.update(dict.fromkeys(note if type(note) is Note else str(note) for note in answer.notes))
            if job.has_several_runs:
                first_index = next((i for i, other in distinct_outputs[set_index] if other == outputs), None)
                report_run(RunReport("completed", outputs if first_index is None else first_index))
                if first_index is None:
                    distinct_outputs[set_index].append((run_index, outputs))
                    distinct_bytes += sum(len(tensor.data) for tensor in outputs) if repetition else 0
        if job.keeps_session and self._has_sessions:
            self._cached_session = session
        return JobResult("ok", "", () if job.has_several_runs else outputs, list(providers), list(notes))

    def _open_session(self, job: Job, report_run: Callable[[RunReport], None]) -> _Session:
        """Return a session that has run `job.earlier_inputs`."""
        if self._cached_session and _continues_session(job, self._cached_session.job):
            session, self._cached_session = self._cached_session, None
            session.job = job
        else:
            # The old session is released first. A device may lack the memory for two.
            if job.keeps_session or job.earlier_inputs or self._adapter.is_device():
                self._cached_session = None
            session = _Session(self._adapter, job)
            for earlier_job in _iter_earlier_jobs(job) if self._has_sessions else ():
                report_run(RunReport("earlier"))
                try:
                    session.run(earlier_job)
                except Exception as error:
                    if _convert_error(error).status == "crash":
                        raise
                    # The job of those inputs reports the error. A session need not survive one.
                    session = _Session(self._adapter, job)
        if job.earlier_inputs:
            report_run(RunReport("ready"))
        return session


def _iter_earlier_jobs(job: Job) -> Iterator[Job]:
    first_job = job.split_input_sets()[0]
    return (first_job._replace(inputs=inputs) for inputs in job.earlier_inputs)


def _continues_session(job: Job, previous: Job) -> bool:
    """Return whether the session of `previous` has just run `job.earlier_inputs`, and `job` is no retry."""
    history: Sequence[object] = (*previous.earlier_inputs, previous.inputs, *previous.later_inputs)
    is_same_model = _get_load_arguments(job) == _get_load_arguments(previous)
    count = len(job.earlier_inputs)
    return is_same_model and count > 0 and job.earlier_inputs == history[-count:] and job != previous


def _get_load_arguments(job: Job) -> tuple[object, ...]:
    return job.path, job.model, job.is_production, job.is_single_threaded


def _compute_checksums(inputs: Mapping[str, Tensor]) -> dict[str, int]:
    return {name: zlib.crc32(tensor.data) for name, tensor in inputs.items()}


def _require_same_inputs(before: Mapping[str, object], after: Mapping[str, object]) -> None:
    for name in after:
        if before[name] != after[name]:
            raise BufferModifiedError(f"the runtime overwrote the input {name!r}")


def _convert_error(error: Exception) -> JobResult:
    if isinstance(error, BufferModifiedError):
        return JobResult("error", str(error), has_modified_buffer=True)
    if isinstance(error, Unsupported):
        return JobResult("unsupported", str(error))
    message = format_error(error)
    neutral_message = getattr(error, "neutral_message", message)
    if is_fatal_device_error(neutral_message):
        return JobResult("crash", message)
    is_allocation_failure = isinstance(error, MemoryError) or is_out_of_memory(neutral_message)
    return JobResult("memory" if is_allocation_failure else "error", message)
