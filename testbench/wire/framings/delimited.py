"""Framings in which a delimiter ends each frame. A segment is the bytes between two delimiters."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from testbench.text import count
from testbench.wire.console import text as console
from testbench.wire.damage import Damage
from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder, Fault, FrameMap
from testbench.wire.framings.blocks import BlockMask
from testbench.wire.framings.checksummed import ChecksummedFraming, fault_of, payload_size

_TEXT_ROOM = 1024  # bytes of the buffer beyond the largest frame, for the text before it
# Each place at which a frame may follow text costs a decoding, so only the last few are tried.
_BREAKS_TRIED, _BYTES_TRIED = 8, 32
_BREAK = re.compile(rb"[\r\n]|[>$#] |\x1b\[[0-9;]{0,16}[A-Za-z]")  # a line, a prompt or a colour ends


class Flaw(NamedTuple):
    """Why a segment cannot be decoded."""

    where: range
    reason: Drop
    detail: str


class Layout(NamedTuple):
    """Where a segment's decoded bytes are in it."""

    place: Callable[[int], int]
    escapes: Sequence[range] = ()
    header: str = ""  # what the bytes before the payload are called


class DelimitedFraming(ChecksummedFraming):
    delimiter: bytes
    leading = False  # a frame also starts with the delimiter
    delimits_text = False  # console text ends with the delimiter too
    has_blocks = False  # in a counted block, the delimiter is data

    def _delimit(self, delimiter: bytes, leading: bool) -> None:
        self.delimiter = self.guard = self.empty_frame = delimiter
        self.leading = leading

    @abstractmethod
    def pack(self, plain: bytes, damages: Sequence[Damage]) -> bytes:
        """Return the segment for `plain`, a payload with its checksum, with any `damages` to its encoding."""

    @abstractmethod
    def unpack(self, segment: bytes) -> tuple[bytes, Flaw | None]:
        """Return what `segment` holds up to its first flaw, and that flaw."""

    @abstractmethod
    def layout(self, segment: bytes) -> Layout:
        """Return where the decoded bytes of `segment` are in it."""

    @abstractmethod
    def longest(self, size: int) -> int:
        """Return the length of the longest segment that holds `size` bytes."""

    def closing(self, last: bytes) -> bytes:
        """Return what ends a segment whose last byte so far is `last`."""
        return self.delimiter

    def is_console_text(self, segment: bytes) -> bool:
        """Return whether a `segment` that holds no message is text, and not a damaged frame."""
        return console.is_text(segment)

    def starts_after_text(self, segment: bytes) -> Iterable[int]:
        """Return where a frame may start, if `segment` starts with text. The likeliest places come first."""
        end = console.text_end(segment)
        breaks = [match.end() for match in _BREAK.finditer(segment, 0, end)][-_BREAKS_TRIED:]
        # Only a checksum can show that a frame starts in the middle of a line.
        anywhere = range(max(1, end - _BYTES_TRIED), end + 1) if self.checksum_size else ()
        return dict.fromkeys([*breaks, *anywhere])

    def contents(self, wire: bytes, start: int) -> list[bytes]:
        return wire[start:].split(self.delimiter)

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        segment = self.pack(payload + self._damaged_checksum(payload, damages), damages)
        return self.delimiter * self.leading + segment + self.delimiter

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        return _DelimitedDecoder(self, capacity, is_message)

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        first, step = 0, len(self.delimiter)
        while wire.startswith(self.delimiter, first):
            first += step
        segment = wire[first:].removesuffix(self.delimiter)
        end, layout, flaw = first + len(segment), self.layout(segment), self.unpack(segment)[1]

        def place(index: int) -> int:
            return min(first + layout.place(index), end)

        def moved(where: range) -> range:
            return range(first + where.start, first + where.stop)

        before = {"start": 0} if first else {}
        if layout.header:
            before[layout.header] = first
        after, checksum = {}, range(place(payload_size(event)), end)
        if checksum and self.checksum_size and not flaw:
            after["CRC"] = checksum.start
        if end < len(wire):
            after["end"] = end
        fault = fault_of(event, checksum, len(wire))
        if flaw and end < len(wire):
            fault = Fault(moved(flaw.where), f"the frame {flaw.detail}")
        return FrameMap(before, place, after, [*map(moved, layout.escapes)], fault=fault)


def _cut_like(data: bytes, pieces: Sequence[bytes], gap: int) -> Iterator[bytes]:
    at = 0
    for piece in pieces:
        yield data[at : at + len(piece)]
        at += len(piece) + gap


