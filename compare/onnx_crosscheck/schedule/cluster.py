"""A worker pool on a Dask cluster. Each Dask thread controls one worker process."""

import asyncio
import contextlib
import queue
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.schedule.messages import DescribeRequest, DescribeResponse, Report
from onnx_crosscheck.schedule.shared_processes import SharedProcessPools
from onnx_crosscheck.schedule.tasks import Settings, Task
from onnx_crosscheck.schedule.worker_proxy import WorkerProxy, stop_all_processes

_CONNECT_TIMEOUT = 15
_IDLE_TIMEOUT = 5
_NO_WORKER_TIMEOUT = 30


class _RunState:
    """On a Dask worker: the processes of one run, which outlive a task."""

    def __init__(self) -> None:
        self.pools = SharedProcessPools()
        self.proxies: dict[int, WorkerProxy] = {}
        self.active_count = 0
        self.timer: threading.Timer | None = None


_lock = threading.Lock()
_runs: dict[str, _RunState] = {}


@contextlib.contextmanager
def _acquire_proxy(run_id: str) -> Iterator[WorkerProxy]:
    with _lock:
        state = _runs.setdefault(run_id, _RunState())
        state.active_count += 1
        if state.timer:
            state.timer.cancel()
        proxy = state.proxies.setdefault(threading.get_ident(), WorkerProxy(state.pools, len(state.proxies)))
    try:
        yield proxy
    finally:
        with _lock:
            state.active_count -= 1
            if not state.active_count:
                # A killed client cannot send its cleanup call, so an idle timeout is needed.
                state.timer = threading.Timer(_IDLE_TIMEOUT, _finish_run, [run_id, True])
                state.timer.daemon = True
                state.timer.start()


def _describe_runtimes(run_id: str, request: DescribeRequest) -> DescribeResponse:
    with _acquire_proxy(run_id) as proxy:
        return proxy.describe_runtimes(request)


def _run_task(run_id: str, settings: Settings, task: Task) -> list[Report]:
    events: list[Report | Task] = []
    with _acquire_proxy(run_id) as proxy:
        proxy.run_tasks(settings, iter([task]), events.append)
    return [event for event in events if not isinstance(event, Task)]


def _finish_run(run_id: str, if_idle: bool = False) -> None:
    with _lock:
        if run_id not in _runs or (if_idle and _runs[run_id].active_count):
            return
        state = _runs.pop(run_id)
    stop_all_processes(state.pools, list(state.proxies.values()))


class ClusterPool:
    """A `Pool` on the Dask scheduler at `address`.

    Every machine needs this package, the runtimes, and the tests at the same path.
    """

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise CannotRun("--scheduler needs Dask: install the extra `dask`") from None
        self._run_id = uuid.uuid4().hex
        try:
            self._client: Any = distributed.Client(address, timeout=_CONNECT_TIMEOUT)
        except (OSError, ValueError) as error:
            raise CannotRun(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            self._client.wait_for_workers(1, timeout=4 * _CONNECT_TIMEOUT)
        except TimeoutError:
            self._client.close()
            raise CannotRun(f"the Dask scheduler at {address} has no workers") from None
        self.jobs = max(1, sum(self._client.nthreads().values()))

    def start_workers(self, count: int) -> None:
        """Do nothing: a Dask thread starts its worker when it receives a task."""

    def limit_default_jobs(self, count: int) -> None:
        """Do nothing: the user has chosen the cluster's size."""

    def _submit_call(self, function: Any, *arguments: Any) -> Any:
        return self._client.submit(function, self._run_id, *arguments, pure=False)

    def describe_runtimes(self, settings: Settings, runtimes: list[str]) -> DescribeResponse:
        request = DescribeRequest(settings, runtimes, self.jobs)
        (future,) = self._wait_for_futures([self._submit_call(_describe_runtimes, request)])
        description: DescribeResponse = _get_result(future)
        return description

    def run(self, settings: Settings, tasks: Sequence[Task]) -> Iterator[Report | Task]:
        futures = {self._submit_call(_run_task, settings, task): task for task in tasks}
        for future in self._wait_for_futures(list(futures)):
            yield from _get_result(future)
            yield futures.pop(future)
            future.release()

    def _wait_for_futures(self, futures: list[Any]) -> Iterator[Any]:
        """Yield `futures` as they complete. Dask would block indefinitely without any worker."""
        completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(completed.put)
        pending_count = len(futures)
        while pending_count:
            try:
                yield completed.get(timeout=1)
                pending_count -= 1
            except queue.Empty:
                self._require_worker()

    def _require_worker(self) -> None:
        try:
            if not self._client.nthreads():
                print("onnx-crosscheck: the Dask cluster has no workers; waiting", file=sys.stderr)
                self._client.wait_for_workers(1, timeout=_NO_WORKER_TIMEOUT)
        except OSError:
            raise CannotRun(
                f"the Dask cluster has had no workers for {_NO_WORKER_TIMEOUT} s; "
                "start some, and finish the run with --resume"
            ) from None

    def close(self) -> None:
        try:
            if self._client.status == "running":
                self._client.run(_finish_run, self._run_id, on_error="ignore")
        finally:
            self._client.close()


def _get_result(future: Any) -> Any:
    try:
        return future.result()
    except CannotRun:
        raise
    except (Exception, asyncio.CancelledError) as error:
        raise CannotRun(f"the Dask cluster failed ({type(error).__name__}: {error})") from None
