"""The fuzzer's grammar for any `MessageProtocol`: requests made from their fields, and changes to them."""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case, Fill
from testbench.fuzz.grammar import Generator, Grammar, String, as_bytes, shorter
from testbench.protocols.base.fields import Field, free_fields
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.samples import Samples
from testbench.protocols.base.types.base import UNFIT, Draws, FieldPath, FieldType
from testbench.protocols.base.types.data import Sized
from testbench.protocols.base.values import changed, drawn, leaves, miscounted
from testbench.wire.damage import LINE_DAMAGE
from testbench.wire.frames import Direction

_T = TypeVar("_T")
_LONGEST_DATA = 1024  # larger payloads come from stretching, which the fuzzer rations
_WORDS = b"%s%n", b"../", b"-1", b"4294967296", b"\0", b" ", b",", b'"'


class _Parsed:
    """A payload that is a listed request, and the payloads that differ from it in one value."""

    def __init__(self, protocol: MessageProtocol, request: Message) -> None:
        self._protocol, self._request, self.values = protocol, request, request.fields
        self.fields = protocol.requests[request.name].send

    @classmethod
    def of(cls, protocol: MessageProtocol, payload: bytes) -> "_Parsed | None":
        request = protocol.read(payload, Direction.TO_DEVICE)
        return cls(protocol, request) if request and request.name in protocol.requests else None

    def leaves(self) -> list[tuple[FieldPath, FieldType]]:
        try:
            return list(leaves(self.fields, self.values))
        except UNFIT:  # in a protocol with no fixed layout, a mutation can give a value of another type
            return []

    def counts(self) -> list[Field]:
        """The fields that count data, or are computed."""
        drivers, free = {field.driver for field in self.fields}, free_fields(self.fields)
        return [field for field in self.fields if field.name in drivers or field not in free]

    def _encoded(self, make: Callable[[], Mapping[str, Any]]) -> bytes | None:
        try:
            return self._protocol.encode(replace(self._request, fields=make()))
        except (UsageError, *UNFIT):
            return None

    def together(self, path: FieldPath, value: Any) -> bytes | None:
        """With all that follows from the value mended. None if it does not fit the wire."""
        return self._encoded(lambda: changed(self.fields, self.values, path, value))

    def apart(self, count: Field, value: Any, with_data: bool) -> bytes | None:
        """With another count, which the other counts do not follow."""
        if with_data:
            return self._encoded(lambda: miscounted(self.fields, self.values, count, value))
        return self._encoded(lambda: {**self.values, count.name: value})


class RandomDraws(Draws):
    """Args:
    data: Gives that many bytes, of text or not.
    """

    def __init__(self, rng: random.Random, data: Callable[[int, bool], bytes]) -> None:
        self._rng, self._data = rng, data

    def whole(self, low: int, high: int) -> int:
        if self.chance(0.5):
            return self._rng.randint(low, high)
        return min(max(low, 0) + self._rng.randrange(20), high)

    def fraction(self, low: float, high: float) -> float:
        return float(min(max(self._rng.uniform(-1, 1) * 10 ** self._rng.randint(-3, 9), low), high))

    def length(self, low: int, high: int) -> int:
        """Buffers are powers of two, so lengths near one are likely."""
        rng = self._rng
        high = max(low, min(high, _LONGEST_DATA))
        near_power = (1 << rng.randrange(high.bit_length() + 1)) + rng.randint(-1, 2)
        length = rng.choice([rng.randint(low, high), low + rng.randrange(9), near_power, high])
        return min(max(length, low), high)

    def data(self, size: int, is_text: bool = False) -> bytes:
        return self._data(size, is_text)

    def choice(self, options: Sequence[_T]) -> _T:
        return self._rng.choice(options)

    def chance(self, probability: float) -> bool:
        return self._rng.random() < probability


