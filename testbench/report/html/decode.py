"""The page of `testbench decode`."""

from collections import Counter
from collections.abc import Iterable, Iterator

from testbench.report.html import window
from testbench.report.html.chart import MAX_POINTS, Pin, Series, chart
from testbench.report.html.page import Block, Label, Page, Section, Stat, Stats, Table, Timeline, Tone
from testbench.report.html.selection import MOST, Selection
from testbench.text import count
from testbench.trace.capture import Chunk
from testbench.trace.events import Event, NotificationEvent, ReplyEvent, RequestEvent, Violation
from testbench.trace.tape import Tape
from testbench.trace.verdict import CaptureVerdict
from testbench.wire.frames import Direction
from testbench.wire.protocol import WireProtocol

_VIOLATIONS_IN_VIEW = 10


class _Peaks:
    """The largest value of each stretch. Stretches double in length as they run out."""

    def __init__(self) -> None:
        self.count = 0
        self.stretch = 1
        self.peaks: list[int] = []

    def add(self, value: int) -> None:
        peaks = self.peaks
        if self.count % self.stretch:
            peaks[-1] = max(peaks[-1], value)
        else:
            if len(peaks) == MAX_POINTS:
                peaks[:] = map(max, peaks[::2], peaks[1::2])
                self.stretch *= 2
            peaks.append(value)
        self.count += 1


class CapturePage:
    """Let the chunks pass through `tap` on their way to a listener, and give its events to `hear`."""

    def __init__(self, name: str, protocol: WireProtocol, selection: Selection) -> None:
        self._name, self._protocol = name, protocol
        self._overhead = len(protocol.framing_for(Direction.TO_HOST).encode(b"a")) - 1
        self._tape = Tape()
        self._window = window.Window(protocol, selection)
        self._fill = _Peaks()
        self._pins: list[Pin] = []
        self._buffer = protocol.stated_buffer
        self._bytes: Counter[Direction] = Counter()
        self._kinds: Counter[str] = Counter()
        self._verdict = CaptureVerdict(protocol.has_replies)

    def tap(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        return self._tape.record(chunks)

    def hear(self, event: Event) -> None:
        wire = self._tape.claim(event)
        self._bytes[event.direction] += event.size
        self._kinds[event.title] += 1
        self._verdict.hear(event)
        if not event.is_shown:
            return
        if isinstance(event, ReplyEvent):
            self._buffer = event.advertised_buffer or self._buffer
        elif event.direction is Direction.TO_DEVICE and event.payload_size is not None:
            came = event.payload_size if isinstance(event, RequestEvent) else event.size - self._overhead
            self._fill.add(max(0, min(event.payload_size, came)))  # a length field can lie
        self._window.add(event, wire, self._protocol.is_unframed(self._tape.head), self._buffer)
        if type(event) is Violation:
            self._pin(event)

    def _pin(self, violation: Violation) -> None:
        number, listed = self._window.events, self._window.listed
        anchor = f"event-{number}" if listed[-1][0] == number else ""
        self._pins.append(Pin(max(1, self._fill.count), f"event {number:,}: {violation.kind}", anchor))
        if len(self._pins) > 2 * MAX_POINTS:  # one for each bar of the chart leaves no stretch looking clean
            firsts = {pin.x // self._fill.stretch: pin for pin in reversed(self._pins)}
            self._pins = list(reversed(firsts.values()))

    def page(self, whole: bool) -> Page:
        """`whole` is False for a capture that is cut."""
        shown, violations = self._window, self._window.violations
        rows = shown.rows()
        summary = ", ".join(f"{number:,} {kind}" for kind, number in violations.most_common())
        summary = summary or f"in {count(shown.events, 'event')}"
        summary += "" if whole else "; the capture is cut in its last line"
        if violations:
            tone, verdict = Tone.BAD, count(violations.total(), "violation")
        elif doubt := self._verdict.doubt:
            tone, verdict, summary = Tone.WARN, "No verdict", f"{summary}: {doubt}"
        elif self._verdict.has_exchange:
            tone, verdict = Tone.GOOD if whole else Tone.WARN, "No violations"
        else:
            tone, verdict = Tone.WARN, "Nothing to judge"
        sections = [
            Section("Violations", self._violations()),
            Section(
                "Receive buffer", self._chart(), "" if self._buffer else "The capture does not tell its size."
            ),
            Section(
                "Conversation", [Timeline(rows)] if rows else [], self._excerpt() if shown.left_out else ""
            ),
        ]
        return Page("decode", self._name, tone, verdict, summary, [self._stats()], sections)

    def _excerpt(self) -> str:
        shown = self._window
        chosen = f"the first {window.FIRST} and the last {window.LAST}"
        if shown.selection:
            first = f"the first {MOST:,} of " if shown.selected > MOST else ""
            chosen = f"{first}the {shown.selected:,} {shown.selection}"
        notable = ", ".join(
            f"{kind} (the first {window.NOTABLE})" if number > window.NOTABLE else kind
            for kind, number in shown.notable.items()
        )
        parts = [
            chosen,
            notable,
            f"{window.AROUND} on each side of each listed violation" if shown.listed else "",
        ]
        return (
            f"{shown.events - shown.left_out:,} of {shown.events:,} events: {'; '.join(filter(None, parts))}."
            " For others, run decode with --html-events FIRST..LAST or --html-match TEXT."
        )

    def _stats(self) -> Stats:
        sent, received = (count(self._bytes[direction], "byte") for direction in Direction)
        stats = [
            Stat("Requests", f"{self._kinds[RequestEvent.title]:,}", f"{sent} from the host"),
            Stat("Replies", f"{self._kinds[ReplyEvent.title]:,}", f"{received} from the device"),
        ]
        if self._buffer and self._fill.peaks:
            peak = max(self._fill.peaks)
            tone = Tone.BAD if peak > self._buffer else Tone.PLAIN
            stats.append(
                Stat("Largest payload", f"{peak:,}", f"for a buffer of {self._buffer:,} bytes", tone)
            )
        others = self._window.notable + Counter({"device events": self._kinds[NotificationEvent.title]})
        return Stats(stats + [Stat(kind.capitalize(), f"{number:,}") for kind, number in others.items()])

    def _violations(self) -> list[Block]:
        headings, total = ["Event", "Kind", "What happened"], self._window.violations.total()
        rows = [
            (number, Label(kind, anchor=f"event-{number}", code=True), text)
            for number, kind, text in self._window.listed
        ]
        blocks: list[Block] = [Table(headings, rows[:_VIOLATIONS_IN_VIEW])] if rows else []
        if rest := rows[_VIOLATIONS_IN_VIEW:]:
            unlisted = f"; {total - len(rows):,} others are only counted" if total > len(rows) else ""
            blocks.append(Table(headings, rest, f"{len(rest):,} more{unlisted}"))
        return blocks

    def _chart(self) -> list[Block]:
        fill = self._fill
        if not fill.peaks:
            return []
        name = "payload" if fill.stretch == 1 else f"largest payload of each {fill.stretch:,} frames"
        points = [
            (index * fill.stretch + (fill.stretch + 1) // 2, peak) for index, peak in enumerate(fill.peaks)
        ]
        limit = (self._buffer, f"limit: {self._buffer:,}") if self._buffer else None
        series = [Series(name, points, "bars")]
        return [chart("Fill, in bytes", "frame from the host", series, limit, self._pins, "violation")]
