"""A capture as a device. Requests are matched as packets, and replies are framed for the new session."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from testbench.errors import UsageError
from testbench.protocols.minrpc.wire import session
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import packet_code
from testbench.protocols.minrpc.wire.describe import describe_message
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.frames import START, Deframer, encode_frame
from testbench.protocols.minrpc.wire.packets import Code
from testbench.protocols.minrpc.wire.session import NO_SESSION, Kind, Message
from testbench.text import short_hex
from testbench.trace.capture import Mark, read_capture
from testbench.trace.scripted import Cue, ScriptedLink, Step
from testbench.wire.frames import Direction, Frame, FrameEvent, Noise

_BUFFER = 1 << 20  # as large as any frame of our client's


@dataclass(eq=False)
class _Step(Step):
    """Its action's bytes are a request's packet. Its answers are messages, or bytes of noise."""

    session: int = NO_SESSION

    def hear(self, message: Message) -> None:
        """Replies that came too late for their session had no effect, so they are left out."""
        if message.kind == Kind.START_REPLY:
            current = self.action is Cue.HANDSHAKE and message.answers(self.session)
        else:
            current = message.kind != Kind.NORMAL or message.session == self.session
        if current:
            self.answers.append(message)


def _is_start_reply(answer: Message | bytes) -> bool:
    return isinstance(answer, Message) and answer.kind == Kind.START_REPLY


def _is_free(action: Cue | bytes) -> bool:
    return isinstance(action, bytes) and packet_code(action) in (Code.FreeHandle, Code.DevFreeData)


def _canonical(packet: bytes) -> bytes:
    """Equal for equal packets, whatever padding their sender left, and for NaN too."""
    with suppress(MalformedPacket):
        return CLASSIC.encode(CLASSIC.decode(packet))
    return packet


def _bytes_of(event: FrameEvent, stream: bytearray) -> bytes:
    return bytes(stream[event.offset : event.offset + event.size])


def _load(path: Path) -> list[_Step]:
    steps = [_Step(Cue.OPEN)]
    deframers = {direction: Deframer(_BUFFER) for direction in Direction}
    received = bytearray()  # a decoder keeps only the start of console text

    def end_text() -> None:
        """Text follows the step before it, though a decoder holds it back until the next frame."""
        deframer = deframers[Direction.TO_HOST]
        if deframer.noise and not received.endswith(START[:1]):
            steps[-1].answers += [_bytes_of(event, received) for event in deframer.flush()]

    for chunk in read_capture(path):
        if chunk.direction is Direction.TO_HOST:
            received += chunk.data
        else:
            end_text()
        if chunk.mark is Mark.RESET:
            steps.append(_Step(Cue.RESET))
            for deframer in deframers.values():
                deframer.flush()
        for event in deframers[chunk.direction].feed(chunk.data):
            message = session.decode_message(event.payload) if isinstance(event, Frame) else None
            if chunk.direction is Direction.TO_HOST:
                if message:
                    steps[-1].hear(message)
                elif isinstance(event, Noise):
                    steps[-1].answers.append(_bytes_of(event, received))
            elif message and message.kind == Kind.NORMAL:
                steps.append(_Step(_canonical(message.body), session=message.session))
            elif message and message.kind == Kind.START_INIT:
                # Handshakes in a row are retries or tests of the line. Only the last one counts.
                if steps[-1].action is not Cue.HANDSHAKE:
                    steps.append(_Step(Cue.HANDSHAKE))
                steps[-1].answers = [each for each in steps[-1].answers if not _is_start_reply(each)]
                steps[-1].session = message.initiator
    end_text()
    if len(steps) == 1:
        raise UsageError(f"{path} holds no frame from a host, so there is nothing to replay")
    return steps


class ReplayLink(ScriptedLink):
    """Frees may come earlier or later than they were recorded, since the garbage collector times them."""

    def __init__(self, path: Path) -> None:
        self._deframer = Deframer(_BUFFER)
        self._session = NO_SESSION
        super().__init__(path, _load(path), None)

    def write(self, data: bytes, timeout: float) -> int:
        self._require_open()
        for event in self._deframer.feed(data):
            message = session.decode_message(event.payload) if isinstance(event, Frame) else None
            if message and message.kind == Kind.START_INIT:
                self._shake_hands(message.initiator)
            elif message and message.kind == Kind.NORMAL and message.session == self._session:
                self.serve(_canonical(message.body))
        return len(data)

    def _shake_hands(self, nonce: int) -> None:
        reply = session.start_reply(nonce, 1)
        self._session = reply.session
        step = self.due(Cue.HANDSHAKE)
        if step.action is not Cue.HANDSHAKE:
            self.output.append(encode_frame(reply.encode()))
        elif any(map(_is_start_reply, step.answers)):  # else the device had gone silent, and stays so
            self.play(step, Cue.HANDSHAKE)

    def due(self, action: Cue | bytes) -> Step:
        if _is_free(action):
            for step in takewhile(lambda step: step.action is not Cue.RESET, self.steps):
                if step.action == action:
                    return step
        return next(step for step in self.steps if not _is_free(step.action))

    def describe(self, request: bytes) -> str:
        return describe_message(Message(0, Kind.NORMAL, request))

    def departure(self, recorded: Cue | bytes, now: Cue | bytes) -> list[str]:
        lines = super().departure(recorded, now)
        if isinstance(now, bytes) and isinstance(recorded, bytes) and len(recorded) == len(now):
            at = next(index for index, (old, new) in enumerate(zip(recorded, now, strict=True)) if old != new)
            lines.append(
                f"from byte {at:,} of the packet, {short_hex(recorded[at : at + 8])}"
                f" has become {short_hex(now[at : at + 8])}"
            )
        return lines

    def rewrite(self, step: Step, action: Cue | bytes) -> list[bytes]:
        return [self._framed(each) if isinstance(each, Message) else each for each in step.answers]

    def _framed(self, answer: Message) -> bytes:
        if answer.kind in (Kind.NORMAL, Kind.START_REPLY):
            answer = answer._replace(session=self._session)
        return encode_frame(answer.encode())
