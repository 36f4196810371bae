"""The rigs for a protocol with state. They send what a request needs first, and judge what is read back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn

from testbench.checks.expectation import Expectation, Forbidden
from testbench.checks.failure import ContractViolation
from testbench.checks.transcript import Exchange
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.protocols.base import reading
from testbench.protocols.base.counting import CountingRig
from testbench.protocols.base.message import Message, Role, show
from testbench.protocols.base.pingless import PinglessRig
from testbench.protocols.base.protocol import STATE, MessageProtocol
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.base.session import Prerequisite, Session, Setting
from testbench.wire.damage import Damage
from testbench.wire.frames import Direction, Dropped, Frame, FrameEvent
from testbench.wire.protocol import SERVED

_VARIANTS = 4  # of a prerequisite that is refused, and for which no values are stated


class StatefulRig(MessageRig):
    """Attributes:
    session: What the device has accepted since `begin`.
    prepares: Whether a request is filled in, and gets its prerequisites. A fuzz case brings its own.
    sends_setup: Whether those include the setup. A refusal ends that until `begin`, as devices count them.
    """

    def __init__(self, protocol: MessageProtocol, link: Link, timeout: float, unsafe: bool) -> None:
        super().__init__(protocol, link, timeout, unsafe)
        self.session = Session(protocol.state, self._ping_name)
        self.prepares = True
        self._has_been_set_up = False  # ever
        self.sends_setup = True
        self._reviewed: list[tuple[Frame | Dropped | None, Expectation]] = []  # of the latest probe

    def discover(self) -> None:
        super().discover()
        self.session, self.sends_setup = Session(self.protocol.state, self._ping_name), True
        if self.prepares:
            self.set_up()

    def bookmark(self) -> Any:
        return super().bookmark(), self.session.copy()

    def rewind(self, bookmark: Any) -> None:
        super().rewind(bookmark[0])
        self.session = bookmark[1].copy()

    # What must come first.

    @contextmanager
    def unprepared(self) -> Iterator[None]:
        """Within this, only what is asked for is sent, just as it is."""
        before, self.prepares = self.prepares, False
        try:
            yield
        finally:
            self.prepares = before

    def start_without_setup(self) -> None:
        """On a board this is only a new session, which may leave it logged in."""
        with self.unprepared():
            self.recover()

    def set_up(self) -> None:
        """Send the setup to a device that has just started.

        Raises:
            UsageError: A device that we have reset refuses it, and has never taken it.
        """
        refusal = self._send_all(self.session.missing_setup())
        # A board that nobody has reset may be logged in already, and refuse for that reason.
        if refusal and self.link.traits.disposable:
            if self._has_been_set_up:
                self.fail("the setup to be accepted, as it was before", str(refusal[1]))
            raise UsageError(f"setup: the device answers {refusal[0]} with {refusal[1]}")
        self._has_been_set_up = True

    def prepare(self, name: str, again: bool = False) -> None:
        """Send what that request still needs; or all that it needs `again`."""
        self._send_all(self._needed(name, again))

    def _needed(self, name: str, again: bool) -> list[Prerequisite]:
        needed, rules = self.session.prerequisites(name, again), self.protocol.state
        return [each for each in needed if self.sends_setup or not rules.is_setup(each.name)]

    def _send_all(self, needed: Sequence[Prerequisite]) -> tuple[Message, Message] | None:
        """Returns the first request that is refused, with its error. One that may not be sent is left out."""
        refusal = None
        with self.unprepared():
            for each in needed:
                with suppress(Forbidden):
                    refusal = self._send_one(each) if refusal is None else refusal
        return refusal

    def _send_one(self, needed: Prerequisite) -> tuple[Message, Message] | None:
        is_setup = self.protocol.state.is_setup(needed.name)
        requests = [self.samples.request(needed.name, **needed.values)]
        if not (needed.values or is_setup):
            requests = list(islice(self.samples.variants(needed.name), _VARIANTS))
        refusal = None
        for request in requests:
            answer = self.ask(self.session.fill(request))
            if not (answer and answer.role is Role.ERROR):
                return None
            refusal = request, answer
        self.sends_setup &= not is_setup
        return refusal

    def ask(self, request: Message, *damages: Damage, split: int = 0) -> Message | None:
        if not self.prepares:
            return super().ask(request, *damages, split=split)
        answer = self.ask_in_order(request, *damages, split=split)
        is_refused = answer and answer.role is Role.ERROR and not damages
        if is_refused and self._needed(request.name, again=True):
            # No description says what ends a login, an upload or a handle, and an earlier request may have.
            self.prepare(request.name, again=True)
            answer = self.ask_in_order(request, split=split)
        return answer

    def ask_in_order(self, request: Message, *damages: Damage, split: int = 0) -> Message | None:
        """Send the request once, after what it still needs, and filled in."""
        self.prepare(request.name)
        with self.unprepared():
            return super().ask(self.session.fill(request), *damages, split=split)

    def send(self, body: bytes, *damages: Damage, split: int = 0) -> Any:
        if self.prepares and (name := self.protocol.guard.resembled(body)):
            self.prepare(name)
            body = self.filled(body)
        return super().send(body, *damages, split=split)

    def filled(self, body: bytes) -> bytes:
        """The body with what earlier replies have given. The safety filter judges it after this."""
        protocol = self.protocol
        if protocol.state.uses and (request := protocol.read(body, Direction.TO_DEVICE)):
            with suppress(UsageError):  # a mutation has left a value that cannot be written again
                if (filled := self.session.fill(request)) is not request and protocol.encode(request) == body:
                    return protocol.encode(filled)
        return body

    def typical(self, shift: int = 0) -> Message:
        """It is ready to go out as it is, since it may become a part of other bytes."""
        request = super().typical(shift)
        if not self.prepares:
            return request
        self.prepare(request.name)
        return self.session.fill(request)

    # What may come of a request.

    def expect(self, payload: bytes) -> Expectation:
        expected = super().expect(payload)
        if expected.clause != SERVED or not self.protocol.state.has_order or self._is_in_order(payload):
            return expected
        # A device must only survive a request that is out of order.
        return replace(reading.or_silence(self.protocol, expected), apply=lambda reply: None)

    def _is_in_order(self, payload: bytes) -> bool:
        request = self.protocol.read(payload, Direction.TO_DEVICE)
        return request is None or self.session.is_in_order(request)

    def _review(
        self, exchange: Exchange, events: Sequence[FrameEvent], expected: list[Expectation]
    ) -> list[Expectation]:
        expected = super()._review(exchange, events, expected)
        frames = [event for event in events if isinstance(event, Frame | Dropped)]
        is_paired = len(frames) == len(expected)
        self._reviewed = [(frames[at] if is_paired else None, each) for at, each in enumerate(expected)]
        return expected

    def _note_answer(self, name: str, reply: bytes | None) -> None:
        """A refusal is no news if the request was out of order."""
        payload = self.transcript.exchanges[-1].payload or b""
        is_error = reply is not None and reading.is_error(self.protocol, reply)
        if not is_error or self._is_in_order(payload):
            super()._note_answer(name, reply)

    def _probe(self, exchange: Exchange, split: int) -> Any:
        reply = super()._probe(exchange, split)
        self._follow(self.transcript.exchanges[-1].probe)
        return reply

    def _follow(self, wire: bytes) -> None:
        """Tell the session what the probe has done.

        Only an error, or damage that a sound receiver must notice, shows that nothing has changed. Where the
        device was free to do otherwise, the session forgets its values.
        """
        protocol, (frame, expected) = self.protocol, self._reviewed[0]
        if (
            len(self._reviewed) == 1
            and isinstance(frame, Frame)
            and not self._may_hide(wire, frame, expected)
        ):
            self._follow_frame(wire, frame.payload, expected)
            return
        for frame, expected in self._reviewed:
            if isinstance(frame, Frame) and (request := protocol.read(frame.payload, Direction.TO_DEVICE)):
                self.session.note_attempt(request)
            if isinstance(frame, Frame) or expected.unknown or self._may_hide(wire, frame, expected):
                self.session.forget()

    def _may_hide(self, wire: bytes, frame: Frame | Dropped | None, expected: Expectation) -> bool:
        """Whether a receiver that gives this frame up may rightly serve a request inside it."""
        may_hunt = frame and self.protocol.framing.may_hunt and self._may_be_given_up(frame, expected)
        return bool(frame and may_hunt and reading.hidden_requests(self.protocol, wire, frame))

    def _follow_frame(self, wire: bytes, payload: bytes, expected: Expectation) -> None:
        protocol, session, answers = self.protocol, self.session, self.answers
        request = protocol.read(payload, Direction.TO_DEVICE)
        if request:
            session.note_attempt(request)
        read = [protocol.answer(request, each) if request else None for each in answers]
        reply = next((each for each in read if each and each.role is Role.REPLY), None)
        if answers and not reply and all(reading.is_error(protocol, each) for each in answers):
            return
        if request is None or request.name not in protocol.requests:
            session.forget()
            return
        is_valid = self._expectation_of(payload).clause == SERVED
        # Silence is how a request with no reply is accepted, unless the device was free to miss or ignore it.
        is_taken_silently = (
            protocol.requests[request.name].reply is None
            and wire == protocol.framing.encode(payload)
            and session.is_in_order(request)
        )
        if is_valid and len(payload) <= protocol.max_payload and (reply or is_taken_silently):
            if reply and (wrong := session.contradiction(request, reply)):
                self._fail_read_back(reply, *wrong)
            session.learn(request, reply)
        elif is_valid or expected.unknown or protocol.is_broadcast(payload):
            session.forget(request.name if is_valid else "")

    def _fail_read_back(self, reply: Message, name: str, setting: Setting) -> NoReturn:
        self._expected = replace(self._expected, clause=STATE)
        try:
            self.fail(
                f"{name}={show(setting.value)}, as the last accepted {setting.request} has set it", str(reply)
            )
        except ContractViolation as violation:
            if violation.failure.evidence.stop:  # a restart has lost it
                raise
            culprit = f"{reply.name} reads back another {name}"
            raise ContractViolation(replace(violation.failure, culprit=culprit)) from None

    def read_back(self) -> int:
        """Read all that is set, which judges it. Returns how many of those requests got their reply."""
        served = 0
        for each in self.session.readings():
            with suppress(Forbidden):
                answer = self.ask_in_order(self.samples.request(each.name, **each.values))
                served += bool(answer and answer.role is Role.REPLY)
        return served


class StatefulCountingRig(StatefulRig, CountingRig):
    pass


class StatefulPinglessRig(StatefulRig, PinglessRig):
    pass


STATEFUL: dict[type[MessageRig], type[MessageRig]] = {
    MessageRig: StatefulRig,
    CountingRig: StatefulCountingRig,
    PinglessRig: StatefulPinglessRig,
}
