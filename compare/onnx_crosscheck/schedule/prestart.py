"""Workers that the command starts before it imports anything else.

Most of a short run is a worker's imports, which then overlap with the command's own. On one small
file that saves a quarter of the time.
"""

import atexit

from onnx_crosscheck.process.child_process import ChildProcess

_idle_workers: list[ChildProcess] = []


def start_workers(count: int) -> None:
    """Spawn `count` workers for `acquire_worker` to return. Unused ones are stopped at exit."""
    _idle_workers.extend([acquire_worker() for _ in range(count)])
    atexit.register(lambda: [child.stop() for child in _idle_workers])


def acquire_worker() -> ChildProcess:
    """Return a prestarted worker process, or spawn one if none remains."""
    return _idle_workers.pop(0) if _idle_workers else ChildProcess.spawn("onnx_crosscheck.schedule.worker")
