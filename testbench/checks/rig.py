"""Sends a device bytes, right or wrong, and holds its answers against a protocol's contract.

`check` and `fuzz` both work through this. The algorithm is `Rig._probe`. A protocol subclasses `Rig` to say
what a request may be answered with, and `CheckProtocol.rig` makes one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from testbench.checks import triage
from testbench.checks.budgets import RequestMeter
from testbench.checks.expectation import Expectation, Refusal, Unsafe, refusal_or_silence, silence
from testbench.checks.failure import ContractViolation, Failure, Step, Symptom
from testbench.checks.limits import Capacity
from testbench.checks.matching import Matcher
from testbench.checks.observed import Observed
from testbench.checks.transcript import Exchange, Transcript
from testbench.errors import DeviceError, Stop
from testbench.links.base import Link, start_afresh
from testbench.links.channel import Channel
from testbench.links.deadline import SLOWEST_BYTE, Deadline
from testbench.wire.damage import Damage, damage_line
from testbench.wire.frames import Direction, Drop, Dropped, Frame, FrameEvent
from testbench.wire.protocol import BUFFER, DAMAGE, WireProtocol

DEFAULT_TIMEOUT = 2.0
_FULL = "a full buffer"
_BOOT_TIME = 5.0  # the least that a session may take to start, since opening a port can restart a board
_RECEIVER_SLACK = 256  # a frame that is cut can take in the follow-up's bytes


class Rig(ABC):
    """Each method raises `ContractViolation` when the device fails. Only `recover` is of use after that.

    A body is a request as checks and fuzz cases have it. A payload is what a frame carries: the body, behind
    the session's header if the protocol has one.

    Attributes:
        unsafe: Whether requests that could harm real hardware may be sent.
        observed: What the device has shown that is no fault, such as the requests that it refuses.
        meter: Measures the stack and the time of each probe, in an emulator.
        in_sync: Whether the device is in a session, and in the state that the rig believes.
        refusal: How the device declines a request.
        session_start: What is expected as a session starts.
        hazard: What makes a request unsafe, in words.
        pipeline: How many requests may be sent at once, and each get its reply, with no ping after them.
    """

    refusal: Refusal
    session_start: Expectation
    hazard: str
    pipeline = 1

    def __init__(self, protocol: WireProtocol, link: Link, timeout: float, unsafe: bool) -> None:
        self.protocol = protocol
        self.link = link
        self.timeout = timeout
        self.unsafe = unsafe or link.traits.disposable
        self.capacity = Capacity()
        self.transcript = Transcript()
        self.in_sync = False
        self.observed = Observed()
        self.meter = RequestMeter(link, self.observed.usage, self.steps)
        self._renew_channel()
        self._expected = self.session_start  # of the latest probe

    def _renew_channel(self) -> None:
        self.channel = self.open_channel()
        self.channel.unsafe = self.unsafe

    # What each protocol says.

    @abstractmethod
    def open_channel(self) -> Channel: ...

    @abstractmethod
    def discover(self) -> None:
        """In a new session, learn the little that every check assumes, such as the buffer's size."""

    @abstractmethod
    def expect(self, payload: bytes) -> Expectation:
        """What may answer a sound frame, if the buffer has room for it. Raises `Forbidden`."""

    @abstractmethod
    def ping(self, unlike: Sequence[bytes] | None = None) -> bytes:
        """The body of a harmless request, whose reply is no refusal and none to the payloads in `unlike`."""

    @abstractmethod
    def read_reply(self, payload: bytes, exchange: Exchange) -> Any:
        """The reply in a payload, as expectations take it. Raises `ValueError`, with what it is instead."""

    # What a protocol with sessions, or with a model of the device's state, may add.

    def wrap(self, body: bytes) -> bytes:
        """The payload that carries a body in the current session."""
        return body

    def frame(self, body: bytes, damages: Sequence[Damage] = ()) -> bytes:
        """The bytes to send. Whether damage leaves a frame in them is for a receiver to say."""
        return damage_line(self.protocol.framing.encode(self.wrap(body), damages), damages)

    def allowed_frame(self, body: bytes) -> bytes:
        """A sound frame that an emulator is given without a probe. Raises `Forbidden` as `send` would."""
        return self.frame(body)

    def in_place_of(self, frame: bytes, body: bytes) -> bytes:
        """Like `allowed_frame`, for a body that a device gets at the moment when it first got `frame`."""
        return self.allowed_frame(body)

    def describe_sent(self, payload: bytes, exchange: Exchange) -> str:
        return self.protocol.describe(payload, Direction.TO_DEVICE)

    def verify(self) -> None:  # noqa: B027
        """After a check or a case: look for harm that no reply has shown."""

    def never_accepted(self) -> dict[str, str]:
        """After a check: the requests that were refused in it, and with all other values too."""
        return {}

    def forget_untried_refusals(self) -> None:  # noqa: B027
        """In place of `never_accepted`, after a check that has failed before other values could be tried."""

    def release(self) -> None:  # noqa: B027
        """Give back whatever a check or a case holds on the device."""

    def bookmark(self) -> Any:
        """What the rig knows of the device now, for `rewind`."""
        return None

    def rewind(self, bookmark: Any) -> None:
        """For a device that has been taken back to the moment of a bookmark."""
        if not self.in_sync:
            self._renew_channel()  # the old one may hold a part of a reply
        self.in_sync = True

    def _review(
        self, exchange: Exchange, events: Sequence[FrameEvent], expected: list[Expectation]
    ) -> list[Expectation]:
        """What is expected of a probe's frames, now that all are known. Raises `Forbidden`."""
        return expected

    def _first_wait(self, events: Sequence[FrameEvent], expected: Sequence[Expectation]) -> float:
        """Seconds of quiet between a probe and the ping after it, at the first try."""
        return self.channel.quiet

    def _topic(self, exchange: Exchange) -> str:
        return self._expected.topic

    def _reply_wire(self, payload: bytes) -> bytes:
        """The bytes that carried a reply."""
        return self.protocol.framing_for(Direction.TO_HOST).encode(payload)

    def _renumbered(self, wire: bytes, expected: list[Expectation]) -> tuple[bytes, list[Expectation]]:
        """Frames that were made earlier, as they must be sent now, and what is then expected of them."""
        return wire, expected

    def _reply_size(self, exchange: Exchange) -> int:
        """Bytes on the wire that a reply may need, beyond what the timeout covers."""
        return 0

    # Sessions.

    def begin(self) -> None:
        """Start a session."""
        self.transcript = Transcript()
        self._take_restart()  # an earlier one is no news
        self.link.take_injected()
        self._start(max(self.timeout, _BOOT_TIME), self.session_start)
        self.discover()
        self.forget_history()
        self.in_sync = True

    def _start(self, timeout: float, cause: Expectation) -> None:
        self._expected = cause
        try:
            self._start_session(timeout)
        except DeviceError as error:
            self._violation(self.session_start.text, triage.of_error(error))

    def _start_session(self, timeout: float) -> None:
        self.channel.start(timeout)

    def forget_history(self) -> None:
        self.transcript = Transcript()
        self.channel.forget(logs=True)
        self.link.take_injected()

    def recover(self) -> bool:
        """Bring the device back by a new session, or by a reset where that is cheap or needed.

        Returns whether it was reset.
        """
        traits = self.link.traits
        if not traits.disposable:
            for _ in range(2):  # the first request may only flush what a faulty device still holds
                try:
                    self.begin()
                except ContractViolation as violation:
                    problem = violation
                    if violation.failure.symptom is not Symptom.WRONG_REPLY:
                        break
                else:
                    return False
            if not traits.resettable:
                raise problem
        start_afresh(self.link)
        self.begin()
        return True

    # Probes.

    def send(self, body: bytes, *damages: Damage, split: int = 0) -> Any:
        """Send a body, in writes of `split` bytes if given, and return its reply if it got one.

        Raises `Forbidden` before anything is sent.
        """
        payload = self.wrap(body)
        exchange = Exchange(self.channel.session, self.frame(body, damages), payload, damages)
        # Faulty firmware runs what it should have dropped, so that too must be safe to run.
        if damages and self.expect(payload).unsafe and not self.unsafe:
            raise Unsafe(self.hazard)
        return self._measured_probe(exchange, split)

    def send_wire(self, wire: bytes, split: int = 0) -> Any:
        """Like `send`, for bytes that need not be a frame."""
        return self._measured_probe(Exchange(self.channel.session, wire), split)

    def _measured_probe(self, exchange: Exchange, split: int) -> Any:
        """The meter starts in `_transmit`. What a probe that fails has used is no record."""
        reply = self._probe(exchange, split)
        self.meter.stop(is_answered=bool(exchange.replies))
        return reply

    def _request_name(self, exchange: Exchange) -> str:
        """The largest request of a kind is likely its dearest, and must count as one of that kind."""
        if exchange.topic == _FULL and exchange.payload and not exchange.damages:
            return self.expect(exchange.payload).topic
        return exchange.topic

    def _probe(self, exchange: Exchange, split: int) -> Any:
        """Send the probe, which is any bytes, and hold the device to what a sound one would do.

        1. A correct receiver of our own reads the probe. What is expected follows from what it finds, never
           from the damage that was meant: damage can cancel out, or make two frames of one.
        2. Each frame that it finds, sound or dropped, becomes an expectation.
        3. If silence is a right answer, waiting cannot tell it from a hang. So a ping follows the probe,
           whose reply is of another kind. That reply proves the silence without a timeout, and shows that the
           very next request is served.
        4. Where the device must always listen, that ping goes in the same write. But many devices cannot hear
           while they work or speak. For those the channel has a `quiet` time, for which the ping waits. If it
           is lost all the same, we may have been too early: the probe is made again with the whole timeout
           before the ping, and only a second loss is the device's fault.
        5. The replies are matched with the expectations, in order.
        6. Where one is missing, `triage` finds out what has become of the device.
        7. An emulator tells whether the firmware has restarted meanwhile.
        """
        receiver = self.protocol.framing.decoder(len(exchange.probe) + _RECEIVER_SLACK)
        events = receiver.feed(exchange.probe)
        if self.channel.quiet:  # the probe's last frame must have ended before the wait
            closing = receiver.resync
            exchange.probe += closing
            events += receiver.feed(closing) + receiver.idle()
        expected = self._review(exchange, events, self._expectations(events))
        is_due = 0 < len(expected) <= self.pipeline and not any(each.optional for each in expected)
        later: list[Expectation] = []  # of the follow-up
        if receiver.partial or not is_due:
            payloads = [event.payload for event in events if isinstance(event, Frame | Dropped)]
            payloads += [exchange.payload] if exchange.payload is not None else []
            exchange.follow_up = receiver.resync + self.frame(self.ping(unlike=payloads))
            later = self._expectations(receiver.feed(exchange.follow_up) + receiver.idle())
        if not self.unsafe and any(each.unsafe for each in expected + later):
            raise Unsafe(self.hazard)
        holds_a_frame = bool(expected) or len(later) > 1
        self._expected = (expected + later)[0] if holds_a_frame else silence("noise", DAMAGE)
        exchange.topic = self._topic(exchange)
        if later and self.channel.quiet:
            replies = self._try_twice(exchange, split, expected, later, self._first_wait(events, expected))
        else:
            replies = self._collect(exchange, Matcher(expected + later), self._transmit(exchange, split))
        self.require_no_restart()
        if emulator := self.link.emulator:
            self.observed.suspicious = emulator.warnings()
        return replies[0] if holds_a_frame else None

    def require_no_restart(self) -> None:
        """Firmware can boot again so quickly that no reply is missed. No request that we send asks for it."""
        if restart := self._take_restart():
            self._violation(self._expected.text, triage.of_restart(self.channel.evidence(), restart))

    def _take_restart(self) -> Stop | None:
        emulator = self.link.emulator
        return emulator.take_restart() if emulator else None

    def _try_twice(
        self,
        exchange: Exchange,
        split: int,
        expected: list[Expectation],
        later: list[Expectation],
        wait: float,
    ) -> list[Any]:
        again, channel = replace(exchange, replies=[]), self.channel
        try:
            return self._wait_and_follow(exchange, split, Matcher(expected), later, wait)
        except ContractViolation as violation:
            evidence = violation.failure.evidence
            is_missed = violation.failure.symptom is Symptom.LOST_REQUEST
            # On a half-duplex line, an early ping destroys the reply that it meets.
            has_collided = violation.failure.happened == triage.DAMAGED
            if evidence.line or not (is_missed or has_collided):
                raise
            try:
                channel.start(self.timeout)
            except DeviceError:
                raise violation from None
        self.in_sync = True
        self.transcript.exchanges.pop()  # a report shows the try that counts
        again.probe, expected = self._renumbered(again.probe, expected)
        replies = self._wait_and_follow(again, split, Matcher(expected), later, self.timeout)
        channel.quiet = min(4 * channel.quiet, self.timeout)
        return replies

    def _wait_and_follow(
        self, exchange: Exchange, split: int, matcher: Matcher, later: list[Expectation], wait: float
    ) -> list[Any]:
        """The exchange's follow-up is kept back, so that a failure shows only what has been sent."""
        follow_up, exchange.follow_up = exchange.follow_up, b""
        guard, is_one_frame = self.protocol.framing.guard, len(matcher.expected) == 1
        self._transmit(exchange, split)
        self._listen(exchange, matcher, wait, until_complete=is_one_frame and wait < self.timeout)
        if guard and not is_one_frame:  # a busy device may have missed a delimiter
            self._send_more(exchange, guard)
            self._listen(exchange, matcher, wait)
        follow_up, later = self._renumbered(follow_up, later)
        matcher.expected += later
        self._send_more(exchange, follow_up)
        return self._collect(exchange, matcher, self._reply_deadline(exchange))

    def _listen(
        self, exchange: Exchange, matcher: Matcher, wait: float, until_complete: bool = False
    ) -> None:
        """Take replies until none has come for so long, and no longer than a device may go on."""
        with self._blaming():
            self.channel.end_frame()
        deadline = Deadline(wait, self.channel.wire_time(len(exchange.probe)))
        while not (until_complete and matcher.is_complete) and self._take_next(exchange, matcher, deadline):
            deadline.renew()

    def _take_next(self, exchange: Exchange, matcher: Matcher, deadline: Deadline) -> bool:
        """Returns whether a reply came. Silence is no failure here."""
        with self._blaming():
            payload = self.channel.receive(deadline)
        if payload is not None:
            exchange.replies.append(payload)
            self._match(exchange, matcher, payload)
        return payload is not None

    def _expectations(self, events: Sequence[FrameEvent]) -> list[Expectation]:
        return [
            self._expect_frame(event) if isinstance(event, Frame) else self._expect_dropped(event)
            for event in events
            if isinstance(event, Frame | Dropped)
        ]

    def _expect_dropped(self, event: Dropped) -> Expectation:
        cut_short = event.reason is Drop.TOO_LARGE  # which, to the rig's own receiver, no whole frame is
        topic = (Drop.CUT if cut_short else event.reason).value
        if (event.length or 0) > self.capacity.promised:
            return refusal_or_silence(self.refusal, topic, BUFFER)
        return silence(topic, DAMAGE)

    def _expect_frame(self, event: Frame) -> Expectation:
        """What the protocol expects, as far as the device's buffer must hold the payload."""
        expected, size, capacity = self.expect(event.payload), len(event.payload), self.capacity
        if size < capacity.promised:
            return expected
        # A request that is only advised against stays so, whatever its size.
        advisory = self.protocol.is_advisory(expected.clause)
        if size == capacity.promised:
            return expected if advisory else replace(expected, topic=_FULL, clause=BUFFER)
        if capacity.dropped is not None and size >= capacity.dropped:
            return replace(refusal_or_silence(self.refusal, "too-large", BUFFER), unsafe=expected.unsafe)
        expected = expected.or_refusal(self.refusal, optional=True)  # it may have more room
        return expected if advisory else replace(expected, topic="too-large", clause=BUFFER)

    def _transmit(self, exchange: Exchange, split: int) -> Deadline:
        """Returns the deadline for the replies."""
        self.transcript.exchanges.append(exchange)
        channel, wire = self.channel, exchange.probe + exchange.follow_up
        channel.forget()
        self.meter.start(self._request_name(exchange))
        with self._blaming():
            channel.turn_around()
            channel.send(wire, channel.deadline(self.timeout, len(wire)), split)
        return self._reply_deadline(exchange)

    def _send_more(self, exchange: Exchange, wire: bytes) -> None:
        exchange.follow_up += wire
        self.meter.stop_timing(is_answered=bool(exchange.replies))
        with self._blaming():
            self.channel.turn_around()
            self.channel.send(wire, self.channel.deadline(self.timeout, len(wire)))

    def _reply_deadline(self, exchange: Exchange) -> Deadline:
        size = len(exchange.probe) + len(exchange.follow_up) + self._reply_size(exchange)
        return Deadline(self.timeout, size * max(self.link.traits.byte_time, SLOWEST_BYTE))

    def _receive(self, exchange: Exchange, deadline: Deadline, awaited: Expectation) -> bytes:
        try:
            payload = self.channel.receive(deadline)
        except DeviceError as error:
            self._violation(self._expected_text(awaited), triage.of_error(error))
        if payload is None:
            sent = exchange.probe + exchange.follow_up
            ping = (
                None
                if awaited is self.session_start
                else self.protocol.framing.guard + self.frame(self.ping())
            )
            self._violation(
                self._expected_text(awaited), triage.of_silence(self.channel, sent, ping, self.timeout / 2)
            )
        deadline.renew()  # for the replies that are still to come
        exchange.replies.append(payload)
        if self.channel.is_restart(payload):
            self._violation(self._expected_text(awaited), triage.of_restart(self.channel.evidence()))
        return payload

    def _collect(self, exchange: Exchange, matcher: Matcher, deadline: Deadline) -> list[Any]:
        """A reply, or None, for each expectation. The last one is never optional."""
        channel, expected = self.channel, matcher.expected
        while True:
            while not matcher.is_complete:
                self._match(exchange, matcher, self._receive(exchange, deadline, expected[-1]))
            # What passed for the ping's reply may have been the probe's. Then the ping's own comes now.
            may_go_on = channel.quiet and exchange.follow_up and matcher.is_ambiguous
            if not (
                may_go_on and deadline.left and self._take_next(exchange, matcher, Deadline(channel.quiet))
            ):
                break
        for expectation, reply in zip(expected, matcher.replies, strict=True):
            if reply is not None and (wrong := expectation.apply(reply)):
                self.fail(self._expected_text(expectation), wrong)
        if not exchange.follow_up:
            self._note_delay(exchange, deadline)
        elif channel.evidence().dropped and not any(each.unknown for each in expected):
            found = triage.of_damage(channel, exchange.probe, self.timeout / 2)
            self._violation(self._expected.text, found)  # it only looked like silence
        return matcher.replies

    def _match(self, exchange: Exchange, matcher: Matcher, payload: bytes) -> None:
        try:
            reply = self.read_reply(payload, exchange)
        except ValueError as instead:
            self.fail(self._expected_text(matcher.expected[-1]), str(instead))
        if not matcher.take(reply):
            self.fail(self._expected_text(matcher.due), self.protocol.describe(payload, Direction.TO_HOST))

    def _note_delay(self, exchange: Exchange, deadline: Deadline) -> None:
        """A device that is slow to reply may be as slow to listen again."""
        channel = self.channel
        if channel.quiet and not self.link.emulator:  # whose time is not the clock's
            delay = deadline.elapsed - channel.wire_time(len(exchange.probe) + len(channel.received))
            channel.quiet = min(max(channel.quiet, 2 * delay), self.timeout)

    # Failures.

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            self._violation(self._expected.text, triage.of_error(error))

    def _expected_text(self, awaited: Expectation) -> str:
        if awaited is self._expected or not self._expected.optional:
            return awaited.text
        return f"{self._expected.text}; then the next request's own reply ({awaited.text})"

    def steps(self, latest: int | None = None) -> tuple[Step, ...]:
        """The exchanges since `forget_history`, or so many of the `latest`, in words."""
        return self.transcript.steps(
            self.protocol, self.capacity.promised, self.describe_sent, self._reply_wire, latest
        )

    def fail(self, expected: str, happened: str) -> NoReturn:
        """The device's answer to the latest probe was wrong."""
        self._violation(expected, triage.Triage(Symptom.WRONG_REPLY, happened, self.channel.evidence()))

    def blame(self, expected: str, found: triage.Triage) -> NoReturn:
        """The device has failed something that did not go through a probe."""
        self._violation(expected, found)

    def _violation(self, expected: str, found: triage.Triage) -> NoReturn:
        if restart := self._take_restart():  # whatever else went wrong came of that
            found = triage.of_restart(found.evidence, restart)
        symptom, happened, evidence = found
        evidence = replace(evidence, injected=self.link.take_injected())
        self.in_sync = False
        failure = Failure(symptom, self._expected.clause, expected, happened, self.steps(), evidence)
        raise ContractViolation(failure) from None
