"""A sound device for any `MessageProtocol`, with one fixed receive buffer."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from testbench.errors import UsageError
from testbench.links.transports import functions as function_files
from testbench.links.transports.functions import restart_functions
from testbench.links.transports.simulated import Simulated
from testbench.protocols.base.fields import LARGEST_PAYLOAD, outside
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.session import Session
from testbench.wire.frames import Direction, Frame, FrameEvent

if TYPE_CHECKING:
    from testbench.protocols.base.protocol import MessageProtocol


class MessageSimulator(Simulated):
    """It serves valid requests, refuses other messages with the protocol's first error, and drops the rest.

    It follows a description's state: it reads back what was set, keeps what was saved through a reset, and
    refuses a request that comes before one that it must be `after`.

    Args:
        protocol: What it speaks.
        rx_buffer: The largest payload that it takes; by default the protocol's `max_payload`.
        functions: Its behaviour, by the name of a request. Each gets those of the request's fields that it
            has parameters for. It returns the reply's fields as a dict, None for plain ones, a `Message`
            such as an error, or a list of these to send in turn.

    Raises:
        UsageError: The buffer has no such size, or a function is named after no request.
    """

    def __init__(
        self,
        protocol: "MessageProtocol",
        rx_buffer: int | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.protocol = protocol
        self.rx_buffer = protocol.max_payload if rx_buffer is None else rx_buffer
        if not 0 < self.rx_buffer <= LARGEST_PAYLOAD:
            raise UsageError(
                f"the receive buffer takes 1 to {LARGEST_PAYLOAD:,} bytes, not {self.rx_buffer:,}"
            )
        self.functions = dict(functions or {})
        if unknown := self.functions.keys() - protocol.requests.keys():
            raise UsageError(
                f"the function {min(unknown)} is named after no request of {protocol.name}, which has"
                f" {', '.join(protocol.requests)}. Start a helper's name with an underscore"
            )
        self._session = Session(protocol.state)
        self.reset()

    def forget_saved(self) -> None:
        self._session.saved.clear()

    def reset(self) -> None:
        self._session.restart()
        restart_functions(self.functions.values())
        self._decoder = self.protocol.framing.decoder(self.rx_buffer)
        self._output = bytearray()
        self._silence = 0.0
        self._awaited = self.protocol.counting.start if self.protocol.counting else 0  # id

    def feed(self, data: bytes) -> None:
        if data:
            self._silence = 0.0
            self._take(self._decoder.feed(data))

    def idle(self, seconds: float) -> None:
        self._silence += seconds
        if 0 < self.protocol.framing.idle_gap <= self._silence:
            self._take(self._decoder.idle())

    def take_output(self) -> bytes:
        output, self._output = self._output, bytearray()
        return bytes(output)

    def emit(self, name: str, /, **fields: Any) -> None:
        """Send an event now. Raises `UsageError` if the protocol cannot build it."""
        self.send(Message(Role.EVENT, name, fields))

    def send(self, message: Message) -> None:
        self._output += self.protocol.reply_wire(self.protocol.encode(message))

    def _take(self, events: Iterable[FrameEvent]) -> None:
        for event in events:
            if isinstance(event, Frame) and event.payload and not self.protocol.is_for_another(event.payload):
                messages = self._in_turn(event.payload)
                for message in () if self.protocol.is_broadcast(event.payload) else messages:
                    self.send(message)

    def _in_turn(self, payload: bytes) -> list[Message]:
        """Like `serve`, but a device that counts refuses any id but the next."""
        protocol, awaited = self.protocol, self._awaited
        if not protocol.counting:
            return self.serve(payload)
        if protocol.counting.place.copy(protocol.encode(protocol.ping(awaited)), payload) == payload:
            self._awaited = (awaited + 1) % protocol.ids
            messages = self.serve(payload)
        else:
            messages = [error] if (error := protocol.refusal(payload)) else []
        taken = (self._awaited - 1) % protocol.ids
        return [replace(message, id=taken) for message in messages]

    def serve(self, payload: bytes) -> list[Message]:
        """What it sends in answer to a sound frame."""
        request = self.protocol.read(payload, Direction.TO_DEVICE)
        command = self.protocol.requests.get(request.name) if request else None
        if (
            request is None
            or command is None
            or outside(command.send, request.fields)
            or self._is_early(request)
        ):
            error = self.protocol.refusal(payload)
            return [self._answering(request, error)] if error else []
        result = self._call(request) if request.name in self.functions else None
        kept = {name: setting.value for name, setting in self._session.due(request).items()}
        messages = []
        for each in result if isinstance(result, list) else [result]:
            if isinstance(each, Message):
                messages.append(self._answering(request, each))
            elif not isinstance(each, Mapping | None):
                kind = type(each).__name__
                raise UsageError(f"the function {request.name} must return a dict of fields, not {kind}")
            elif command.reply is not None:
                messages.append(self.protocol.reply(request, **{**kept, **(each or {})}))
        if self.protocol.state and not any(each.role is Role.ERROR for each in messages):
            self._session.learn(request, next((each for each in messages if each.role is Role.REPLY), None))
        return messages

    def _is_early(self, request: Message) -> bool:
        return bool(self._session.missing_before(request.name))

    @staticmethod
    def _answering(request: Message | None, message: Message) -> Message:
        if request is None or message.role is Role.EVENT or message.id is not None:
            return message
        return Message(message.role, message.name, message.fields, request.id)

    def _call(self, request: Message) -> Any:
        function = self.functions[request.name]
        parameters = inspect.signature(function).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        try:
            return function(**{k: v for k, v in request.fields.items() if takes_all or k in parameters})
        except Exception as error:  # a mistake in the user's file, which is no verdict on any device
            ours = __file__, function_files.__file__
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename not in ours]
            where = f"{frames[0].filename}, line {frames[0].lineno}" if frames else "its function"
            raise UsageError(f"{request} failed in {where}: {type(error).__name__}: {error}") from error
