"""TCP connections as links."""

import socket

from testbench.errors import LinkClosed
from testbench.links.base import Link, Traits

_READ_SIZE = 1 << 18


class SocketLink(Link):
    """A connected socket, for one thread at a time."""

    def __init__(self, connection: socket.socket, traits: Traits) -> None:
        self.traits = traits
        self.socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def read(self, timeout: float) -> bytes:
        return self.receive(_READ_SIZE, timeout)

    def receive(self, limit: int, timeout: float) -> bytes:
        try:
            self.socket.settimeout(timeout)
            data = self.socket.recv(limit)
        except (TimeoutError, BlockingIOError):
            return b""
        except OSError as error:
            raise self._gone(error.strerror) from error
        if not data:
            raise self._gone("the other end closed it")
        return data

    def write(self, data: bytes, timeout: float) -> int:
        try:
            self.socket.settimeout(timeout)
            return self.socket.send(data)
        except (TimeoutError, BlockingIOError):
            return 0
        except OSError as error:
            raise self._gone(error.strerror) from error

    def close(self) -> None:
        self.socket.close()

    def _gone(self, reason: str | None) -> LinkClosed:
        return LinkClosed(f"the link to {self.traits.name} is down: {reason}")
