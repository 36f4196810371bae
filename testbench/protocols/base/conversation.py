"""Which reply answers which request of a `MessageProtocol`, as a listener can tell."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.protocol import MessageProtocol
from testbench.trace.events import (
    NotificationEvent,
    ReplyEvent,
    RequestEvent,
    Sink,
    Spot,
    ViolationKind,
    violation_by,
)
from testbench.trace.pending import PendingRequests, Waiting
from testbench.wire.culprit import Culprit, culprit_of

_MAX_WAITING = 1024
_TRIED = 16  # of the oldest requests that wait, and of the newest: each try parses the reply again


def _plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else str(value)


def _details(message: Message) -> dict[str, Any]:
    return {"name": message.name, "id": message.id, "fields": _plain(message.fields)}


class MessageRequest(RequestEvent):
    __slots__ = ()
    packet: Message

    def details(self) -> dict[str, Any]:
        return _details(self.packet)


class MessageReply(ReplyEvent):
    __slots__ = ()
    packet: Message

    def details(self) -> dict[str, Any]:
        answering = {"request_offset": self.request.offset} if self.request else {}
        return _details(self.packet) | {"error": self.packet.role is Role.ERROR} | answering

    @property
    def notable(self) -> str:
        return "error replies" if self.packet.role is Role.ERROR else ""


class ReplyPart(MessageReply):
    """A frame of a reply that has more. The event of the last one has the fields of all."""

    __slots__ = ()

    def summary(self) -> str:
        return f"a part of {self.packet}"


class MessageNotification(NotificationEvent):
    __slots__ = ()
    packet: Message

    def details(self) -> dict[str, Any]:
        return _details(self.packet)


class UnlistedMessage(NotificationEvent):
    """A sound frame of which the protocol promises nothing. Its `packet` says it in words."""

    __slots__ = ()
    title = "unlisted"


@dataclass(slots=True, eq=False)
class _Waiting(Waiting):
    event: MessageRequest | None

    @property
    def name(self) -> str:
        return self.event.packet.name if self.event else ""

    def may_have(self, number: int | None) -> bool:
        return number is None or self.event is None or self.event.packet.id in (number, None)


class Conversation:
    """Replies with ids may come in any order. One with none passes over the requests before its own."""

    def __init__(self, protocol: MessageProtocol, emit: Sink, reply_event: type[MessageReply]) -> None:
        self._protocol, self._emit, self._reply_event = protocol, emit, reply_event
        self._ping = protocol.ping(0).name if protocol.has_ping else None
        # Until a request is heard, a reply may be for an earlier host.
        self._pending = PendingRequests[_Waiting](emit, _MAX_WAITING, missed=True)
        self._waiting = self._pending.queue
        self._is_up = False  # the device has answered since it was reset

    @property
    def awaits_reply(self) -> bool:
        return any(waiting.owed for waiting in self._waiting)

    def request(self, event: MessageRequest, owed: bool) -> None:
        if not self._is_up and event.packet.name == self._ping:
            for waiting in self._waiting:  # a host pings again and again while the device boots
                waiting.owed = waiting.owed and waiting.name != self._ping
        self._pending.missed = False
        self._wait(_Waiting(event, owed))

    def part(self, payload: bytes) -> Message | None:
        """What a frame says, if it can be an early one of the reply to a request that waits."""
        requests = (each.event.packet for each in islice(reversed(self._waiting), _TRIED) if each.event)
        return next(filter(None, (self._protocol.part(request, payload) for request in requests)), None)

    def request_to_others(self) -> None:
        """It shows that the host is heard, and our device must not answer it."""
        self._pending.missed = False

    def unreadable_request(self) -> None:
        self._wait(_Waiting(None, owed=False))

    def unreadable_reply(self) -> None:
        """It may have been the reply that is due."""
        if waiting := next((each for each in self._waiting if each.owed), None):
            waiting.owed = False

    def _wait(self, waiting: _Waiting) -> None:
        for oldest in self._pending.add(waiting):
            self._pending.excuse(oldest, f"over {_MAX_WAITING:,} requests wait, so it is not followed")
            self._pending.missed = True

    def reply(self, spot: Spot, message: Message, payload: bytes) -> MessageReply:
        self._is_up = True
        candidates = [waiting for waiting in self._waiting if waiting.may_have(message.id)]
        del candidates[_TRIED:-_TRIED]
        waiting, answer, wrong = self._best(candidates, message, payload)
        if answer is None:
            waiting = next((each for each in candidates if each.owed), None)
        elif waiting:
            self._pass_over(waiting, answer)
        request = waiting.event if waiting else None
        event = self._reply_event(*spot, answer or message, {}, request)
        self._emit(event)
        if waiting is None:
            self._pending.unasked(event)
        elif request and answer is None:
            waiting.owed = False  # its own reply may still come
            why, culprit = f"it cannot answer {request.summary()}", Culprit("", "not the reply that was due")
            self._emit(violation_by(event, ViolationKind.WRONG_REPLY, why, culprit))
        elif request and answer and wrong:
            why = wrong.removeprefix(f"{answer}, ").removeprefix("where ")
            self._emit(violation_by(event, ViolationKind.WRONG_REPLY, why, culprit_of(wrong)))
        return event

    def _best(
        self, candidates: list[_Waiting], message: Message, payload: bytes
    ) -> tuple[_Waiting | None, Message | None, str | None]:
        """The request that a reply fits best, the reply as read for it, and what is wrong with its values.

        Right values count most. Then comes the oldest request that is owed a reply, or else the newest.
        """
        fits = []
        for waiting in candidates:
            request = waiting.event.packet if waiting.event else None
            answer = self._protocol.answer(request, payload) if request else message
            if answer is None:
                continue
            is_listed = request and request.name in self._protocol.requests and answer.role is Role.REPLY
            wrong = self._protocol.mismatch(request, answer) if request and is_listed else None
            if waiting.owed and not wrong:
                return waiting, answer, None
            fits.append((waiting, answer, wrong))
        right = [fit for fit in fits if fit[0].event and not fit[2]]
        owed = [fit for fit in fits if fit[0].owed]
        return right[-1] if right else owed[0] if owed else fits[-1] if fits else (None, None, None)

    def _pass_over(self, answered: _Waiting, answer: Message) -> None:
        """Take a request out, with those before it that can get no reply any more."""
        earlier = [self._pending.take() for _ in range(self._waiting.index(answered))]
        self._pending.take()
        kept = []
        for waiting in earlier:
            if waiting.event and None not in (answer.id, waiting.event.packet.id):
                if waiting.event.packet.id != answer.id:
                    kept.append(waiting)
                    continue
            elif not waiting.owed and waiting.name == answered.name == self._ping:
                kept.append(waiting)  # a slow device answers each of a host's repeated pings
            self._pending.unanswered(waiting, "a later request was answered first")
        if answer.role is Role.ERROR and len(kept) < len(earlier):
            kept.append(_Waiting(answered.event, owed=False))  # the error may have been an earlier one's
        self._pending.put_back(kept)

    def reset(self) -> None:
        self._pending.abandon("the device was reset first")
        self._pending.missed, self._is_up = True, False

    def gap(self) -> None:
        self._pending.gap()

    def finish(self) -> None:
        for waiting in self._waiting:
            self._pending.unanswered(waiting, "no reply came")
