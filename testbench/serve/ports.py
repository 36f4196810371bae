"""Where hosts connect. Each is a link that stays open while hosts come and go."""

import os
import select
import socket
import sys
from contextlib import suppress

from testbench.errors import LinkClosed, LinkError
from testbench.links.base import Link, Traits
from testbench.links.pump import Pump
from testbench.links.transports.tcp import SocketLink

_READ_SIZE = 65536


class StdioPort(Link):
    """This process's standard input and output. It is the one port that ends with its host."""

    def __init__(self) -> None:
        self.traits = Traits("standard input")
        # Unbuffered, since a thread that is blocked in a buffered read would hold up the exit.
        self._pump = Pump(self.traits.name, lambda: os.read(0, _READ_SIZE) or None, len)

    def read(self, timeout: float) -> bytes:
        return self._pump.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return os.write(1, data)

    def close(self) -> None:
        self._pump.close()


class PtyPort(Link):
    """A pseudo-terminal, whose path a host opens like a serial port's."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            raise LinkError("Windows has no pseudo-terminals; use --tcp, or --port with a virtual COM pair")
        import tty

        # Holding the host's end open too keeps the terminal alive, and raw, between hosts.
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        os.set_blocking(self._ours, False)
        self.traits = Traits(os.ttyname(self._theirs))

    def read(self, timeout: float) -> bytes:
        with suppress(BlockingIOError):
            if select.select([self._ours], [], [], timeout)[0]:
                return os.read(self._ours, _READ_SIZE)
        return b""

    def write(self, data: bytes, timeout: float) -> int:
        with suppress(BlockingIOError):
            if select.select([], [self._ours], [], timeout)[1]:
                return os.write(self._ours, data)
        return 0

    def close(self) -> None:
        if self._ours >= 0:
            os.close(self._ours)
            os.close(self._theirs)
            self._ours = -1


class Acceptor:
    """A listening socket. Clients wait in its backlog for their turn."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self.socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise LinkError(f"cannot listen on {host}:{port}: {error.strerror or error}") from error
        self.address = _address(self.socket.getsockname())

    def accept(self, timeout: float) -> SocketLink | None:
        try:
            self.socket.settimeout(timeout)
            connection, peer = self.socket.accept()
            return SocketLink(connection, Traits(f"the client at {_address(peer)}"))
        except (TimeoutError, BlockingIOError, ConnectionError):
            return None

    def close(self) -> None:
        self.socket.close()


def _address(name: tuple[str, int]) -> str:
    return f"[{name[0]}]:{name[1]}" if ":" in name[0] else f"{name[0]}:{name[1]}"


class TcpPort(Link):
    """A serial line over TCP, for one host at a time. What the device says to no host is lost."""

    def __init__(self, host: str, port: int) -> None:
        self._acceptor = Acceptor(host, port)
        self.traits = Traits(f"socket://{self._acceptor.address}")
        self._client: SocketLink | None = None
        self._talking = False

    def read(self, timeout: float) -> bytes:
        if not self._talking and (client := self._acceptor.accept(timeout)):
            self._drop_client()
            self._client, self._talking = client, True
        if self._talking and self._client:
            try:
                return self._client.read(timeout)
            except LinkClosed:  # it may have shut only its own half, and still wait for replies
                self._talking = False
        return b""

    def write(self, data: bytes, timeout: float) -> int:
        if self._client:
            try:
                return self._client.write(data, timeout)
            except LinkClosed:
                self._drop_client()
        return len(data)

    def _drop_client(self) -> None:
        if self._client:
            self._client.close()
        self._client, self._talking = None, False

    def close(self) -> None:
        self._drop_client()
        self._acceptor.close()
