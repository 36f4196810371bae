"""What a log asks of a protocol."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from testbench.wire.protocol import WireProtocol

if TYPE_CHECKING:
    from testbench.trace.events import Sink
    from testbench.trace.listener import Listener


class TraceProtocol(WireProtocol):
    @abstractmethod
    def listener(self, emit: Sink, framed: bool = True, dialect: str | None = None) -> Listener:
        """Return what turns traffic into events for `emit`. `framed` and `dialect` are a link's traits."""
