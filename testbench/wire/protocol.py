"""What a protocol's bytes mean, which is all that the lowest layers ask of it.

A layer that needs more, such as a rig or a grammar, says so in a subclass beside the classes that it names,
and asks for that view with `of`. `protocols/interface.py` joins the views.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from types import MappingProxyType
from typing import Self

from testbench.errors import UsageError
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction
from testbench.wire.framing import Decoder, Fault, Framing

# Every contract starts with these clauses, since the rig itself judges sizes and damage.
SERVED, BUFFER, DAMAGE = 1, 2, 3

HEAD_SIZE = 12  # bytes from a host that show whether a capture has frames


@dataclass(frozen=True)
class Clause:
    """One rule of a protocol's contract."""

    title: str
    advisory: bool = False  # breaking it is a warning, unless the run is strict
    unsafe: bool = False  # its checks could harm real hardware


class Turn(Enum):
    """A message's part in a conversation, as far as it shows by itself."""

    REQUEST = auto()  # from the host, which then waits
    ORDER = auto()  # from the host, with no reply due
    REPLY = auto()
    EVENT = auto()  # from the device, unasked


class WireProtocol(ABC):
    """Attributes:
    name: What messages and stored files call it.
    framing: How its payloads travel.
    reply_framing: How those from the device travel, if that differs.
    clauses: Its contract, by number.
    header_size: Bytes that a session puts before the body of each request and reply.
    session_start: Bytes by which a host is seen to start anew, if there are any.
    frame_start: Bytes that begin each frame, if there are any.
    unframed_fields: Where each field of a packet starts, on links that carry packets with no frames.
    """

    name: str
    framing: Framing
    reply_framing: Framing | None = None
    clauses: Mapping[int, Clause]
    header_size: int = 0
    session_start: bytes = b""
    frame_start: bytes = b""
    unframed_fields: Mapping[str, int] = MappingProxyType({"body": 0})

    @classmethod
    def of(cls, protocol: WireProtocol) -> Self:
        """Return `protocol` as this class sees it. Raises `UsageError` if it lacks this class's methods."""
        if not isinstance(protocol, cls):
            raise UsageError(f"the protocol {protocol.name} is not a {cls.__name__}")
        return protocol

    def validate(self) -> None:  # noqa: B027
        """Raises `UsageError` if a user's protocol lacks something."""

    def framing_for(self, direction: Direction) -> Framing:
        """Return how the payloads of that `direction` travel."""
        if direction == Direction.TO_HOST and self.reply_framing:
            return self.reply_framing
        return self.framing

    def decoder(self, direction: Direction, capacity: int) -> Decoder:
        """Return a receiver of `capacity` bytes for one `direction`.

        It is for a host or a listener, which cannot rely on the timing of what it gets.
        """
        return self.framing_for(direction).decoder(capacity)

    @abstractmethod
    def describe(self, payload: bytes, direction: Direction) -> str:
        """Return any `payload` of that `direction`, valid or not, as one line that is safe to show."""

    def turn(self, payload: bytes, direction: Direction) -> Turn | None:
        """Return what a `payload` is if it travels in that `direction`; None if it cannot.

        It finds the senders and the order in a capture that does not record them.
        """
        return None

    @property
    def request_names(self) -> Sequence[str]:
        """What its requests are called, for the faults that name one."""
        return ()

    def request_name(self, payload: bytes) -> str | None:
        """Return which of the `request_names` a host's `payload` has; None if it has none."""
        return None

    def is_answer(self, request: bytes, payload: bytes) -> bool:
        """Return whether the device's `payload` can be the reply, or the error, to the payload `request`."""
        return False

    def fields(self, payload: bytes, direction: Direction) -> dict[str, int]:
        """Return where each field of a `payload` of that `direction` starts, in order, for a hex dump."""
        return {"body": 0}

    def faults(self, payload: bytes, direction: Direction) -> list[Fault]:
        """Return the bytes of `payload`, sent in that `direction`, that a hex dump should mark as wrong."""
        return []

    def subject(self, payload: bytes, clause: int) -> Culprit | None:
        """Return what to mark in the `payload` of a request whose reply broke that `clause`, if anything."""
        return None

    @property
    def stated_buffer(self) -> int | None:
        """The largest payload that a device takes, if that is known without asking it."""
        return None

    @property
    def has_replies(self) -> bool:
        """Whether anything is ever answered. If not, one direction of a capture can be judged by itself."""
        return True

    def is_unframed(self, opening: bytes) -> bool:
        """Return whether a capture in which the host begins with `opening` has packets with no frames."""
        return False

    def stored(self) -> dict[str, str]:
        """Return what a capture or a finding keeps of the protocol, for `loader.stored_protocol`."""
        return {"name": self.name}

    def is_advisory(self, clause: int) -> bool:
        """Return whether breaking the `clause` of that number is only a warning."""
        return clause in self.clauses and self.clauses[clause].advisory
