"""Between TVM clients and a TVM server, passing every byte on as it comes."""

from contextlib import suppress

from testbench.errors import DeviceTimeout, LinkClosed, LinkError
from testbench.links.base import Link, Traits
from testbench.links.tcp import SocketLink, dial, split_address
from testbench.protocol.bare import MAGIC, Greeting
from testbench.serve.guest import Guest, Left

_SEND_TIME = 60.0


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


def proxy(guest: Guest, upstream: Upstream, watched: Link) -> None:
    """`watched` is `upstream` with its log and capture. A key in the target replaces the client's."""
    greeting, data, _ = guest.greeting()
    if upstream.key is not None:
        _, space, options = greeting.key.partition(" ")
        greeting = Greeting(MAGIC, f"client:{upstream.key}{space}{options}")
    try:
        server = upstream.connection.socket
    except LinkError as error:
        raise Left(str(error)) from None
    try:
        with suppress(LinkClosed):  # how a server ends a session, or refuses a key
            watched.send(greeting.encode() + data, _SEND_TIME)
            guest.send(watched.read(_SEND_TIME))  # a busy server's delay is not the client's fault
            while True:
                data, _ = guest.receive(server)
                watched.send(data, _SEND_TIME)
                guest.send(watched.read(0))
    except DeviceTimeout as error:
        raise Left(error.message) from None
    finally:
        watched.reset()
