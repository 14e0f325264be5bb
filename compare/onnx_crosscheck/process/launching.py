"""Start a runtime process by the fastest safe method: fork server, fork or spawn."""

import contextlib
import functools
import sys

from onnx_crosscheck import system
from onnx_crosscheck.process import server
from onnx_crosscheck.process.child_process import ChildProcess
from onnx_crosscheck.process.messages import AdapterInfo, OpenRequest, ServeForks
from onnx_crosscheck.runtimes.spec import RuntimeSpec


class ProcessFactory:
    """Starts the processes of one runtime, and sends each an OpenRequest.

    Args:
        spec: The runtime.
        may_fork: Whether this process may be forked. Only worker processes are fork-safe.
        cwd: The working directory of a process that is not forked from this one.
    """

    def __init__(self, spec: RuntimeSpec, may_fork: bool, cwd: str | None) -> None:
        self._spec, self._cwd = spec, cwd
        self.request = OpenRequest(spec.adapter, spec.options)
        self._can_fork = system.CAN_FORK and not spec.launcher
        self._forks_self = self._can_fork and may_fork and not spec.python
        self._fork_server: ChildProcess | None = None
        self.adapter_info: AdapterInfo | None = None
        """The reply from an earlier process, which indicates whether the adapter is fork-safe."""

    @property
    def has_cheap_restart(self) -> bool:
        return bool(self._can_fork and self.adapter_info and self.adapter_info.fork_safe)

    def start_process(self, is_detailed: bool = False) -> ChildProcess:
        """Start a process without waiting for its adapter. See `OpenRequest.is_detailed`."""
        child = self._fork_from_server()
        if not child and self._forks_self:
            child = ChildProcess.fork(server.main)
        elif not child:
            child = ChildProcess.spawn(server.__name__, self._spec.python, self._cwd, self._spec.launcher)
        with contextlib.suppress(EOFError):
            child.channel.send(self.request._replace(is_detailed=is_detailed))
        return child

    def adopt_as_fork_server(self, child: ChildProcess) -> bool:
        """Make the unused `child` the fork server, if none exists and the adapter is fork-safe."""
        if self._fork_server or not self.has_cheap_restart:
            return False
        with contextlib.suppress(EOFError):
            child.channel.send(ServeForks())
            child.channel.receive()
            self._fork_server = child
        return bool(self._fork_server)

    def _fork_from_server(self) -> ChildProcess | None:
        if sys.platform != "win32" and self._fork_server:
            from onnx_crosscheck.process.fork_server import ForkServerChild

            with contextlib.suppress(EOFError):
                return ChildProcess(functools.partial(ForkServerChild, self._fork_server.channel))
        self.close()
        return None

    def close(self) -> None:
        fork_server, self._fork_server = self._fork_server, None
        if fork_server:
            fork_server.stop()
