"""Which field each byte on the wire belongs to, and which bytes are at fault.

The protocol's decoder says where frames are, its framing where their parts are, and the protocol itself
where a payload's fields are. This puts the three together.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import islice, pairwise, takewhile
from operator import eq
from typing import NamedTuple

from testbench.text import count
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction, Drop, Dropped, Frame, FrameEvent, Noise
from testbench.wire.framing import Fault, FrameMap
from testbench.wire.protocol import WireProtocol

BODY, NOISE = "body", "noise"

_MAX_CHANGES = 16
_MAX_ALIGNED = 512  # bytes; aligning takes quadratic time


class Field(NamedTuple):
    name: str
    where: range
    in_payload: bool = False
    decoded: bytes = b""  # what it holds, if the framing has an encoding


@dataclass
class Layout:
    """A frame, a bare packet or a run of noise. Every range is of `wire`, and the fields cover it all."""

    wire: bytes
    fields: list[Field]
    parts: FrameMap = field(default_factory=lambda: FrameMap({}, lambda index: index, {}))
    payload: bytes = b""  # as far as it came
    starts: Mapping[str, int] = field(default_factory=dict)  # of the fields, in the payload
    faults: list[Fault] = field(default_factory=list)
    is_frame: bool = False
    sound: bool = False  # a whole frame with the right checksum

    @property
    def payload_size(self) -> int | None:
        return len(self.payload) if self.is_frame else None

    def mark(self, in_payload: range, why: str) -> None:
        start, stop = (
            min(self.parts.place(at), len(self.wire)) for at in (in_payload.start, in_payload.stop)
        )
        if start < stop:
            self.faults.append(Fault(range(start, stop), why))

    def blame(self, culprit: Culprit) -> bool:
        """Mark the culprit, if this message holds it."""
        fields = _ranges(list(self.starts.items()), len(self.payload))
        where = next((where for name, where in fields if culprit.field in (name, "")), range(0))
        if culprit.value:
            sought = where if culprit.at is None else where[culprit.at : culprit.at + len(culprit.value)]
            at = self.payload.find(culprit.value, sought.start, sought.stop)
            where = range(at, at + (len(culprit.value) if at >= 0 else 0))
        if where:
            self.mark(where, culprit.why)
        return bool(where)


def _ranges(starts: Sequence[tuple[str, int]], end: int) -> list[tuple[str, range]]:
    edges = pairwise(min(edge, end) for edge in [*(start for _, start in starts), end])
    return [(name, range(*edge)) for (name, _), edge in zip(starts, edges, strict=True)]


def one_field(wire: bytes, name: str) -> Layout:
    return Layout(wire, [Field(name, range(len(wire)))])


def bare_packet(wire: bytes, protocol: WireProtocol) -> Layout:
    starts = protocol.unframed_fields
    fields = [Field(name, where, True) for name, where in _ranges(list(starts.items()), len(wire)) if where]
    return Layout(wire, fields, payload=wire, starts=starts)


def frames(
    wire: bytes, protocol: WireProtocol, direction: Direction, buffer: int | None = None
) -> list[Layout]:
    """As a listener reads `wire`. `buffer` is the size of the receiver's."""
    receiver = protocol.decoder(direction, len(wire))
    return _layouts(wire, receiver.feed(wire) + receiver.flush(), protocol, direction, buffer)


def probe(sent: bytes, intact: bytes, protocol: WireProtocol, buffer: int | None) -> list[Layout]:
    """As a sound device reads what a check `sent`, which is `intact` with the damage done on purpose."""
    layouts = _as_device(sent, protocol, buffer)
    changes = list(islice(_changes(sent, intact), _MAX_CHANGES)) if intact and intact != sent else []
    if len(changes) > 1:  # a checksum that was made right for the damage is no part of it
        whole = _as_device(intact, protocol, None)[0]
        changes[1:] = [each for each in changes[1:] if each.was < whole.parts.place(len(whole.payload))]
    offset, is_abandoned = 0, False
    for layout in layouts:
        if layout.is_frame or not is_abandoned:  # nobody reads the rest of a frame that was given up
            for where, _ in changes:
                _mark_change(layout, where.start - offset, where.stop - offset)
        offset, is_abandoned = offset + len(layout.wire), layout.is_frame and not layout.sound
    return layouts


def _as_device(wire: bytes, protocol: WireProtocol, buffer: int | None) -> list[Layout]:
    # Where silence ends a frame, a check keeps one before its last frame, which is a ping.
    last = frames(wire, protocol, Direction.TO_DEVICE)[-1:] if protocol.framing.idle_gap else []
    silence = len(wire) - sum(len(layout.wire) for layout in last if layout.sound)
    receiver = protocol.framing.decoder(len(wire))
    events = receiver.feed(wire[:silence]) + receiver.idle() + receiver.feed(wire[silence:])
    return _layouts(wire, events + receiver.idle() + receiver.flush(), protocol, Direction.TO_DEVICE, buffer)


