"""The text that a device prints between its frames, as lines."""

import re
from collections import deque

from testbench.wire.console.text import is_text, text_end
from testbench.wire.frames import Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder

LINES_KEPT = 65536
LONGEST_LINE = 4096  # bytes; a longer one is broken there
_MOST_HELD = 4 << 20  # bytes; more than the largest reply takes on the wire
_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class LineKeeper(Decoder):
    """Passes on the events of a host's decoder, and keeps the text outside its frames.

    A decoder reports text only when the next frame starts, and then only its first bytes. So the bytes that
    no event has covered yet are held here, and `settle` takes the lines among them ahead of the decoder.

    Attributes:
        lines: The latest lines that are not blank, without their ends and a terminal's escape codes.
        count: How many there have been, with those that were dropped to make room.
        unfinished: The text since the last line.
    """

    def __init__(self, inner: Decoder, delimiter: bytes) -> None:
        self._inner, self._delimiter = inner, delimiter or b"\n"
        self._held = bytearray()
        self._offset = 0  # in the stream, of the held bytes
        self.lines: deque[str] = deque(maxlen=LINES_KEPT)
        self.count = 0
        self.unfinished = b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        events = self._inner.feed(data)
        if len(events) == 1 and not self._held:  # most reads are one whole frame, with no text to keep
            event = events[0]
            if (
                type(event) is Frame
                and (event.offset, event.size) == (self._offset, len(data))
                and not event.text
            ):
                self._offset += event.size
                return events
        self._held += data
        self._take(events)
        if len(self._held) > _MOST_HELD:
            self.settle()
            self._drop(max(0, len(self._held) - _MOST_HELD // 2))
        return events

    def idle(self) -> list[FrameEvent]:
        return self._take(self._inner.idle())

    def flush(self) -> list[FrameEvent]:
        events = self._take(self._inner.flush())
        self._add(b"\n")
        return events

    @property
    def due(self) -> int:
        return self._inner.due

    @property
    def partial(self) -> str:
        return self._inner.partial

    @property
    def noise(self) -> bytes:
        return self._inner.noise

    @property
    def resync(self) -> bytes:
        return self._inner.resync

    def settle(self, silent: bool = False) -> None:
        """Take the whole lines among the held bytes, but none from inside a frame that is on its way.

        `silent` says that none is: the time is up, so what looks like an open frame is a damaged one.
        """
        held = self._held
        start = len(held) - len(held.lstrip(self._delimiter)) if held.startswith(self._delimiter) else 0
        end = text_end(held, start)
        # Asking the decoder is slow, since it reads all that it holds.
        if held.find(b"\n", end) >= 0 and self.noise and not self.partial:
            end = len(held)
        # A carriage return may be the first half of a frame's delimiter.
        ends = b"\n" if b"\r" in self._delimiter else b"\r\n"
        self._add(self._drop(max(held.rfind(byte, 0, end) for byte in ends) + 1))
        if silent:
            self._salvage(self._drop(held.rfind(b"\n") + 1))

    @property
    def tail(self) -> bytes:
        """The last bytes that have not become a line."""
        return (self.unfinished + self._held)[-LONGEST_LINE:].strip(self._delimiter)

    def _take(self, events: list[FrameEvent]) -> list[FrameEvent]:
        for event in events:
            wire = self._drop(max(0, event.offset + event.size - self._offset))  # less what was settled
            if isinstance(event, Noise):
                self._add(wire)
            elif event.text:
                self._add(event.text)
            elif not isinstance(event, Frame):
                self._salvage(wire)
        return events

    def _drop(self, size: int) -> bytearray:
        dropped = self._held[:size]
        del self._held[:size]
        self._offset += size
        return dropped

    def _salvage(self, wire: bytearray) -> None:
        """One stray byte, as at a boot, makes a damaged frame of all the text up to the next delimiter."""
        for line in wire.split(b"\n")[1:-1]:
            if is_text(line):
                self._add(line + b"\n")

    def _add(self, text: bytes | bytearray) -> None:
        text = self.unfinished + text
        *whole, rest = text.replace(self._delimiter, b"\n").replace(b"\r", b"\n").split(b"\n")
        cut = len(rest) - len(rest) % LONGEST_LINE
        self.unfinished = rest[cut:]
        for each in *whole, rest[:cut]:
            for at in range(0, len(each), LONGEST_LINE):
                line = _ESCAPE_CODE.sub("", each[at : at + LONGEST_LINE].decode("utf-8", "backslashreplace"))
                if line.strip():
                    self.lines.append(line)
                    self.count += 1
