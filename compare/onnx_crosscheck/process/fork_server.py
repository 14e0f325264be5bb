"""A process that holds an open adapter and forks itself for each restart.

A restart then takes milliseconds, in any environment. Linux only.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import IO

from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.system import Process

assert sys.platform != "win32"


def serve_fork_requests(control: Channel, main: Callable[[Channel], None]) -> None:
    """For each socket and log sent to `control`, fork, run `main`, and send the exit status."""
    control.send(None)
    while descriptors := socket.recv_fds(control.socket, 1, 2)[1]:
        with socket.socket(fileno=descriptors[0]) as endpoint, open(descriptors[1], "wb") as log:
            process = Process.fork(lambda: main(Channel(endpoint)), log)
        control.send(process.pid)
        # The process is reaped only on request, so its id stays valid for the client to kill.
        control.socket.recv(1)
        control.send(process.wait())


class ForkServerChild:
    """A client handle to a process forked by the server at `control`. Raises EOFError."""

    def __init__(self, control: Channel, endpoint: socket.socket, log: IO[bytes]) -> None:
        self._control = control
        try:
            socket.send_fds(control.socket, [b"f"], [endpoint.fileno(), log.fileno()])
        except ConnectionError:
            raise EOFError from None
        self.pid: int = control.receive()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        """Return the exit status or the negated signal.

        If the server died, its group was killed.
        """
        with contextlib.suppress(ConnectionError, EOFError):
            self._control.socket.sendall(b"w")
            return int(self._control.receive())
        return -signal.SIGKILL
