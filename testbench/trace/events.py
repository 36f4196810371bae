"""What a listener hears. The events of one direction cover each of its bytes exactly once.

A protocol may add events of its own. None is frozen, which would make each four times as slow to create.
Sinks share them, and only read.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from testbench.text import describe_noise, printable
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction


class ViolationKind(StrEnum):
    """The ways in which traffic can break its protocol. Each value is the name that logs show."""

    BAD_CRC = "bad-crc"
    BAD_ESCAPE = "bad-escape"
    CUT = "cut"
    LINE_ERROR = "line-error"  # a framing or parity error that a logic analyser saw in a frame
    TOO_LARGE = "too-large"  # for the listener's own buffer
    OVER_LIMIT = "over-limit"  # that the device advertised, or that its description states
    WRONG_SESSION = "wrong-session"
    MALFORMED = "malformed"
    UNEXPECTED_REPLY = "unexpected-reply"
    WRONG_REPLY = "wrong-reply"
    UNANSWERED = "unanswered"
    OUT_OF_BOUNDS = "out-of-bounds"
    USE_AFTER_FREE = "use-after-free"
    BAD_FREE = "bad-free"
    LEAK = "leak"
    CRASH = "crash"  # that the device reports on its console


@dataclass(slots=True)
class Event:
    direction: Direction
    # Seconds since listening began, virtual in the emulator; None if the capture has no times.
    time: float | None
    offset: int  # in the stream of its direction
    size: int  # on the wire, with framing and escapes
    payload_size: int | None  # what a frame's length field says; None for anything else

    title: ClassVar[str]  # its kind, in JSON
    mark: ClassVar[str] = ""  # in a log, in place of its direction's arrow
    has_fields: ClassVar[bool] = True  # its bytes are laid out as the protocol's messages are

    def summary(self) -> str:
        """What happened, with no time or direction. It is safe to show in a terminal."""
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        """What its JSON has beside the keys of every event."""
        return {}

    @property
    def is_shown(self) -> bool:
        """False for bytes that mean nothing to a reader. Only JSON lists those."""
        return True

    @property
    def is_answer(self) -> bool:
        """Whether it is the device's reply to a request that was heard. Without one, nothing is judged."""
        return False

    @property
    def notable(self) -> str:
        """What a page counts it among, if a reader would not want to miss it though it is no violation."""
        return ""


@dataclass(slots=True)
class RequestEvent(Event):
    packet: Any  # the protocol's own; a `Message` for any `MessageProtocol`
    names: Mapping[int, str]  # of the packet's handles, as they were then

    title = "request"

    def summary(self) -> str:
        return str(self.packet)


@dataclass(slots=True)
class ReplyEvent(Event):
    packet: Any
    names: Mapping[int, str]
    request: Event | None  # None if it answers nothing that could be read

    title = "reply"

    def summary(self) -> str:
        return str(self.packet)

    @property
    def is_answer(self) -> bool:
        return self.request is not None

    @property
    def advertised_buffer(self) -> int | None:
        """The size of the device's receive buffer, if this is the reply that tells it."""
        return None


@dataclass(slots=True)
class NotificationEvent(Event):
    """A message that the device may send at any time, such as telemetry."""

    packet: Any

    title = "event"

    def summary(self) -> str:
        return str(self.packet)


@dataclass(slots=True)
class LogEvent(Event):
    text: str

    title = "log"

    def summary(self) -> str:
        return f'Log "{printable(self.text)}"'

    def details(self) -> dict[str, Any]:
        return {"text": self.text}

    @property
    def notable(self) -> str:
        return "log lines"


@dataclass(slots=True)
class NoiseEvent(Event):
    """Bytes outside any frame, such as console text. They are no violation.

    Text between the lines of a frame has size 0, since the frame's event covers it.
    """

    sample: bytes
    is_flush: bool = False  # only what a sender puts before a frame, to end whatever came before

    title = "noise"

    def summary(self) -> str:
        return describe_noise(self.size or len(self.sample), self.sample)

    def details(self) -> dict[str, Any]:
        return {"hex": self.sample.hex()}

    @property
    def is_shown(self) -> bool:
        return not self.is_flush

    @property
    def notable(self) -> str:
        return "text outside frames"


@dataclass(slots=True)
class ResetEvent(Event):
    """The host reset the device, or began a new TCP connection."""

    title = "reset"
    mark = "="

    def summary(self) -> str:
        return "reset"

    @property
    def notable(self) -> str:
        return "resets"


@dataclass(slots=True)
class NoteEvent(Event):
    """What a part of a capture cannot show, or how it was read. It is no violation."""

    text: str
    is_on_event: bool = False  # it is about the event at its offset, and not about the capture
    doubt: str = ""  # why the capture cannot pass, and what to do about it

    title = "note"
    mark = "#"

    def summary(self) -> str:
        return self.text


@dataclass(slots=True)
class Violation(Event):
    """Its size is 0 if the packet at fault has an event of its own, which is then at the same offset."""

    kind: ViolationKind
    text: str
    culprit: Culprit | None = None

    title = "violation"
    mark = "!"

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"

    def summary(self) -> str:
        return str(self)

    def details(self) -> dict[str, Any]:
        return {"text": self.text, "kind": self.kind}


def note_on(event: Event, text: str) -> NoteEvent:
    spot = event.direction, event.time, event.offset, 0, None
    return NoteEvent(*spot, f"{event.summary()}: {text}", is_on_event=True)


def violation_by(event: Event, kind: ViolationKind, why: str, culprit: Culprit | None = None) -> Violation:
    spot = event.direction, event.time, event.offset, 0, None
    return Violation(*spot, kind, f"{event.summary()}: {why}", culprit)


Sink = Callable[[Event], object]
Spot = tuple[Direction, float | None, int, int, int | None]  # the fields that every event has
