"""What a capture proves. A listener assumes that it hears all the traffic in order, which a file may lack."""

from collections import Counter, deque

from testbench.text import count
from testbench.trace.chunks import Chunk, LineError
from testbench.trace.events import (
    Event,
    NoiseEvent,
    NoteEvent,
    Sink,
    Violation,
    ViolationKind,
    note_on,
    violation_by,
)
from testbench.wire.frames import Direction

# These show in one frame. Any other kind is found by holding one direction against the other.
_OF_ONE_FRAME = frozenset(
    ViolationKind(kind) for kind in ("bad-crc", "bad-escape", "cut", "too-large", "over-limit", "malformed")
)
_NEEDS_TIMES = (
    "the files have no times, and their frames do not pair up in turns. Capture both directions with times,"
    " as a logic analyser or `testbench serve --record` does"
)
_NEEDS_TURNS = (
    "both directions are in one stream, where frames that overlapped would look faulty."
    " If the two ends never send at once, name it with --from-both; else capture each direction by itself"
)


class Evidence:
    """Stands between a listener and its sink, and lets a violation pass only if the capture proves it.

    Attributes:
        is_one_way: The capture has one direction only.
        is_unordered: The order between the two directions is a guess.
        is_mixed: The bytes of the two directions may be interleaved.
        is_misfit: The description by which it is read seems to be wrong.
        is_finished: The traffic is known to be over, so a request that still waits has no reply.
        doubt: It is given to each note that is heard while it is set.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.is_one_way = self.is_unordered = self.is_mixed = self.is_misfit = self.is_finished = False
        self.doubt = ""
        self._is_out_of_step = False
        self._fed = dict.fromkeys(Direction, 0)
        self._errors: dict[Direction, deque[tuple[int, LineError]]] = {each: deque() for each in Direction}
        self._garbled: set[int] = set()  # offsets of requests that the device may never have got

    def expect(self, chunk: Chunk) -> None:
        """Take a chunk that the listener is about to hear."""
        start = self._fed[chunk.direction]
        self._fed[chunk.direction] += len(chunk.data)
        if chunk.errors:
            self._errors[chunk.direction] += ((start + error.at, error) for error in chunk.errors)

    def hear(self, event: Event) -> None:
        if type(event) is Violation and event.kind is ViolationKind.CRASH:
            pass  # the device says so itself
        elif type(event) is Violation and self.is_misfit:
            event = _as_note(event, "if the description is right")
        elif type(event) is Violation and self.is_mixed:
            event = _as_note(event, "if no frames overlapped", _NEEDS_TURNS)
        elif type(event) is Violation and event.kind not in _OF_ONE_FRAME:
            if not (proven := self._weigh(event)):
                return
            event = proven
        elif self.doubt and type(event) is NoteEvent:
            event.doubt = self.doubt
        self._sink(event)
        if event.size and self._errors[event.direction]:
            self._tell_errors(event)

    def _weigh(self, violation: Violation) -> Event | None:
        is_unanswered = violation.kind is ViolationKind.UNANSWERED
        if is_unanswered and violation.offset in self._garbled:
            return None
        if self.is_one_way:
            return _as_note(violation, "if nothing is missing") if violation.size else None
        # Up to the first misfit each request had its reply, so at the end the count alone shows one missing.
        if self.is_unordered and not (is_unanswered and self.is_finished and not self._is_out_of_step):
            self._is_out_of_step = True
            return _as_note(violation, "if this was the order", _NEEDS_TIMES)
        return violation

    def _tell_errors(self, event: Event) -> None:
        waiting, errors = self._errors[event.direction], []
        while waiting and waiting[0][0] < event.offset + event.size:
            errors.append(waiting.popleft()[1])
        if not errors:
            return
        kinds = Counter(error.kind for error in errors)
        listed = " and ".join(count(number, f"{kind} error") for kind, number in kinds.items())
        first = "first " if len(errors) > 1 else ""
        text = f"the analyser marks {listed} in these bytes, {first}{errors[0].where}"
        if isinstance(event, NoiseEvent | NoteEvent):  # a reset or a loose plug puts such bytes on any line
            self._sink(note_on(event, text))
            return
        self._sink(violation_by(event, ViolationKind.LINE_ERROR, text))
        if event.direction is Direction.TO_DEVICE:
            self._garbled.add(event.offset)


def _as_note(violation: Violation, condition: str, doubt: str = "") -> NoteEvent:
    spot = violation.direction, violation.time, violation.offset, violation.size, violation.payload_size
    return NoteEvent(*spot, f"{condition}, {violation}", is_on_event=not violation.size, doubt=doubt)
