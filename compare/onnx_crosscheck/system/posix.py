"""Linux and macOS. Each child has its own process group, which is killed when the parent exits."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

assert sys.platform != "win32"

# The system libraries of macOS are not safe to use after a fork.
CAN_FORK = sys.platform == "linux"
INTERRUPTED_STATUS = 128 + signal.SIGINT
BROKEN_PIPE_STATUS = 128 + signal.SIGPIPE
OUT_OF_MEMORY_STATUSES = (-signal.SIGKILL,)
"""The exit statuses of a process that the system killed for lack of memory."""
MAX_BLOCKING_SECONDS: float | None = None
"""The longest time that the main thread may block without delaying Ctrl+C."""
OUTPUT_ENCODING: str | None = None
"""The encoding of the command's output. None selects the locale's."""

create_socket_pair = socket.socketpair
replace_file = os.replace


def resolve_interpreter(path: str) -> str:
    """Return the interpreter for `path`, an executable or an environment's directory."""
    return os.path.join(path, "bin", "python") if os.path.isdir(path) else path


def initialize_main_process() -> None:
    """Initialize the process of the command-line interface. A no-op on POSIX."""


def expand_path_argument(argument: str) -> list[str]:
    """Return the paths that `argument` matches. On POSIX the shell expands `*`, `?` and `~`."""
    return [argument]


def is_closed_pipe(error: OSError) -> bool:
    """Return whether `error` is from a write to a closed pipe."""
    return isinstance(error, BrokenPipeError)


def get_exit_name(status: int) -> str:
    """Return the signal's name, or "status N". Baselines store it."""
    names = {-number: number.name for number in signal.Signals}
    return f"status {status}" if status >= 0 else names.get(status, f"signal {-status}")


def describe_status(status: int) -> str:
    """Describe the exit `status` as a verb phrase, for a message."""
    return f"{'exited with' if status >= 0 else 'was killed by'} {get_exit_name(status)}"


def open_inherited_socket(token: str) -> socket.socket:
    """In a child of `Process.start`, return the socket that its last argument `token`
    identifies."""
    endpoint = socket.socket(fileno=int(token))
    endpoint.set_inheritable(False)
    return endpoint


def register_fork_handler(callback: Callable[[], None]) -> None:
    """Call `callback` in each child that this process forks."""
    os.register_at_fork(after_in_child=callback)


class Process:
    """A child that can be killed at any time, and that never outlives its parent."""

    def __init__(self, pid: int, subprocesses: Sequence[subprocess.Popen[bytes]] = ()) -> None:
        self.pid = pid
        self._subprocesses = subprocesses

    @classmethod
    def start(
        cls,
        command: Sequence[str],
        endpoint: socket.socket,
        log: IO[bytes],
        cwd: str | None,
        environment: Mapping[str, str],
    ) -> Process:
        """Start `command` with the socket `endpoint`, and redirect its output to `log`."""
        child = subprocess.Popen(
            [*command, str(endpoint.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=cwd,
            pass_fds=[endpoint.fileno()],
            process_group=0,
            env=environment,
        )
        # The watchdog's pipe closes however this process exits. As a separate process, it can kill
        # the group even while a hung runtime holds the child's GIL.
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -9 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=child.pid,
        )
        return cls(child.pid, [child, watchdog])

    @classmethod
    def fork(cls, main: Callable[[], None], log: IO[bytes]) -> Process:
        """Run `main` in a fork of this process, which must itself have been created by `start`."""
        if pid := os.fork():
            return cls(pid)
        try:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            main()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            (os.killpg if self._subprocesses else os.kill)(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        """Wait for the process, and return its exit status or the negated signal number."""
        if not self._subprocesses:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        child, watchdog = self._subprocesses
        watchdog.communicate()
        return child.wait()


@contextlib.contextmanager
def lock_directory(directory: str) -> Iterator[bool]:
    """Lock `directory`. Yield False if another process holds the lock."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield _acquire_lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def lock_file(path: str) -> Iterator[None]:
    """Block until `path` is locked exclusively. A missing file may be created empty."""
    while True:
        with open(path, "ab") as file:
            _acquire_lock(file.fileno(), fcntl.LOCK_EX)
            # The previous lock holder may have replaced the file in the meantime.
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                yield
                return


def _acquire_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        # Any other error means that the file system has no locks.
        return not isinstance(error, BlockingIOError)
    return True
