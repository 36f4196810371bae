"""The host's end of a link to a device that speaks a `MessageProtocol`."""

import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property

from testbench.errors import Evidence, HandshakeError, ProtocolError, UsageError
from testbench.links.base import Link
from testbench.links.channel import Channel
from testbench.links.deadline import Deadline
from testbench.links.line_test import CR, LF, XOFF, XON, telnet_greeting, translated
from testbench.links.wrappers.echo import LOCAL_ECHO
from testbench.protocols.base.fields import Field
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.rules import MultiFrame
from testbench.protocols.base.safety_filter import Filter, Hazard
from testbench.protocols.base.samples import Samples
from testbench.trace.misfit import advice_on
from testbench.wire.frames import Direction, Dropped, Frame

_EVENTS_KEPT = 1024
_PARTS_KEPT = 64
_FIRST_RETRY = 0.25  # seconds
_TURNAROUND = 0.002  # seconds for a half-duplex device to let go of the line after its reply
_LEAST_QUIET = 0.02  # seconds; a USB adapter holds bytes back for up to 16 ms
_LINE_BYTES = CR + LF + XON + XOFF


class WrongPingReply(HandshakeError, ProtocolError):
    """Frames came, but not the ping's reply. So the device is alive, and needs no reset."""


class MessageChannel(Channel):
    """Attributes:
    events: The latest of those that have come. `receive` never returns one.
    """

    has_sessions = False
    quiet = _LEAST_QUIET

    def __init__(self, link: Link, protocol: MessageProtocol) -> None:
        super().__init__(link, protocol)
        self.protocol = protocol
        self.samples = Samples(protocol)
        self.events: deque[Message] = deque(maxlen=_EVENTS_KEPT)
        self._parts: deque[bytes] = deque(maxlen=_PARTS_KEPT)  # of a reply whose last frame is still to come

    @property
    def _allowed(self) -> MessageProtocol:
        """The protocol, as far as we may use it unasked."""
        return self.protocol if self.unsafe else self.protocol.read_only

    @cached_property
    def safety(self) -> Filter:
        return self._allowed.guard

    def numbered(self, payload: bytes) -> bytes:
        """A request's payload, with the id that the device awaits if it counts them."""
        return payload

    def _hear(self, payload: bytes) -> None:
        protocol = self.protocol
        message = protocol.read(payload, Direction.TO_HOST)
        if message and message.role is Role.EVENT:
            self.events.append(message)
        elif protocol.is_part(payload):
            self._parts.append(payload)
        elif message is None and protocol.partial and not protocol.address:
            # It may have come unasked, which on a bus nothing does.
            self._log(protocol.describe(payload, Direction.TO_HOST).encode())
        else:
            self._inbox.append(MultiFrame.of([*self._parts, payload]))
            self._parts.clear()

    def forget(self, logs: bool = False) -> None:
        super().forget(logs)
        self._parts.clear()

    def _is_harmless(self, arriving: bytes, meant: bytes) -> bool:
        protocol, sent = self._allowed, self._read_as_device(meant)
        payloads = [event.payload for event in sent if isinstance(event, Frame | Dropped)]
        payload = payloads[0] if payloads else b""
        request = protocol.read(payload, Direction.TO_DEVICE)
        command = protocol.requests.get(request.name) if request else None
        if command and command.destructive:  # the user's own call, which a fault could aim elsewhere
            return self.link.traits.disposable
        events = self._read_as_device(arriving)
        hazard = self.safety.of_wire(arriving, events, payload).hazard
        if not (protocol.framing.resynchronizes or all(isinstance(event, Frame) for event in events)):
            # A receiver that stays lost could find any request in the later ones.
            hazard = max(hazard, Hazard.DESTRUCTIVE if protocol.guard.has_destructive else Hazard.UNLISTED)
        return hazard is Hazard.NONE or (hazard is Hazard.UNLISTED and self.unsafe)

    @property
    def has_unread(self) -> bool:
        return bool(self._inbox)

    def take_event(self, name: str, deadline: Deadline) -> Message | None:
        """The oldest event of this name, once there is one; None when the time is up."""
        while not (event := next((each for each in self.events if each.name == name), None)):
            if not self._read(deadline):
                return None
        self.events.remove(event)
        return event

    def turn_around(self) -> None:
        """Wait as long as a device may need between the end of its reply and the next request."""
        if self.protocol.ends_by_silence:
            self.pause(self.protocol.framing.idle_gap)
        elif not self.link.traits.disposable:
            self.pause(_TURNAROUND)

    def discard(self, seconds: float) -> None:
        """Drop what comes until the device has been quiet for so long, or has shown that it never is."""
        deadline = Deadline(seconds)
        while self.receive(deadline) is not None:
            deadline.renew()

    def start(self, timeout: float) -> None:
        """End whatever frame the device holds, and ping it until it answers. Raises `HandshakeError`."""
        self.decoder.flush()
        self.forget()
        if not self.protocol.has_ping:
            return
        timeout = max(timeout, self.link.traits.boot_time)
        left, wait, end = timeout, _FIRST_RETRY, time.monotonic() + timeout
        others: deque[bytes] = deque(maxlen=1)
        while left > 0:
            if self._try_ping(min(wait, left), timeout, others):
                if wait > _FIRST_RETRY:  # that may have been the late reply to an earlier ping
                    self.discard(wait)
                self.forget()
                return
            left, wait = min(left - wait, end - time.monotonic()), 2 * wait  # virtual time needs no clock
        evidence = self.evidence(diagnose=True)
        problem = f"{self.link.traits.name} did not answer a ping in {timeout:g} s"
        error = WrongPingReply if (others or evidence.dropped) and not evidence.stop else HandshakeError
        raise error(self.no_session(problem, self._advice(evidence, others), evidence), evidence)

    def _next_ping(self) -> Message:
        return self.samples.ping()

    def _try_ping(self, wait: float, timeout: float, others: deque[bytes]) -> bool:
        protocol, ping = self.protocol, self._next_ping()
        request = protocol.encode(ping)
        frame = protocol.framing.encode(request)
        self.send(protocol.framing.guard, Deadline(timeout))
        self.end_frame()
        self.discard(self.quiet)
        self.send(frame, self.deadline(timeout, len(frame)))
        deadline = self.deadline(wait, len(frame), 4 * len(frame))
        while (payload := self.receive(deadline)) is not None:
            if not protocol.is_right_reply(ping, payload):
                others.append(payload)
            elif request in others:  # each later request would be taken for its own reply
                raise HandshakeError(f"{self.link.traits.name}: {LOCAL_ECHO}", self.evidence())
            else:
                return True
        return False

    def _advice(self, evidence: Evidence, others: deque[bytes]) -> str:
        if greeting := telnet_greeting(self.received):
            return (
                f": the port speaks telnet (it sent {greeting[:12].hex(' ')}). Use rfc2217://, or a raw port"
            )
        if others and self.protocol.read(others[0], Direction.TO_DEVICE):
            return ": it echoes what is sent. Is this a console, or is TX wired to RX?"
        with suppress(UsageError):  # a class need not build replies
            reply = self.protocol.encode(self.protocol.reply(self.protocol.ping(0)))
            if fault := translated(self.received, [self.protocol.reply_wire(reply)]):
                return f": {fault}"
        if self.received and (advice := advice_on(self.protocol, [(Direction.TO_HOST, self.received)])):
            return f": bytes came, but they do not fit the description. {advice}"
        if others:
            return f": it sent {self.protocol.describe(others[0], Direction.TO_HOST)}. Check the ping's bytes"
        if evidence.dropped or evidence.partial or evidence.noise:
            return ": bytes came, but no reply. Check the framing, the checksum and the baud rate (--baud)"
        wiring = (
            "" if self.link.traits.disposable else "; then the port, the wiring and the baud rate (--baud)"
        )
        advice = f"Check the framing, the checksum, its byte order and the ping against the firmware{wiring}"
        if address := self.protocol.address:
            return f". It was called as station {address.ours}; --protocol NAME:N calls another. {advice}"
        return f". {advice}"

    # A test of the line, for one that changes newlines or swallows XON and XOFF.

    @cached_property
    def _echo(self) -> tuple[str, Field] | None:
        """A request whose whole reply is known, and that takes any bytes as they are. A test damages it."""
        protocol, framing = self._allowed, self.protocol.framing
        unfit = framing.special_bytes + framing.forbidden_bytes + protocol.guard.avoided
        if not framing.checksum_size or protocol.counting or set(_LINE_BYTES) & set(unfit):
            return None
        for name, field in self.samples.carriers:
            command = protocol.requests[name]
            is_known = field.name in command.echoed and len(command.echoed) == len(command.reply or ())
            if is_known and not command.destructive and field.accepts(b"abcd"):
                return name, field
        return None

    def examine_line(
        self, sent: bytes, received: bytes, evidence: Evidence, timeout: float
    ) -> tuple[str, Evidence] | None:
        try:
            return super().examine_line(sent, received, evidence, timeout) if self._echo else None
        except ValueError:  # no request could be made as the test needs it
            return None

    def ping(self, marker: bytes) -> tuple[bytes, Collection[bytes]]:
        assert self._echo
        protocol, (name, field) = self._allowed, self._echo
        for shift in range(32):
            data = marker + self.samples.pattern(4 - len(marker), shift)
            request = self.samples.request(name, **{field.name: data})
            frame = protocol.framing.encode(protocol.encode(request))
            reply = protocol.reply_wire(protocol.encode(protocol.reply(request)))
            is_plain = not set(frame.replace(marker, b"", 1)) & set(_LINE_BYTES)
            if is_plain and marker in frame and not protocol.guard.is_hidden_in_wire(frame):
                return frame, [reply]
        raise ValueError("each such frame has other bytes that a line may change")

    def exchange(self, request: bytes, complete: Callable[[bytes], bool]) -> bytes:
        self.end_frame()
        return super().exchange(request, complete)
