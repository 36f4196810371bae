"""Keeps Shutdown from a framed device: real firmware halts on it, and stock hosts send it as they leave."""

import time

from testbench.links.base import Link, LinkWrapper
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import packet_code
from testbench.protocols.minrpc.wire.frames import PADDING, START, Deframer
from testbench.protocols.minrpc.wire.packets import Code, Shutdown
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, Kind, decode_message
from testbench.wire.frames import Frame

_PAYLOAD_SIZE = HEADER_SIZE + len(CLASSIC.encode(Shutdown()))
_HEAD = START + _PAYLOAD_SIZE.to_bytes(4, "little")
_MAX_HELD = 256  # bytes, which only padding can reach
_HOLD_TIME = 0.2  # seconds; TVM's host writes a frame in several pieces
_SEND_TIME = 5.0


class ShutdownFilter(LinkWrapper):
    """All else passes unchanged. The start of a frame of Shutdown's size waits briefly for its rest."""

    def __init__(self, inner: Link) -> None:
        super().__init__(inner)
        self._deframer = Deframer(_PAYLOAD_SIZE)
        self._held = b""
        self._passed = 0  # the stream offset of what is held
        self._held_at = 0.0

    def write(self, data: bytes, timeout: float) -> int:
        waiting, kept, start = self._held + data, [], 0
        for event in self._deframer.feed(data):
            if type(event) is Frame and _is_shutdown(event.payload):
                kept.append(waiting[start : max(0, event.offset - self._passed)])
                start = event.offset + event.size - self._passed
        end = self._doubtful(waiting, start)
        self._held, self._held_at = waiting[end:], time.monotonic()
        self._passed += end
        self.inner.send(b"".join([*kept, waiting[start:end]]), timeout)
        return len(data)

    def _doubtful(self, waiting: bytes, start: int) -> int:
        """Where the bytes begin that may yet turn out to be a Shutdown."""
        if waiting.endswith(START[:1]) and (self._deframer.dangling or not self._deframer.partial):
            waiting = waiting[:-1]
        if self._deframer.partial:
            at = waiting.find(START, max(start, len(waiting) - _MAX_HELD))
            while at >= 0:
                if _HEAD.startswith(waiting[at:].replace(PADDING, b"")[: len(_HEAD)]):
                    return at
                at = waiting.find(START, at + 1)
        return max(start, len(waiting))

    def read(self, timeout: float) -> bytes:
        if self._held and time.monotonic() > self._held_at + _HOLD_TIME:
            held, self._held = self._held, b""
            self._passed += len(held)
            self.inner.send(held, _SEND_TIME)
        return self.inner.read(timeout)

    def reset(self) -> None:
        self._deframer, self._held, self._passed = Deframer(_PAYLOAD_SIZE), b"", 0
        self.inner.reset()


def _is_shutdown(payload: bytes) -> bool:
    """By its code alone, as TVM's firmware ignores the length field."""
    message = decode_message(payload)
    return message is not None and message.kind == Kind.NORMAL and packet_code(message.body) == Code.Shutdown
