"""The part of a capture that its page shows, chosen as it streams by, in bounded memory."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import islice

from testbench.report.html.hexdump import dump
from testbench.report.html.layout import BODY, NOISE, Layout, bare_packet, frames, one_field
from testbench.report.html.page import Message, Meter, Note, Tone, clipped
from testbench.report.html.selection import MOST, Selection, Selector
from testbench.text import count
from testbench.trace.events import Event, NoiseEvent, RequestEvent, Violation, ViolationKind
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction
from testbench.wire.protocol import WireProtocol

FIRST, LAST = 300, 50  # events
AROUND = 5  # events on each side of a violation
VIOLATIONS = 200  # that are shown, whatever their kinds
OF_EACH_KIND = 10  # that are shown even after those, so that a flood of one kind hides no other
NOTABLE = 200  # of each kind, such as error replies, that are shown


@dataclass(slots=True)
class _Entry:
    number: int
    event: Event
    wire: bytes
    bare: bool
    buffer: int | None
    kept: bool
    reasons: list[Note] = field(default_factory=list)  # the violations that it is at fault for
    is_reason: bool = False  # it is a violation that stands in the row before it
    culprit: Culprit | None = None

    def row(self, protocol: WireProtocol) -> Message | Note:
        event, text = self.event, clipped(self.event.summary())
        anchor = f"event-{self.number}" if type(event) is Violation else ""
        stamp = f"event {self.number:,}" + ("" if event.time is None else f" · {event.time:.6f} s")
        if not event.size:
            return Note(text, Tone.BAD if anchor else Tone.PLAIN, anchor, stamp)
        faulty = bool(anchor or self.reasons)
        from_host = event.direction is Direction.TO_DEVICE
        layout = self._layout(protocol, self.buffer if from_host else None) if self.wire else None
        size = layout.payload_size if layout and layout.payload_size is not None else event.payload_size
        return Message(
            from_host,
            text,
            dump(layout) if layout else None,
            Meter(size, self.buffer) if from_host and self.buffer and size is not None else None,
            stamp,
            faulty=faulty,
            opened=faulty,
            anchor=anchor,
            reasons=self.reasons,
        )

    def _layout(self, protocol: WireProtocol, buffer: int | None) -> Layout:
        if type(self.event) is NoiseEvent:
            return one_field(self.wire, NOISE)
        if not self.event.has_fields:
            return one_field(self.wire, BODY)
        if self.bare:
            layout = bare_packet(self.wire, protocol)
        else:
            found = frames(self.wire, protocol, self.event.direction, buffer)
            layout = found[0] if len(found) == 1 else one_field(self.wire, BODY)
        if self.culprit:
            layout.blame(self.culprit)
        return layout


class Window:
    """An event is put into words only as it leaves the last few, when it is known to be shown."""

    def __init__(self, protocol: WireProtocol, selection: Selection) -> None:
        self._protocol, self.selection = protocol, selection
        self._selector = Selector(selection, protocol)
        self.selected = 0
        self.notable: Counter[str] = Counter()
        self.events = 0
        self.violations: Counter[ViolationKind] = Counter()
        self.listed: list[tuple[int, ViolationKind, str]] = []  # violations shown, by event number
        self.left_out = 0
        self._recent: deque[_Entry] = deque()
        self._rows: list[Message | Note] = []
        self._keep_until = 0 if selection else FIRST
        self._gap = 0

    def add(self, event: Event, wire: bytes, bare: bool, buffer: int | None) -> None:
        self.events += 1
        entry = _Entry(self.events, event, wire, bare, buffer, self.events <= self._keep_until)
        self._recent.append(entry)
        if self.selection and self._selector.takes(self.events, event, wire, bare):
            self.selected += 1
            entry.kept |= self.selected <= MOST
        if kind := event.notable:
            self.notable[kind] += 1
            if self.notable[kind] <= NOTABLE:
                self._keep_notable(entry)
        if type(event) is Violation:
            entry.culprit = event.culprit
            self._violated(event)
        if len(self._recent) > LAST:
            self._retire(self._recent.popleft())

    def rows(self) -> list[Message | Note]:
        while self._recent:
            self._recent[0].kept |= not self.selection
            self._retire(self._recent.popleft())
        self._close_gap(self.events + 1)
        return self._rows

    def _keep_notable(self, notable: _Entry) -> None:
        """With all since the request that it answers, or else since the latest one."""
        notable.kept, request = True, getattr(notable.event, "request", None)
        for back, entry in enumerate(reversed(self._recent)):
            if entry.event is request or (request is None and isinstance(entry.event, RequestEvent)):
                for each in islice(reversed(self._recent), back + 1):
                    each.kept = True
                break

    def _close_gap(self, number: int) -> None:
        """`number` is of the next event that is shown."""
        if self._gap:
            span = f"{number - self._gap}..{number - 1}"
            self._rows.append(Note(f"{count(self._gap, 'event')} left out: --html-events {span}"))
            self._gap = 0

    def _violated(self, violation: Violation) -> None:
        self.violations[violation.kind] += 1
        back = 0  # how far back the packet at fault is, if it is still here
        if not violation.size:
            for distance, entry in enumerate(reversed(self._recent)):
                event = entry.event
                if event.offset == violation.offset and event.size and event.direction is violation.direction:
                    self._blame(entry, violation, distance)
                    back = distance
                    break
        if len(self.listed) < VIOLATIONS or self.violations[violation.kind] <= OF_EACH_KIND:
            self.listed.append((self.events, violation.kind, clipped(violation.text)))
            self._keep_until = max(self._keep_until, self.events + AROUND)
            for distance, entry in enumerate(islice(reversed(self._recent), back + AROUND + 1)):
                entry.kept |= distance <= AROUND or distance >= back - AROUND

    def _blame(self, entry: _Entry, violation: Violation, distance: int) -> None:
        """Its row gets the reason. A violation that follows it at once then needs no row of its own."""
        why = violation.text.removeprefix(f"{entry.event.summary()}: ")
        is_next = self._recent[-1].is_reason = distance == 1
        anchor = f"event-{self.events}" if is_next else ""
        entry.reasons.append(
            Note(clipped(f"{violation.kind}: {why}"), Tone.BAD, anchor, f"event {self.events:,}")
        )
        entry.culprit = entry.culprit or violation.culprit

    def _retire(self, entry: _Entry) -> None:
        if entry.is_reason and not self._gap:  # the row before it is shown, and holds it
            return
        if not entry.kept:
            self._gap += 1
            self.left_out += 1
            return
        self._close_gap(entry.number)
        self._rows.append(entry.row(self._protocol))
