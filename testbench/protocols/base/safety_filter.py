"""Keeps destructive and unlisted requests off the wire, whatever a check or a mutation has made of them.

The bytes are judged as they will be read, by a sound receiver and by the faulty ones that we look for. Those
ignore a checksum, run a frame that is cut, overlook bytes at its end, or start anew in the middle of a frame.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from testbench.checks.expectation import Destructive, Unsafe
from testbench.protocols.base.fields import outside
from testbench.protocols.base.remembered import remembered
from testbench.wire.frames import Direction, Dropped, Frame, FrameEvent

if TYPE_CHECKING:
    from testbench.protocols.base.protocol import MessageProtocol

Marker = tuple[int | None, ...]

_FITS_ANY_BUFFER = 16  # bytes of a payload: no receiver overflows sooner
_LONGEST_START = 64  # of a malformed payload that is searched for a whole request


class Hazard(IntEnum):
    NONE = 0
    UNLISTED = 1  # not in the description, or outside its ranges: nobody knows what it does
    DESTRUCTIVE = 2


class SafetyVerdict(NamedTuple):
    hazard: Hazard
    why: str = ""

    def require(self, unsafe: bool) -> None:
        """Raises `Forbidden` unless the bytes may be sent. `unsafe` is whether the device may be harmed."""
        if self.hazard is Hazard.DESTRUCTIVE:
            raise Destructive(self.why)
        if self.hazard is Hazard.UNLISTED and not unsafe:
            raise Unsafe(f"{self.why}; --unsafe sends it")


SAFE = SafetyVerdict(Hazard.NONE)
NOT_LISTED = "a receiver could read a request that the protocol does not list, or a value out of range"

_VERDICTS = {
    Hazard.NONE: SAFE,
    Hazard.UNLISTED: SafetyVerdict(Hazard.UNLISTED, NOT_LISTED),
    Hazard.DESTRUCTIVE: SafetyVerdict(
        Hazard.DESTRUCTIVE,
        "a receiver could read these bytes as a request that the protocol marks as destructive",
    ),
}
_WRITES = SafetyVerdict(Hazard.UNLISTED, "a receiver could read these bytes as a request that writes")
_ELSEWHERE = SafetyVerdict(Hazard.UNLISTED, "it is for another station, which could be any device")


class Filter(ABC):
    """Says which bytes may be sent. `meant` is the payload that they were made from, before any damage."""

    has_destructive = True  # if not, it forbids nothing where the device may be harmed

    @abstractmethod
    def of_payload(self, payload: bytes, meant: bytes = b"") -> SafetyVerdict:
        """For a receiver that runs `payload`."""

    @abstractmethod
    def of_wire(self, wire: bytes, events: Sequence[FrameEvent], meant: bytes = b"") -> SafetyVerdict:
        """For bytes in which a sound receiver with room for them all finds `events`."""


def common_marker(payloads: Sequence[bytes]) -> Marker:
    columns = zip(*payloads, strict=False)
    return trimmed([column[0] if len(set(column)) == 1 else None for column in columns])


def trimmed(marker: Sequence[int | None]) -> Marker:
    return tuple(marker[: max((at + 1 for at, byte in enumerate(marker) if byte is not None), default=0)])


@cache
def marker_pattern(marker: Marker, any_case: bool = False) -> re.Pattern[bytes]:
    pattern = b"".join(b"." if byte is None else re.escape(bytes([byte])) for byte in marker)
    return re.compile(pattern, re.S | re.I if any_case else re.S)


def _known_bytes(marker: Marker) -> int:
    return len(marker) - marker.count(None)


def _at_any_address(marker: Marker, size: int) -> Marker:
    """A broadcast reaches every station, and another address may be that of a device of the same kind."""
    anywhere = trimmed((None,) * size + marker[size:])
    return anywhere or marker


class SafetyFilter(Filter):
    """The filter that follows from a protocol's requests.

    Args:
        protocol: Whose destructive requests it knows.
        with_writes: If `protocol` is a read-only view, which calls its writes destructive: the filter of the
            whole protocol, which tells those from the ones that no flag sends.

    Attributes:
        avoided: Bytes that filler leaves out, so that it never spells a destructive request.
    """

    def __init__(self, protocol: "MessageProtocol", with_writes: "SafetyFilter | None" = None) -> None:
        self._protocol, self._with_writes = protocol, with_writes
        self._of_message = remembered(self._judge_message)
        # In a language of text that we know only in part, `M1` is not a cut `M105`, and `atz` is `ATZ`.
        self._is_open_text = protocol.partial and bool(protocol.framing.forbidden_bytes)
        self._markers = {name: protocol.marker(name) for name in protocol.requests}
        harmless = [name for name, command in protocol.requests.items() if not command.destructive]
        self._plain = [protocol.encode(protocol.request(name)) for name in harmless]
        ranked = sorted(self._markers.items(), key=lambda item: -_known_bytes(item[1]))
        self._starts = {name: marker_pattern(marker) for name, marker in ranked if marker}
        markers = [self._markers[name] for name, command in protocol.requests.items() if command.destructive]
        markers = [_at_any_address(marker, protocol.framing.address_size) for marker in markers]
        self._ping = protocol.framing.encode(protocol.encode(protocol.ping(0))) if harmless else b""
        self.has_destructive = bool(markers)
        self._destructive = [
            (marker_pattern(marker, self._is_open_text), _known_bytes(marker)) for marker in markers
        ]
        self.avoided = bytes(next((byte for byte in marker if byte is not None), 0) for marker in markers)

    def of_payload(self, payload: bytes, meant: bytes = b"") -> SafetyVerdict:
        return self._verdict(lambda each: each._of_payload(payload, meant), [payload])

    def of_wire(self, wire: bytes, events: Sequence[FrameEvent], meant: bytes = b"") -> SafetyVerdict:
        sound = [event.payload for event in events if isinstance(event, Frame)]
        return self._verdict(lambda each: each._of_wire(wire, events, meant), sound)

    def _verdict(self, judge: Callable[["SafetyFilter"], Hazard], payloads: list[bytes]) -> SafetyVerdict:
        hazard = judge(self)
        if hazard is Hazard.DESTRUCTIVE and self._with_writes and judge(self._with_writes) is not hazard:
            return _WRITES
        if hazard is Hazard.UNLISTED and any(map(self._protocol.is_for_another, payloads)):
            return _ELSEWHERE
        return _VERDICTS[hazard]

    def _of_payload(self, payload: bytes, meant: bytes) -> Hazard:
        exact = self._of_message(payload)
        if exact is not None:
            return exact
        if any(pattern.match(payload) for pattern, _ in self._destructive):
            return Hazard.DESTRUCTIVE
        if self._is_open_text and payload:
            return Hazard.UNLISTED
        # A request that ends early lacks only what a faulty receiver would fill in from an earlier one.
        is_start = any(each.startswith(payload) for each in self._plain)
        if is_start or (meant.startswith(payload) and self._of_message(meant) is Hazard.NONE):
            return Hazard.NONE
        starts = [meant] if payload.startswith(meant) else []
        starts += [payload[:size] for size in range(1, min(len(payload), _LONGEST_START))]
        found = [hazard for start in starts if (hazard := self._of_message(start)) is not None]
        return max(found, default=Hazard.UNLISTED)

    def _judge_message(self, payload: bytes) -> Hazard | None:
        """None if the payload is no listed request."""
        message = self._protocol.read(payload, Direction.TO_DEVICE)
        if message is None or (command := self._protocol.requests.get(message.name)) is None:
            return None
        # A valid request may start as a destructive one does, if it is told apart by at least as many bytes.
        is_valid = outside(command.send, message.fields) is None
        known = _known_bytes(self._markers[message.name]) if is_valid else -1
        if command.destructive or any(p.match(payload) and size > known for p, size in self._destructive):
            return Hazard.DESTRUCTIVE
        # A broadcast is as harmless as the request in it. Another station may give it any meaning.
        return Hazard.NONE if is_valid and not self._protocol.is_for_another(payload) else Hazard.UNLISTED

    def resembled(self, payload: bytes) -> str:
        """The request that a payload starts like, if any."""
        return next((name for name, pattern in self._starts.items() if pattern.match(payload)), "")

    def hides_destructive(self, data: bytes, start: int = 0) -> bool:
        """Whether a receiver that starts anew at `start` or later could find a destructive request."""
        return any(pattern.search(data, start) for pattern, _ in self._destructive)

    def is_hidden_in_wire(self, wire: bytes, start: int = 0) -> bool:
        """Like `hides_destructive`, for the bytes of frames. The framing's own are in every request."""
        framing = self._protocol.framing
        if not self._destructive:
            return False
        late = framing.contents(wire, max(start, _FITS_ANY_BUFFER))  # where a full buffer may start anew
        return any(map(self.hides_destructive, [*framing.contents(wire, start), *map(framing.implied, late)]))

    def _is_completed_by_next(self, wire: bytes) -> bool:
        """With no delimiter, a receiver that is slow to give a frame up takes the next for its rest."""
        framing = self._protocol.framing
        if framing.guard or not self._destructive:
            return False
        receiver = framing.decoder(len(wire) + len(self._ping))
        events = receiver.feed(wire + self._ping) + receiver.flush()
        payloads = [event.payload for event in events if isinstance(event, Dropped)]
        return any(pattern.match(payload) for payload in payloads for pattern, _ in self._destructive)

    def _of_wire(self, wire: bytes, events: Sequence[FrameEvent], meant: bytes) -> Hazard:
        payloads = [event.payload for event in events if isinstance(event, Frame | Dropped)]
        hazard = max((self._of_payload(payload, meant) for payload in payloads), default=Hazard.NONE)
        is_whole = all(isinstance(event, Frame) for event in events) and (not meant or payloads == [meant])
        # A receiver loses its place at damage, or when its buffer is full, which may be sooner than stated.
        start = _FITS_ANY_BUFFER if is_whole else 0
        hiding = [payload for payload in payloads if len(payload) > start]
        is_destructive = (
            any(self.hides_destructive(payload, start) for payload in hiding)
            or ((hiding or not is_whole) and self.is_hidden_in_wire(wire, start))
            or (not is_whole and self._is_completed_by_next(wire))
        )
        return Hazard.DESTRUCTIVE if is_destructive else hazard
