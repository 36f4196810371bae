"""A connection to a device that speaks a `MessageProtocol`."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Self

from testbench.errors import (
    DeviceTimeout,
    LinkClosed,
    ProtocolError,
    RemoteError,
    RequestTooLarge,
    UsageError,
)
from testbench.links.base import Link
from testbench.links.console import ChannelConsole, Console
from testbench.links.deadline import Deadline
from testbench.protocols.base.fields import free_fields
from testbench.protocols.base.message import Command, Message, Role
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.session import Prerequisite, Session
from testbench.wire.frames import Direction
from testbench.wire.options import suggestion


class ErrorReply(RemoteError):
    """The device answered with one of its protocol's errors, which is `reply`."""

    reply: Message


class _Events(list[Message]):
    """A copy of a client's events, whose `clear` reaches the client too."""

    def __init__(self, events: Iterable[Message], forget: Callable[[], None]) -> None:
        super().__init__(events)
        self._forget = forget

    def clear(self) -> None:
        super().clear()
        self._forget()


class MessageClient:
    """Made by `connect`. Each request is a method: `device.set_speed(motor=1, rpm=900)`.

    It owns the link, and can be shared between threads. Nothing is sent twice, and a late reply is never
    taken for a later request's.

    Raises:
        HandshakeError: The device does not answer a ping.
    """

    def __init__(self, protocol: MessageProtocol, link: Link, timeout: float) -> None:
        self.protocol, self.link, self.timeout = protocol, link, timeout
        self._channel = protocol.channel(link)
        self._lock = threading.RLock()
        self._closed = False
        self._session = Session(protocol.state)
        self._power_cycles = 0  # of an emulator, which has then printed whatever it prints as it boots
        self._channel.start(timeout)
        self._in_sync = True

    def __getattr__(self, name: str) -> Callable[..., Any]:
        requests = {} if name.startswith("_") or name == "protocol" else self.protocol.requests
        for each in requests:
            if name in (each, each.replace("-", "_")):
                return partial(self._call_by_name, each)
        raise AttributeError(f"there is no request {name!r}; {suggestion(name, requests)}")

    def _call_by_name(self, name: str, /, *values: Any, **fields: Any) -> SimpleNamespace | None:
        if values:
            names = ", ".join(f"{field.name}=..." for field in free_fields(self.command(name).send))
            raise UsageError(f"the request {name} takes its fields by name: {name}({names})")
        return self.call(name, **fields)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.protocol.requests]

    def call(self, name: str, /, **fields: Any) -> SimpleNamespace | None:
        """Send a request, destructive or not. A value may be outside its range, to test that it is refused.

        A field that `uses` an earlier reply may be left out. It then has the latest such value.

        Returns:
            The reply's fields as attributes; None for a request that has no reply.

        Raises:
            UsageError: There is no such request, or a field is missing or does not fit. Nothing was sent.
            RemoteError: The device answered with an error. The exception's `reply` is that `Message`.
            DeviceTimeout: No reply came. The request may or may not have run.
            ProtocolError: The reply was another's, or had a wrong value.
        """
        command = self.command(name)
        fields = (
            {field.name: None for field in free_fields(command.send) if field.optional}
            | self._session.given(name)
            | fields
        )
        given = {self.protocol.sequence, *fields, *(field.driver for field in command.send)}
        if missing := [field.name for field in free_fields(command.send) if field.name not in given]:
            raise UsageError(f"the request {name} needs {', '.join(missing)}")
        if unknown := fields.keys() - {field.name for field in command.send}:
            names = ", ".join(field.name for field in command.send) or "none"
            raise UsageError(f"the request {name} has no field {min(unknown)}; it has {names}")
        with self._lock:
            reply = self.request(self._channel.samples.request(name, **fields), command.reply is not None)
        return SimpleNamespace(**reply.fields) if reply else None

    def send_setup(self, before: str | None = None) -> None:
        """Send the description's `setup`, such as a login. The client never does so unasked.

        Args:
            before: The name of a request. Those that it must be `after`, or that it `uses`, are sent too.

        Raises:
            UsageError: There is no such request, or it needs a destructive one. Nothing was sent.
            RemoteError: The device refused one of them.
        """
        needed: list[Prerequisite] = list(self.protocol.state.setup)
        if before is not None:
            self.command(before)
            earlier = self._session.missing_before(before, again=True)
            needed += [each for each in earlier if not self.protocol.state.is_setup(each.name)]
        for each in needed:
            if self.command(each.name).destructive:
                raise UsageError(f"{before} needs {each.name}, which is destructive: call that yourself")
        with self._lock:
            for each in needed:
                request = self.filled(self._channel.samples.request(each.name, **each.values))
                self.request(request, self.command(each.name).reply is not None)

    def filled(self, request: Message) -> Message:
        """Return `request` with what earlier replies have given, in each field that `uses` one."""
        return self._session.fill(request)

    def command(self, name: str) -> Command:
        """What the protocol says of a request. Raises `UsageError` if it has none of that name."""
        if (command := self.protocol.requests.get(name)) is None:
            raise UsageError(f"there is no request {name!r}; {suggestion(name, self.protocol.requests)}")
        return command

    def ping(self, **fields: Any) -> SimpleNamespace:
        """Like `call`, for the ping, whose fields may be left out."""
        if not self.protocol.has_ping:
            raise UsageError(f"{self.protocol.name} has no ping")
        with self._lock:
            ping = self._channel.samples.ping()
            reply = self.request(replace(ping, fields={**ping.fields, **fields}))
        return SimpleNamespace(**reply.fields if reply else {})

    def release_all(self) -> None:
        """A connection holds nothing on the device."""

    def request(self, request: Message, is_answered: bool = True) -> Message | None:
        """Like `call`, with whole messages."""
        protocol, channel = self.protocol, self._channel
        payload = protocol.encode(request)
        if len(payload) > protocol.max_payload:
            raise RequestTooLarge(
                f"this request is {len(payload):,} bytes, and max_payload is {protocol.max_payload:,};"
                " it was not sent"
            )
        frame = protocol.framing.encode(payload)
        is_answered = is_answered and not protocol.is_broadcast(payload)
        with self._lock:
            self._prepare()
            if protocol.counting:
                payload = channel.numbered(payload)
                frame = protocol.framing.encode(payload)
            # Its values as the device will read them: a float may have been rounded.
            sent = protocol.read(payload, Direction.TO_DEVICE)
            request = sent if sent and sent.name == request.name else request
            self._in_sync = False
            channel.turn_around()
            deadline = channel.deadline(self.timeout, len(frame), 2 * protocol.max_payload)
            channel.send(frame, deadline)
            if not is_answered:  # an error may come all the same, and must not pass for the next request's
                channel.end_frame()
                deadline = (
                    Deadline(channel.quiet, channel.wire_time(len(frame))) if protocol.errors else Deadline(0)
                )
            answer = channel.receive(deadline)
            if answer is None and is_answered:
                raise DeviceTimeout(
                    f"no reply to {request} in {self.timeout:g} s", channel.evidence(diagnose=True)
                )
            reply = None if answer is None else self._judge(request, answer)
            self._in_sync = True
            if protocol.state.uses:
                self._session.learn(request, reply)
            return reply

    def _prepare(self) -> None:
        if self._closed:
            raise LinkClosed(f"the connection to {self.link.traits.name} was closed")
        emulator = self.link.emulator
        if emulator and emulator.power_cycles != self._power_cycles:
            self._power_cycles, self._in_sync = emulator.power_cycles, False
            self._session.restart()
        if not self._in_sync or self._channel.has_unread:
            self._channel.start(self.timeout)
        self._channel.forget()

    def _judge(self, request: Message, payload: bytes) -> Message:
        protocol, evidence = self.protocol, self._channel.evidence
        answer = protocol.answer(request, payload)
        if answer and answer.role is Role.ERROR:
            self._in_sync = True  # and a refusal is no failure, so no assumption has to explain it
            error = ErrorReply(
                f"the device answered {request} with {answer}", replace(evidence(), assumed=())
            )
            error.reply = answer
            raise error
        wrong = (
            protocol.mismatch(request, answer) if answer else protocol.describe(payload, Direction.TO_HOST)
        )
        if wrong or answer is None:
            raise ProtocolError(f"the device answered {request} with {wrong}", evidence())
        return answer

    @cached_property
    def console(self) -> Console:
        """The text that the device has printed between its frames since the link was opened."""
        return ChannelConsole(self._channel, self._lock, self.timeout)

    @property
    def events(self) -> list[Message]:
        """The latest 1,024 events that have been read, less those that `wait_for` has taken.

        `events.clear()` forgets them, with any that have arrived and have not been read yet.
        """
        return _Events(self._channel.events, self._forget_events)

    def _forget_events(self) -> None:
        with self._lock:
            with suppress(LinkClosed):
                self._channel.take_event("", Deadline(0))  # none has that name, so it reads all that has come
            self._channel.events.clear()

    def wait_for(self, name: str, timeout: float | None = None) -> SimpleNamespace:
        """The fields of the oldest event of this name that has not been taken yet, once there is one.

        Raises:
            DeviceTimeout: None came in `timeout` seconds, which by default is the connection's.
        """
        timeout = self.timeout if timeout is None else timeout
        with self._lock:
            if event := self._channel.take_event(name, Deadline(timeout)):
                return SimpleNamespace(**event.fields)
            raise DeviceTimeout(f"no event {name} in {timeout:g} s", self._channel.evidence(diagnose=True))

    def reset(self) -> None:
        """Restart the device, and wait until it answers. Raises `LinkError` if the target has no way to."""
        with self._lock:
            self.link.reset()
            self._session.restart()
            self._channel.events.clear()
            self._in_sync = False
            self._prepare()
            self._in_sync = True

    def close(self) -> None:
        """Close the link. It sends nothing, and can be repeated."""
        self._closed = True
        self.link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
