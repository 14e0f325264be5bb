"""Windows. Each child has its own job object, which is terminated when the parent exits."""

from __future__ import annotations

import contextlib
import errno
import glob
import math
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

assert sys.platform == "win32"

CAN_FORK = False
INTERRUPTED_STATUS = 130
BROKEN_PIPE_STATUS = 141
OUT_OF_MEMORY_STATUSES = (0xC0000017, 0xC000012D)
# Ctrl+C does not interrupt a wait on a lock or a socket. Python handles it only between waits.
MAX_BLOCKING_SECONDS: float | None = 0.2
OUTPUT_ENCODING: str | None = "utf-8"

_TERMINATED_STATUS = 137
_EXCEPTION_NAMES = {
    0x80000002: "STATUS_DATATYPE_MISALIGNMENT",
    0x80000003: "STATUS_BREAKPOINT",
    0xC0000005: "STATUS_ACCESS_VIOLATION",
    0xC0000006: "STATUS_IN_PAGE_ERROR",
    0xC0000008: "STATUS_INVALID_HANDLE",
    0xC0000017: "STATUS_NO_MEMORY",
    0xC000001D: "STATUS_ILLEGAL_INSTRUCTION",
    0xC000008E: "STATUS_FLOAT_DIVIDE_BY_ZERO",
    0xC0000090: "STATUS_FLOAT_INVALID_OPERATION",
    0xC0000094: "STATUS_INTEGER_DIVIDE_BY_ZERO",
    0xC0000095: "STATUS_INTEGER_OVERFLOW",
    0xC0000096: "STATUS_PRIVILEGED_INSTRUCTION",
    0xC00000FD: "STATUS_STACK_OVERFLOW",
    0xC000012D: "STATUS_COMMITMENT_LIMIT",
    0xC0000135: "STATUS_DLL_NOT_FOUND",
    0xC0000139: "STATUS_ENTRYPOINT_NOT_FOUND",
    0xC000013A: "STATUS_CONTROL_C_EXIT",
    0xC0000142: "STATUS_DLL_INIT_FAILED",
    0xC0000374: "STATUS_HEAP_CORRUPTION",
    # abort() also exits with this status.
    0xC0000409: "STATUS_STACK_BUFFER_OVERRUN",
    0xC0000417: "STATUS_INVALID_CRUNTIME_PARAMETER",
    0xE06D7363: "an uncaught C++ exception",
}
_CREATE_SUSPENDED = 4
_HANDSHAKE_PREFIX = "onnx-crosscheck-process-"
_DIRECTORY_LOCK_NAME = ".onnx-crosscheck.lock"
_REPLACE_TIMEOUT = 2


def resolve_interpreter(path: str) -> str:
    if not os.path.isdir(path):
        return os.path.normpath(shutil.which(path) or path)
    # A conda environment has python.exe in its root directory.
    conda_path = os.path.abspath(os.path.join(path, "python.exe"))
    return conda_path if os.path.isfile(conda_path) else os.path.abspath(os.path.join(path, "Scripts/python.exe"))


def initialize_main_process() -> None:
    import colorama
    import win32api
    import win32job

    colorama.just_fix_windows_console()
    # This job contains git and other programs, and any child not yet assigned to its own job.
    job = _create_job()
    win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
    job.Detach()


def expand_path_argument(argument: str) -> list[str]:
    path = os.path.expanduser(argument)
    is_pattern = "*" in path or "?" in path
    return (is_pattern and sorted(glob.glob(path.replace("[", "[[]")))) or [path]


def is_closed_pipe(error: OSError) -> bool:
    # The C library reports a write to a closed pipe as an invalid argument.
    is_invalid_write = error.errno == errno.EINVAL and not (error.filename or error.winerror)
    return is_invalid_write or isinstance(error, BrokenPipeError)


def get_exit_name(status: int) -> str:
    return _EXCEPTION_NAMES.get(status, f"status {status}")


def describe_status(status: int) -> str:
    if status == _TERMINATED_STATUS:
        return "was stopped"
    if status >> 28 not in (0x8, 0xC, 0xE):
        return f"exited with status {status}"
    return f"was killed by {_EXCEPTION_NAMES.get(status, 'an exception')} (0x{status:08X})"


class _InterruptibleSocket(socket.socket):
    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        deadline = time.monotonic() + (self.gettimeout() or math.inf)
        while not select.select([self], [], [], MAX_BLOCKING_SECONDS)[0]:
            if time.monotonic() > deadline:
                raise TimeoutError
        return super().recv_into(buffer, nbytes, flags)


