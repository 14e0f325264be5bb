"""A worker process: it converts cases, runs them on the runtimes, and computes their verdicts."""

import contextlib
import gc
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy

from onnx_cases.case import Case, LazyCase
from onnx_cases.errors import NotATestError
from onnx_cases.oracle.budget import limit_oracle
from onnx_cases.sources.source import Source
from onnx_crosscheck import atomic_write
from onnx_crosscheck.check.serial_rerun import merge_observed_failures
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.process.messages import AdapterInfo
from onnx_crosscheck.process.runtime_process import ProcessHandle, RuntimeProcess, RuntimeProcessPool
from onnx_crosscheck.results.rows import encode_lines
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.spec import RuntimeSpec
from onnx_crosscheck.schedule import messages
from onnx_crosscheck.schedule.messages import CaseResult, CaseStarted, DescribeResponse, ProgressUpdate
from onnx_crosscheck.schedule.shared_processes import ProcessProxy
from onnx_crosscheck.schedule.tasks import Settings, Slice, Task

if TYPE_CHECKING:
    from onnx_crosscheck.check.checker import CheckedCase

_BATCH_CASES = 200
_SLOW_BATCH_CASES = 8
_MAX_UNCOLLECTED_BYTES = 16 << 20
_REPORT_INTERVAL_SECONDS = 0.5
_HEARTBEAT_INTERVAL_SECONDS = 10


def main(channel: Channel) -> None:
    """Serve requests from `channel` until it is closed."""
    gc.set_threshold(20_000)
    worker = Worker(channel)
    try:
        while True:
            request: messages.DescribeRequest | messages.TaskRequest = channel.receive()
            try:
                channel.send(worker.handle_request(request))
            except CannotRun as error:
                channel.send(error)
    except (EOFError, MemoryError) as error:
        worker.close()
        os._exit(messages.OUT_OF_MEMORY if isinstance(error, MemoryError) else 0)


