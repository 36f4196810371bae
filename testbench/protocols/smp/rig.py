"""What the rig must know to hold a device to SMP's contract."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import cbor2

from testbench.checks.expectation import Expectation, Forbidden, Unsafe, anything
from testbench.checks.failure import ContractViolation, Symptom
from testbench.checks.limits import Capacity
from testbench.checks.transcript import Exchange
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.protocols.base import reading
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.protocol import MALFORMED
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.smp import console, messages
from testbench.protocols.smp.allowed import SAFE_DEPTH, AllowList, RawAllowList, packets_in
from testbench.protocols.smp.channel import RawSmpChannel, SmpChannel
from testbench.protocols.smp.messages import HEADER_SIZE, V1, V2, Header
from testbench.protocols.smp.names import REQUESTS, Op
from testbench.protocols.smp.protocol import DIFFERENCES, Smp, answers
from testbench.wire.damage import Damage
from testbench.wire.frames import Direction, Dropped, Frame, FrameEvent
from testbench.wire.protocol import BUFFER, DAMAGE, SERVED

INPUT_TIMEOUT = 4.0  # seconds; Zephyr's optional timeouts are 3 by default
ONE_LINE = console.LINE_DATA - console.OVERHEAD  # the message that any device has room for
_LOSES_PLACE = "on a raw UART, nothing says when the device hears again after this"

# The lines that every device must take: no CR, none too long, and at most plain text between them.
_ENDS_PLAINLY = re.compile(
    rb"(?:\A|\n)\x06\x09[\w+/]{4}[\w+/=]{0,120}\n(?:\x04\x14[\w+/=]{4,124}\n|[ -~]{1,100}\r?\n)*\Z"
)


@dataclass
class Buffers(Capacity):
    """The advertised size is not the usable one, since the packet's length and CRC share the buffer."""

    @property
    def promised(self) -> int:
        stated = self.advertised - self.overhead if self.advertised else ONE_LINE
        return min(max(stated, self.served), console.LARGEST_MESSAGE)

    def __str__(self) -> str:
        if self.advertised is None and self.served:
            return f"{'' if self.exact else 'at least '}{self.served:,} bytes; no size is advertised"
        if self.advertised and self.overhead and self.exact == self.advertised - self.overhead:
            shared = f"the packet's length and CRC take {self.overhead} of the advertised {self.advertised:,}"
            return f"{self.exact:,} bytes, as {shared}"
        return super().__str__()


