"""Shows bytes as they were written and read. Nothing is known of them, so nothing is a violation."""

from testbench.protocols.raw.bursts import describe
from testbench.trace.events import NoteEvent, NotificationEvent, RequestEvent, ResetEvent, Sink
from testbench.trace.listener import Listener
from testbench.wire.frames import Direction


class RawListener(Listener):
    def __init__(self, emit: Sink) -> None:
        super().__init__(emit)
        self._offsets = dict.fromkeys(Direction, 0)

    def feed(self, direction: Direction, data: bytes, time: float | None) -> None:
        if not data:
            return
        spot = direction, time, self._offsets[direction], len(data), len(data)
        self._offsets[direction] += len(data)
        if direction is Direction.TO_DEVICE:
            self._emit(RequestEvent(*spot, describe(data), {}))
        else:
            self._emit(NotificationEvent(*spot, describe(data)))

    def reset(self, time: float | None) -> None:
        self._emit(ResetEvent(Direction.TO_DEVICE, time, self._offsets[Direction.TO_DEVICE], 0, None))

    def finish(self, time: float | None, leaks: bool = True) -> None:
        doubt = "--protocol raw shows bytes and judges none. Give a description to have them checked"
        self._emit(NoteEvent(Direction.TO_DEVICE, time, 0, 0, None, "nothing was judged", doubt=doubt))
