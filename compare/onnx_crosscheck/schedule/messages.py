"""The messages between the main process and a worker."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from onnx_crosscheck.check.serial_rerun import ObservedFailure
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.messages import AdapterInfo
from onnx_crosscheck.schedule.tasks import Settings, Task

OUT_OF_MEMORY = 75
"""The exit status of a worker that ran out of memory."""


class DescribeRequest(NamedTuple):
    """Requests a worker to start `runtimes` and describe them."""

    settings: Settings
    runtimes: list[str]
    worker_count: int


class DescribeResponse(NamedTuple):
    """The AdapterInfo or the startup error of each requested runtime."""

    versions: dict[str, str]
    """The versions of the libraries that convert and check cases."""
    runtimes: list[AdapterInfo | CannotRun]


class TaskRequest(NamedTuple):
    """Requests the worker `worker_index` to run `task`."""

    settings: Settings
    task: Task
    worker_index: int
    may_defer: bool = False
    """Another request follows, so failures may wait to be confirmed together with later ones."""


class CaseStarted(NamedTuple):
    """Sent before each step of a case, once a worker has died on the task."""

    case: str
    name: str
    suite: str
    step: Literal["reading", "converting", "checking"]


class ProcessCall(NamedTuple):
    """A method call on a process of a shared runtime. It acquires the worker's lease."""

    process: str
    method: str
    arguments: tuple[object, ...]


class ProcessRelease(NamedTuple):
    """Releases the worker's lease of a shared runtime process. There is no reply."""


class Heartbeat(NamedTuple):
    """A runtime has returned a result, so the worker is not hung."""


class CaseResult(NamedTuple):
    """The result of one case."""

    source: str
    case: str
    rows: bytes = b""
    """Lines of results.jsonl."""
    retry_serially: Sequence[ObservedFailure] | None = None
    """Set instead of `rows` for a case that must be rerun serially."""


class SkippedPath(NamedTuple):
    """A path that is not a test, and the reason."""

    source: str
    reason: str


class ProgressUpdate(NamedTuple):
    """The progress within a source. It also serves as a heartbeat."""

    source: str
    fraction: float
    part_index: int = 0
    """The part of the source that has completed `fraction` of the source's cases."""


class TaskDone(NamedTuple):
    """The last response to a TaskRequest."""

    has_deferred_cases: bool


Report = list[CaseResult] | SkippedPath | ProgressUpdate
"""A message that a task emits while it runs."""
