"""Runtime processes that the main process owns and leases to workers, which outnumber them."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.process.history import JobHistory
from onnx_crosscheck.process.messages import AdapterInfo, JobResult
from onnx_crosscheck.process.runtime_process import RuntimeProcess, add_graph_summary
from onnx_crosscheck.runtimes import spec
from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.schedule.messages import ProcessCall, ProcessRelease
from onnx_crosscheck.schedule.tasks import Settings


class SharedProcessPools:
    """In the main process: a pool of processes for each shared runtime. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_processes: dict[str, queue.LifoQueue[RuntimeProcess]] = {}
        self.processes: list[RuntimeProcess] = []

    def get_idle_processes(self, settings: Settings, process: str) -> queue.LifoQueue[RuntimeProcess]:
        with self._lock:
            if process not in self._idle_processes:
                self._idle_processes[process], history = queue.LifoQueue(), JobHistory()
                slots = settings.device_slots.get(process, [{}])
                for index in range(settings.shared_process_counts[process]):
                    runtime_process = RuntimeProcess(
                        spec.parse_spec(process), settings.timeout, False, settings.cwd, history
                    )
                    runtime_process.assign_slot(slots[index % len(slots)], keeps_spare=False)
                    self.processes.append(runtime_process)
                    self._idle_processes[process].put(runtime_process)
            return self._idle_processes[process]


class ProcessLease:
    """In the main process: one worker's lease of a runtime process, acquired by its first call."""

    def __init__(self, pools: SharedProcessPools) -> None:
        self._pools = pools
        self._lease: tuple[RuntimeProcess, queue.LifoQueue[RuntimeProcess]] | None = None

    def handle_call(self, settings: Settings, call: ProcessCall) -> object:
        """Return the result of `call`, or the CannotRun it raised. Blocks for an idle process."""
        if not self._lease:
            idle_processes = self._pools.get_idle_processes(settings, call.process)
            self._lease = idle_processes.get(), idle_processes
        try:
            return getattr(self._lease[0], call.method)(*call.arguments)
        except CannotRun as error:
            return error

    def release(self) -> None:
        if self._lease:
            runtime_process, idle_processes = self._lease
            self._lease = None
            idle_processes.put(runtime_process)


class ProcessProxy:
    """In a worker: the `ProcessHandle` of a shared runtime. It holds one runtime at a time."""

    def __init__(self, channel: Channel, process: str) -> None:
        self._channel, self._process = channel, process
        self._is_leased = False

    @contextlib.contextmanager
    def lock_process(self) -> Iterator[None]:
        was_leased, self._is_leased = self._is_leased, True
        try:
            yield
        finally:
            self._is_leased = was_leased
            if not was_leased:
                self._channel.send(ProcessRelease())

    def _call_method(self, method: str, *arguments: object) -> Any:
        with self.lock_process():
            self._channel.send(ProcessCall(self._process, method, arguments))
            result = self._channel.receive()
        if isinstance(result, CannotRun):
            raise result
        return result

    def start(self) -> AdapterInfo:
        adapter_info: AdapterInfo = self._call_method("start")
        return adapter_info

    def run_batch(self, jobs: Sequence[Job], timeout_fraction: float = 1) -> list[JobResult]:
        # The main process does not import onnx, which the graph summary requires.
        summarized_jobs = list(map(add_graph_summary, jobs))
        job_results: list[JobResult] = self._call_method("run_batch", summarized_jobs, timeout_fraction)
        return job_results

    def restart(self) -> None:
        self._call_method("restart")

    def get_restart_seconds(self) -> float:
        return float(self._call_method("get_restart_seconds"))

    def get_preceding_jobs(self, process_id: int, sequence_number: int) -> list[Job]:
        return list(self._call_method("get_preceding_jobs", process_id, sequence_number))
