"""The fuzzer's grammar for any `MessageProtocol`: requests made from their fields, and changes to them."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case, Fill
from testbench.fuzz.grammar import Generator, Grammar, String, as_bytes, shorter
from testbench.protocols.base.fields import Field, free_fields
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.samples import Samples
from testbench.wire.damage import LINE_DAMAGE
from testbench.wire.frames import Direction

_LONGEST_DATA = 1024  # larger payloads come from stretching, which the fuzzer rations
_MOST_PARTS = 32  # into which shrinking cuts a field
_WORDS = b"%s%n", b"../", b"-1", b"4294967296", b"\0", b" ", b",", b'"'


def _fields(protocol: MessageProtocol, payload: bytes) -> tuple[Message | None, list[Field]]:
    request = protocol.read(payload, Direction.TO_DEVICE)
    if request is None or (command := protocol.requests.get(request.name)) is None:
        return None, []
    return request, [field for field in command.send if field.name in request.fields]


def _rebuilt(protocol: MessageProtocol, request: Message, name: str, value: Any) -> bytes:
    """With one other value, and with the lengths inside it mended. Raises `UsageError`."""
    lengths = {field.length for field in protocol.requests[request.name].send}
    kept = {key: each for key, each in request.fields.items() if key not in lengths}
    return protocol.encode(replace(request, fields=kept | {name: value}))


def _without_a_part(data: Any) -> Iterator[Any]:
    """What matters in a field may be anywhere, as in a list of options. The largest parts go first."""
    size = len(data) // 2
    while size and len(data) <= size * _MOST_PARTS:
        yield from (data[:at] + data[at + size :] for at in range(0, len(data), size))
        size //= 2


class MessageGenerator(Generator):
    def __init__(self, protocol: MessageProtocol, rng: random.Random) -> None:
        super().__init__(rng, protocol.framing.checksum_size)
        self._protocol = protocol
        self._samples = Samples(protocol)
        self._unfit = protocol.framing.forbidden_bytes + protocol.guard.avoided
        self._special = protocol.framing.special_bytes + b"\0\xff"
        # There is more to find in a request with more fields.
        self._weights = [1 + 2 * len(protocol.requests[name].send) for name in self._samples.harmless]

    def data(self, size: int, is_text: bool = False) -> bytes:
        """Bytes that spell no destructive request, which would only be withheld."""
        rng = self._rng
        match rng.randrange(5):
            case 0:
                data = self._samples.pattern(size)
            case 1:
                data = rng.choice(_WORDS) * size
            case _ if is_text:
                data = bytes(rng.choices(range(0x21, 0x7F), k=size))
            case 2:
                data = bytes(rng.choices(self._special, k=size))
            case _:
                data = rng.randbytes(size)
        kept = data.translate(None, self._unfit)[:size]
        return kept + self._samples.pattern(size - len(kept))

    def _length(self, low: int, high: int) -> int:
        """Buffers are powers of two, so lengths near one are likely."""
        rng = self._rng
        high = max(low, min(high, _LONGEST_DATA))
        near_power = (1 << rng.randrange(high.bit_length() + 1)) + rng.randint(-1, 2)
        length = rng.choice([rng.randint(low, high), low + rng.randrange(9), near_power, high])
        return min(max(length, low), high)

    def _value(self, field: Field, room: int, is_valid: bool) -> Any:
        rng = self._rng
        low, high = (field.low, field.high) if is_valid else field.limits
        if field.is_data:
            return field.holding(
                self.data(self._length(low, min(high, room)), is_valid and field.type == "str")
            )
        if not is_valid:
            odd = [math.nan, math.inf, -math.inf] if field.is_float else [rng.randint(low, high)]
            return rng.choice([field.low - 1, field.high + 1, low, high, *odd])
        if rng.random() < 0.4:
            return rng.choice(field.edges())
        if field.is_float:
            return min(max(rng.uniform(-1, 1) * 10 ** rng.randint(-3, 9), low), high)
        return rng.choice([rng.randint(low, high), min(field.plain() + rng.randrange(20), high)])

    def request(self) -> bytes:
        """A valid request that is not destructive."""
        protocol = self._protocol
        name = self._rng.choices(self._samples.harmless, self._weights)[0]
        payload = protocol.encode(self._samples.request(name))
        fields = free_fields(protocol.requests[name].send)
        room = (protocol.max_payload - len(payload)) // max(1, sum(field.is_data for field in fields))
        values = {field.name: self._value(field, field.low + room, is_valid=True) for field in fields}
        with suppress(UsageError):
            payload = protocol.encode(self._samples.request(name, **values))
        return payload

    def case(self) -> Case:
        return tuple(Action(self.request()) for _ in range(self._rng.choice([1, 1, 2, 3, 5])))

    def large_case(self) -> Case:
        rng = self._rng
        stretch = rng.choice([-1, 0, 0, 1, 2, rng.randint(-8, 8), self.size(10)])
        action = Action(self.request(), stretch=stretch, fill=rng.choice(list(Fill)))
        return (action, *self.case()[: rng.randrange(2)])

    def with_other_value(self, body: bytes) -> bytes:
        request, fields = _fields(self._protocol, body)
        if request and fields:
            field = self._rng.choice(fields)
            value = self._value(field, self._protocol.max_payload, is_valid=self._rng.random() < 0.5)
            with suppress(UsageError):
                return _rebuilt(self._protocol, request, field.name, value)
        return self.with_other_bytes(body)

    def with_other_bytes(self, body: bytes) -> bytes:
        rng = self._rng
        at = rng.randrange(len(body) + 1)
        match rng.randrange(6):
            case 0:
                return body[:at]
            case 1:
                return body[:at] + self.data(self._length(1, 16)) + body[at:]
            case 2:
                return body + self.data(self._length(1, self._protocol.max_payload - len(body)))
            case 3:  # the type is at the start, or follows an address
                at, byte = min(at, rng.randrange(3)), rng.randrange(rng.choice([32, 256]))
            case _:
                byte = rng.choice([rng.randrange(256), 0x00, 0x80, 0xFF])
        return body[:at] + bytes([byte]) + body[at + 1 :]


class MessageGrammar(Grammar):
    setting = ("ping",)

    def __init__(self, protocol: MessageProtocol) -> None:
        self._protocol = protocol
        self._samples = Samples(protocol)
        self.damage_kinds = (*protocol.framing.damage_kinds, *LINE_DAMAGE)
        self.plainest = protocol.encode(protocol.ping(0))

    def generator(self, rng: random.Random, may_call: Sequence[str]) -> Generator:
        return MessageGenerator(self._protocol, rng)

    def describe(self, body: bytes) -> str:
        return self._protocol.describe(body, Direction.TO_DEVICE)

    def stretched(self, body: bytes, payload_size: int, fill: Fill, frame: bytes) -> bytes:
        """It grows in its data if it has any, and else at its end."""
        protocol, missing = self._protocol, max(0, payload_size - len(body))
        filler = self._samples.pattern(missing)
        if fill is Fill.ESCAPES:
            filler = next(iter(protocol.framing.fills(missing).values()), filler)
        elif fill is Fill.FRAMES:
            filler = (frame + filler[2 * len(frame) :] + frame)[:missing]
        request, fields = _fields(protocol, body)
        for field in fields:
            if request and field.is_data:
                with suppress(UsageError, TypeError):  # a mutation may have given it a value of another type
                    return _rebuilt(
                        protocol, request, field.name, request.fields[field.name] + field.holding(filler)
                    )
        return body + filler

    def strings(self, body: bytes) -> list[String]:
        request, fields = _fields(self._protocol, body)
        if request is None:
            return super().strings(body)

        def rebuild(field: Field, text: bytes) -> bytes:
            with suppress(UsageError):
                return _rebuilt(self._protocol, request, field.name, field.holding(text))
            return body

        values = ((field, request.fields[field.name]) for field in fields if field.is_data)
        found = [
            String(as_bytes(value), partial(rebuild, field))
            for field, value in values
            if isinstance(value, str | bytes)
        ]
        return found or super().strings(body)

    def simpler(self, body: bytes) -> Iterator[bytes]:
        request, fields = _fields(self._protocol, body)
        if request is None:
            yield from shorter(body)
            return
        for field in free_fields(fields):
            value = request.fields[field.name]
            if isinstance(value, bytes | str):
                values = [*shorter(value), field.holding(b"A" * len(value)), *_without_a_part(value)]
            else:
                values = [field.plain(), field.high + 1, *([value // 2] if isinstance(value, int) else [])]
            for each in values:
                with suppress(UsageError):
                    yield _rebuilt(self._protocol, request, field.name, each)
