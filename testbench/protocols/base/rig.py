"""What the rig must know to hold a device to a `MessageProtocol`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from testbench.checks.expectation import Expectation, Forbidden, Unsafe, anything
from testbench.checks.failure import ContractViolation, Symptom
from testbench.checks.observed import Resync
from testbench.checks.rig import Rig
from testbench.checks.transcript import Exchange
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.links.deadline import Deadline
from testbench.protocols.base import reading
from testbench.protocols.base.channel import MessageChannel
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.protocol import ADDRESSED, MALFORMED, MessageProtocol
from testbench.protocols.base.remembered import remembered
from testbench.protocols.base.safety_filter import NOT_LISTED
from testbench.protocols.base.samples import Samples
from testbench.wire.damage import Damage
from testbench.wire.frames import Direction, Drop, Dropped, Frame, FrameEvent
from testbench.wire.protocol import BUFFER, DAMAGE, SERVED


def _frames(events: Sequence[FrameEvent]) -> list[Frame | Dropped]:
    return [event for event in events if isinstance(event, Frame | Dropped)]


class MessageRig(Rig):
    """To its expectations a reply is a payload, since what that means can depend on the request."""

    protocol: MessageProtocol
    channel: MessageChannel
    session_start = Expectation("ping", SERVED, "the reply to a ping", lambda reply: False)
    hazard = NOT_LISTED

    def __init__(self, protocol: MessageProtocol, link: Link, timeout: float, unsafe: bool) -> None:
        super().__init__(protocol, link, timeout, unsafe)
        self._ping_name = protocol.ping(0).name if protocol.has_ping else ""
        self._refused_lately: dict[str, None] = {}  # since the last `never_accepted`
        self._varied: set[str] = set()  # the requests that have been tried with other values
        self._expectation_of = remembered(partial(reading.of_payload, protocol))
        self._sound_frame = remembered(protocol.framing.encode)

    def open_channel(self) -> MessageChannel:
        return self.protocol.channel(self.link)

    @property
    def samples(self) -> Samples:
        return self.channel.samples

    def _start_session(self, timeout: float) -> None:
        if self.link.traits.disposable:
            self.samples.restart()
        super()._start_session(timeout)

    def discover(self) -> None:
        self.capacity.advertised, self.pipeline = self.protocol.max_payload, self.protocol.pipeline

    def rewind(self, bookmark: Any) -> None:
        super().rewind(bookmark)
        self.samples.restart()

    def expect(self, payload: bytes) -> Expectation:
        return self._expectation_of(payload)

    def ping(self, unlike: Sequence[bytes] | None = None) -> bytes:
        return self.protocol.encode(self.samples.ping())

    def read_reply(self, payload: bytes, exchange: Exchange) -> bytes:
        return payload

    def verify(self) -> None:
        """Nothing more comes."""
        with self._blaming():
            payload = self.channel.receive(Deadline(self.channel.quiet))
        if payload is not None:
            self.fail("no further reply", self.protocol.describe(payload, Direction.TO_HOST))
        self.require_no_restart()

    def is_recoverable(self, violation: ContractViolation) -> bool:
        """Whether it is worth going on with a search after this."""
        is_alive = violation.failure.symptom not in (Symptom.NEEDS_RESET, Symptom.DIED)
        return (is_alive or self.link.traits.resettable) and not violation.failure.evidence.line

    def _reply_size(self, exchange: Exchange) -> int:
        return 2 * max(len(exchange.probe), self.protocol.max_payload)

    def _reply_wire(self, payload: bytes) -> bytes:
        return self.protocol.reply_wire(payload)

    # What is sent.

    def frame(self, body: bytes, damages: Sequence[Damage] = ()) -> bytes:
        """Raises `Forbidden` if the framing cannot carry the body."""
        try:
            return super().frame(body, damages) if damages else self._sound_frame(self.wrap(body))
        except UsageError as error:
            raise Forbidden(str(error)) from None

    def allowed_frame(self, body: bytes) -> bytes:
        wire, guard = self.frame(body), self.protocol.guard
        # Only a destructive request is kept from an emulator, and few bodies have the bytes of one.
        if guard.hides_destructive(body) or guard.is_hidden_in_wire(wire):
            receiver = self.protocol.framing.decoder(len(wire))
            self._require_safe(wire, receiver.feed(wire) + receiver.idle(), body)
        return wire

    def ask(self, request: Message, *damages: Damage, split: int = 0) -> Message | None:
        """Like `send`, with messages."""
        payload = self.send(self.protocol.encode(request), *damages, split=split)
        if payload is None:
            return None
        return self.protocol.answer(request, payload) or self.protocol.read(payload, Direction.TO_HOST)

    def send(self, body: bytes, *damages: Damage, split: int = 0) -> Any:
        if damages:  # faulty firmware runs what it should have dropped
            self.channel.safety.of_payload(body).require(self.unsafe)
        split = 0 if self.protocol.ends_by_silence else split
        try:
            return super().send(body, *damages, split=split)
        except ContractViolation as violation:
            is_lost = violation.failure.symptom is Symptom.LOST_REQUEST
            if not (is_lost and split and self.protocol.framing.idle_gap):
                raise
        # We may have stalled between two writes for so long that the device was right to give the frame up.
        self.in_sync = True
        return super().send(body, *damages, split=split)

    @property
    def answers(self) -> list[bytes]:
        """The payloads that answered the latest probe."""
        exchange = self.transcript.exchanges[-1]
        return exchange.replies[:-1] if exchange.follow_up else exchange.replies

    def _require_safe(self, wire: bytes, events: Sequence[FrameEvent], meant: bytes) -> None:
        if self.unsafe and not self.channel.safety.has_destructive:
            return
        self.channel.safety.of_wire(wire, events, meant).require(self.unsafe)
        is_oversized = any(len(frame.payload) > self.protocol.max_payload for frame in _frames(events))
        if is_oversized and not self.protocol.framing.checksum_size and not self.unsafe:
            raise Unsafe(
                "with no checksum, the tail of a long frame could run as any request; --unsafe sends it"
            )

    def _require_recovery(self, wire: bytes, events: Sequence[FrameEvent]) -> None:
        """Where nothing makes a receiver find the next frame, send only what it cannot get lost in."""
        framing, promised = self.protocol.framing, self.capacity.promised
        is_cut = sum(event.size for event in events) < len(wire)
        is_sound = not is_cut and all(isinstance(e, Frame) and len(e.payload) <= promised for e in events)
        if framing.resynchronizes or is_sound:
            return
        # One that rejects a frame may look for a start in the rest of it.
        has_start = wire[:1] in framing.special_bytes
        is_bad_crc = [getattr(event, "reason", None) for event in events] == [Drop.BAD_CRC]
        if is_cut or len(events) != 1 or not (wire[0] not in wire[1:] if has_start else is_bad_crc):
            raise Forbidden("nothing says when the device hears again after damage; idle_gap or filler would")

    # What may come of it.

    def _expect_dropped(self, event: Dropped) -> Expectation:
        return reading.of_dropped(self.protocol, event)

    def _expect_frame(self, event: Frame) -> Expectation:
        """A buffer may count bytes on the wire, so no size is known to be too large for every payload."""
        expected, size, promised = self.expect(event.payload), len(event.payload), self.capacity.promised
        if size > self.protocol.largest_payload:  # we could not read its echo
            return anything("too-large", BUFFER)
        if size > promised:
            return replace(reading.or_silence(self.protocol, expected), topic="too-large", clause=BUFFER)
        is_full = size == promised and expected.clause == SERVED
        return replace(expected, topic="a full buffer", clause=BUFFER) if is_full else expected

    def _review(
        self, exchange: Exchange, events: Sequence[FrameEvent], expected: list[Expectation]
    ) -> list[Expectation]:
        self._require_safe(exchange.probe, events, exchange.payload or b"")
        self._require_recovery(exchange.probe, events)
        if any(byte in exchange.probe for byte in self.protocol.framing.ignored_bytes):
            return [anything("a bare control byte", DAMAGE)]  # RFC 1662 drops it, and many receivers keep it
        frames = _frames(events)
        expected = reading.allow_for_busy(self.protocol, exchange.probe, frames, expected)
        if self.protocol.framing.may_hunt:
            expected = [
                reading.allow_for_hunting(self.protocol, exchange.probe, frame, each)
                if self._may_be_given_up(frame, each)
                else each
                for frame, each in zip(frames, expected, strict=True)
            ]
        return expected or [reading.error_or_silence(self.protocol, "noise", DAMAGE)]

    def _may_be_given_up(self, frame: Frame | Dropped, expected: Expectation) -> bool:
        is_refused = expected.clause in (MALFORMED, ADDRESSED) and not expected.unknown
        return isinstance(frame, Dropped) or len(frame.payload) > self.capacity.promised or is_refused

    def _first_wait(self, events: Sequence[FrameEvent], expected: Sequence[Expectation]) -> float:
        """Longer if a late reply to the probe could pass for the reply to the ping after it."""
        pairs = zip(_frames(events), expected, strict=False)
        served = [frame.payload for frame, each in pairs if each.unknown or isinstance(frame, Frame)]
        names = set(map(self.protocol.guard.resembled, filter(None, served)))
        is_like_ping = names and (self.protocol.ping_name in names or self.samples.ping_reply_is_shared)
        return max(self.channel.quiet, self.timeout / 4) if is_like_ping else self.channel.quiet

    # What the device shows of itself.

    def _probe(self, exchange: Exchange, split: int) -> Any:
        reply = super()._probe(exchange, split)
        if self._expected.clause == SERVED and exchange.payload and not exchange.damages:
            self._note_answer(self._expected.topic, reply)
        elif self.protocol.framing.may_hunt and len(exchange.probe) > self.capacity.promised:
            self._note_resync(exchange.probe)
        return reply

    def _note_answer(self, name: str, reply: bytes | None) -> None:
        """For a valid request. Silence is how one with no reply is accepted."""
        if name == self._ping_name or name in self.observed.accepted:
            return
        answer = None if reply is None else self._read_answer(reply)
        if answer and answer.role is Role.ERROR:
            self.observed.refused.setdefault(name, str(answer))
            self._refused_lately[name] = None
        elif reply is not None or self.protocol.requests[name].reply is None:
            self.observed.accepted.add(name)

    def _read_answer(self, reply: bytes) -> Message | None:
        """What the latest probe got. Its request may be needed to tell an acknowledgement from a refusal."""
        request = self.protocol.read(self.transcript.exchanges[-1].payload or b"", Direction.TO_DEVICE)
        answer = request and self.protocol.answer(request, reply)
        return answer or self.protocol.read(reply, Direction.TO_HOST)

    def _note_resync(self, wire: bytes) -> None:
        """One answer to a hidden request shows hunting, whereas silence may be a start that it missed."""
        protocol = self.protocol
        if self.observed.resync is Resync.HUNTS:
            return
        receiver = protocol.framing.decoder(self.capacity.promised)
        frames = _frames(receiver.feed(wire) + receiver.flush())
        if not frames or getattr(frames[0], "reason", None) is not Drop.TOO_LARGE:
            return
        if due := [each for each in reading.hidden_requests(protocol, wire, frames[0]) if not each.optional]:
            served = [each for each in self.answers if not reading.is_error(protocol, each)]
            if any(each.accepts(reply) for each in due for reply in served):
                self.observed.resync = Resync.HUNTS
            elif not served:
                self.observed.resync = Resync.SKIPS

    def is_accepted(self, name: str) -> bool:
        """Whether the device has ever carried this request out. If not, other values are tried, once."""
        if name not in self._varied:
            self._varied.add(name)
            for request in self.samples.variants(name):
                if name in self.observed.accepted:
                    break
                with suppress(Forbidden):
                    self.ask(request)
        return name in self.observed.accepted

    def never_accepted(self) -> dict[str, str]:
        names = [name for name in list(self._refused_lately) if not self.is_accepted(name)]
        self._refused_lately.clear()
        return {name: self.observed.refused[name] for name in names}

    def forget_untried_refusals(self) -> None:
        for name in self._refused_lately.keys() - self._varied:
            del self.observed.refused[name]
        self._refused_lately.clear()

    def typical(self, shift: int = 0) -> Message:
        """A short request that the device is not known to refuse."""
        return self.samples.typical(shift, unlike=self.observed.never_accepted)
