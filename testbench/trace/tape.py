"""The bytes on the wire of each event, which the events themselves do not keep."""

from collections import deque
from collections.abc import Iterable, Iterator

from testbench.trace.chunks import Chunk, Mark
from testbench.trace.events import Event, ResetEvent
from testbench.wire.frames import Direction
from testbench.wire.protocol import HEAD_SIZE

MAX_WIRE = 2 * 65536 + 1024  # 64 KiB with every byte escaped; the bytes of a larger event are not kept


class Tape:
    """The bytes that no event has claimed yet. Events cover each byte once and in order, so sizes suffice."""

    def __init__(self) -> None:
        self._held = {direction: bytearray() for direction in Direction}
        self._fed = dict.fromkeys(Direction, 0)
        self._claimed = dict.fromkeys(Direction, 0)
        self._resets: deque[dict[Direction, int]] = deque()
        self.head = b""

    def record(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            if chunk.mark is Mark.RESET:
                self._resets.append(dict(self._fed))
            if len(self.head) < HEAD_SIZE and chunk.direction is Direction.TO_DEVICE:
                self.head += chunk.data[:HEAD_SIZE]
            held = self._held[chunk.direction]
            del held[:-MAX_WIRE]
            held += chunk.data
            self._fed[chunk.direction] += len(chunk.data)
            yield chunk

    def claim(self, event: Event) -> bytes:
        if type(event) is ResetEvent:  # a TCP connection that lost its way ends in bytes with no event
            self._claimed = self._resets.popleft()
        direction, held = event.direction, self._held[event.direction]
        start = self._claimed[direction] - (self._fed[direction] - len(held))
        self._claimed[direction] += event.size
        return bytes(held[start : start + event.size]) if start >= 0 and event.size <= MAX_WIRE else b""
