"""Between TVM clients and a TVM server, changing nothing.

A request goes on only once it is whole: a stock server that is left with half of one never serves again.
"""

from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO

from testbench.errors import DeviceTimeout, LinkClosed, LinkError
from testbench.links.base import Link, Traits
from testbench.links.transports.tcp import SocketLink
from testbench.protocols.minrpc.client.tcp import dial, hang_up, split_address
from testbench.protocols.minrpc.serve.tvm_client import ClientGone, TvmClient
from testbench.protocols.minrpc.wire.bare import MAGIC, Greeting

MAX_PACKET = 1 << 32
_IN_MEMORY = 1 << 20  # bytes of a request; a larger one waits in a temporary file
_SERVER_TIME = 30.0  # seconds for the server to accept a client, take a request, or end a session


class Upstream(Link):
    """The server, over one connection after another, so that one log or capture can hold them all."""

    def __init__(self, address: str, key: str | None = None, dialect: str | None = None) -> None:
        split_address(address)
        self.traits = Traits(f"tvm://{address}", framed=False, dialect=dialect)
        self.key = key
        self._address = address
        self._connection: SocketLink | None = None

    @property
    def connection(self) -> SocketLink:
        if self._connection is None:
            self._connection = dial(self._address)
        return self._connection

    def read(self, timeout: float) -> bytes:
        return self.connection.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return self.connection.write(data, timeout)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def reset(self) -> None:
        self.close()


def proxy(client: TvmClient, upstream: Upstream, watched: Link) -> None:
    """`watched` is `upstream` with its log and capture. A key in the target replaces the client's."""
    greeting, data, pieces = client.greeting()
    if upstream.key is not None:
        _, space, options = greeting.key.partition(" ")
        greeting = Greeting(MAGIC, f"client:{upstream.key}{space}{options}")
    try:
        server = upstream.connection.socket
    except LinkError as error:
        raise ClientGone(str(error)) from None
    try:
        # LinkClosed is how a server ends a session, or refuses a key.
        with suppress(LinkClosed), SpooledTemporaryFile(_IN_MEMORY) as held:
            watched.send(greeting.encode(), _SERVER_TIME)
            client.send(watched.read(_SERVER_TIME))  # a busy server's delay is not the client's fault
            while True:
                held.write(data)
                if pieces:
                    _forward(held, sum(piece.size for piece in pieces), watched)
                if (length := client.splitter.oversize or 0) > MAX_PACKET:
                    raise ClientGone(f"a packet of {length:,} bytes is over the limit of {MAX_PACKET:,}")
                client.send(watched.read(0))
                data, pieces = client.receive(server)
    except DeviceTimeout as error:
        raise ClientGone(error.message) from None
    except OSError as error:
        raise ClientGone(f"its packet could not be kept: {error.strerror}") from None
    finally:
        hang_up(server, watched, _SERVER_TIME)
        watched.reset()


def _forward(held: IO[bytes], size: int, server: Link) -> None:
    """Send the first `size` bytes, and keep the rest."""
    held.seek(0)
    for start in range(0, size, _IN_MEMORY):
        server.send(held.read(min(_IN_MEMORY, size - start)), _SERVER_TIME)
    rest = held.read()
    held.seek(0)
    held.truncate()
    held.write(rest)