def create_socket_pair() -> tuple[socket.socket, socket.socket]:
    parent_endpoint, child_endpoint = socket.socketpair()
    # The pair uses TCP, where Nagle's algorithm would delay the last segment of a message.
    for endpoint in parent_endpoint, child_endpoint:
        endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return _InterruptibleSocket(fileno=parent_endpoint.detach()), child_endpoint


def open_inherited_socket(token: str) -> socket.socket:
    """Send this process's id to the parent, and receive the socket shared with that id.

    The parent cannot know the id if a launcher started this interpreter.
    """
    os.write(1, f"{token}{os.getpid()}\n".encode())
    os.dup2(2, 1)
    return socket.fromshare(sys.stdin.buffer.read())


def register_fork_handler(callback: Callable[[], None]) -> None:
    """Do nothing, since Windows cannot fork."""


def _create_job() -> Any:
    """Create a job whose processes exit when its handle closes, and crash without a dialog box."""
    import win32job

    job = win32job.CreateJobObject(None, "")
    info_class = win32job.JobObjectExtendedLimitInformation
    limits = win32job.QueryInformationJobObject(job, info_class)
    limits["BasicLimitInformation"]["LimitFlags"] = (
        win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
    )
    win32job.SetInformationJobObject(job, info_class, limits)
    return job


class Process:
    def __init__(self, child: subprocess.Popen[bytes], job: Any, endpoint: socket.socket) -> None:
        self.pid, self._child, self._job = child.pid, child, job
        threading.Thread(target=self._share_socket, args=[endpoint], daemon=True).start()

    @classmethod
    def start(
        cls,
        command: Sequence[str],
        endpoint: socket.socket,
        log: IO[bytes],
        cwd: str | None,
        environment: Mapping[str, str],
    ) -> Process:
        import psutil
        import win32api
        import win32con
        import win32job

        job = _create_job()
        child = subprocess.Popen(
            [*command, _HANDSHAKE_PREFIX],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=cwd,
            env=environment,
            # A virtual environment's python.exe immediately spawns the base interpreter, so it is
            # suspended until it is in the job. A new group ignores Ctrl+C, which the parent
            # handles.
            creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP,
        )
        handle = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, child.pid)
        win32job.AssignProcessToJobObject(job, handle)
        psutil.Process(child.pid).resume()
        return cls(child, job, socket.socket(fileno=endpoint.detach()))

    @classmethod
    def fork(cls, main: Callable[[], None], log: IO[bytes]) -> Process:
        raise OSError(errno.ENOSYS, "Windows cannot fork")

    def _share_socket(self, endpoint: socket.socket) -> None:
        """Share `endpoint` with the child, and keep a duplicate until the child exits.

        If an exiting process held the last handle, a TCP reset would discard its last messages.
        """
        requests, replies = self._child.stdout, self._child.stdin
        assert requests and replies
        with endpoint, requests:
            with contextlib.suppress(OSError), replies:
                pids = (line.partition(_HANDSHAKE_PREFIX.encode())[2] for line in requests)
                if pid := next(filter(None, pids), None):
                    replies.write(endpoint.share(int(pid)))
            self._child.wait()
            with contextlib.suppress(OSError):
                endpoint.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        import win32job

        win32job.TerminateJobObject(self._job, _TERMINATED_STATUS)

    def wait(self) -> int:
        return self._child.wait()


def replace_file(source: str, target: str) -> None:
    """Move `source` to `target`, retrying while either is open, as during a virus scan."""
    deadline = time.monotonic() + _REPLACE_TIMEOUT
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                names = " or ".join(name for name in map(os.path.basename, (source, target)) if name[0] != ".")
                error.strerror = f"{error.strerror}; is {names} open in another program?"
                raise
        time.sleep(0.05)


@contextlib.contextmanager
def lock_directory(directory: str) -> Iterator[bool]:
    import filelock

    lock = filelock.FileLock(os.path.join(directory, _DIRECTORY_LOCK_NAME), timeout=0)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(filelock.Timeout):
            stack.enter_context(lock)
        yield lock.is_locked


@contextlib.contextmanager
def lock_file(path: str) -> Iterator[None]:
    import filelock

    with filelock.FileLock(f"{os.path.realpath(path)}.lock"):
        yield
