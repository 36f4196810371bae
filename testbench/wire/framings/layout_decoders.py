"""The receivers of a `LayoutFraming`: a device's, a host's, and one for both ends where there are escapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from testbench.text import count
from testbench.wire.console import text as console
from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise, progress
from testbench.wire.framing import Decoder
from testbench.wire.framings.frame_layout import BadHeader, Spans
from testbench.wire.framings.searching import Match, SearchingDecoder

if TYPE_CHECKING:
    from testbench.wire.framings.layout_options import Escape
    from testbench.wire.framings.layouts import LayoutFraming

# Each header that a host follows costs a checksum of its frame. So of the long ones it follows only a few at
# once, or a stream of nothing but headers would cost as many checksums for each byte as a frame has bytes.
_LONG_FRAME, _MOST_LONG_FRAMES = 1024, 16
_MOST_FILLER = 1 << 17  # no host could fill a longer frame in time, so a device must not wait for one


class DeviceDecoder(Decoder):
    """It believes each length, and reads a frame that is too large to its end, unless it is said to hunt."""

    def __init__(self, framing: LayoutFraming, capacity: int) -> None:
        self._framing, self._capacity = framing, capacity
        self._room = framing.longest(capacity)
        self._start = 0  # in the stream, of the open frame or run of noise
        self._size = 0  # of that frame or run
        self._kept = bytearray()  # its first bytes
        self._spans: Spans | None = None  # of the open frame
        self._held = b""  # after the noise: bytes that do not yet show whether a frame starts, or its size
        self._is_lost = False  # another receiver may be in the middle of what it takes for a frame
        self._filled = 0  # bytes of filler at the end of the stream

    @property
    def _has_start(self) -> bool:
        return bool(self._held and self._framing.start_pattern.match(self._held))

    @property
    def partial(self) -> str:
        if self._spans:
            cut = self._dropped(Drop.CUT, self._spans)
            return f"{count(cut.size, 'byte')} of a frame, which stop {progress(cut.length, cut.received)}"
        if self._has_start:
            where = f", which stop {progress(None, 0)}" if self._framing.max_payload else ""
            return f"{count(len(self._held), 'byte')} of a frame{where}"
        return f"{count(len(self._held), 'byte')} of a frame's start" if self._held else ""

    @property
    def noise(self) -> bytes:
        return b"" if self._spans else bytes(self._kept[:NOISE_SAMPLE])

    @property
    def resync(self) -> bytes:
        filler = self._framing.filler
        if not filler or not (self._is_lost or self._size or self._held):
            return b""
        missing = self._spans.size - self._size if self._spans else 0
        if self._has_start:  # the filler becomes a part of its length
            rest = DeviceDecoder(self._framing, self._capacity)
            rest.feed(self._held + filler.byte * self._framing.overhead)
            missing = self._framing.overhead + (rest._spans.size if rest._spans else 0)
        return filler.byte * max(missing, self._framing.longest(filler.max_payload) - self._filled)

    def feed(self, data: bytes) -> list[FrameEvent]:
        events = self._take(data, final=False)
        if filler := self._framing.filler:
            run = len(data) - len(data.rstrip(filler.byte))
            self._filled = run + (self._filled if run == len(data) else 0)
            is_sound = all(isinstance(e, Frame) and len(e.payload) <= filler.max_payload for e in events)
            is_filled = self._filled >= self._framing.longest(filler.max_payload)
            self._is_lost = not is_filled and (self._is_lost or not is_sound)
        return events

    def idle(self) -> list[FrameEvent]:
        return self.flush() if self._framing.idle_gap else []

    def flush(self) -> list[FrameEvent]:
        events = self._take(b"", final=True)
        if self._spans:
            return [*events, self._close(self._dropped(Drop.CUT, self._spans))]
        if self._has_start:
            events += self._end_noise()
            self._keep(self._held, len(self._held))
            detail = "" if self._framing.max_payload else f"is cut after {count(self._size, 'byte')}"
            events.append(self._close(self._dropped(Drop.CUT, None, detail)))
        else:
            self._keep(self._held, NOISE_SAMPLE)
            events += self._end_noise()
        self._held = b""
        return events

    def _take(self, data: bytes, final: bool) -> list[FrameEvent]:
        data, self._held = self._held + data, b""
        events: list[FrameEvent] = []
        at = 0
        while at < len(data):
            if self._spans:
                at = self._read(self._spans, data, at, events)
            else:
                at = self._hunt(data, at, events, final)
        return events

    def _keep(self, data: bytes, room: int) -> None:
        self._kept += data[: room - len(self._kept)]
        self._size += len(data)

    def _end_noise(self) -> list[FrameEvent]:
        if not self._size:
            return []
        kept = bytes(self._kept)
        if not self._framing.is_unframed:
            return [self._close(Noise(self._start, self._size, kept))]
        # With no frames, the device reads these bytes as a request that we do not know.
        payload, detail = kept[: self._capacity], "starts no known message"
        return [
            self._close(Dropped(self._start, self._size, Drop.MALFORMED, None, len(payload), payload, detail))
        ]

    def _hunt(self, data: bytes, at: int, events: list[FrameEvent], final: bool) -> int:
        framing = self._framing
        found = framing.start_pattern.search(data, at)
        if not found or found.start() == len(data):
            beginnings = (start[:size] for start in framing.starts for size in range(1, len(start)))
            held = max((len(each) for each in beginnings if data.endswith(each, at)), default=0)
            self._keep(data[at : len(data) - held], NOISE_SAMPLE)
            self._held = data[len(data) - held :]
            return len(data)
        if found.start() > at:
            self._keep(data[at : found.start()], NOISE_SAMPLE)
            at = found.start()
        try:
            spans = framing.spans_at(data, at, final)
        except BadHeader as bad:
            if not bad.size:
                self._keep(data[at : at + 1], NOISE_SAMPLE)
                return at + 1
            events += self._end_noise()
            self._keep(data[at : at + bad.size], bad.size)
            events.append(self._close(self._dropped(bad.reason, None, bad.detail)))
            return at + bad.size
        if isinstance(spans, int):
            self._held = data[at:]
            return len(data)
        events += self._end_noise()
        self._spans = spans
        hunts = framing.resync == "hunt" or (framing.filler and spans.size > _MOST_FILLER)
        if hunts and spans.layout.largest_length and self._is_too_large(spans):  # only its header is read
            self._spans = spans._replace(size=spans.body.start)
        return at

    def _is_too_large(self, spans: Spans) -> bool:
        """Stuffing makes a body look longer than it is."""
        return spans.payload_size > self._room - self._framing.overhead

    def _read(self, spans: Spans, data: bytes, at: int, events: list[FrameEvent]) -> int:
        piece = data[at : at + spans.size - self._size]
        self._keep(piece, self._room)
        if self._size == spans.size:
            event = (
                None
                if self._is_too_large(spans)
                else self._framing.read(self._start, bytes(self._kept), spans)
            )
            if event is None or len(event.payload) > self._capacity:
                event = self._dropped(Drop.TOO_LARGE, spans)
            events.append(self._close(event))
        return at + len(piece)

    def _dropped(self, reason: Drop, spans: Spans | None, detail: str = "") -> Dropped:
        payload = self._framing.payload_of(bytes(self._kept), spans)[: self._capacity]
        if not spans:
            return Dropped(self._start, self._size, reason, None, len(payload), payload, detail)
        received = sum(max(0, min(span.stop, self._size) - span.start) for span in spans.payload)
        reason = Drop.TOO_LARGE if self._is_too_large(spans) else reason
        return Dropped(self._start, self._size, reason, spans.payload_size, received, payload, detail)

    def _close(self, event: FrameEvent) -> FrameEvent:
        self._start += self._size
        self._size, self._spans = 0, None
        self._kept.clear()
        return event


class HostDecoder(SearchingDecoder):
    """Text and damage can look like a header, so it follows every header at once and believes none."""

    def __init__(self, framing: LayoutFraming, capacity: int, is_message: Callable[[bytes], bool]) -> None:
        self._framing, self._capacity, self._is_message = framing, capacity, is_message
        self._largest = framing.longest(capacity) - framing.overhead
        self._starts_by_last_byte: dict[int, list[bytes]] = {}
        for start in filter(None, framing.starts):
            self._starts_by_last_byte.setdefault(start[-1], []).append(start)
        super().__init__(lambda: DeviceDecoder(framing, capacity), framing.longest(capacity))

    def _restart(self) -> None:
        super()._restart()
        self._opening: list[int] = []  # the starts of the frames whose size is not yet known
        self._due: dict[int, list[tuple[int, Spans]]] = {}  # the frames that would end at each place
        self._awaited = 0  # the last of those ends whose frame follows nothing but text
        self._long = 0  # how many of those frames are long

    def _payload(self, frame: bytes, spans: Spans) -> bytes | None:
        event = self._framing.read(0, frame, spans)
        if not isinstance(event, Frame) or len(event.payload) > self._capacity:
            return None
        return event.payload if self._framing.trusts_sound_frames or self._is_message(event.payload) else None

    def _frame_at(self, data: bytes, at: int, final: bool = False) -> Match | None:
        try:
            spans = self._framing.spans_at(data, at, final)
        except BadHeader:
            return None
        if isinstance(spans, int) or at + spans.size > len(data) or spans.payload_size > self._largest:
            return None
        payload = self._payload(data[at : at + spans.size], spans)
        return None if payload is None else Match(at, at + spans.size, payload)

    def _whole_frame(self, data: bytes, at: int) -> Match | None:
        framing = self._framing
        if framing.filler and data.startswith(framing.filler.byte, at):
            return None
        match = self._frame_at(data, at)
        if match and framing.checksum_size and not framing.trusts_sound_frames:
            frame = data[at : match.end]
            inner = framing.start_pattern.search(frame, 1)
            if inner and inner.start() <= console.text_end(frame):  # a frame there would end sooner, and win
                return None
        return match

    def idle(self) -> list[FrameEvent]:
        self._end_messages()
        return super().idle()

    def flush(self) -> list[FrameEvent]:
        self._end_messages()
        return super().flush()

    def _end_messages(self) -> None:
        """Nothing more comes, so a message that might have been the start of a longer one is whole."""
        for start in self._opening:
            if match := self._frame_at(bytes(self._held), start, final=True):
                self._matches.append(match)
        self._matches.sort(key=lambda match: match.end)

    def _is_in_open_frame(self, at: int) -> bool:
        return any(start < at for frames in self._due.values() for start, _ in frames)

    def _follow_headers(self) -> None:
        framing, held, end = self._framing, self._held, len(self._held)
        opening, self._opening = self._opening, []
        for start in opening:
            try:
                spans = framing.spans_at(held, start)
            except BadHeader:
                continue
            if isinstance(spans, int):
                self._opening.append(start)
            elif spans.payload_size <= self._largest:
                if spans.size > _LONG_FRAME and framing.starts[-1]:
                    if self._long == _MOST_LONG_FRAMES:
                        continue
                    self._long += 1
                # The byte after a message can be the one that shows it to be no longer.
                self._due.setdefault(max(end, start + spans.size), []).append((start, spans))
                if self._follows_text(start):
                    self._awaited = max(self._awaited, start + spans.size)

    def _examine(self) -> int:
        framing, held, end = self._framing, self._held, len(self._held)
        starts = [each for each in self._starts_by_last_byte.get(held[-1], ()) if held.endswith(each)]
        if starts:
            self._opening.append(end - len(starts[0]))
        elif framing.start_pattern.match(held, end - 1):
            self._opening.append(end - 1)
        if self._opening:
            self._follow_headers()
        frames = self._due.pop(end, None)
        if not frames:
            return 0
        for start, spans in frames:
            if spans.size > _LONG_FRAME and framing.starts[-1]:
                self._long -= 1
            stop = start + spans.size
            if (payload := self._payload(bytes(held[start:stop]), spans)) is not None:
                self._matches.append(Match(start, stop, payload))
                # With no checksum, text and a short frame may be the start of a longer frame. So they may
                # where a start is text itself, as `$M>` is.
                is_checked = spans.layout.has_checksum and framing.checksum_size
                is_sure = is_checked and not framing.trusts_sound_frames
                is_outermost = is_sure or not (self._is_in_open_frame(start) or self._is_in_unmeasured(start))
                if self._follows_text(start) and is_outermost:
                    return stop
        if self._matches:
            last = self._matches[-1]
            return last.end if end >= self._awaited and not self._is_in_unmeasured(last.start) else 0
        # A frame is damaged or unknown. Say so now, unless the next one may have begun within it.
        may_begin = any(
            layout.start[:1] in held[max(1, end - layout.header_size + 1) :] for layout in framing.layouts
        )
        return 0 if self._due or self._opening or may_begin else end

    def _is_in_unmeasured(self, at: int) -> bool:
        """A message that ends by its own fields shows its size only at its end."""
        return any(start < at and self._follows_text(start) for start in self._opening)


class EscapedDecoder(Decoder):
    """The start is never data, so it ends any open frame, and there is nothing to search for."""

    def __init__(self, framing: LayoutFraming, escape: Escape, capacity: int) -> None:
        self._framing, self._escape, self._capacity = framing, escape, capacity
        self._marker = framing.starts[0]
        self._start = 0  # in the stream, of the open frame or run of noise
        self._size = 0
        self._sample = b""  # of the noise
        self._frame: DeviceDecoder | None = None  # it reads the open frame with its escapes undone
        self._is_escaped = False

    @property
    def partial(self) -> str:
        return self._frame.partial if self._frame else ""

    @property
    def noise(self) -> bytes:
        return self._sample

    @property
    def resync(self) -> bytes:
        # Some receivers take whatever follows an escape for data, even a start.
        return self._marker if self._is_escaped else b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        for index, segment in enumerate(data.split(self._marker)):
            if index:
                events += self.flush()
                self._frame = DeviceDecoder(self._framing, self._capacity)
                self._give(self._frame, self._marker, 1, events)
            at = 0
            while self._frame and at < len(segment):
                at = self._read(self._frame, segment, at, events)
            self._sample += segment[at : at + NOISE_SAMPLE - len(self._sample)]
            self._size += len(segment) - at
        return events

    def _read(self, frame: DeviceDecoder, segment: bytes, at: int, events: list[FrameEvent]) -> int:
        # No byte beyond the frame's end may be taken, so a header is read byte by byte.
        missing = frame._spans.size - frame._size if frame._spans else 1
        wire = segment[at : at + missing]
        piece = (self._escape.byte if self._is_escaped else b"") + wire
        self._is_escaped = (len(piece) - len(piece.rstrip(self._escape.byte))) % 2 == 1
        self._give(frame, self._escape.undo(piece), len(wire), events)
        return at + len(wire)

    def _give(self, frame: DeviceDecoder, plain: bytes, size: int, events: list[FrameEvent]) -> None:
        self._size += size
        for event in frame.feed(plain):
            events.append(self._close(event))

    def idle(self) -> list[FrameEvent]:
        return self.flush() if self._framing.idle_gap else []

    def flush(self) -> list[FrameEvent]:
        if self._frame:
            return [self._close(event) for event in self._frame.flush()]
        return [self._close(Noise(0, 0, self._sample))] if self._size else []

    def _close(self, event: FrameEvent) -> FrameEvent:
        event = replace(event, offset=self._start, size=self._size)
        self._start += self._size
        self._size, self._sample, self._frame, self._is_escaped = 0, b"", None, False
        return event
