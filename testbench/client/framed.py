"""The host's end of a framed link: sessions, deadlines, and a note of all else that arrives."""

import random
import time
from collections import deque
from dataclasses import replace
from typing import cast

from testbench.client.channel import Channel, device_log
from testbench.errors import (
    DeviceError,
    DeviceReset,
    DeviceTimeout,
    Evidence,
    HandshakeError,
    LinkClosed,
    ProtocolError,
)
from testbench.links.base import Link
from testbench.protocol import session
from testbench.protocol.classic import CLASSIC
from testbench.protocol.describe import describe
from testbench.protocol.fields import MalformedPacket
from testbench.protocol.frames import GUARD, NOISE_SAMPLE, Deframer, Dropped, Frame, encode_frame
from testbench.protocol.packets import (
    SYSTEM_LIB,
    Code,
    CopyFrom,
    Reply,
    Request,
    Syscall,
    is_reply_to,
)
from testbench.protocol.session import NO_SESSION, Kind, Message
from testbench.text import count, printable

MAX_REPLY = 1 << 20  # the host's receive buffer. Devices stream their replies, so these can exceed their own
_LOGS_KEPT = 8
_LOG_LIMIT = 1024  # bytes of one line that an error repeats
_FIRST_RETRY, _LAST_RETRY = 0.25, 2.0  # seconds; doubling lets a slow device answer the newest nonce
_SMALL_FRAME = 128  # bytes that are no burst to speak of
_NORMAL, _LOG, _TERMINATE = Kind.NORMAL, Kind.LOG, Kind.TERMINATE  # looking a member up in its enum is slow


