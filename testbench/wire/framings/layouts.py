"""A framing whose frames are rows of parts, and end by a length, a fixed size or the message's own fields.

A payload is the whole message, wherever its pieces lie in the frame. `FrameLayout` does the arithmetic of one
row, this file makes and judges frames, and `layout_decoders.py` finds them in a stream.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import xor
from typing import TYPE_CHECKING

from testbench.errors import UsageError
from testbench.text import count
from testbench.wire.checksums import Checksum
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Drop, Dropped, Frame
from testbench.wire.framing import Decoder, Fault, FrameMap
from testbench.wire.framings.checksummed import ChecksummedFraming, fault_of
from testbench.wire.framings.frame_layout import BadHeader, FrameLayout, Kind, Spans
from testbench.wire.framings.layout_decoders import DeviceDecoder, EscapedDecoder, HostDecoder
from testbench.wire.framings.layout_options import ChecksumExtras, Escape, Filler, MessageEnds, Stuffing

if TYPE_CHECKING:
    from testbench.wire.framings.layout_table import FrameTable

_LENGTH_EDGES = 127, 128, 255, 256  # a sign bit or a varint's second byte, and a carry
_SURE_SIZE = 3  # bytes of a start and a checksum together, which noise does not get right by chance
_MARKER_ROOM = 512  # bytes of a hidden frame in which the safety filter looks for a request's fixed bytes
_EACH_BYTE = [bytes([byte]) for byte in range(256)]
_LABELS = {Kind.CHECKSUM: "CRC", Kind.HEADER_CHECKSUM: "header CRC"}


def _take(frame: bytes, spans: Sequence[slice]) -> bytes:
    return frame[spans[0]] if len(spans) == 1 else b"".join([frame[span] for span in spans])


def _error(damages: Sequence[Damage], kind: DamageKind) -> int:
    return reduce(xor, (damage.value for damage in damages if damage.harm == kind), 0)


class LayoutFraming(ChecksummedFraming):
    """Args:
        layouts: No one's leading bytes start another's, but the last may have none.
        checksum: That of the layouts.
        idle_gap: Seconds of silence after which the device gives up a frame; 0 if it never does.
        resync: "hunt" or "skip", if it is known what the device does after an impossible length.
        ends: For layouts that have a body and no length.

    Attributes:
        trusts_sound_frames: Whether a host takes a sound frame for one, though it holds no known message.
        table: What it was made from, if that was a description's `[frame]`.
    """

    table: "FrameTable | None" = None

    def __init__(
        self,
        layouts: Sequence[FrameLayout],
        checksum: Checksum,
        *,
        idle_gap: float = 0.0,
        resync: str = "",
        escape: Escape | None = None,
        stuffing: Stuffing | None = None,
        filler: Filler | None = None,
        extras: ChecksumExtras | None = None,
        ends: MessageEnds | None = None,
    ) -> None:
        with_length = [layout for layout in layouts if layout.largest_length is not None]
        kinds = {
            DamageKind.LENGTH: with_length,
            DamageKind.HEADER_CRC: any(layout.has_header_checksum for layout in layouts),
            DamageKind.ESCAPE: escape,
        }
        super().__init__(checksum, "big", *(kind for kind, is_there in kinds.items() if is_there))
        self.layouts, self.idle_gap, self.resync = layouts, idle_gap, resync
        self.escape, self.stuffing, self.filler = escape, stuffing, filler
        self._extras, self._ends = extras, ends
        self.starts = [layout.start for layout in layouts]
        self.is_unframed = not layouts[-1].start and layouts[-1].max_payload is None
        self.resynchronizes = bool(idle_gap or escape or filler)
        self.may_hunt, self.restarts_at_start = not escape, bool(escape)
        fixed = b"".join(layout.start + layout.end for layout in layouts)
        self.special_bytes = bytes(dict.fromkeys((escape.special if escape else b"") + fixed))
        self.overhead = max(layout.overhead for layout in layouts)
        limits = [layout.max_payload for layout in layouts]
        self.max_payload = None if None in limits else max(limit or 0 for limit in limits)
        edges = {
            size + layout.least_payload
            for layout in with_length
            for size in (length - layout.counted_size for length in _LENGTH_EDGES)
            if 0 <= size <= (layout.max_payload or 0) - layout.least_payload
        }
        self.edge_sizes = sorted(edges)
        self.trusts_sound_frames = all(
            layout.has_checksum and len(layout.start) + checksum.size >= _SURE_SIZE for layout in layouts
        )
        starts = [re.escape(start) for start in self.starts]
        if filler and not starts[-1]:
            starts[-1] = b"(?!%b)" % re.escape(filler.byte)
        self.start_pattern = re.compile(b"|".join(starts))

    def fills(self, size: int) -> dict[str, bytes]:
        units = {"start bytes": self.starts[0]}
        if self.escape:
            units["data that looks escaped"] = self.escape.apply(self.escape.special)
        if self.stuffing:
            units |= {
                "what is stuffed": self.stuffing.after,
                "data that looks stuffed": self.stuffing.stuffed,
            }
        return super().fills(size) | {name: (unit * size)[:size] for name, unit in units.items() if unit}

    def longest(self, capacity: int) -> int:
        """Return the size of the longest frame of a payload of `capacity` bytes, before any escaping."""
        return self.overhead + capacity + (capacity // len(self.stuffing.after) if self.stuffing else 0)

    # Making frames.

    def layout_for(self, payload: bytes) -> FrameLayout | None:
        """Return the layout of a message that starts as `payload` does."""
        for layout in self.layouts:
            if layout.keeps_start and payload.startswith(layout.start):
                return layout
        return None if self.layouts[0].keeps_start else self.layouts[0]

    def _plain(self, layout: FrameLayout, payload: bytes, damages: Sequence[Damage]) -> tuple[bytes, Spans]:
        """The frame before any escaping. Zeros fill the pieces that a short payload leaves empty."""
        payload = payload.ljust(layout.least_payload, b"\0")
        values, at = {}, 0
        for part in filter(layout.is_of_message, layout.parts):
            size = len(payload) - layout.least_payload if part.kind is Kind.BODY else part.size
            values[part.name], at = payload[at : at + size], at + size
        body = values.get("body", b"")
        values["body"] = body = self.stuffing.apply(body) if self.stuffing else body
        limit = layout.max_payload
        if limit is not None and max(len(payload), layout.least_payload + len(body)) > limit:
            width = f"a length of {count(layout.length_size, 'byte')}" if layout.length_size else "its layout"
            raise UsageError(
                f"a payload of {len(payload):,} bytes is too long for {width}, which allows {limit:,}"
            )
        error = sum(damage.value for damage in damages if damage.harm == DamageKind.LENGTH)
        values["length"] = layout.length_field(len(body) + error)
        spans, frame = layout.spans(len(body), len(values["length"])), b""
        for part, _ in spans.parts:
            if part.kind is Kind.HEADER_CHECKSUM:
                frame += layout.header_checksum.of(frame, _error(damages, DamageKind.HEADER_CRC))
            else:
                frame += values.get(part.name, part.literal.ljust(part.size, b"\0"))
        if place := spans.checksum:
            extra = self._extras.of(payload) if self._extras else b""
            covered = _take(frame, spans.covered) + (b"\0" if extra is None else extra)
            frame = frame[: place.start] + self._damaged_checksum(covered, damages) + frame[place.stop :]
        return frame, spans

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        if not (layout := self.layout_for(payload)):
            return payload  # a message of no known kind, which is noise to a receiver
        frame = self._plain(layout, payload, damages)[0]
        if not self.escape:
            return frame
        wire, done = layout.start, len(layout.start)
        room = len(frame) - done or 1
        escapes = [(done + d.at % room, d.value & 0xFF) for d in damages if d.harm == DamageKind.ESCAPE]
        for at, value in sorted(escapes):
            wire += self.escape.apply(frame[done:at]) + self.escape.byte + bytes([value])
            done = at
        return wire + self.escape.apply(frame[done:])

    def checksum_of(self, payload: bytes) -> bytes:
        with suppress(UsageError):
            if layout := self.layout_for(payload):
                frame, spans = self._plain(layout, payload, ())
                return frame[spans.checksum] if spans.checksum else b""
        return b""

    # Reading them.

    def layout_at(self, data: bytes | bytearray, at: int) -> FrameLayout | None:
        """Return the layout whose leading bytes are at `at` in `data`."""
        for layout in self.layouts:
            if data.startswith(layout.start, at):
                return layout
        return None

    def spans_at(self, data: bytes | bytearray, at: int, final: bool = False) -> Spans | int:
        """Return the spans of the frame at `at` in `data`, or else how many bytes it takes to tell.

        `final` says that no more bytes will come.

        Raises:
            BadHeader: No frame starts so. Its size is 0 if the bytes are not even a damaged one.
        """
        if not (layout := self.layout_at(data, at)):
            raise BadHeader(0, Drop.MALFORMED, "")
        if layout.largest_length is not None:
            return layout.declared(data, at)
        if not layout.has_body:
            return layout.spans(0)
        assert self._ends
        first = at + (0 if layout.keeps_start else len(layout.start))
        try:
            size = self._ends.size(bytes(data[first : first + self._ends.limit]), final)
        except ValueError:
            raise BadHeader(len(layout.start), Drop.MALFORMED, "holds no known message") from None
        return len(data) - at + 1 if size is None else layout.spans(max(0, size - layout.least_payload))

    def _likely_spans(self, frame: bytes) -> Spans:
        """For a frame that may be cut or damaged. With no length to go by, its body runs to the end."""
        with suppress(BadHeader):
            if isinstance(spans := self.spans_at(frame, 0, final=True), Spans):
                return spans
        layout = self.layout_at(frame, 0) or self.layouts[0]
        return layout.spans(len(frame), len(layout.length_field(0)))

    def payload_of(self, frame: bytes, spans: Spans | None = None) -> bytes:
        """Return as much of the message as `frame`, with no escapes, holds. Its `spans` may be known."""
        spans = spans or self._likely_spans(frame)
        if self.stuffing:
            body = spans.body
            pieces = (span for part, span in spans.parts if spans.layout.is_of_message(part))
            return b"".join(self.stuffing.undo(frame[s]) if s == body else frame[s] for s in pieces)
        return _take(frame, spans.payload)

    def read(self, offset: int, frame: bytes, spans: Spans) -> Frame | Dropped:
        """Return the event for `frame`, which has these `spans` and no escapes, at `offset`."""
        payload = self.payload_of(frame, spans)
        if spans.checksum:
            covered, sent = _take(frame, spans.covered), frame[spans.checksum]
            extra = self._extras.of(payload) if self._extras else b""
            if extra is None:  # which leaves all but one byte of the checksum to check
                is_right = any(self.checksum.of(covered + byte) == sent for byte in _EACH_BYTE)
            else:
                is_right = self.checksum.of(covered + extra) == sent
            if not is_right:
                return Dropped(offset, len(frame), Drop.BAD_CRC, len(payload), len(payload), payload)
        for part, span in spans.fixed:
            if frame[span] != part.literal:
                wanted = part.literal.hex(" ")
                detail = (
                    f"does not end with {wanted}"
                    if part.name == "end"
                    else f"lacks {wanted} at byte {span.start}"
                )
                return Dropped(
                    offset, len(frame), Drop.MALFORMED, len(payload), len(payload), payload, detail
                )
        return Frame(offset, len(frame), payload)

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        capacity = capacity if self.max_payload is None else min(capacity, self.max_payload)
        if self.escape:
            return EscapedDecoder(self, self.escape, capacity)
        return HostDecoder(self, capacity, is_message) if is_message else DeviceDecoder(self, capacity)

    # What a receiver that has lost its place could find.

    def _starts_in(self, wire: bytes) -> Iterator[int]:
        at = 0
        while at < len(wire) and (found := self.start_pattern.search(wire, at)):
            yield found.start()
            at = found.start() + 1

    def _unescaped(self, wire: bytes) -> bytes:
        if not self.escape:
            return wire
        layout = self.layout_at(wire, 0)
        first = len(layout.start) if layout else 0
        return wire[:first] + self.escape.undo(wire[first:])

    def contents(self, wire: bytes, start: int) -> list[bytes]:
        layout = self.layout_at(wire, 0)
        header = layout.header_size if layout and not layout.keeps_start else 0
        run = wire[max(start, header) :].removesuffix((layout or self.layouts[0]).end)
        is_in_one_piece = all(len(each.spans(1, 1).payload) == 1 for each in self.layouts)
        if is_in_one_piece and not (self.escape or self.stuffing):
            return [run]
        # Here a request's fixed bytes need not stand side by side on the wire.
        hidden = (wire[at : at + _MARKER_ROOM] for at in self._starts_in(wire) if at >= start)
        undone = [each.undo(run) for each in (self.escape, self.stuffing) if each]
        return [run, *undone, *(self.payload_of(self._unescaped(frame)) for frame in hidden)]

    def frames_within(self, wire: bytes) -> Iterator[Frame]:
        for at in self._starts_in(wire):
            with suppress(BadHeader):
                spans = self.spans_at(wire, at, final=True)
                is_whole = isinstance(spans, Spans) and at + spans.size <= len(wire)
                if is_whole and isinstance(spans, Spans):
                    event = self.read(at, wire[at : at + spans.size], spans)
                    if isinstance(event, Frame):
                        yield event

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        frame = self._unescaped(wire)
        spans = self._likely_spans(frame)
        layout, escapes, stuffed = spans.layout, [], []
        if self.escape:
            escapes = [range(*pair.span()) for pair in self.escape.pair.finditer(wire, len(layout.start))]
        escaped = [pair.start - before for before, pair in enumerate(escapes)]

        def on_wire(at: int) -> int:
            return min(at + bisect_left(escaped, at), len(wire))

        if self.stuffing:
            pattern = re.compile(re.escape(self.stuffing.stuffed))
            stuffed = [
                match.end() - 1 for match in pattern.finditer(frame, spans.body.start, spans.body.stop)
            ]
        skipped = set(stuffed)
        inside = (range(span.start, min(span.stop, len(frame))) for span in spans.payload)
        places = [on_wire(at) for run in inside for at in run if at not in skipped]
        end = on_wire(spans.payload[-1].stop) if spans.payload else len(wire)
        before: dict[str, int] = {}
        after: dict[str, int] = {}
        checksums = {}
        for part, span in spans.parts:
            where = range(on_wire(span.start), on_wire(span.stop))
            checksums[part.kind] = where
            if where and not layout.is_of_message(part):
                side = before if where.start < end else after
                side[_LABELS.get(part.kind, part.name)] = where.start
        fault = fault_of(event, checksums.get(Kind.CHECKSUM, range(0)), len(wire))
        if isinstance(event, Dropped) and event.reason is Drop.BAD_CRC and event.length is None:
            fault = Fault(checksums[Kind.HEADER_CHECKSUM], "wrong header checksum")
        escapes += [range(on_wire(at), on_wire(at + 1)) for at in stuffed]
        return FrameMap(
            before,
            lambda index: places[index] if index < len(places) else end,
            after,
            sorted(escapes, key=lambda each: each.start),
            fault=fault,
        )
