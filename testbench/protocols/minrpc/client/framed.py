"""The host's end of a framed link: sessions, and one request at a time."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from testbench.errors import (
    DeviceReset,
    DeviceTimeout,
    Evidence,
    HandshakeError,
    ProtocolError,
)
from testbench.links.base import Link
from testbench.links.channel import Channel
from testbench.links.deadline import Deadline, waited
from testbench.links.wrappers.echo import LOCAL_ECHO
from testbench.protocols.minrpc import PROTOCOL
from testbench.protocols.minrpc.client import handshake
from testbench.protocols.minrpc.client.requester import EMPTY_PACKET, Requester
from testbench.protocols.minrpc.wire import session
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.describe import describe
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.frames import GUARD, encode_frame
from testbench.protocols.minrpc.wire.packets import (
    SYSTEM_LIB,
    Code,
    CopyFrom,
    Reply,
    Request,
    Syscall,
    is_reply_to,
)
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, LOG, NO_SESSION, NORMAL, Kind, Message
from testbench.text import count

_FIRST_RETRY, _LAST_RETRY = 0.25, 2.0  # seconds; doubling lets a slow device answer the newest nonce
_EMPTY_SIZE = HEADER_SIZE + len(EMPTY_PACKET)
_SMALL_FRAME = 128  # bytes that are no burst to speak of
_TERMINATE = Kind.TERMINATE  # looking a member up in its enum is slow


class FramedChannel(Channel, Requester):
    def __init__(self, link: Link) -> None:
        Channel.__init__(self, link, PROTOCOL)
        Requester.__init__(self, link)
        # Unlike the last host's, whose replies may yet come.
        self.nonce = random.SystemRandom().randrange(255)
        self._terminates = 0
        self._longest_answered = _SMALL_FRAME

    def start(self, timeout: float) -> None:
        self.session = NO_SESSION
        self.decoder.flush()
        self.forget()
        self._terminates = 0
        timeout = max(timeout, self.link.traits.boot_time)
        attempts, whole = handshake.Attempts(), Deadline(timeout)
        left, wait = timeout, _FIRST_RETRY
        while left > 0:
            self.nonce = session.next_nonce(self.nonce)
            attempts.nonces.append(self.nonce)
            start_init = session.start_init(self.nonce)
            hello = GUARD + encode_frame(session.TERMINATE.encode()) + encode_frame(start_init.encode())
            on_the_wire = self.wire_time(2 * len(hello))
            self.send(hello, Deadline(timeout, on_the_wire))
            attempt = Deadline(min(wait, left), on_the_wire)
            while message := self._next_message(attempt):
                if message.answers(self.nonce):
                    if attempts.echoed:
                        raise self._echo_error(hello)
                    self.session = message.session
                    self.forget()
                    return
                attempts.echoed |= message == start_init
                if message.kind == _TERMINATE:  # it has only just booted, and may have missed the hello
                    wait = _FIRST_RETRY
                    attempt.shorten(wait + on_the_wire)
            left = min(left - wait, whole.left)  # virtual time passes without the clock
            wait = min(2 * wait, _LAST_RETRY)
        attempts.boots = self._terminates
        raise self._handshake_error(attempts, whole)

    def _echo_error(self, hello: bytes) -> HandshakeError:
        evidence = Evidence(line=(f"sent, and heard again: {hello.hex(' ')}",))
        return HandshakeError(f"{self.link.traits.name}: {LOCAL_ECHO}", evidence)

    def _handshake_error(self, attempts: handshake.Attempts, deadline: Deadline) -> HandshakeError:
        tries = f"in {len(attempts.nonces)} tries" if len(attempts.nonces) > 1 else "at once"
        took = f"{tries}, on virtual time" if deadline.cut_short else waited(deadline)
        problem = f"{self.link.traits.name} did not answer the handshake {took}"
        evidence = self.evidence(diagnose=True)
        if fault := attempts.line_fault(self.received):
            return HandshakeError(f"{problem}: {fault}", replace(evidence, noise=b"", line=fault.frames()))
        advice = attempts.advice(self.received, evidence, self.link.traits)
        return HandshakeError(self.no_session(problem, advice, evidence), evidence)

    def request(self, request: Request, timeout: float) -> Reply:
        body = CLASSIC.encode(request)
        self.require_room(body)
        if self._inbox or not self.session:  # what came unasked must not pass for this request's reply
            self._resume(timeout)
        reply = self._exchange(request, body, timeout)
        self.names.learn(request, reply)
        return reply

    def _resume(self, timeout: float) -> None:
        restarted = any(map(self.is_restart, self._inbox))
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
        self.forget()
        header = session.encode_normal(current, b"")  # the reply's too
        frame = encode_frame(header + body)
        reply_size = request.size if type(request) is CopyFrom else len(frame)
        deadline = self.deadline(timeout, len(frame), 2 * reply_size)
        self.send(frame, deadline)
        while (payload := self.receive(deadline)) is not None:
            if payload[:HEADER_SIZE] == header:
                reply = self._decode(request, payload[HEADER_SIZE:])
                self.session = current
                if len(frame) > self._longest_answered:
                    self._longest_answered = len(frame)
                return reply
            if self.is_restart(payload):
                self.boots += 1
                raise DeviceReset(f"the device reset during {self.describe(request)}", self.evidence())
        raise self._timeout_error(request, frame, deadline, timeout)

    def _timeout_error(
        self, request: Request, frame: bytes, deadline: Deadline, timeout: float
    ) -> DeviceTimeout:
        problem = f"no reply to {self.describe(request)}"
        cut_short, took = deadline.cut_short, waited(deadline)
        evidence = self.evidence(diagnose=True)
        if found := self.examine_line(frame, self.received, evidence, timeout):
            return DeviceTimeout(f"{problem}: {found[0]}", found[1])
        if not cut_short:
            problem += f" {took}"
        elif evidence.stop and evidence.stop.halted:
            problem += ": the firmware stopped"
        else:
            problem += ": the device went idle, so a longer timeout would not help"
        unexplained = not (evidence.stop or evidence.partial or evidence.dropped)
        if unexplained and self.link.traits.byte_time and len(frame) > 2 * self._longest_answered:
            problem += (
                f". At {len(frame):,} bytes it is the longest frame so far, and may have overrun the UART:"
                " try --write-size 32 or --flow rtscts"
            )
        return DeviceTimeout(problem, evidence)

    def ping(self, marker: bytes) -> tuple[bytes, Sequence[bytes]]:
        return handshake.ping(marker)

    def _decode(self, request: Request, body: bytes) -> Reply:
        try:
            reply = CLASSIC.decode(body)
        except MalformedPacket as error:
            problem = f"a malformed packet: {error}"
        else:
            if is_reply_to(request, reply):
                return cast(Reply, reply)
            problem = describe(reply)
        raise ProtocolError(f"the device answered {self.describe(request)} with {problem}", self.evidence())

    def _next_message(self, deadline: Deadline) -> Message | None:
        payload = self.receive(deadline)
        return None if payload is None else session.decode_message(payload)

    def _hear(self, payload: bytes) -> None:
        """Logs and empty packets answer nothing."""
        if len(payload) < HEADER_SIZE:
            self._dropped.append(f"a payload of {count(len(payload), 'byte')} has no session header")
        elif (kind := payload[HEADER_SIZE - 1]) == LOG:
            self._log(payload[HEADER_SIZE:])
        elif kind != NORMAL or len(payload) != _EMPTY_SIZE or not payload.endswith(EMPTY_PACKET):
            self._terminates += kind == _TERMINATE
            self._inbox.append(payload)

    def is_restart(self, payload: bytes) -> bool:
        return payload[HEADER_SIZE - 1] == _TERMINATE

    def reset(self, timeout: float) -> None:
        self._inbox.clear()
        super().reset(timeout)
