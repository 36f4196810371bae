"""TVM clients, one after another, with a bound on what a faulty one can cost."""

import select
import socket
import time
from collections.abc import Callable

from testbench.errors import DeviceTimeout, LinkClosed
from testbench.links.transports.tcp import SocketLink
from testbench.protocols.minrpc.wire.bare import MAGIC, Garbage, Greeting, Piece, Splitter
from testbench.serve.ports import Acceptor
from testbench.serve.restarting import Report

GRACE = 3.0  # seconds that a client may stall before its first packet, or in the middle of any
_SLOWEST = 10_000  # bytes a second; a client that drips more slowly runs out of grace too
_READING_TIME = 10.0  # seconds for a client to take each part of what it is sent
_PART = 65536
_POLL = 0.5  # seconds; on Windows a longer wait would hold up Ctrl-C


class ClientGone(Exception):
    """The client's turn is over. The text says why, unless it left in good order."""


class TvmClient:
    """Between packets a client may rest for as long as it likes, as one at a Python prompt does."""

    def __init__(self, link: SocketLink, capacity: int) -> None:
        self.splitter = Splitter(capacity, greeted=True)
        self._link = link
        self._grace = GRACE
        self._pieces = 0

    def greeting(self) -> tuple[Greeting, bytes, list[Piece]]:
        """The client's handshake, with the bytes that came right after it and the packets in them."""
        heard, pieces = b"", list[Piece]()
        while not pieces:
            data, pieces = self.receive()
            heard += data
        first = pieces[0].content
        if not isinstance(first, Greeting) or first.code != MAGIC:
            raise ClientGone(first.reason if isinstance(first, Garbage) else "it sent a server's refusal")
        return first, heard[pieces[0].size :], pieces[1:]

    def receive(self, *others: socket.socket) -> tuple[bytes, list[Piece]]:
        """What has come, and the packets that it completes. It returns early if one of `others` has data."""
        owing = self._pieces < 2 or bool(self.splitter.partial)
        started = time.monotonic()
        select.select([self._link.socket, *others], [], [], _POLL)
        try:
            data = self._link.read(0)
        except LinkClosed:
            raise ClientGone(self.splitter.partial and f"it left after {self.splitter.partial}") from None
        pieces = self.splitter.feed(data)
        self._pieces += len(pieces)
        if pieces or not owing:
            self._grace = GRACE
        else:
            self._grace = min(GRACE, self._grace + len(data) / _SLOWEST - (time.monotonic() - started))
        if self._grace <= 0:
            raise ClientGone(
                f"it stalled after {self.splitter.partial}" if self.splitter.partial else "it was silent"
            )
        return data, pieces

    def send(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _PART):
                self._link.send(data[start : start + _PART], _READING_TIME)
        except DeviceTimeout:
            raise ClientGone("it does not read its replies") from None
        except LinkClosed:
            raise ClientGone("it left before its reply") from None


def serve_clients(
    acceptor: Acceptor, capacity: int, attend: Callable[[TvmClient], None], report: Report
) -> None:
    """Runs for ever."""
    while True:
        if link := acceptor.accept(_POLL):
            with link:
                try:
                    attend(TvmClient(link, capacity))
                except ClientGone as left:
                    if str(left):
                        report(f"{link.traits.name} was dropped: {left}")
