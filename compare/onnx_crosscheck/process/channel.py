"""Inter-process messaging. It imports only the standard library, to run in any environment."""

from __future__ import annotations

import pickle
import socket
import weakref
from typing import Any

_open_channels: weakref.WeakSet[Channel] = weakref.WeakSet()


class Channel:
    """Pickled messages over the socket `endpoint`. Raises EOFError once the peer has closed."""

    def __init__(self, endpoint: socket.socket) -> None:
        self.socket = endpoint
        self._reader = endpoint.makefile("rb", buffering=1 << 16)
        # The pickler passes large tensors directly to `write`, without copying them.
        self.write = endpoint.sendall
        _open_channels.add(self)

    def set_timeout(self, seconds: float | None) -> None:
        """Set the socket timeout to `seconds`. The channel is unusable after a TimeoutError."""
        self.socket.settimeout(seconds)

    def send(self, message: object) -> None:
        try:
            pickle.dump(message, self, 5)
        except ConnectionError:
            raise EOFError from None

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (ConnectionError, pickle.UnpicklingError, ValueError):
            raise EOFError from None

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


def close_all_channels() -> None:
    """Close the channels that a forked child inherited, so that peers detect the parent's exit."""
    for channel in list(_open_channels):
        channel.close()
