"""The client of the worker process that shrinks cases, and that restarts runtimes by forking."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process.child_process import ChildProcess
from onnx_crosscheck.schedule.run import Request


class ShrinkResult(NamedTuple):
    """The description of a reproducer that was written."""

    summary: str
    """The summary for the terminal."""
    verdict: str
    operators: list[str]
    """The operator of each remaining node, in order, including those in subgraphs."""
    files: list[str]
    """The paths that were written, relative to the output directory."""
    title: str
    detail: str
    """The issue's description of the failure."""


class ShrinkRequest(NamedTuple):
    """The message that asks the worker to shrink the case that `request` selects."""

    request: Request
    budget_seconds: float
    """The time budget of the search."""
    verdict: str | None = None
    """The verdict that the case must reproduce, if it represents a finding."""
    preceding_cases: Sequence[tuple[str, str]] = ()
    """For `flaky`: the source and id of each case in the row's `preceded_by`."""


class ShrinkWorker:
    """A worker process, started on first use. Call `close` after use."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._is_cancelled = False

    def shrink(self, shrink_request: ShrinkRequest, timeout: float | None = None) -> ShrinkResult:
        """Run `shrink_request` in the worker. Raises CannotRun after `timeout` seconds."""
        child = self._child = self._child or ChildProcess.spawn(f"{__package__}.worker_main")
        if self._is_cancelled:
            raise CannotRun("interrupted")
        try:
            child.channel.set_timeout(timeout)
            child.channel.send(shrink_request)
            reply: ShrinkResult | CannotRun = child.channel.receive()
        except TimeoutError:
            self.close()
            raise CannotRun(f"timed out after {timeout:.0f} s") from None
        except EOFError:
            self._child = None
            raise CannotRun(f"the search {child.stop()}") from None
        if isinstance(reply, CannotRun):
            raise reply
        return reply

    def cancel(self) -> None:
        """Abort the current request and reject later ones. This is thread-safe."""
        self._is_cancelled = True
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()