class MessageGenerator(Generator):
    def __init__(self, protocol: MessageProtocol, rng: random.Random) -> None:
        super().__init__(rng, protocol.framing.checksum_size)
        self._protocol = protocol
        self._samples = Samples(protocol)
        self._draws = RandomDraws(rng, self.data)
        self._rooms: dict[str, int] = {}  # what each plain request leaves of max_payload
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

    def _any_name(self) -> str:
        return self._rng.choices(self._samples.harmless, self._weights)[0]

    def request(self, name: str = "", /, **stated: Any) -> bytes:
        """A valid request with the `stated` values. With no name, it is any that is not destructive."""
        protocol, name = self._protocol, name or self._any_name()
        if name not in self._rooms:
            self._rooms[name] = protocol.max_payload - len(protocol.encode(protocol.request(name)))
        values = drawn(protocol.requests[name].send, self._draws, self._rooms[name])
        try:
            return protocol.encode(self._samples.request(name, **values | stated))
        except UsageError:  # a computed field cannot hold what these values make it
            return protocol.encode(self._samples.request(name, **stated))

    def case(self) -> Case:
        return tuple(Action(self.request()) for _ in range(self._rng.choice([1, 1, 2, 3, 5])))

    def large_case(self) -> Case:
        rng = self._rng
        stretch = rng.choice([-1, 0, 0, 1, 2, rng.randint(-8, 8), self.size(10)])
        action = Action(self.request(), stretch=stretch, fill=rng.choice(list(Fill)))
        return (action, *self.case()[: rng.randrange(2)])

    def with_other_value(self, body: bytes) -> bytes:
        parsed = _Parsed.of(self._protocol, body)
        return (parsed and self._changed(parsed)) or self.with_other_bytes(body)

    def _changed(self, parsed: _Parsed) -> bytes | None:
        draws, room = self._draws, self._protocol.max_payload
        if (counts := parsed.counts()) and draws.chance(0.3):
            count = draws.choice(counts)
            past_range = count.high + draws.length(1, room)
            value = draws.choice([count.kind.draw(draws, room), count.kind.draw_any(draws, room), past_range])
            if not count.formula and value <= 8 * room and draws.chance(0.5):
                return parsed.together(FieldPath([count.name]), value)
            return parsed.apart(count, value, with_data=value <= room and draws.chance(0.5))
        if not (chosen := parsed.leaves()):
            return None
        path, kind = draws.choice(chosen)
        if draws.chance(0.5):
            return parsed.together(path, kind.draw(draws, room - kind.least_size))
        return parsed.together(path, kind.draw_any(draws, room))

    def with_other_bytes(self, body: bytes) -> bytes:
        rng = self._rng
        at = rng.randrange(len(body) + 1)
        match rng.randrange(6):
            case 0:
                return body[:at]
            case 1:
                return body[:at] + self.data(self._draws.length(1, 16)) + body[at:]
            case 2:
                return body + self.data(self._draws.length(1, self._protocol.max_payload - len(body)))
            case 3:  # the type is at the start, or follows an address
                at, byte = min(at, rng.randrange(3)), rng.randrange(rng.choice([32, 256]))
            case _:
                byte = rng.choice([rng.randrange(256), 0x00, 0x80, 0xFF])
        return body[:at] + bytes([byte]) + body[at + 1 :]


class MessageGrammar(Grammar):
    setting: Collection[str] = ("ping",)

    def __init__(self, protocol: MessageProtocol) -> None:
        self._protocol = protocol
        self.damage_kinds = (*protocol.framing.damage_kinds, *LINE_DAMAGE)
        self.plainest = protocol.encode(protocol.ping(0))

    @cached_property
    def _samples(self) -> Samples:
        """Made late, since a grammar is also built just to write each case of the corpus."""
        return Samples(self._protocol)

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
        if parsed := _Parsed.of(protocol, body):
            for path, kind in parsed.leaves():
                if isinstance(kind, Sized):
                    with suppress(*UNFIT):  # it is absent, or a mutation has given it another type
                        more = kind.holding(filler[: missing // kind.unit])
                        if grown := parsed.together(path, path.get(parsed.values) + more):
                            return grown
        return body + filler

    def strings(self, body: bytes) -> list[String]:
        if not (parsed := _Parsed.of(self._protocol, body)):
            return super().strings(body)

        def rebuild(path: FieldPath, kind: Sized, text: bytes) -> bytes:
            return parsed.together(path, kind.holding(text)) or body

        found = [
            String(as_bytes(value), partial(rebuild, path, kind))
            for path, kind in parsed.leaves()
            if isinstance(kind, Sized) and isinstance(value := path.get(parsed.values), str | bytes)
        ]
        return found or super().strings(body)

    def simpler(self, body: bytes) -> Iterator[bytes]:
        if not (parsed := _Parsed.of(self._protocol, body)):
            yield from shorter(body)
            return
        for field in parsed.fields:
            if field.optional and parsed.values.get(field.name) is not None:
                yield from filter(None, [parsed.together(FieldPath([field.name]), None)])
        for path, kind in parsed.leaves():
            with suppress(*UNFIT):  # it is absent, or a mutation has given it another type
                yield from filter(
                    None, (parsed.together(path, v) for v in kind.simpler(path.get(parsed.values)))
                )
        for count in parsed.counts():  # the fault may lie in counts that disagree, which mending would hide
            for value in count.kind.simpler(parsed.values.get(count.name)):
                yield from filter(None, [parsed.apart(count, value, with_data=True)])
