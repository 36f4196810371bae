"""The host's end of a link to an SMP device."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from testbench.links.base import Link
from testbench.links.channel import MAX_REPLY
from testbench.links.deadline import Deadline
from testbench.protocols.base.channel import MessageChannel
from testbench.protocols.smp import messages
from testbench.protocols.smp.allowed import AllowList, RawAllowList
from testbench.protocols.smp.messages import Header
from testbench.protocols.smp.raw import RawDecoder
from testbench.wire.console.lines import LineKeeper
from testbench.wire.frames import Direction, Frame, FrameEvent

if TYPE_CHECKING:
    from testbench.protocols.smp.protocol import Smp

_LINE_GAP = 0.002  # seconds
_LONGEST_REPLY = 2048  # bytes that are given time in advance; a reply that is under way earns more


class SmpChannel(MessageChannel):
    """Sends a line at a time. Zephyr has two line buffers, and USB or QEMU fills them faster than a UART can.

    Attributes:
        paced: Whether it does so.
        next_pause: After how many bytes, and for how many seconds, the next write stops.
        buffers: The `buf_size` and `buf_count` that the device has advertised, if it has.
        flaw: How the latest reply that could be read all the same broke the wire format.
    """

    paced = True

    def __init__(self, link: Link, protocol: "Smp") -> None:
        super().__init__(link, protocol)
        self.buffers: tuple[int, int] | None = None
        self.flaw = ""
        self.next_pause: tuple[int, float] | None = None

    @cached_property
    def safety(self) -> AllowList:
        return AllowList()

    def deadline(self, timeout: float, sending: int, receiving: int = 0) -> Deadline:
        return super().deadline(timeout, sending, min(receiving, _LONGEST_REPLY))

    def _write(self, data: bytes, deadline: Deadline) -> None:
        if self.next_pause:
            (at, seconds), self.next_pause = self.next_pause, None
            self._write(data[:at], deadline)
            self.pause(seconds)
            data, deadline = data[at:], self.deadline(deadline.left + seconds, len(data))
        first, *others = re.split(rb"(?<=\n)(?!\Z)", data) if self.paced else [data]
        super()._write(first, deadline)
        for line in others:
            self.pause(_LINE_GAP)
            while self.link.backlog() and deadline.left:
                self.pause(_LINE_GAP)
            super()._write(line, deadline)

    def _sort(self, events: list[FrameEvent]) -> None:
        for event in events:
            if isinstance(event, Frame) and event.flaw:
                self.flaw = event.flaw
        super()._sort(events)

    def _hear(self, payload: bytes) -> None:
        self._inbox.append(payload)
        if b"buf_size" in payload and (reply := self.protocol.read(payload, Direction.TO_HOST)):
            self.buffers = messages.advertised(reply) or self.buffers


class RawSmpChannel(SmpChannel):
    paced = False

    def __init__(self, link: Link, protocol: "Smp") -> None:
        super().__init__(link, protocol)
        self._raw = RawDecoder(MAX_REPLY, skips_noise=True)
        self.decoder = LineKeeper(self._raw, protocol.framing.guard)

    @cached_property
    def safety(self) -> AllowList:
        return RawAllowList()

    def await_replies_to(self, headers: Iterable[Header]) -> None:
        """A reply that copies reserved bits, as MCUboot's does, or flags must not pass for console text."""
        self._raw.copied = {pair for each in headers for pair in product((0, each.reserved), (0, each.flags))}
