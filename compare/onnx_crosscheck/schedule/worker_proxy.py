"""The main process's proxy for a worker. It imports neither numpy nor onnx."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence

from onnx_crosscheck import system
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.child_process import ChildProcess
from onnx_crosscheck.process.messages import ProcessExit
from onnx_crosscheck.results.rows import Row, Verdict, encode_lines
from onnx_crosscheck.runtimes.spec import DEFAULT_TIMEOUT
from onnx_crosscheck.schedule import messages, prestart
from onnx_crosscheck.schedule.messages import (
    CaseResult,
    CaseStarted,
    DescribeResponse,
    ProgressUpdate,
    Report,
    TaskDone,
)
from onnx_crosscheck.schedule.shared_processes import ProcessLease, SharedProcessPools
from onnx_crosscheck.schedule.tasks import Settings, Task


def stop_all_processes(
    pools: SharedProcessPools, proxies: Sequence[WorkerProxy], threads: Sequence[threading.Thread] = ()
) -> None:
    """Kill the shared processes of `pools` and the workers of `proxies`, and join `threads`."""
    runtime_processes = list(pools.processes)
    for proxy in proxies:
        proxy.kill()
    for runtime_process in runtime_processes:
        runtime_process.kill()
    for thread in threads:
        thread.join(5)
    for proxy in proxies:
        proxy.stop()
    for runtime_process in runtime_processes:
        runtime_process.close()


class WorkerProxy:
    """Sends requests to one worker process, and restarts it if it dies."""

    def __init__(self, pools: SharedProcessPools, index: int) -> None:
        self._lease, self._index = ProcessLease(pools), index
        self._child: ChildProcess | None = None
        self._is_killed = False

    def start(self) -> ChildProcess:
        """Return the worker process, starting it if necessary."""
        if self._is_killed:
            raise CannotRun("the run was stopped")
        if not self._child:
            self._child = prestart.acquire_worker()
        return self._child

    def _send_request(
        self, request: messages.DescribeRequest | messages.TaskRequest
    ) -> Iterator[DescribeResponse | CaseStarted | Report | TaskDone]:
        channel, settings = self.start().channel, request.settings
        # Each RuntimeProcess enforces its own timeout. This one only detects a hung worker, so it
        # allows for the retries of every runtime, including comparison runtimes, on a batch.
        timeout = settings.timeout or DEFAULT_TIMEOUT
        channel.set_timeout(600 + timeout * 10 * (len(settings.runtimes) + 1))
        channel.send(request)
        message = None
        try:
            while not isinstance(message, TaskDone):
                match message := channel.receive():
                    case messages.ProcessCall():
                        channel.send(self._lease.handle_call(settings, message))
                    case messages.ProcessRelease():
                        self._lease.release()
                    case messages.Heartbeat():
                        pass
                    case CannotRun():
                        raise message
                    case _:
                        yield message
        finally:
            self._lease.release()

    def describe_runtimes(self, request: messages.DescribeRequest, retry: bool = True) -> DescribeResponse:
        """Send `request` and return the response. With `retry`, restart a worker that dies once."""
        try:
            response = next(self._send_request(request))
        except EOFError, TimeoutError:
            process_exit = self.stop()
            if not retry:
                raise CannotRun(f"while starting the runtimes, a worker {process_exit}") from None
            return self.describe_runtimes(request, retry=False)
        assert isinstance(response, DescribeResponse)
        return response

    def run_tasks(self, settings: Settings, tasks: Iterator[Task], emit: Callable[[Report | Task], None]) -> None:
        """Run `tasks`, and `emit` their reports. If the worker dies, find the case that kills it.

        A task is emitted after its last case, which may be during a later task.
        """
        pending_tasks: list[Task] = []
        finished_ids: set[str] = set()
        for task in itertools.chain(tasks, [None]):
            if not (task or pending_tasks):
                break
            pending_tasks += filter(None, [task])
            request = messages.TaskRequest(settings, task or Task("run", []), self._index, bool(task))
            try:
                if self._run_request(request, emit, finished_ids):
                    continue
            except EOFError, TimeoutError:
                self.stop()
                for interrupted_task in pending_tasks:
                    for case_slice in interrupted_task.slices:
                        single_task = dataclasses.replace(interrupted_task, slices=[case_slice], is_traced=True)
                        self._run_traced(settings, single_task, emit, finished_ids)
            for pending_task in pending_tasks:
                emit(pending_task)
            pending_tasks, finished_ids = [], set()

    def _run_request(
        self, request: messages.TaskRequest, emit: Callable[[Report], None], finished_ids: set[str]
    ) -> bool:
        """Add the ids of finished cases to `finished_ids`, and return whether any is deferred."""
        self._current_case: CaseStarted | None = None
        for message in self._send_request(request):
            if isinstance(message, TaskDone):
                has_deferred_cases = message.has_deferred_cases
            elif isinstance(message, CaseStarted):
                self._current_case = message
            elif not isinstance(message, DescribeResponse):
                emit(message)
                self._current_case = self._current_case if isinstance(message, ProgressUpdate) else None
                if isinstance(message, list):
                    finished_ids.update(case_result.case for case_result in message)
        return has_deferred_cases

    def _run_traced(
        self, settings: Settings, task: Task, emit: Callable[[Report], None], finished_ids: set[str]
    ) -> None:
        """Run the unfinished cases of the single slice of `task`. A fatal case gets a row."""
        (case_slice,) = task.slices
        while True:
            task.slices = [dataclasses.replace(case_slice, skipped_ids=case_slice.skipped_ids | finished_ids)]
            try:
                self._run_request(messages.TaskRequest(settings, task, self._index), emit, finished_ids)
                return
            except EOFError, TimeoutError:
                emit([_make_worker_exit_result(task, self._current_case, self.stop())])
                if not self._current_case:
                    return
                finished_ids.add(self._current_case.case)

    def kill(self) -> None:
        self._is_killed = True
        if child := self._child:
            child.kill()

    def stop(self) -> ProcessExit:
        child, self._child = self._child, None
        return child.stop() if child else ProcessExit(0, "")


def _make_worker_exit_result(task: Task, current_case: CaseStarted | None, process_exit: ProcessExit) -> CaseResult:
    """Return the result of the case during which a worker exited.

    It is `invalid` if reading or converting it killed the worker, and `error` if the worker ran out
    of memory or was checking it.
    """
    source = task.slices[0].source
    case, name, suite, step = current_case or CaseStarted(source.key, source.key, "onnx", "reading")
    is_out_of_memory = process_exit.status in (*system.OUT_OF_MEMORY_STATUSES, messages.OUT_OF_MEMORY)
    verdict: Verdict = "error" if is_out_of_memory or step == "checking" else "invalid"
    hint = "; it needs more memory than is available on this machine" if is_out_of_memory else ""
    detail = f"{source.unique_name}: while {step} it, onnx-crosscheck's worker {process_exit}{hint}"
    row = Row(case, name, source.name, suite, [], None, verdict, None, detail)
    is_retried = is_out_of_memory and current_case and not task.is_serial
    return CaseResult(source.name, case, encode_lines([row]), () if is_retried else None)