class _DelimitedDecoder(Decoder):
    """Delimiters that end no frame are counted with the event after them."""

    def __init__(
        self, framing: DelimitedFraming, capacity: int, is_message: Callable[[bytes], bool] | None
    ) -> None:
        self._framing, self._capacity, self._is_message = framing, capacity, is_message
        self._room = framing.longest(capacity + framing.checksum_size) + _TEXT_ROOM
        self._start = 0  # in the stream, of the next event. Its bytes are counted in this order:
        self._lead = 0  # delimiters
        self._text = 0  # text that left the buffer to make room
        self._segment = bytearray()
        self._lost = 0  # what did not fit
        self._held = b""  # the first bytes of what may be a longer delimiter
        self._sample = b""  # of that text
        self._last = b""
        self._blocks = BlockMask(framing.delimiter[-1:], self._room) if framing.has_blocks else None

    @property
    def _is_text(self) -> bool:
        return bool(self._is_message) and not self._lost and self._framing.is_console_text(self._open)

    @property
    def _open(self) -> bytes:
        return bytes(self._segment) + self._held

    @property
    def partial(self) -> str:
        if not self._open or self._is_text:
            return ""
        return f"{count(len(self._open) + self._lost, 'byte')} of a frame, with no delimiter after them"

    @property
    def noise(self) -> bytes:
        return (self._sample + (self._open if self._is_text else b""))[:NOISE_SAMPLE]

    @property
    def resync(self) -> bytes:
        if not (self._segment or self._held):
            return b""
        missing = self._blocks.missing if self._blocks else 0
        return (self._framing.delimiter * missing)[:missing] + self._framing.closing(self._last)

    def feed(self, data: bytes) -> list[FrameEvent]:
        delimiter = self._framing.delimiter
        events: list[FrameEvent] = []
        masked = self._held + (self._blocks.apply(data) if self._blocks else data)
        *segments, rest = masked.split(delimiter)
        held = next((n for n in range(len(delimiter) - 1, 0, -1) if rest.endswith(delimiter[:n])), 0)
        if self._blocks:
            *segments, rest = _cut_like(self._held + data, [*segments, rest], len(delimiter))
        for segment in segments:
            if self._segment or len(segment) > self._room:
                self._keep(segment)
                segment = bytes(self._segment)
            if segment:
                self._close(segment, len(delimiter), events)
            else:
                self._lead += len(delimiter)
        self._held = rest[len(rest) - held :]
        self._keep(rest[: len(rest) - held])
        return events

    def flush(self) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        held, self._held = self._held, b""
        if self._blocks:
            self._blocks = BlockMask(self._framing.delimiter[-1:], self._room)
        self._keep(held)
        if self._segment:
            self._close(bytes(self._segment), 0, events)
        elif self._lead:
            self._emit_noise(b"", events)
        return events

    def _keep(self, data: bytes) -> None:
        """Room is made only when the buffer is exactly full, so that no split of the bytes can change it."""
        at, self._last = 0, data[-1:] or self._last
        while at < len(data) and not self._lost:
            if len(self._segment) == self._room:
                text = console.text_end(self._segment[:_TEXT_ROOM]) if self._is_message else 0
                if text < _TEXT_ROOM - 2:  # the slice can cut a character of three bytes
                    break
                self._sample = self._sample or bytes(self._segment[:NOISE_SAMPLE])
                self._text += text
                del self._segment[:text]
            piece = data[at : at + self._room - len(self._segment)]
            self._segment += piece
            at += len(piece)
        self._lost += len(data) - at

    def _close(self, segment: bytes, ending: int, events: list[FrameEvent]) -> None:
        """Emit the events of a segment. `ending` is the size of its delimiter, or 0 if none came."""
        event = self._read(segment, ending)
        if self._is_message and not (isinstance(event, Frame) and self._is_message(event.payload)):
            text = self._text_before_frame(segment, ending, event)
            if text == len(segment):
                own = ending if self._framing.delimits_text else 0
                self._emit_noise(segment + self._framing.delimiter[:own], events)
                self._lead, self._lost = ending - own, 0
                self._segment.clear()
                return
            if text:
                self._emit_noise(segment[:text], events)
                event = self._read(segment[text:], ending)
        if self._text:
            self._emit_noise(b"", events)
            event = replace(event, offset=self._start, size=event.offset + event.size - self._start)
        events.append(event)
        self._start += event.size
        self._lead = self._lost = 0
        self._segment.clear()

    def _read(self, segment: bytes, ending: int) -> Frame | Dropped:
        size = self._lead + self._text + len(segment) + self._lost + ending
        plain, flaw = self._framing.unpack(segment)
        if self._lost:
            reason = Drop.TOO_LARGE
            detail = f"is too large for the buffer: it is {len(segment) + self._lost:,} bytes on the wire"
        elif not ending:
            reason, detail = Drop.CUT, f"is cut after {count(len(segment), 'byte')}, with no delimiter"
        elif flaw:
            _, reason, detail = flaw
        else:
            return self._framing.judge(self._start, size, plain, self._capacity)
        return Dropped(self._start, size, reason, None, len(plain), plain[: self._capacity], detail)

    def _text_before_frame(self, segment: bytes, ending: int, whole: Frame | Dropped) -> int:
        """How much of a segment that is no message is console text."""
        assert self._is_message
        framing = self._framing
        if self._lost:
            return console.lines_end(segment[:-1])
        for start in framing.starts_after_text(segment) if ending else ():
            event = self._read(segment[start:], ending)
            if start < len(segment) and isinstance(event, Frame) and self._is_message(event.payload):
                return start
        if isinstance(whole, Frame) and framing.checksum_size > (1 if console.is_text(segment) else 0):
            return 0  # sound, though its message is unknown. Text passes a sum of 8 bits too often
        return len(segment) if framing.is_console_text(segment) else console.lines_end(segment)

    def _emit_noise(self, text: bytes, events: list[FrameEvent]) -> None:
        size = self._lead + self._text + len(text)
        lead = (self._framing.delimiter * min(self._lead, NOISE_SAMPLE))[: self._lead]
        events.append(Noise(self._start, size, (lead + self._sample + text)[:NOISE_SAMPLE]))
        self._start += size
        self._lead, self._text, self._sample = 0, 0, b""
