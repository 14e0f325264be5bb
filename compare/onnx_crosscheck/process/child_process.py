"""A child process with its channel, log and exit status."""

import mmap
import os
import re
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Protocol, Self

from onnx_crosscheck import system
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.process import channel
from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.process.messages import ProcessExit
from onnx_crosscheck.process.sanitizer_reports import find_sanitizer_report
from onnx_crosscheck.system import Process

# Loads only this package, by path. Adding its parent directory to sys.path would also expose this
# environment's runtimes to a `python=` interpreter, which must use its own.
_BOOTSTRAP_SCRIPT = """
import importlib.util, sys
_, init, module, token = sys.argv
del sys.argv[1:]
if sys.path[0] == "":
    sys.path.append(sys.path.pop(0))
spec = importlib.util.spec_from_file_location("onnx_crosscheck", init)
sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.system import open_inherited_socket
importlib.import_module(module).main(Channel(open_inherited_socket(token)))
"""
_PACKAGE_INIT_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
# Parallelism comes from processes, so thread pools in each would only contend for cores.
_DEFAULT_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_MAX_LOG_BYTES = 1 << 20
_LOG_ENCODING = {"PYTHONIOENCODING": "utf-8"}
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


def get_interpreter(python: str | None) -> str:
    """Return the interpreter for the option `python`, or the current one if it is None."""
    return system.resolve_interpreter(os.path.expanduser(python)) if python else sys.executable


class _NativeProcess(Protocol):
    pid: int

    def kill(self) -> None: ...
    def wait(self) -> int: ...


class ChildProcess:
    """A child process. `create` starts it, given the child's socket endpoint and its log file."""

    def __init__(self, create_process: Callable[[socket.socket, IO[bytes]], _NativeProcess]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._log_offset = 0
        parent_endpoint, child_endpoint = system.create_socket_pair()
        self.channel = Channel(parent_endpoint)
        with child_endpoint:
            process = create_process(child_endpoint, self._log)
        self._process: _NativeProcess | None = process
        self.pid = process.pid

    @classmethod
    def spawn(
        cls, module: str, python: str | None = None, cwd: str | None = None, launcher: Sequence[str] = ()
    ) -> Self:
        """Run `module.main(channel)` in a new `python` interpreter, through `launcher` if set."""
        command = (*launcher, get_interpreter(python), "-c", _BOOTSTRAP_SCRIPT, _PACKAGE_INIT_PATH, module)
        environment = {**_DEFAULT_ENVIRONMENT, **os.environ, **_LOG_ENCODING, **_NO_TELEMETRY}
        try:
            return cls(lambda endpoint, log: Process.start(command, endpoint, log, cwd, environment))
        except OSError as error:
            raise CannotRun(f"cannot start {command[0]}: {error.strerror}") from None

    @classmethod
    def fork(cls, main: Callable[[Channel], None]) -> Self:
        """Run `main` in a fork of this process."""
        return cls(lambda endpoint, log: Process.fork(lambda: _run_in_fork(main, endpoint), log))

    def read_new_output(self) -> str:
        """Return the output that the process has written since the last call."""
        start = self._log_offset
        self._log_offset = os.fstat(self._log.fileno()).st_size
        if start == self._log_offset:
            return ""
        # The child shares the file offset, which a read would move.
        with mmap.mmap(self._log.fileno(), self._log_offset, access=mmap.ACCESS_READ) as content:
            output = content[max(start, self._log_offset - _MAX_LOG_BYTES) :]
        # On Windows, ONNX Runtime logs in UTF-16, and lines end in CR LF.
        return output.translate(None, b"\0\r").decode(errors="replace").strip()

    def kill(self) -> None:
        """Kill the process from any thread. A thread blocked on the channel gets EOFError."""
        if process := self._process:
            process.kill()

    def stop(self) -> ProcessExit:
        """Kill and reap the process, and return its exit status and final message."""
        self.kill()
        process, self._process = self._process, None
        status = process.wait() if process else 0
        self.channel.close()
        with self._log:
            output = self.read_new_output()
        # A Rust panic prints its cause first, followed by a backtrace.
        panic = re.search(r"panicked at .*\n(.+)", output)
        cause = panic[1] if panic else find_sanitizer_report(output)
        return ProcessExit(status, cause[:400] if cause else output.rpartition("\n")[2][-400:])


def _run_in_fork(main: Callable[[Channel], None], endpoint: socket.socket) -> None:
    channel.close_all_channels()
    main(Channel(endpoint))