class SmpRig(MessageRig):
    """Attributes:
    witness: A harmless request that the device carries out, so that its reply shows that it ran.
    """

    protocol: Smp
    channel: SmpChannel
    allow_list = AllowList

    def __init__(
        self, protocol: Smp, link: Link, timeout: float, unsafe: bool, named: Collection[str] = ()
    ) -> None:
        self.allowed = self.allow_list(named)
        if named and not link.traits.disposable:
            raise UsageError(
                f"destructive groups go only to a simulated or emulated device, not {link.traits.name}"
            )
        super().__init__(protocol, link, timeout, unsafe)
        self.capacity = Buffers(overhead=protocol.overhead)
        self.witness: str | None = None
        self._may_lose_place = self._excused = self._discovered = False

    def discover(self) -> None:
        if self._discovered:
            return
        self.capacity.advertised = self.channel.buffers and self.channel.buffers[0]
        with self.excusing():
            self.witness = next(filter(self._is_carried_out, ["echo", "parameters", "image-list"]), None)
            # An unknown group can lock up a Zephyr that is too old to have parameters.
            listed = self.reply_to(self.message("group-list")) if self.channel.buffers else None
        groups = listed.fields.get("groups") if listed else None
        if isinstance(groups, list) and all(type(group) is int for group in groups):
            self.allowed.groups = groups
        self._discovered = True

    def _is_carried_out(self, name: str) -> bool:
        reply = self.reply_to(self.message(name, {"d": "x"} if name == "echo" else {}))
        return reply is not None and reply.role is Role.REPLY

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """Within it, even a valid request may go unanswered."""
        self._excused = True
        try:
            yield
        finally:
            self._excused = False

    @contextmanager
    def unpaced(self) -> Iterator[None]:
        self.channel.paced = False
        try:
            yield
        finally:
            self.channel.paced = type(self.channel).paced

    @contextmanager
    def pausing(self, at: int, seconds: float) -> Iterator[None]:
        """Within it, the next write stops for so long after `at` bytes."""
        self.channel.next_pause = at, seconds
        try:
            yield
        finally:
            self.channel.next_pause = None

    def surviving(self, probe: Callable[[], str]) -> str:
        """For a probe after which a raw UART may have lost its place. Only a crash is then a failure."""
        if not self.unsafe:
            raise Unsafe("the device could take any later bytes for a request; --unsafe sends it")
        self._may_lose_place = True
        try:
            return probe()
        except ContractViolation as violation:
            failure = violation.failure
            if failure.symptom is Symptom.DIED or (failure.evidence.stop and failure.evidence.stop.halted):
                raise
        finally:
            self._may_lose_place = False
        self.recover()
        return f"the next request: {failure.happened}"

    # Requests.

    def header(self, name: str | None = None, version: int = V1) -> Header:
        """With the next sequence number; by default the witness's."""
        return Header.of(name or self.witness or "parameters", self.samples.ping().id or 0, version)

    def message(self, name: str, fields: Any = None, version: int = V1) -> bytes:
        return self.header(name, version).pack(cbor2.dumps(fields or {}))

    def sized(self, size: int = 20) -> bytes:
        """The witness, as a message of this size."""
        return messages.padded(self.header(), size)

    def reply_to(self, body: bytes, *damages: Damage) -> Message | None:
        payload = self.send(body, *damages)
        return None if payload is None else self.protocol.read(payload, Direction.TO_HOST)

    def ping(self, unlike: Sequence[bytes] | None = None) -> bytes:
        taken = {Header.read(each).sequence for each in (unlike or ())[-255:] if len(each) >= HEADER_SIZE}
        while (ping := self.samples.ping()).id in taken:
            pass
        return self.protocol.encode(ping)

    def open_channel(self) -> SmpChannel:
        channel = self.protocol.channel(self.link)
        channel.safety = self.allowed
        return channel

    def _note_answer(self, name: str, reply: bytes | None) -> None:
        """Every command is optional in SMP, so a refusal says nothing of what a pass covers."""

    def allowed_frame(self, body: bytes) -> bytes:
        self.allowed.of_payload(body).require(self.unsafe)
        return self.frame(body)

    # What may come of them.

    def expect(self, payload: bytes) -> Expectation:
        if len(payload) < HEADER_SIZE:
            return reading.error_or_silence(self.protocol, "a short header", DAMAGE)
        header, body = Header.read(payload), payload[HEADER_SIZE:]
        if header.length != len(body):
            return anything("a wrong header length", DIFFERENCES)
        if header.op not in (Op.READ, Op.WRITE) or header.version > V2 or header.reserved or header.flags:
            return anything("an unusual header", DIFFERENCES)
        request = self.protocol.read(payload, Direction.TO_DEVICE)
        topic = header.name if header.name in REQUESTS else "an unknown command"
        expected = Expectation(
            topic,
            SERVED,
            f"the reply to #{header.sequence} {header.name}",
            lambda reply: answers(header, reply),
            lambda reply: self._wrong(header, request, reply),
        )
        if messages.nests_deeper(body, SAFE_DEPTH):
            return replace(_optional(expected), topic="nested CBOR", clause=MALFORMED)
        if not (request and body):
            return replace(_optional(expected), topic=f"malformed {topic}", clause=MALFORMED)
        return expected

    def _wrong(self, header: Header, request: Message | None, payload: bytes) -> str | None:
        protocol = self.protocol
        reply, said = protocol.read(payload, Direction.TO_HOST), protocol.describe
        if wrong := protocol.wrong_header(header, Header.read(payload)):
            return f"{said(payload, Direction.TO_HOST)}, but {wrong}"
        if reply is None:
            # A device need not check UTF-8, so it may give bad text back as it came.
            is_ours = (request is None or "payload" in request.fields) and messages.has_bad_text(
                payload[HEADER_SIZE:]
            )
            return None if is_ours else said(payload, Direction.TO_HOST)
        # Decoders differ on other keys, such as a second `d`.
        is_plain = request and request.fields.keys() == {"d"} and header.length <= _plain_size(request) + 2
        return protocol.mismatch(request, reply) if request and is_plain else None

    def _expect_frame(self, event: Frame) -> Expectation:
        expected, size, promised = self.expect(event.payload), len(event.payload), self.capacity.promised
        if size > promised:
            lenient = reading.or_silence(self.protocol, expected)
            return replace(lenient, topic="too-large", clause=BUFFER)
        is_full = size == promised and expected.clause == SERVED
        return replace(expected, topic="a full buffer", clause=BUFFER) if is_full else expected

    def _expect_dropped(self, event: Dropped) -> Expectation:
        is_short = event.length is not None and event.length < HEADER_SIZE
        return reading.error_or_silence(self.protocol, "a short packet" if is_short else event.reason, DAMAGE)

    def _review(
        self, exchange: Exchange, events: Sequence[FrameEvent], expected: list[Expectation]
    ) -> list[Expectation]:
        wire, frames = exchange.probe, [event.payload for event in events if isinstance(event, Frame)]
        self.allowed.of_wire(wire, events).require(self.unsafe)
        if any(_is_intact(packet, frames) for is_start, packet in packets_in(wire) if is_start):
            return [anything("unusual lines", DIFFERENCES)]
        is_plain = bool(events and isinstance(events[-1], Frame) and _ENDS_PLAINLY.search(wire))
        return self._required(wire, expected, is_plain and len(frames) == 1)

    def _required(self, wire: bytes, expected: list[Expectation], is_one_message: bool) -> list[Expectation]:
        """Only a message that comes alone, and plainly, must be answered."""
        if not expected:
            return [
                reading.error_or_silence(self.protocol, "cut" if console.START in wire else "noise", DAMAGE)
            ]
        if is_one_message and not self._excused:
            return expected
        return [*map(_optional, expected)]

    def _first_wait(self, events: Sequence[FrameEvent], expected: Sequence[Expectation]) -> float:
        if not self._keeps_place(events):
            return INPUT_TIMEOUT
        return self.channel.quiet  # sequence numbers tell a late reply from the ping's

    def _keeps_place(self, events: Sequence[FrameEvent]) -> bool:
        return self.protocol.framing.keeps_place(events, self.capacity.promised)

    def _reply_size(self, exchange: Exchange) -> int:
        return 2 * max(len(exchange.probe), min(self.capacity.promised, 2048))


