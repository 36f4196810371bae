"""A capture of a `MessageProtocol` as a device. Each request gets the bytes that followed it then."""

from dataclasses import replace
from pathlib import Path

from testbench.errors import UsageError
from testbench.protocols.base.fields import LARGEST_PAYLOAD, same
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import MessageProtocol
from testbench.trace.capture import Mark, read_capture
from testbench.trace.scripted import Cue, ScriptedLink, Step
from testbench.wire.frames import Direction, Frame, FrameEvent


def _payloads(events: list[FrameEvent]) -> list[bytes]:
    return [event.payload for event in events if isinstance(event, Frame)]


def _load(path: Path, protocol: MessageProtocol) -> list[Step]:
    steps = [Step(Cue.OPEN)]
    decoder = protocol.decoder(Direction.TO_DEVICE, LARGEST_PAYLOAD)
    for chunk in read_capture(path):
        if chunk.mark is Mark.RESET:
            steps += [*map(Step, _payloads(decoder.flush())), Step(Cue.RESET)]
        elif chunk.direction is Direction.TO_DEVICE:
            steps += map(Step, _payloads(decoder.feed(chunk.data)))
        else:
            steps += map(Step, _payloads(decoder.idle()))
            steps[-1].answers.append(chunk.data)
    steps += map(Step, _payloads(decoder.flush()))
    if all(isinstance(step.action, Cue) for step in steps):
        raise UsageError(f"{path} holds no frame from a host, so there is nothing to replay")
    return steps


class MessageReplayLink(ScriptedLink):
    """Requests must come in the recorded order, with the recorded values. Only their ids may differ."""

    def __init__(self, protocol: MessageProtocol, path: Path) -> None:
        self._protocol = protocol
        self._decoder = protocol.decoder(Direction.TO_DEVICE, LARGEST_PAYLOAD)
        super().__init__(path, _load(path, protocol), protocol)

    def read(self, timeout: float) -> bytes:
        self._require_open()
        self._serve_all(self._decoder.idle())
        return super().read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        self._require_open()
        self._serve_all(self._decoder.feed(data))
        return len(data)

    def pause(self, seconds: float) -> None:
        self._serve_all(self._decoder.idle())

    def reset(self) -> None:
        self._serve_all(self._decoder.flush())
        super().reset()

    def _serve_all(self, events: list[FrameEvent]) -> None:
        for payload in _payloads(events):
            self.serve(payload)

    def describe(self, request: bytes) -> str:
        return self._protocol.describe(request, Direction.TO_DEVICE)

    def matches(self, recorded: bytes, request: bytes) -> bool:
        return recorded == request or self._with_other_id(recorded, request) is not None

    def rewrite(self, step: Step, action: Cue | bytes) -> list[bytes]:
        pair = self._with_other_id(step.action, action)
        return [self._for_new_id(b"".join(step.answers), *pair)] if pair else step.answers

    def _with_other_id(self, recorded: Cue | bytes, request: Cue | bytes) -> tuple[Message, Message] | None:
        """Both as messages, if they differ in their ids alone."""
        if isinstance(recorded, Cue) or isinstance(request, Cue) or recorded == request:
            return None
        old, new = (self._protocol.read(each, Direction.TO_DEVICE) for each in (recorded, request))
        return (
            (old, new)
            if old and new and old.id != new.id and _equal(_renumbered(old, old, new), new)
            else None
        )

    def _for_new_id(self, answers: bytes, old: Message, new: Message) -> bytes:
        protocol, pieces = self._protocol, []
        decoder = protocol.decoder(Direction.TO_HOST, LARGEST_PAYLOAD)
        for event in decoder.feed(answers) + decoder.flush():
            piece = answers[event.offset : event.offset + event.size]
            answer = protocol.answer(old, event.payload) if isinstance(event, Frame) else None
            if answer and answer.id is not None:
                piece = protocol.framing_for(Direction.TO_HOST).encode(
                    protocol.encode(_renumbered(answer, old, new))
                )
            pieces.append(piece)
        return b"".join(pieces)


def _renumbered(message: Message, old: Message, new: Message) -> Message:
    """`message` with the id of `new`, also in the field of the two requests that holds theirs."""
    numbered = [
        name for name, value in old.fields.items() if (value, new.fields.get(name)) == (old.id, new.id)
    ]
    fields = {name: new.id if name in numbered[:1] else value for name, value in message.fields.items()}
    return replace(message, fields=fields, id=new.id)


def _equal(one: Message, other: Message) -> bool:
    is_alike = one.name == other.name and one.fields.keys() == other.fields.keys()
    return is_alike and all(same(value, other.fields[name]) for name, value in one.fields.items())
