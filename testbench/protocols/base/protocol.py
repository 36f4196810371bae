"""The class that a protocol of requests and replies subclasses, and that a description builds."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from testbench.errors import UsageError
from testbench.protocols.base.fields import LARGEST_PAYLOAD, free_fields, same
from testbench.protocols.base.message import Command, Message, Role, show
from testbench.protocols.base.rules import Address, Counting, MultiFrame, frames_of
from testbench.protocols.base.safety_filter import Marker, SafetyFilter, common_marker
from testbench.protocols.base.session import StateRules
from testbench.protocols.base.values import with_plain
from testbench.protocols.interface import FullProtocol
from testbench.text import count, printable, short_hex
from testbench.wire.culprit import Culprit, Mismatch
from testbench.wire.frames import Direction
from testbench.wire.framing import Decoder, Framing
from testbench.wire.protocol import BUFFER, DAMAGE, SERVED, Clause, Turn

if TYPE_CHECKING:
    from pathlib import Path

    from testbench.checks.check import Check
    from testbench.checks.rig import Rig
    from testbench.fuzz.grammar import Grammar
    from testbench.links.base import Link
    from testbench.protocols.base.channel import MessageChannel
    from testbench.protocols.base.client import MessageClient
    from testbench.protocols.base.simulator import MessageSimulator
    from testbench.trace.events import Sink
    from testbench.trace.listener import Listener
    from testbench.workers.protocol import Workload

MALFORMED, ADDRESSED, STATE, POWER = 4, 5, 6, 7

_LONGEST_UNDELIMITED = 510  # that a host finds by its checksum alone; twice what Modbus allows

CLAUSES = {
    SERVED: Clause("Valid requests"),
    BUFFER: Clause("Buffer limit"),
    DAMAGE: Clause("Damaged frames"),
    MALFORMED: Clause("Malformed messages"),
}


class MessageProtocol(FullProtocol):
    """A protocol of requests and replies. Set the first three attributes, and write `parse` and `build`.

    That gives it the checks, the fuzzer, the log, a client and a simulated device.

    Attributes:
        framing: How its payloads travel.
        reply_framing: How the device's payloads travel, if that differs.
        max_payload: The largest payload that the device takes, without checksum and framing.
        requests: What may be sent, by name. One named `ping` must be harmless and always answered.
        errors: The error that the simulated device refuses with comes first; it is silent without one.
        ids: How many different ids a request can have, such as 256; 0 if it has none.
        sequence: The field that holds a request's id, if one does. The client fills it in.
        pipeline: How many requests the device takes at once, before it has answered the first.
        writes: The requests that change the device. Only a disposable one gets them, unless it is `unsafe`.
        refuses: The requests that are never served with a value out of range, or with a wrong count.
        blameless: The errors that say nothing against a request's values, such as "busy".
        partial: Whether the device has more messages than are listed, so that one of those is no violation.
        has_ping: False for a device that answers no harmless request.
        address: The device's own, if it shares a bus.
        counting: How it counts requests, if it insists on their ids.
        state: What earlier requests mean for later ones, as a description states it.
    """

    max_payload: int
    requests: Mapping[str, Command]
    errors: Sequence[Message] = ()
    ids: int = 0
    sequence: str = ""
    pipeline: int = 1
    writes: Collection[str] = ()
    refuses: Collection[str] = ()
    blameless: Collection[str] = ()
    partial: bool = False
    has_ping: bool = True
    address: Address | None = None
    counting: Counting | None = None
    state: StateRules = StateRules()
    clauses: Mapping[int, Clause] = MappingProxyType(CLAUSES)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    @abstractmethod
    def parse(self, payload: bytes, direction: Direction) -> Message:
        """Say what a payload means.

        Args:
            payload: The contents of a frame, without checksum and framing.
            direction: `"h2d"` from the host to the device, or `"d2h"`.

        Returns:
            The message.

        Raises:
            ValueError: It is no message. Any other exception is taken to say the same.
        """

    @abstractmethod
    def build(self, message: Message) -> bytes:
        """Return the payload of `message`. Only the simulated device builds any but requests.

        Raises:
            ValueError: A value does not fit its field.
        """

    # What follows has defaults that suit most protocols.

    def validate(self) -> None:
        """Raises `UsageError` if the class lacks something, or cannot read the requests that it builds."""
        for attribute, kind in ("framing", Framing), ("max_payload", int), ("requests", Mapping):
            if not isinstance(getattr(self, attribute, None), kind):
                raise UsageError(f"the protocol {self.name} needs `{attribute}`, of type {kind.__name__}")
        if not all(isinstance(command, Command) for command in self.requests.values()):
            raise UsageError(f"each of the requests of {self.name} must be a testbench.Command")
        if self.has_ping:
            self._validate_ping()
        if not 0 < self.max_payload <= self.largest_payload:
            raise UsageError(f"the max_payload of {self.name} must be 1 to {self.largest_payload:,}")

    def _validate_ping(self) -> None:
        ping = self.ping(0)
        command = self.requests.get(ping.name)
        if command is None or command.reply is None or command.destructive:
            raise UsageError(f"the protocol {self.name} needs a harmless request `ping` that is answered")
        payload = self.encode(ping)
        read = self.read(payload, Direction.TO_DEVICE)
        if read is None or read.name != ping.name:
            said = self.describe(payload, Direction.TO_DEVICE)
            raise UsageError(f"the protocol {self.name} builds a ping that it parses as {said}")

    def ping(self, serial: int) -> Message:
        """Return a harmless request that is always answered. `serial` rises from one to the next.

        Without `has_ping` it is the first harmless one, and `UsageError` is raised if there is none.
        """
        if self.has_ping:
            return self.request("ping", serial)
        for name, command in self.requests.items():
            if not command.destructive:
                return self.request(name, serial)
        raise UsageError(f"{self.name} has no harmless request to send; it can still be decoded and logged")

    @cached_property
    def ping_name(self) -> str:
        """The name of the request that `ping` gives."""
        return self.ping(0).name

    def request(self, name: str, serial: int = 0, /, **values: Any) -> Message:
        """Return the request `name` with these `values`, and plain valid ones for its other fields.

        Its id, if the protocol has ids, comes from `serial`.
        """
        values = with_plain(self.requests[name].send if name in self.requests else (), values)
        return Message(Role.REQUEST, name, values, serial % self.ids if self.ids else None)

    def reply(self, request: Message, /, **values: Any) -> Message:
        """Return the simulated device's reply to `request`.

        Its fields have the given `values`, or else those that come back from the request, or else plain ones.
        """
        values = self.requests[request.name].reply_values(request.fields, values)
        return Message(Role.REPLY, request.name, values, request.id)

    def answer(self, request: Message, payload: bytes) -> Message | None:
        """Return `payload` as a reply or an error to `request`, with right values or not; else None."""
        message = self.read(payload, Direction.TO_HOST)
        if message is None or (None not in (message.id, request.id) and message.id != request.id):
            return None
        is_reply = message.role is Role.REPLY and message.name in (request.name, "")
        return message if is_reply or message.role is Role.ERROR else None

    def mismatch(self, request: Message, reply: Message) -> str | None:
        """Return what is wrong with the values of the `reply` to `request`, or None."""
        command = self.requests[request.name]
        for field in command.reply or ():
            if field.name not in reply.fields:
                return f"{reply}, with no {field.name}"
            value = reply.fields[field.name]
            if field.name in command.echoed:
                sent = request.fields.get(field.name, value)
                if not same(sent, value):
                    text = Mismatch(f"{reply}, where {_difference(field.name, sent, value)}")
                    return text.at(_changed(field.name, sent, value))
        if fault := command.reply_fault(request.fields, reply.fields):
            text = Mismatch(f"{reply}, where {fault.path} is {fault.why}")
            return text.at(Culprit(str(fault.path[0]), fault.why))
        return None

    def is_right_reply(self, request: Message, payload: bytes) -> bool:
        """Return whether `payload` is the reply to `request`, with the right values."""
        answer = self.answer(request, payload)
        return answer is not None and answer.role is Role.REPLY and not self.mismatch(request, answer)

    def refusal(self, payload: bytes) -> Message | None:
        """Return the simulated device's error for a `payload` that is no valid request; None for silence."""
        return self.errors[0] if self.errors else None

    def is_broadcast(self, payload: bytes, direction: Direction = Direction.TO_DEVICE) -> bool:
        """Return whether a `payload` of that `direction` has the address that stands for every station."""
        return False

    def is_for_another(self, payload: bytes, direction: Direction = Direction.TO_DEVICE) -> bool:
        """Return whether a `payload` of that `direction` is to or from another station on the bus."""
        return False

    def is_unlisted(self, payload: bytes, direction: Direction) -> bool:
        """Return whether a `payload` that cannot be parsed in that `direction` may be sound all the same."""
        return self.partial

    def is_part(self, payload: bytes) -> bool:
        """Return whether `payload` is a frame of a reply that has more frames after it."""
        return False

    def part(self, request: Message, payload: bytes) -> Message | None:
        """Return what such a `payload` says, if it can belong to the reply to `request`."""
        return None

    def next_id(self, payload: bytes) -> int | None:
        """Return the id that a device with `counting` awaits once it has sent `payload`, if that shows."""
        return None

    def marker(self, name: str) -> Marker:
        """Return how each request of that `name` starts, with None for the bytes that vary."""
        samples = [self.request(name, serial) for serial in (0, -1)]
        for field in free_fields(self.requests[name].send):
            sizes = {field.low, min(field.low + 1, field.high)} if field.is_data else ()
            values = [field.holding(b"z" * size) for size in sizes] if field.is_data else field.edges()
            samples += [self.request(name, **{field.name: value}) for value in values]
        return common_marker([self.encode(sample) for sample in samples])

    @cached_property
    def guard(self) -> SafetyFilter:
        """Says which bytes must not be sent."""
        return SafetyFilter(self)

    @cached_property
    def read_only(self) -> Self:
        """The protocol for a device that must not be harmed, in which each write is destructive."""
        if not self.writes:
            return self
        view = copy.copy(self)
        view.requests = {name: copy.copy(command) for name, command in self.requests.items()}
        for name in self.writes:
            view.requests[name].destructive = True
        view.writes, view.guard, view.read_only = (), SafetyFilter(view, self.guard), view
        return view

    @cached_property
    def ends_by_silence(self) -> bool:
        """Whether only silence ends a frame, as in Modbus RTU."""
        if not self.has_ping and all(command.destructive for command in self.requests.values()):
            return False  # it matters only to what is sent
        frame = self.framing.encode(self.encode(self.ping(0)))
        return not self.framing.decoder(len(frame)).feed(frame)

    @property
    def largest_payload(self) -> int:
        """The most that both the framing and our own receiver can handle."""
        largest = _LONGEST_UNDELIMITED if self.ends_by_silence else LARGEST_PAYLOAD
        return min(largest, self.framing.max_payload or largest)

    def read(self, payload: bytes, direction: Direction) -> Message | None:
        """Return what `parse` makes of `payload` and `direction`, or None if it is no message."""
        try:
            return self.parse(payload, direction)
        except Exception:  # each library for a body, such as protobuf, has errors of its own
            return None

    def encode(self, message: Message) -> bytes:
        """Return what `build` makes of `message`. Any error is raised as a `UsageError`."""
        try:
            payload = self.build(message)
            return payload if isinstance(payload, MultiFrame) else bytes(payload)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"cannot build {message}: {type(error).__name__}: {error}") from error

    def reply_wire(self, payload: bytes) -> bytes:
        """Return the frame of a device's `payload`, or all its frames if it is a reply of several."""
        return b"".join(map(self.framing_for(Direction.TO_HOST).encode, frames_of(payload)))

    def carries(self, payload: bytes) -> bool:
        """Return whether the framing can hold `payload`: a line cannot hold a newline, say."""
        return self.framing.carries(payload)

    def decoder(self, direction: Direction, capacity: int) -> Decoder:
        framing = self.framing_for(direction)
        return framing.decoder(capacity, lambda payload: self.read(payload, direction) is not None)

    def turn(self, payload: bytes, direction: Direction) -> Turn | None:
        if not (message := self.read(payload, direction)):
            return None
        if direction is Direction.TO_HOST:
            return Turn.EVENT if message.role is Role.EVENT or self.is_part(payload) else Turn.REPLY
        command = self.requests.get(message.name)
        is_order = (command and command.reply is None) or self.is_broadcast(payload)
        return Turn.ORDER if is_order else Turn.REQUEST

    @property
    def request_names(self) -> Sequence[str]:
        return tuple(self.requests)

    def request_name(self, payload: bytes) -> str | None:
        message = self.read(payload, Direction.TO_DEVICE)
        return message.name if message and message.name in self.requests else None

    def is_answer(self, request: bytes, payload: bytes) -> bool:
        asked = self.read(request, Direction.TO_DEVICE)
        return asked is not None and not self.is_part(payload) and self.answer(asked, payload) is not None

    def describe(self, payload: bytes, direction: Direction) -> str:
        try:
            return str(self.parse(payload, direction))
        except Exception as error:
            if not payload:
                return "an empty message"
            frames = ", ".join(map(shown, frames_of(payload)))
            return f"{frames} ({printable(str(error) or type(error).__name__)})"

    # The parts that the jobs ask for.

    def channel(self, link: Link) -> MessageChannel:
        """Returns the host's end of `link`, for the rig and the client."""
        from testbench.protocols.base.channel import MessageChannel
        from testbench.protocols.base.counting import CountingChannel

        return (CountingChannel if self.counting else MessageChannel)(link, self)

    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> Rig:
        from testbench.protocols.base.counting import CountingRig
        from testbench.protocols.base.pingless import PinglessRig
        from testbench.protocols.base.rig import MessageRig
        from testbench.protocols.base.stateful import STATEFUL

        if may_call:
            raise UsageError(f"--call has no use with {self.name}: all but its destructive requests are sent")
        kind = PinglessRig if not self.has_ping else CountingRig if self.counting else MessageRig
        kind = STATEFUL[kind] if self.state else kind
        may_write = unsafe or link.traits.disposable
        rig = kind(self if may_write else self.read_only, link, timeout, unsafe)
        rig.observed.withheld = () if may_write else tuple(self.writes)
        return rig

    def checks(self) -> Sequence[Check]:
        from testbench.protocols.base.checks.catalog import checks_for

        return checks_for(self)

    def grammar(self) -> Grammar:
        from testbench.protocols.base.grammar import MessageGrammar
        from testbench.protocols.base.sequences import SequenceGrammar

        return (SequenceGrammar if self.state else MessageGrammar)(self)

    def client(self, link: Link, timeout: float) -> MessageClient:
        from testbench.protocols.base.client import MessageClient

        return MessageClient(self, link, timeout)

    def call(self, client: MessageClient, name: str, arguments: Sequence[str]) -> list[str]:
        from testbench.protocols.base.command import call

        return call(client, name, arguments)

    def send_setup(self, client: MessageClient, before: str) -> None:
        client.send_setup(before)

    @property
    def stated_buffer(self) -> int | None:
        return self.max_payload

    @property
    def has_replies(self) -> bool:
        return any(command.reply is not None for command in self.requests.values())

    def listener(self, emit: Sink, framed: bool = True, dialect: str | None = None) -> Listener:
        from testbench.protocols.base.listener import MessageListener

        return MessageListener(self, emit)

    def replay(self, capture: Path) -> Link:
        from testbench.protocols.base.replay import MessageReplayLink

        return MessageReplayLink(self, capture)

    def workload(self, client: MessageClient, size: int | None, call: str | None) -> Workload:
        from testbench.protocols.base.workload import MessageWorkload

        return MessageWorkload(client, size, call)

    def simulator(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> MessageSimulator:
        from testbench.protocols.base.simulator import MessageSimulator

        if unknown := options.keys() - {"rx_buffer"}:
            raise UsageError(f"the simulated device of {self.name} has no option {min(unknown)}")
        return MessageSimulator(self, functions=functions, **options)


def is_text(payload: bytes) -> bool:
    return len(payload) > 2 and payload.isascii() and payload.decode().isprintable()


def shown(payload: bytes) -> str:
    return show(payload.decode()) if is_text(payload) else short_hex(payload, 24)


def _changed(name: str, sent: Any, came: Any) -> Culprit:
    if isinstance(sent, bytes) and isinstance(came, bytes) and len(sent) == len(came):
        at = next(index for index in range(len(sent)) if sent[index] != came[index])
        return Culprit(name, f"the first wrong byte, which was sent as {sent[at]:02x}", came[at : at + 1], at)
    return Culprit(name, "not what was sent")


def _difference(name: str, sent: Any, came: Any) -> str:
    if not (isinstance(sent, bytes | str) and type(came) is type(sent)):
        return f"{name} was sent as {show(sent)}"
    if len(sent) != len(came):
        return f"{name} has {count(len(came), 'byte')} of the {len(sent):,} that were sent"
    at = next(index for index in range(len(sent)) if sent[index] != came[index])
    return f"byte {at:,} of {name} was sent as {show(sent[at : at + 1])}"
