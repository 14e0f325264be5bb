"""Workers on this machine."""

import os
import queue
import threading
from collections.abc import Iterator, Sequence

from onnx_crosscheck import system
from onnx_crosscheck.schedule.messages import DescribeRequest, DescribeResponse, Report
from onnx_crosscheck.schedule.shared_processes import SharedProcessPools
from onnx_crosscheck.schedule.tasks import Settings, Task
from onnx_crosscheck.schedule.worker_proxy import WorkerProxy, stop_all_processes


class LocalPool:
    """A `Pool` of `jobs` local worker processes, by default one for each CPU."""

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or os.process_cpu_count() or 1
        self._has_default_jobs = not jobs
        self._pools = SharedProcessPools()
        self._proxies = [WorkerProxy(self._pools, index) for index in range(self.jobs)]
        self._threads: list[threading.Thread] = []
        self.start_workers(1)

    def start_workers(self, count: int) -> None:
        for proxy in self._proxies[:count]:
            proxy.start()

    def limit_default_jobs(self, count: int) -> None:
        if self._has_default_jobs:
            self.jobs = min(self.jobs, count)

    def describe_runtimes(self, settings: Settings, runtimes: list[str]) -> DescribeResponse:
        return self._proxies[0].describe_runtimes(DescribeRequest(settings, runtimes, self.jobs))

    def run(self, settings: Settings, tasks: Sequence[Task]) -> Iterator[Report | Task]:
        pending_tasks = iter(tasks)
        events: queue.SimpleQueue[Report | Task | BaseException] = queue.SimpleQueue()

        def run_worker(proxy: WorkerProxy) -> None:
            try:
                proxy.run_tasks(settings, pending_tasks, events.put)
            except BaseException as error:
                events.put(error)

        self._threads = [
            threading.Thread(target=run_worker, args=[proxy], daemon=True)
            for proxy in self._proxies[: min(self.jobs, len(tasks))]
        ]
        for thread in self._threads:
            thread.start()
        remaining_count = len(tasks)
        while remaining_count:
            try:
                event = events.get(timeout=system.MAX_BLOCKING_SECONDS)
            except queue.Empty:
                continue
            if isinstance(event, BaseException):
                raise event
            remaining_count -= isinstance(event, Task)
            yield event

    def close(self) -> None:
        stop_all_processes(self._pools, self._proxies, self._threads)