class FramedChannel(Channel):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.session = NO_SESSION
        # Unlike the last host's, whose replies may yet come.
        self.nonce = random.SystemRandom().randrange(255)
        self._deframer = Deframer(MAX_REPLY)
        self._inbox: deque[Message] = deque()
        self._logs: deque[str] = deque(maxlen=_LOGS_KEPT)
        self._dropped: deque[str] = deque(maxlen=_LOGS_KEPT)
        self._noise = b""
        self._terminates = 0
        self._longest_answered = _SMALL_FRAME

    def start(self, timeout: float) -> None:
        self.session = NO_SESSION
        self._deframer.flush()
        self.forget()
        self._terminates = 0
        timeout = max(timeout, self.link.traits.boot_time)
        left, wait, echoes = timeout, _FIRST_RETRY, False
        deadline = time.monotonic() + timeout
        while left > 0:
            self.nonce = session.next_nonce(self.nonce)
            hello = GUARD + b"".join(
                encode_frame(message.encode())
                for message in (session.TERMINATE, session.start_init(self.nonce))
            )
            on_the_wire = self.wire_time(2 * len(hello))
            self.send(hello, timeout + on_the_wire)
            until = time.monotonic() + min(wait, left) + on_the_wire
            while message := self.receive(until):
                if message.answers(self.nonce):
                    self.session = message.session
                    self.forget()
                    return
                echoes |= message == session.start_init(self.nonce)
                if message.kind == _TERMINATE:  # it has only just booted, and may have missed the hello
                    wait = _FIRST_RETRY
                    until = min(until, time.monotonic() + wait + on_the_wire)
            left = min(left - wait, deadline - time.monotonic())  # virtual time passes without the clock
            wait = min(2 * wait, _LAST_RETRY)
        evidence = self.evidence(diagnose=True)
        advice = self._advice(evidence, echoes)
        raise HandshakeError(
            f"{self.link.traits.name} did not answer the handshake in {timeout:g} s{advice}", evidence
        )

    def _advice(self, evidence: Evidence, echoes: bool) -> str:
        if evidence.stop:
            return ""
        if echoes:
            return ": it echoes what is sent. Is this a console, or is TX wired to RX?"
        if self._terminates > 1:
            return (
                f": it started {self._terminates} times meanwhile, so it is in a reboot loop."
                " Look for a watchdog, a brown-out or a fault at start-up"
            )
        text = evidence.noise.decode("ascii", "replace")
        garbage = sum(char == "\ufffd" or not (char.isprintable() or char.isspace()) for char in text)
        if 5 * garbage > len(text):
            return ": only garbage came. Check the baud rate (--baud) against the firmware's"
        if text:
            return ": text came, but no frame. Is this the RPC port, and is the RPC firmware running?"
        if self.link.traits.disposable:  # there is no cable to check
            return (
                ". Check that it is the RPC firmware, and for an ELF that the board has the UART that it uses"
            )
        return ". Check that the firmware is running, and the port, the wiring and the baud rate (--baud)"

    def request(self, request: Request, timeout: float) -> Reply:
        body = CLASSIC.encode(request)
        self.require_room(body)
        if self._inbox or not self.session:  # what came unasked must not pass for this request's reply
            self._resume(timeout)
        return self._exchange(request, body, timeout)

    def _resume(self, timeout: float) -> None:
        restarted = session.TERMINATE in self._inbox
        self.start(timeout)
        # TVM's firmware keeps a handshake's bytes in its buffer until the next request, which must be small.
        opener = Syscall(Code.GetGlobalFunc, (SYSTEM_LIB,))
        restarted |= self._terminates > 0
        if restarted:
            self.boots += 1
        self._exchange(opener, CLASSIC.encode(opener), timeout)
        if restarted:
            raise DeviceReset("the device has reset, so the request was not sent", self.evidence())

    def _exchange(self, request: Request, body: bytes, timeout: float) -> Reply:
        # Until a right reply has come, there is no session: after any error the next request starts anew.
        current, self.session = self.session, NO_SESSION
        if self._noise or self._dropped:
            self.forget()
        frame = encode_frame(Message(current, _NORMAL, body).encode())
        allowed = timeout
        if self.link.traits.byte_time:
            allowed += self.wire_time(
                len(frame) + 2 * (request.size if type(request) is CopyFrom else len(frame))
            )
        deadline = time.monotonic() + allowed
        self.send(frame, allowed)
        while message := self.receive(deadline):
            if message.kind == _TERMINATE:
                self.boots += 1
                raise DeviceReset(f"the device reset during {describe(request)}", self.evidence())
            if message.session == current and message.kind == _NORMAL:
                reply = self._decode(request, message.body)
                self.session = current
                self._longest_answered = max(self._longest_answered, len(frame))
                return reply
        evidence = self.evidence(diagnose=True)
        problem = f"no reply to {describe(request)} in {allowed:.3g} s"
        unexplained = not (evidence.stop or evidence.partial or evidence.dropped)
        if unexplained and self.link.traits.byte_time and len(frame) > 2 * self._longest_answered:
            problem += (
                f". At {len(frame):,} bytes it is the longest frame so far, and may have overrun the UART:"
                " try --write-size 32 or --flow rtscts"
            )
        raise DeviceTimeout(problem, evidence)

    def _decode(self, request: Request, body: bytes) -> Reply:
        try:
            reply = CLASSIC.decode(body)
        except MalformedPacket as error:
            problem = f"a malformed packet: {error}"
        else:
            if is_reply_to(request, reply):
                return cast(Reply, reply)
            problem = describe(reply)
        raise ProtocolError(f"the device answered {describe(request)} with {problem}", self.evidence())

    def wire_time(self, size: int) -> float:
        return size * self.link.traits.byte_time

    def send(self, data: bytes, timeout: float) -> None:
        try:
            self.link.send(data, timeout)
        except (DeviceTimeout, LinkClosed) as error:
            raise self._with_evidence(error) from None

    def receive(self, deadline: float) -> Message | None:
        """The next message that is not a Log; None once `time.monotonic` has passed `deadline`."""
        while not self._inbox:
            left = deadline - time.monotonic()
            try:
                data = self.link.read(left if left > 0 else 0)
            except LinkClosed as error:
                raise self._with_evidence(error) from None
            self._take(data)
            if not self._inbox and (not data or (left <= 0 and time.monotonic() > deadline + _FIRST_RETRY)):
                return None  # what had arrived in time is still read, but a babbling device is left
        return self._inbox.popleft()

    def _take(self, data: bytes) -> None:
        for event in self._deframer.feed(data):
            if isinstance(event, Frame):
                message = session.decode_message(event.payload)
                if message is None:
                    self._dropped.append(
                        f"a payload of {count(len(event.payload), 'byte')} has no session header"
                    )
                elif message.kind == _LOG:
                    self._logs.append(message.body[:_LOG_LIMIT].decode("utf-8", "backslashreplace").rstrip())
                    device_log.info("%s", printable(message.body.rstrip()))
                else:
                    self._terminates += message.kind == _TERMINATE
                    self._inbox.append(message)
            elif isinstance(event, Dropped):
                self._dropped.append(str(event))
            elif event.sample != GUARD:
                self._noise = (self._noise + event.sample)[:NOISE_SAMPLE]

    def forget(self, logs: bool = False) -> None:
        """Drop the evidence so far, which says nothing of the next request."""
        self._noise = b""
        self._dropped.clear()
        if logs:
            self._logs.clear()

    def evidence(self, diagnose: bool = False) -> Evidence:
        return Evidence(
            self._deframer.partial,
            tuple(self._dropped),
            (self._noise + self._deframer.noise)[:NOISE_SAMPLE],
            tuple(self._logs),
            self.link.diagnose() if diagnose else None,
        )

    def _with_evidence(self, error: DeviceError) -> DeviceError:
        stop = error.evidence.stop or self.link.diagnose()
        return type(error)(error.message, replace(self.evidence(), stop=stop))

    def reset(self, timeout: float) -> None:
        self._inbox.clear()
        super().reset(timeout)