def _layouts(
    wire: bytes, events: list[FrameEvent], protocol: WireProtocol, direction: Direction, buffer: int | None
) -> list[Layout]:
    pieces = ((wire[event.offset : event.offset + event.size], event) for event in events)
    return [
        one_field(piece, NOISE)
        if isinstance(event, Noise)
        else _frame(piece, event, protocol, direction, buffer)
        for piece, event in pieces
    ]


def _frame(
    wire: bytes, event: Frame | Dropped, protocol: WireProtocol, direction: Direction, buffer: int | None
) -> Layout:
    parts, payload = protocol.framing_for(direction).map(wire, event), event.payload
    length = len(payload) if isinstance(event, Frame) else event.length or len(payload)
    starts = protocol.fields(payload, direction)
    if min(starts.values(), default=1):
        starts = {BODY: 0} | starts
    inner = [(name, parts.place(min(index, length))) for name, index in starts.items()]
    if 0 not in parts.before.values():
        inner[0] = inner[0][0], 0
    # A frame's own parts may stand between those of its message, as a length after a header does.
    marks = [(name, at, True) for name, at in inner] + [
        (name, at, False) for name, at in parts.before.items()
    ]
    marks.sort(key=lambda mark: mark[1])
    marks += [(name, at, False) for name, at in parts.after.items()]
    ranges = _ranges([(name, at) for name, at, _ in marks], len(wire))
    fields = [Field(name, where, mark[2]) for mark, (name, where) in zip(marks, ranges, strict=True) if where]
    if parts.encoding:
        values = {name: payload[at.start : at.stop] for name, at in _ranges(list(starts.items()), length)}
        fields = [
            each._replace(decoded=(values if each.in_payload else parts.decoded).get(each.name, b""))
            for each in fields
        ]
    layout = Layout(wire, fields, parts, payload, starts, is_frame=True, sound=isinstance(event, Frame))

    if buffer is not None and len(payload) > buffer:
        why = f"{count(len(payload) - buffer, 'byte')} past the end of the {buffer:,}-byte buffer"
        layout.mark(range(buffer, len(payload)), why)
    elif buffer is not None and length > buffer:
        why = f"a length of {length:,}, for a {buffer:,}-byte buffer"
        layout.faults += [Fault(f.where, why) for f in fields if f.name == "length" and not f.in_payload]
    if parts.fault:
        # A mark after the last byte says "cut". A frame that came whole and has no one fault is all marked.
        is_whole = isinstance(event, Dropped) and event.reason not in (Drop.CUT, Drop.TOO_LARGE)
        is_placed = parts.fault.where or not is_whole
        layout.faults.append(parts.fault if is_placed else Fault(range(len(wire)), parts.fault.why))
    for fault in protocol.faults(payload, direction) if layout.sound else ():
        layout.mark(*fault)
    return layout


class _Change(NamedTuple):
    where: range
    was: int  # its place among the intact bytes


def _agreement(first: bytes, second: bytes) -> int:
    """The length of their common start."""
    return sum(takewhile(bool, map(eq, first, second)))


def _changes(sent: bytes, intact: bytes) -> Iterator[_Change]:
    """The bytes of `sent` that were altered or put in."""
    start = _agreement(sent, intact)
    sent, intact = sent[start:], intact[start:]
    tail = _agreement(sent[::-1], intact[::-1])
    sent, intact = sent[: len(sent) - tail], intact[: len(intact) - tail]
    if len(sent) == len(intact):
        pairs = enumerate(zip(sent, intact, strict=True), start)
        yield from (
            _Change(range(index, index + 1), index) for index, (ours, theirs) in pairs if ours != theirs
        )
    elif sent and len(sent) > _MAX_ALIGNED and intact:
        yield _Change(range(start, start + 1), start)
    else:
        matcher = SequenceMatcher(None, intact[: 2 * _MAX_ALIGNED], sent, autojunk=False)
        for tag, was, _, first, last in matcher.get_opcodes():
            if tag in ("replace", "insert"):
                yield _Change(range(start + first, start + last), start + was)


def _mark_change(layout: Layout, start: int, stop: int) -> None:
    """Padding is legal, and a CRC that was made right for the damage is no part of it."""
    end = layout.parts.place(len(layout.payload)) if layout.sound else len(layout.wire)
    where = range(max(start, 0), min(stop, end))
    if where and not any(where.start in run for run in layout.parts.padding):
        layout.faults.append(Fault(where, "altered on purpose"))