class Worker:
    """The state of a worker process: its settings, runtime processes and checker."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._settings = Settings(cwd="")
        self._cached_entries: tuple[Source | None, Sequence[LazyCase]] = None, ()
        self._last_report_time = 0.0
        self._process_pool = RuntimeProcessPool(self._make_process)
        self._case_count = 0
        self._uncollected_bytes = 0
        self._heartbeat_time = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS

    def handle_request(
        self, request: messages.DescribeRequest | messages.TaskRequest
    ) -> DescribeResponse | messages.TaskDone:
        if (settings := request.settings) != self._settings:
            self._settings = settings
            os.chdir(settings.cwd)
            os.environ.update(settings.environment | os.environ)
            if isinstance(request, messages.DescribeRequest):
                self._open_runtimes(request.runtimes, is_detailed=True)
            else:
                self._assign_slots(request.worker_index)
                self._open_runtimes(settings.runtimes)
        if isinstance(request, messages.DescribeRequest):
            import onnx

            versions = {"onnx": onnx.__version__, "numpy": numpy.__version__}
            runtimes = map(spec.parse_spec, request.runtimes)
            return DescribeResponse(versions, [self._describe_runtime(r, request.worker_count) for r in runtimes])
        with limit_oracle(settings.options.limits, settings.timeout):
            self._run_task(request.task, request.may_defer)
        return messages.TaskDone(self._checker.has_deferred_cases)

    def close(self) -> None:
        self._process_pool.close()

    def _connect(self, runtime: RuntimeSpec) -> ProcessHandle:
        if runtime.process_key in self._settings.shared_process_counts:
            return ProcessProxy(self._channel, runtime.process_key)
        return self._process_pool(runtime)

    def _make_process(self, runtime: RuntimeSpec) -> RuntimeProcess:
        runtime_process = RuntimeProcess(runtime, self._settings.timeout, fork=True)
        runtime_process.on_job_result = self._send_heartbeat
        return runtime_process

    def _assign_slots(self, worker_index: int) -> None:
        for process, slots in self._settings.device_slots.items():
            self._process_pool(spec.parse_spec(process)).assign_slot(
                slots[worker_index % len(slots)], keeps_spare=process in self._settings.devices_with_spare
            )

    def _send_heartbeat(self) -> None:
        if time.monotonic() > self._heartbeat_time:
            self._heartbeat_time = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS
            self._channel.send(messages.Heartbeat())

    def _open_runtimes(self, runtimes: list[str], is_detailed: bool = False) -> None:
        """Launch `runtimes` before importing onnx. The overlap saves a fifth of a short run."""
        for runtime in map(spec.parse_spec, runtimes):
            if runtime.process_key not in self._settings.shared_process_counts:
                with contextlib.suppress(CannotRun):
                    self._process_pool(runtime).launch(is_detailed)
        from onnx_crosscheck.check.checker import Checker

        self._checker = Checker(
            self._settings.runtimes, self._settings.timeout, connect=self._connect, process_pool=self._process_pool
        )
        self._checker.progress = lambda case, fraction: self._report_progress(ProgressUpdate(case.source, fraction))
        gc.freeze()

    def _report_progress(self, update: ProgressUpdate) -> None:
        if time.monotonic() > self._last_report_time + _REPORT_INTERVAL_SECONDS:
            self._last_report_time = time.monotonic()
            self._channel.send(update)

    def _describe_runtime(self, runtime: RuntimeSpec, worker_count: int) -> AdapterInfo | CannotRun:
        runtime_process = self._process_pool(runtime)
        try:
            adapter_info = runtime_process.start()
        except CannotRun as error:
            return error
        if runtime.get_process_count(adapter_info.device_slot_count, worker_count) < worker_count:
            runtime_process.close()
        return adapter_info

    def _run_task(self, task: Task, may_defer: bool) -> None:
        case_filter = self._settings.case_filter
        entries = (entry for case_slice in task.slices for entry in self._select_entries(case_slice))
        if task.action == "list":
            for chunk in itertools.batched(case_filter.filter_entries(entries), _BATCH_CASES, strict=False):
                self._channel.send([CaseResult(entry.source, entry.id) for entry in chunk])
            return
        if task.is_serial:
            # Use new processes, so that an earlier case cannot cause a second timeout.
            self.close()
        batch: list[Case] = []
        batch_bytes = 0
        for entry in entries:
            if task.is_traced:
                self._channel.send(CaseStarted(entry.id, entry.name, entry.suite, "converting"))
            if not case_filter.matches_case(case := entry.convert()):
                continue
            case.repeat_count = self._settings.options.repeat
            batch.append(case)
            if task.is_traced:
                self._channel.send(CaseStarted(entry.id, entry.name, entry.suite, "checking"))
            batch_bytes += case.byte_count
            if task.is_traced or len(batch) >= self._batch_size or batch_bytes > self._checker.BATCH_BYTES:
                self._submit_batch(task, batch)
                batch, batch_bytes = [], 0
        self._submit_batch(task, batch)
        if not may_defer:
            self._send_results(task, self._checker.flush())

    @property
    def _batch_size(self) -> int:
        """Small if restarts are slow, so that few finished rows wait for their batch to end."""
        if not self._checker.restart_seconds:
            return _BATCH_CASES
        return min(_SLOW_BATCH_CASES, 1 + self._case_count // (2 * _SLOW_BATCH_CASES))

    def _submit_batch(self, task: Task, batch: list[Case]) -> None:
        for case in batch if task.action == "convert" else ():
            from onnx_cases.onnx.export import write_case

            with atomic_write.translate_write_errors(self._settings.export_directory):
                write_case(case, self._settings.export_directory)
            case.model = None
        self._case_count += len(batch)
        checked_cases = self._checker.submit(batch, task.is_serial)
        if task.is_traced or task.is_serial:
            checked_cases += self._checker.flush()
        self._send_results(task, checked_cases)
        # A checked case is in reference cycles, and the collector counts objects, not their bytes.
        self._uncollected_bytes += sum(case.byte_count for case in batch)
        if self._uncollected_bytes > _MAX_UNCOLLECTED_BYTES:
            self._uncollected_bytes = 0
            gc.collect()

    def _send_results(self, task: Task, checked_cases: Sequence[CheckedCase]) -> None:
        for _, rows, _ in checked_cases if task.observed_failures else ():
            merge_observed_failures(rows, task.observed_failures)
        if checked_cases:
            self._channel.send(
                [
                    CaseResult(case.source, case.id, encode_lines(rows), retry_failures)
                    for case, rows, retry_failures in checked_cases
                ]
            )

    def _read_slice(self, case_slice: Slice) -> Sequence[LazyCase]:
        if case_slice.entry_indices is None:
            return case_slice.source.read(self._settings.options)[case_slice.part_index :: case_slice.part_count]
        if self._cached_entries[0] != case_slice.source:
            self._cached_entries = case_slice.source, case_slice.source.read(self._settings.options)
        return [
            self._cached_entries[1][index] for index in case_slice.entry_indices if index < len(self._cached_entries[1])
        ]

    def _select_entries(self, case_slice: Slice) -> Iterator[LazyCase]:
        try:
            entries = self._read_slice(case_slice)
        except NotATestError as error:
            self._channel.send(messages.SkippedPath(case_slice.source.unique_name, str(error)))
            return
        for index, entry in enumerate(entries):
            is_selected = (
                case_slice.included_ids is None or entry.id in case_slice.included_ids
            ) and entry.id not in case_slice.skipped_ids
            if is_selected and self._settings.case_filter.may_match(entry):
                if index:
                    fraction = index / len(entries) / case_slice.part_count
                    self._report_progress(ProgressUpdate(case_slice.source.name, fraction, case_slice.part_index))
                yield entry
