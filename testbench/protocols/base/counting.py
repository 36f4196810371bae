"""The channel and the rig for a device that takes only the next sequence number.

Checks and fuzz cases make their requests long before they are sent, with any id. So the id is written into
each payload as it goes out. The channel knows the one that is due: it counts the sound frames that it sends,
and the device's replies correct that count.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from testbench.checks.expectation import Expectation, anything
from testbench.checks.transcript import Exchange
from testbench.links.base import Link
from testbench.links.deadline import Deadline
from testbench.protocols.base.channel import MessageChannel
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import MALFORMED, MessageProtocol
from testbench.protocols.base.rig import MessageRig
from testbench.wire.damage import Damage
from testbench.wire.frames import Dropped, Frame, FrameEvent


class CountingChannel(MessageChannel):
    """Attributes:
    due: The id that the device awaits.
    """

    def __init__(self, link: Link, protocol: MessageProtocol) -> None:
        super().__init__(link, protocol)
        assert protocol.counting
        self._counting = protocol.counting
        self.due = self._counting.start
        self._guesses: list[int] = []  # for the next pings of `start`, until the device shows what is due

    def numbered(self, payload: bytes, ahead: int = 0) -> bytes:
        model = self.protocol.encode(self.protocol.ping(self.due + ahead))
        return self._counting.place.copy(model, payload)

    def is_next(self, event: FrameEvent, ahead: int = 0) -> bool:
        """Whether the device counts this frame, once it has counted `ahead` others."""
        if not isinstance(event, Frame) or self._counting.place.read(event.payload) is None:
            return False
        fits = len(event.payload) <= self.protocol.max_payload
        return fits and self.numbered(event.payload, ahead) == event.payload

    def send(self, data: bytes, deadline: Deadline, split: int = 0) -> None:
        for event in self._read_as_device(data):
            if self.is_next(event):
                self.due = (self.due + 1) % self.protocol.ids
        super().send(data, deadline, split)

    def _hear(self, payload: bytes) -> None:
        if (due := self.protocol.next_id(payload)) is not None:
            self.due, self._guesses = due, []
        super()._hear(payload)

    def start(self, timeout: float) -> None:
        """The device may have been reset, or may have missed the latest request."""
        self._guesses = [self.due, self._counting.start, self.due - 1]
        super().start(timeout)

    def _next_ping(self) -> Message:
        if self._guesses:
            self._guesses.append(self._guesses.pop(0))
            self.due = self._guesses[-1] % self.protocol.ids
        return self.protocol.ping(self.due)


class CountingRig(MessageRig):
    channel: CountingChannel

    def _start_session(self, timeout: float) -> None:
        if self.link.traits.disposable:  # it has just been reset
            assert self.protocol.counting
            self.channel.due = self.protocol.counting.start
        super()._start_session(timeout)

    def bookmark(self) -> Any:
        return self.channel.due

    def rewind(self, bookmark: Any) -> None:
        super().rewind(bookmark)
        self.channel.due = bookmark

    def wrap(self, body: bytes) -> bytes:
        return self.channel.numbered(body)

    def in_place_of(self, frame: bytes, body: bytes) -> bytes:
        assert self.protocol.counting
        sent = next((event.payload for event in self._read(frame) if isinstance(event, Frame)), b"")
        self.allowed_frame(body)
        return self.protocol.framing.encode(self.protocol.counting.place.copy(sent, body))

    def ask(self, request: Message, *damages: Damage, split: int = 0) -> Message | None:
        fields = {**request.fields, self.protocol.sequence: self.channel.due}
        return super().ask(replace(request, fields=fields, id=self.channel.due), *damages, split=split)

    def send_wire(self, wire: bytes, split: int = 0) -> Any:
        return super().send_wire(self._renumbered(wire, [])[0], split)

    def _renumbered(self, wire: bytes, expected: list[Expectation]) -> tuple[bytes, list[Expectation]]:
        framing, new, ahead = self.protocol.framing, b"", 0
        events = self._read(wire)
        for event in events:
            piece = wire[event.offset : event.offset + event.size]
            if isinstance(event, Frame) and (old := framing.encode(event.payload)) in piece:
                piece = piece.replace(old, framing.encode(self.channel.numbered(event.payload, ahead)))
                ahead += 1
            new += piece
        if not ahead:
            return wire, expected
        # Where silence is due, as for a frame that is too large, no id has a part in what is expected.
        renewed = self._expectations(self._read(new))
        pairs = zip(expected, renewed, strict=False)
        return new, [fresh if not old.optional else old for old, fresh in pairs] or expected

    def _read(self, wire: bytes) -> list[FrameEvent]:
        receiver = self.protocol.framing.decoder(len(wire))
        return receiver.feed(wire) + receiver.idle() + receiver.flush()

    def _review(
        self, exchange: Exchange, events: Sequence[FrameEvent], expected: list[Expectation]
    ) -> list[Expectation]:
        """Damage can leave a sound frame with another id, and devices differ on what they say to that."""
        frames, ahead = [event for event in events if isinstance(event, Frame | Dropped)], 0
        for at, frame in enumerate(frames):
            if self.channel.is_next(frame, ahead):
                ahead += 1
            elif isinstance(frame, Frame) and len(frame.payload) <= self.protocol.max_payload:
                expected[at] = anything("a request out of turn", MALFORMED)
        return super()._review(exchange, events, expected)