class RawSmpRig(SmpRig):
    """On a raw UART, where a device that has lost its place takes any later bytes for a header."""

    channel: RawSmpChannel
    allowed: RawAllowList
    allow_list = RawAllowList

    def allowed_frame(self, body: bytes) -> bytes:
        wire = super().allowed_frame(body)
        receiver = self.protocol.framing.decoder(len(wire))
        if not self._keeps_place(receiver.feed(wire) + receiver.idle()):
            raise Forbidden(_LOSES_PLACE)
        return wire

    def _expect_dropped(self, event: Dropped) -> Expectation:
        return anything("a cut message", DIFFERENCES)

    def _review(
        self, exchange: Exchange, events: Sequence[FrameEvent], expected: list[Expectation]
    ) -> list[Expectation]:
        wire, frames = exchange.probe, [event.payload for event in events if isinstance(event, Frame)]
        is_whole = self._keeps_place(events)
        # A board can lose bytes of a burst, and then finds headers in the middle of whole messages.
        may_overrun = self._may_lose_place and not self.link.traits.disposable
        self.allowed.of_stream(wire, is_whole and not may_overrun).require(self.unsafe)
        if not is_whole and not self._may_lose_place:
            raise Forbidden(_LOSES_PLACE)
        self.channel.await_replies_to(map(Header.read, frames))
        if not is_whole:
            return [anything(expected[0].topic if expected else "noise", DIFFERENCES)]
        return self._required(wire, expected, len(frames) == 1)


def _plain_size(request: Message) -> int:
    return len(cbor2.dumps(dict(request.fields)))


def _optional(expected: Expectation) -> Expectation:
    return (
        expected if expected.optional else replace(expected, text=f"{expected.text}, or none", optional=True)
    )


def _is_intact(packet: bytes, found: Sequence[bytes]) -> bool:
    """Whether only a lenient receiver finds this packet, and may rightly serve it, since its CRC is right."""
    length = int.from_bytes(packet[:2])
    message = packet[2:length]
    return (
        len(message) >= HEADER_SIZE and message not in found and packet.startswith(console.packet_of(message))
    )
