"""Connections to a TVM RPC server."""

import socket
import time
from contextlib import suppress

from testbench.errors import HandshakeError, LinkClosed, LinkError, UsageError
from testbench.links.base import Link, LinkWrapper, Traits
from testbench.links.transports.tcp import SocketLink
from testbench.protocols.minrpc.wire.bare import (
    KEY_IN_USE,
    KEY_MISMATCH,
    MAGIC,
    Garbage,
    Greeting,
    Piece,
    Splitter,
)

HANDSHAKE_TIME = 10.0  # seconds
_CLOSE_TIME = 1.0


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.removesuffix("/").rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise UsageError(f"tvm://{address} is not an address; expected one such as tvm://127.0.0.1:9090")
    return host.strip("[]"), int(port)


def dial(address: str, dialect: str | None = None) -> SocketLink:
    """A connection to the TVM RPC server at HOST:PORT, before its handshake."""
    name = f"tvm://{address}"
    try:
        connection = socket.create_connection(split_address(address), HANDSHAKE_TIME)
    except (OSError, UnicodeError) as error:
        raise LinkError(f"cannot connect to {name}: {getattr(error, 'strerror', None) or error}") from error
    return SocketLink(connection, Traits(name, framed=False, dialect=dialect))


def hang_up(connection: socket.socket, link: Link, timeout: float) -> None:
    """Let a server finish its reply. A stock one whose connection is reset under it never serves again."""
    deadline = time.monotonic() + timeout
    with suppress(OSError, LinkClosed):
        connection.shutdown(socket.SHUT_WR)
        while (left := deadline - time.monotonic()) > 0:
            link.read(left)


class TvmLink(LinkWrapper):
    """Bare packets to and from a TVM RPC server, once it has accepted the key."""

    def __init__(self, address: str, key: str = "", dialect: str | None = None) -> None:
        self._connection = dial(address, dialect)
        super().__init__(self._connection)
        try:
            self._shake_hands(key)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        hang_up(self._connection.socket, self._connection, _CLOSE_TIME)
        self._connection.close()

    def _shake_hands(self, key: str) -> None:
        name = self.traits.name
        self.send(Greeting(MAGIC, f"client:{key}").encode(), HANDSHAKE_TIME)
        splitter, deadline = Splitter(0, greeted=True), time.monotonic() + HANDSHAKE_TIME
        pieces: list[Piece] = []
        while not pieces:
            # Byte by byte, so that what follows the handshake stays in the socket.
            data = self._connection.receive(1, max(0.0, deadline - time.monotonic()))
            if not data:
                raise HandshakeError(
                    f"{name} did not answer the handshake in {HANDSHAKE_TIME:g} s."
                    " A TVM server takes one client at a time, so another may have it"
                )
            pieces = splitter.feed(data)
        answer = pieces[0].content
        if isinstance(answer, Garbage):
            raise LinkError(f"{name} is not a TVM RPC server: {answer.reason}")
        if answer == Greeting(KEY_MISMATCH):
            raise LinkError(f"{name} refused the key {key!r}; give the server's own as {name}?key=KEY")
        if answer == Greeting(KEY_IN_USE):
            raise LinkError(f"{name} says that the key {key!r} is in use")
