"""The listener of any `MessageProtocol`: frames, then messages, then which reply answers which request."""

from collections import deque

from testbench.protocols.base.conversation import (
    Conversation,
    MessageNotification,
    MessageReply,
    MessageRequest,
    ReplyPart,
    UnlistedMessage,
)
from testbench.protocols.base.fields import outside
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.protocol import MessageProtocol, is_text, shown
from testbench.protocols.base.rules import MultiFrame
from testbench.trace.events import (
    NoiseEvent,
    NoteEvent,
    ReplyEvent,
    ResetEvent,
    Sink,
    Spot,
    Violation,
    ViolationKind,
    violation_by,
)
from testbench.trace.listener import SENDERS, Listener
from testbench.wire.frames import Direction, Drop, Dropped, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder

_SMALLEST_BUFFER = 65536
_PARTS_KEPT = 64
# A frame can start with bytes that read as a line of text, but its sender does not then pause for so long.
_TEXT_PAUSE = 0.25  # seconds


class MessageListener(Listener):
    """Events from the device and console text are no violation, wherever they come."""

    reply_event = MessageReply  # a protocol may have more to say of a reply

    def __init__(self, protocol: MessageProtocol, emit: Sink) -> None:
        super().__init__(emit)
        self.protocol = protocol
        self._buffer = max(_SMALLEST_BUFFER, 2 * protocol.max_payload)
        self._decoders = {direction: self._decoder(direction) for direction in Direction}
        self._conversation = Conversation(protocol, emit, self.reply_event)
        self._times: dict[Direction, float | None] = dict.fromkeys(Direction)  # of the latest bytes
        self._speaker: Direction | None = None  # who sent last, until a silence has been seen
        self._ends_line = False  # the device's latest bytes
        # A device may be in mid-frame when listening begins, and a boot can put anything on the line.
        self._just_joined = True  # until the device's first frame, sound or not
        self._unsynchronised: set[Direction] = set()  # since a gap, until that end's first message
        self._parts: deque[bytes] = deque(maxlen=_PARTS_KEPT)  # of a reply whose last frame is still to come

    def _decoder(self, direction: Direction) -> Decoder:
        protocol, framing = self.protocol, self.protocol.framing_for(direction)
        if not (protocol.partial and framing.forbidden_bytes):
            return protocol.decoder(direction, self._buffer)
        # A line that is not listed is a message too, and not console text.
        return framing.decoder(
            self._buffer, lambda line: is_text(line) or bool(protocol.read(line, direction))
        )

    def feed(self, direction: Direction, data: bytes, time: float | None) -> None:
        if time is not None:
            self.silence(time)
        if direction is not self._speaker:  # times may be missing, or stand still as in an emulator
            self._end_turn()
        self._speaker, self._times[direction] = direction, time
        if direction is Direction.TO_HOST:
            self._ends_line = data.endswith(b"\n")
        self._hear(direction, self._decoders[direction].feed(data))

    def silence(self, time: float) -> None:
        speaker = self._speaker
        if speaker and self._silent_for(speaker, time) >= self.protocol.framing_for(speaker).idle_gap:
            self._end_turn()
        if self._ends_line and self._silent_for(Direction.TO_HOST, time) >= _TEXT_PAUSE:
            self._ends_line, decoder = False, self._decoders[Direction.TO_HOST]
            if decoder.noise and not decoder.partial:  # a crash report must not wait for the next frame
                self._hear(Direction.TO_HOST, decoder.flush())

    def _silent_for(self, direction: Direction, time: float) -> float:
        since = self._times[direction]
        return 0.0 if since is None else time - since

    def _end_turn(self) -> None:
        speaker, self._speaker = self._speaker, None
        if speaker and self.protocol.framing_for(speaker).idle_gap:
            self._hear(speaker, self._decoders[speaker].idle())

    def reset(self, time: float | None) -> None:
        self._flush(excused="the device was reset before the end of a frame")
        self._conversation.reset()
        self._just_joined = True
        self._emit(ResetEvent(Direction.TO_DEVICE, time, 0, 0, None))

    def gap(self, time: float | None) -> None:
        self._unsynchronised = set(Direction)
        self._flush()
        self._conversation.gap()
        self._unsynchronised = set(Direction)

    def finish(self, time: float | None, leaks: bool = True) -> None:
        # With no reply due, what the device had begun was an event, and nobody had to wait for its end.
        self._end_turn()
        self._flush("" if self._conversation.awaits_reply else "listening ended before the end of a frame")
        self._conversation.finish()

    def _flush(self, excused: str = "") -> None:
        """`excused` is why the device's last frame may be incomplete."""
        self._end_turn()
        self._hear(Direction.TO_DEVICE, self._decoders[Direction.TO_DEVICE].flush())
        events = self._decoders[Direction.TO_HOST].flush()
        if excused and events and isinstance(last := events[-1], Dropped):
            self._hear(Direction.TO_HOST, events[:-1])
            self._emit(NoteEvent(*self._spot(Direction.TO_HOST, last), excused))
        else:
            self._hear(Direction.TO_HOST, events)
        self._parts.clear()

    def _spot(self, direction: Direction, found: FrameEvent) -> Spot:
        length = len(found.payload) if isinstance(found, Frame) else getattr(found, "length", None)
        return direction, self._times[direction], found.offset, found.size, length

    def _hear(self, direction: Direction, events: list[FrameEvent]) -> None:
        for found in events:
            spot = self._spot(direction, found)
            if isinstance(found, Noise):
                self._noise(spot, found.sample)
                continue
            beside = *spot[:3], 0, None
            if found.text:
                self._noise(beside, found.text)
            self._frame(spot, found)
            if isinstance(found, Frame) and found.flaw:
                text = f"from the {SENDERS[direction]}, the frame at byte {found.offset:,} {found.flaw}"
                self._emit(Violation(*beside, ViolationKind.MALFORMED, text))

    def _noise(self, spot: Spot, sample: bytes) -> None:
        guard = self.protocol.framing_for(spot[0]).guard
        if guard and not sample.replace(guard, b""):
            self._emit(NoiseEvent(*spot, sample, is_flush=True))
        elif spot[0] is Direction.TO_HOST:
            self._text(spot, sample)
        else:
            self._emit(NoiseEvent(*spot, sample))
            self._conversation.unreadable_request()

    def _text(self, spot: Spot, sample: bytes) -> None:
        """Take the start of some bytes from the device that are no frame."""
        self._emit(NoiseEvent(*spot, sample))

    def _frame(self, spot: Spot, found: Frame | Dropped) -> None:
        direction = spot[0]
        may_be_a_tail = direction in self._unsynchronised
        if direction is Direction.TO_HOST:
            may_be_a_tail, self._just_joined = may_be_a_tail or self._just_joined, False
        if isinstance(found, Frame) and self._message(spot, found.payload):
            self._unsynchronised.discard(direction)
            return
        is_checked = isinstance(found, Frame) and self.protocol.framing_for(direction).checksum_size
        if may_be_a_tail and not is_checked and not self.is_misfit:
            text = f"these bytes from the {SENDERS[direction]} may be the end of a frame that the log lacks"
            self._emit(NoteEvent(*spot, text))
        else:
            self._emit(self._violation(spot, found))
        if direction is Direction.TO_DEVICE:
            self._conversation.unreadable_request()
        else:
            self._conversation.unreadable_reply()

    def _message(self, spot: Spot, payload: bytes) -> bool:
        """Take a sound frame. False if it is no message."""
        protocol, direction = self.protocol, spot[0]
        message = protocol.read(payload, direction)
        is_request = direction is Direction.TO_DEVICE
        if protocol.is_for_another(payload, direction) or (is_request and protocol.is_broadcast(payload)):
            self._of_others(spot, message, payload)
        elif message is None:
            if not protocol.is_unlisted(payload, direction):
                return False
            self._unlisted(spot, payload)
        elif is_request:
            self._request(spot, message)
        elif protocol.is_part(payload):
            self._part(spot, message, payload)
        else:
            self._from_device(spot, message, payload)
        return True

    def _of_others(self, spot: Spot, message: Message | None, payload: bytes) -> None:
        """Traffic of other stations, and broadcasts, are shown and not judged."""
        if message is None:
            self._emit(UnlistedMessage(*spot, self.protocol.describe(payload, spot[0])))
        elif message.role is Role.REQUEST:
            self._emit(MessageRequest(*spot, message, {}))
        else:
            self._emit(self.reply_event(*spot, message, {}, None))
        if spot[0] is Direction.TO_DEVICE:
            self._conversation.request_to_others()

    def _unlisted(self, spot: Spot, payload: bytes) -> None:
        self._emit(UnlistedMessage(*spot, f"{shown(payload)} (not in the description)"))
        if spot[0] is Direction.TO_DEVICE:
            self._conversation.unreadable_request()

    def _part(self, spot: Spot, message: Message, payload: bytes) -> None:
        if part := self._conversation.part(payload):
            self._parts.append(payload)
            self._emit(ReplyPart(*spot, part, {}, None))
        elif self.protocol.partial:
            self._unlisted(spot, payload)
        else:
            self._answered(self._conversation.reply(spot, message, payload))

    def _violation(self, spot: Spot, found: Frame | Dropped) -> Violation:
        sender = SENDERS[spot[0]]
        if isinstance(found, Frame):
            text = f"the {sender} sent {self.protocol.describe(found.payload, spot[0])}"
            return Violation(*spot, ViolationKind.MALFORMED, text)
        room = f" (the listener's buffer holds {self._buffer:,})" if found.reason is Drop.TOO_LARGE else ""
        meant = self.protocol.read(found.payload, spot[0]) if found.payload else None
        text = f"from the {sender}, {found}{room}" + (f"; it reads as {meant}" if meant else "")
        return Violation(*spot, ViolationKind(found.reason.value), text)

    def _request(self, spot: Spot, message: Message) -> None:
        event, limit = MessageRequest(*spot, message, {}), self.protocol.max_payload
        self._emit(event)
        command, size = self.protocol.requests.get(message.name), event.payload_size or 0
        if size > limit:
            why = f"its payload is {size:,} bytes, over the max_payload of {limit:,}"
            self._emit(violation_by(event, ViolationKind.OVER_LIMIT, why))
        is_valid = command is not None and size <= limit and not outside(command.send, message.fields)
        self._conversation.request(event, owed=is_valid and command is not None and command.reply is not None)

    def _from_device(self, spot: Spot, message: Message, payload: bytes) -> None:
        if message.role is Role.EVENT:
            self._emit(MessageNotification(*spot, message))
        else:
            payload = MultiFrame.of([*self._parts, payload])
            self._parts.clear()
            self._answered(self._conversation.reply(spot, message, payload))

    def _answered(self, reply: ReplyEvent) -> None:
        """For a protocol that follows more of the conversation. The reply's event is out already."""
