"""A failure of `check` or `fuzz`, as a part of a page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PureWindowsPath

from testbench.checks.failure import Failure, Step, Symptom
from testbench.errors import Location
from testbench.report.html.hexdump import dump
from testbench.report.html.layout import Layout, frames, probe
from testbench.report.html.page import (
    Call,
    Case,
    Label,
    Message,
    Meter,
    Note,
    Prose,
    Section,
    Table,
    Timeline,
    Tone,
    clipped,
)
from testbench.report.html.source import excerpt
from testbench.text import count
from testbench.wire.culprit import culprit_of
from testbench.wire.frames import Direction
from testbench.wire.protocol import WireProtocol

_STEPS_KEPT = 20
_STEPS_IN_VIEW = 3
_MESSAGES = 12  # each way in one step
_EVIDENCE_LINES = 40
_SOURCE_AROUND = 4
_STOPS = (Symptom.NEEDS_HANDSHAKE, Symptom.NEEDS_RESET, Symptom.DIED)


def _messages(
    texts: Sequence[str],
    layouts: list[Layout],
    from_host: bool,
    buffer: int | None,
    opened: bool,
    unanswered: int | None = None,
) -> Iterator[Message | Note]:
    """The first few, and the one at the index `unanswered`, which is marked."""
    indices = [index for index in range(len(texts)) if index < _MESSAGES or index == unanswered]
    for previous, index in pairwise([-1, *indices, len(texts)]):
        if left_out := index - previous - 1:
            yield Note(f"{count(left_out, 'more frame')} left out")
        if index == len(texts):
            break
        message = Message(from_host, clipped(texts[index]))
        if index < len(layouts):
            layout = layouts[index]
            fill = Meter(layout.payload_size, buffer) if buffer and layout.payload_size is not None else None
            faulty = bool(layout.faults)
            message = replace(message, dump=dump(layout), fill=fill, faulty=faulty, opened=opened or faulty)
        if index == unanswered:
            message = replace(message, faulty=True, reasons=[Note("No reply came to this.")])
        yield message


def _unanswered(step: Step, symptom: Symptom, damaged: bool) -> int | None:
    """Which of the frames that were sent to mark for a silence."""
    if symptom is Symptom.LOST_REQUEST:  # a rig waits for the reply to its last frame, which is always owed
        return len(step.said) - 1
    # If the device stopped, damage is the likelier cause, and is marked already.
    return len(step.replies) if symptom in _STOPS and not damaged else None


def _rows(
    step: Step, protocol: WireProtocol, buffer: int | None, failure: Failure | None = None
) -> list[Message | Note]:
    """`failure` is given for the step at which it showed."""
    sent, guard = probe(step.sent, step.intact, protocol, buffer), protocol.framing.guard
    sent = [layout for layout in sent if layout.wire != guard]  # a step has no words for that
    received = frames(step.received, protocol, Direction.TO_HOST)
    damaged, opened = any(layout.faults for layout in sent), failure is not None
    if failure and (culprit := culprit_of(failure.happened)):
        for layout in received:
            if layout.blame(culprit):
                break
    elif failure and failure.symptom is Symptom.WRONG_REPLY and sent and not damaged:
        subject = protocol.subject(sent[0].payload, failure.clause)
        if subject:
            sent[0].blame(subject)
    unanswered = _unanswered(step, failure.symptom, damaged) if failure else None
    return [
        *_messages(step.said, sent, True, buffer, opened and not damaged, unanswered),
        *_messages(step.replies, received, False, None, opened),
    ]


def _timeline(failure: Failure, protocol: WireProtocol, buffer: int | None) -> Timeline:
    steps = failure.steps[-_STEPS_KEPT:]
    rows = [_rows(step, protocol, buffer) for step in steps[:-1]]
    rows += [_rows(step, protocol, buffer, failure) for step in steps[-1:]]
    damaged = (n for n, step in enumerate(rows) if any(type(row) is Message and row.faulty for row in step))
    fold = max(0, len(rows) - _STEPS_IN_VIEW)
    fold = min(fold, max(damaged, default=fold))  # the last damage stays in view: it is the likeliest cause
    earlier = [row for step in rows[:fold] for row in step]
    if left_out := len(failure.steps) - len(steps):
        earlier.insert(0, Note(f"{count(left_out, 'exchange')} left out"))
    shown = [row for step in rows[fold:] for row in step]
    is_marked = any(type(row) is Message and row.faulty and not row.from_host for row in shown)
    if (
        failure.symptom is Symptom.WRONG_REPLY
        and shown
        and not is_marked
        and type(last := shown[-1]) is Message
        and not last.from_host
    ):
        shown[-1] = replace(last, faulty=True, reasons=[Note("This is not what was expected.")])
    if failure.symptom is Symptom.LOST_REQUEST:
        shown.append(Note("A ping that was sent afterwards got its reply."))
    return Timeline([*shown, Note(failure.symptom, Tone.BAD)], earlier)


def _call(place: Location, around: int) -> Call:
    function = place.function or f"{place.address:#010x}"
    if not place.file:
        return Call(function, "", "", [])
    name = PureWindowsPath(place.file).name  # which knows both separators
    where = f"{name}:{place.line}" + (", inlined" if place.inlined else "")
    return Call(function, place.file, where, excerpt(place.file, [place.line or 0], around))


def case(
    failure: Failure,
    protocol: WireProtocol,
    anchor: str,
    badge: Label,
    title: str,
    summary: str,
    repeat: str,
    buffer: int | None,
) -> Case:
    stop = failure.evidence.stop
    evidence = replace(failure.evidence, stop=None).lines() + (stop.output.splitlines() if stop else [])
    if (extra := len(evidence) - _EVIDENCE_LINES) > 0:
        half = _EVIDENCE_LINES // 2
        evidence[half:-half] = [f"… {count(extra, 'line')} left out"]
    chain = stop.chain if stop else ()
    return Case(
        anchor,
        badge,
        title,
        Prose(summary),
        clipped(failure.expected),
        clipped(f"{failure.symptom}: {failure.happened}"),
        _timeline(failure, protocol, buffer),
        stop.summary if stop else "",
        [_call(place, 0 if depth else _SOURCE_AROUND) for depth, place in enumerate(chain)],
        stop.registers if stop else {},
        [clipped(line) for line in evidence],
        repeat,
    )


def assumptions(assumed: Sequence[str]) -> Section:
    """An emulator's. They bear on every result of a run, so its page tells them once."""
    table = Table(["Assumed"], [[clipped(each)] for each in assumed])
    return Section("Assumptions", [table] if assumed else [], "Where the emulator has no model.")
