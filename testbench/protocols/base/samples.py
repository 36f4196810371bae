"""Valid requests with a chosen size or content, made from what a protocol says of its fields."""

import string
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field, free_fields, outside
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.types.base import FieldPath, Fill
from testbench.protocols.base.types.numbers import Number
from testbench.protocols.base.values import changed, completed, invalid, may_fit, nested_fields

__all__ = ["Fill", "Samples"]

_SIZE_TRIES = 4  # a length inside the message can grow with the data, as CBOR's does
_SHORT = 16  # bytes


class Samples:
    """Attributes:
    harmless: The requests that are not destructive.
    answered: Those among them that have a reply.
    fields: Each field of those that a sender chooses, with its request's name. One inside an array or a
        structure is named by its path, such as `points[0].raw`. A handle is not among them.
    carriers: Those among them that can fill a payload: the echoed first, since they prove the most.
    """

    def __init__(self, protocol: MessageProtocol) -> None:
        self._protocol = protocol
        self._serial = 0
        commands = protocol.requests
        self.harmless = [name for name, command in commands.items() if not command.destructive]
        self.answered = [name for name in self.harmless if commands[name].reply is not None]
        self.fields = [
            (name, field)
            for name in self.harmless
            for field in nested_fields(commands[name].send)
            if field.name not in protocol.state.uses.get(name, ())
        ]
        self.carriers = sorted(
            ((name, field) for name, field in self.fields if field.is_data),
            key=lambda each: (
                not self.is_echoed(*each),
                commands[each[0]].reply is None,
                each[1].sized.is_text,
            ),
        )
        unfit = protocol.framing.special_bytes + protocol.framing.forbidden_bytes + protocol.guard.avoided
        self._alphabet = (string.ascii_letters + string.digits[1:]).encode().translate(None, unfit) or b"0"

    def is_echoed(self, name: str, field: Field) -> bool:
        return FieldPath.parse(field.name)[0] in self._protocol.requests[name].echoed

    @cached_property
    def ping_reply_is_shared(self) -> bool:
        """Whether the reply to another request can look like the ping's, as a plain acknowledgement does."""
        protocol, ping = self._protocol, self._protocol.ping(0)
        for name in self.harmless:
            if name != ping.name and protocol.requests[name].reply is not None:
                with suppress(UsageError):  # a class need not build replies
                    if protocol.answer(ping, protocol.encode(protocol.reply(protocol.request(name, 1)))):
                        return True
        return False

    def restart(self) -> None:
        """Number requests from the start again, so that a failure repeats to the byte."""
        self._serial = 0

    def request(self, name: str, /, **values: Any) -> Message:
        self._serial += 1
        return self._protocol.request(name, self._serial, **values)

    def ping(self) -> Message:
        self._serial += 1
        return self._protocol.ping(self._serial)

    def pattern(self, size: int, shift: int = 0) -> bytes:
        """Letters and digits that need no escape. They repeat at an odd step, so a misplaced run shows."""
        shift %= len(self._alphabet)
        return (self._alphabet * (size // len(self._alphabet) + 2))[shift : shift + size]

    def typical(self, shift: int = 0, unlike: Collection[str] = ()) -> Message:
        """A short request that is answered, and not one of `unlike`. It is the ping only if no other is."""
        commands = self._protocol.requests
        for name, field in self.carriers:
            if commands[name].reply is not None and field.low <= _SHORT and name not in unlike:
                request = self.request(name, **{field.name: field.holding(self.pattern(field.low, shift))})
                room = self._protocol.max_payload - len(self._protocol.encode(request))
                size = min(field.high, field.low + min(6, room // field.sized.unit))
                longer = self.request(name, **{field.name: field.holding(self.pattern(size, shift))})
                return longer if self.is_valid(longer) else request
        others = [name for name in self.answered if name != "ping" and name not in unlike]
        return self.request(others[0]) if others else self.ping()

    def with_data(self, name: str, /, **stated: Any) -> Message:
        """The request with the `stated` values, and as much of a short pattern in its data as is valid."""
        for field in free_fields(self._protocol.requests[name].send):
            if field.is_data and field.name not in stated:
                for size in range(min(field.high, field.low + _SHORT), field.low, -1):
                    values = stated | {field.name: field.holding(self.pattern(size))}
                    if self.is_valid(self.request(name, **values)):
                        stated = values
                        break
        return self.request(name, **stated)

    def variants(self, name: str) -> Iterator[Message]:
        """The request with plain values, and then with a few others in each field."""
        yield self.request(name)
        for field in free_fields(self._protocol.requests[name].send):
            if field.is_data:
                sizes = range(field.low + 1, min(field.high, field.low + 2) + 1)
                values = [field.holding(self.pattern(size)) for size in sizes]
            else:
                values = field.edges()
            yield from filter(self.is_valid, (self.request(name, **{field.name: value}) for value in values))

    def is_valid(self, request: Message) -> bool:
        """Whether the device must take it. Values that are each in range may still not go together."""
        protocol, fields = self._protocol, self._protocol.requests[request.name].send
        if not may_fit(fields, request.fields, protocol.max_payload):
            return False
        try:
            payload = protocol.encode(request)
        except UsageError:
            return False
        fits = len(payload) <= protocol.max_payload and protocol.carries(payload)
        return fits and outside(fields, completed(fields, request.fields)) is None

    def others(self, request: Message, field: Field) -> Iterator[Message]:
        """Requests like this one, but with ordinary values in that field."""
        values = [field.plain()]
        if field.is_data:
            values = [field.holding(self.pattern(min(field.low + more, field.high))) for more in (0, 1)]
        elif isinstance(field.kind, Number):
            values.append((field.low + field.high) // 2 if field.is_whole else field.low / 2 + field.high / 2)
        fields, path = self._protocol.requests[request.name].send, FieldPath.parse(field.name)
        others = (
            self.request(request.name, **changed(fields, request.fields, path, each)) for each in values
        )
        return filter(self.is_valid, others)

    def invalid(self, name: str) -> Iterator[Message]:
        """Requests with one value outside its range, or with a count that does not fit its data."""
        protocol, seen = self._protocol, set()
        for values in invalid(protocol.requests[name].send, self.pattern, protocol.max_payload):
            with suppress(UsageError):  # the field's type cannot hold it
                payload = protocol.encode(protocol.request(name, **values))
                if payload not in seen and protocol.carries(payload):
                    seen.add(payload)
                    yield self.request(name, **values)

    def grown(self, name: str, field: Field, size: int, fill: Fill) -> Message | None:
        """The request whose payload this field brings to `size` bytes, in its range or not."""
        length = field.low
        with suppress(UsageError):
            for _ in range(_SIZE_TRIES):
                request = self.request(name, **{field.name: field.holding(fill(length))})
                if not (missing := size - len(self._protocol.encode(request))):
                    return request
                if (length := length + missing // field.sized.unit) < 0:
                    break
        return None

    def of_size(self, size: int, fill: Fill) -> Iterator[tuple[Message, Field]]:
        """Valid requests with a payload of `size` bytes, each with the field that holds the fill."""
        for name, field in self.carriers:
            request, fields = self.grown(name, field, size, fill), self._protocol.requests[name].send
            if request and outside(fields, completed(fields, request.fields)) is None:
                yield request, field

    def oversized(self, size: int, fill: Fill) -> bytes:
        """A payload of `size` bytes: a valid request if one can be that long, or else a ping and more."""
        for request, _ in self.of_size(size, fill):
            return self._protocol.encode(request)
        ping = self._protocol.encode(self.ping())
        return ping + fill(max(0, size - len(ping)))
