"""Judges what a link's injected faults would make of a write, before any of it goes.

A job judges the bytes that it means to send. But `FaultyLink` changes them afterwards, and one flipped bit
can make an erase of a ping. So each write is judged again as it would reach the port, and if that could do
harm, the faults are held back for it. A fault can also leave a frame open, which the next write would
continue. So those bytes are judged with the next, and the frame is ended first if the two could do harm.
"""

from collections.abc import Callable

from testbench.links.base import Link
from testbench.wire.framing import Framing


class FaultFilter:
    """Args:
    is_harmless: Says whether the first bytes may arrive where the second were sent.
    end_frame: Sends the bytes that it is given, and then keeps the framing's silence.
    """

    def __init__(
        self,
        link: Link,
        framing: Framing,
        is_harmless: Callable[[bytes, bytes], bool],
        end_frame: Callable[[bytes], None],
    ) -> None:
        self._link, self._framing = link, framing
        self._is_harmless, self._end_frame = is_harmless, end_frame
        self._open = b""  # the damaged start of a frame, which the device may still hold
        self._closing = b""  # what would end it

    def prepare(self, data: bytes) -> None:
        """`data` is what the link is given next, in any number of writes."""
        if not self._open and self._link.foresee(data) is data:  # the link injects no faults
            return
        arriving = self._arriving(data)
        # Where silence ends a frame, only a pause makes it certain whether the device still holds one.
        if self._open and (self._framing.idle_gap or not self._is_harmless(self._open + arriving, data)):
            self._open = b""
            self._link.spare(len(self._closing))
            self._end_frame(self._closing)
            arriving = self._arriving(data)
        if (held := self._open + arriving) != data:
            receiver = self._framing.decoder(len(held))
            ended = sum(event.size for event in receiver.feed(held))
            self._open = held[ended:] if receiver.partial else b""
            self._closing = receiver.resync
        else:
            self._open = b""

    def _arriving(self, data: bytes) -> bytes:
        """What will arrive of `data`, now that the faults are held back if they would do harm."""
        arriving = self._link.foresee(data)
        if arriving == data or self._is_harmless(arriving, data):
            return arriving
        self._link.spare(len(data))
        return data
