"""A protobuf message as a field, by the encoding at https://protobuf.dev/programming-guides/encoding/.

The library's own message classes are of no use here. They need each file that a descriptor set imports, which
`protoc -o` leaves out, and they refuse the values that a test must be able to send.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field
from testbench.protocols.base.showing import show
from testbench.protocols.base.types.base import UNFIT, Draws, FieldPath, FieldType, Fill, take
from testbench.protocols.base.types.data import Array
from testbench.protocols.base.types.numbers import Enum, Varint, Whole, fitting
from testbench.protocols.base.types.record import Record

_VARINT = Varint()


class Wire(IntEnum):
    VARINT = 0
    FIXED_64 = 1
    COUNTED = 2
    FIXED_32 = 5


class Scalar(Whole):
    """An integer as a varint. A negative one is in zigzag form, or else takes all 64 bits."""

    def __init__(self, name: str) -> None:
        bits, self._is_zigzag = int(name[-2:]), name[0] == "s"
        self.name = name
        self.limits = (0, 2**bits - 1) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        self.low, self.high = self.limits

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        value, at = _VARINT.read(data, at, end)
        if self._is_zigzag:
            return value >> 1 ^ -(value & 1), at
        return value - 2**64 if self.limits[0] and value >> 63 else value, at

    def write(self, value: Any) -> bytes:
        number = fitting(self, value)
        return _VARINT.write(number << 1 ^ number >> 63 if self._is_zigzag else number % 2**64)


def records(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each field's number, wire type and bytes. Raises `ValueError` or `EOFError`."""
    at, end = 0, len(data)
    while at < end:
        key, at = _VARINT.read(data, at, end)
        match key & 7:
            case Wire.VARINT:
                size = _VARINT.read(data, at, end)[1] - at
            case Wire.COUNTED:
                size, at = _VARINT.read(data, at, end)
            case Wire.FIXED_64 | Wire.FIXED_32:
                size = 8 if key & 7 == Wire.FIXED_64 else 4
            case _:
                raise ValueError(f"has the wire type {key & 7}")
        yield key >> 3, key & 7, take(data, at, end, size)
        at += size


class Member(NamedTuple):
    """A field of a message.

    Attributes:
        is_implicit: Its default is not sent, and stands for it when it is missing, as in proto3.
        oneof: The number of the group of which only one may be set.
    """

    field: Field
    number: int
    wire: Wire
    is_packed: bool = False
    is_implicit: bool = False
    oneof: int | None = None

    @property
    def item(self) -> FieldType:
        return self.field.kind.item if isinstance(self.field.kind, Array) else self.field.kind

    def missing(self) -> Any:
        if isinstance(self.field.kind, Array):
            return []
        if not self.is_implicit:
            return None
        return self.item.named(0) if isinstance(self.item, Enum) else type(self.item.plain())()

    def read(self, wire: int, data: bytes) -> list[Any]:
        if wire == self.wire:
            return [self.item.read(data, 0, len(data))[0]]
        if wire != Wire.COUNTED or not isinstance(self.field.kind, Array):
            raise ValueError(f"has the wrong wire type for {self.field.name}")
        items, at = [], 0
        while at < len(data):
            item, at = self.item.read(data, at, len(data))
            items.append(item)
        return items

    def write(self, value: Any) -> bytes:
        items = [self.item.write(each) for each in (value if isinstance(self.field.kind, Array) else [value])]
        wire = self.wire
        if self.is_packed and items:
            items, wire = [b"".join(items)], Wire.COUNTED
        elif self.is_implicit and items == [self.item.write(self.missing())]:
            return b""
        key = _VARINT.write(self.number << 3 | wire)
        return b"".join(
            key + (_VARINT.write(len(each)) if wire is Wire.COUNTED else b"") + each for each in items
        )


class Protobuf(Record):
    """Its value has each field. One that is not set is None, unless it has an implicit default."""

    is_open = True

    def __init__(self, name: str, members: Sequence[Member]) -> None:
        self.name, self.fields = name, tuple(member.field for member in members)
        self._members = {member.number: member for member in sorted(members, key=lambda each: each.number)}
        self._oneofs: dict[int, list[str]] = {}
        for member in members:
            if member.oneof is not None:
                self._oneofs.setdefault(member.oneof, []).append(member.field.name)

    @property
    def least_size(self) -> int:
        return 0

    def _only(self, value: Mapping[str, Any], chosen: Sequence[str | int]) -> dict[str, Any]:
        """With the others of each chosen field's oneof unset."""
        groups = [names for names in self._oneofs.values() if set(names) & set(chosen)]
        return {**value, **{name: None for names in groups for name in names if name not in chosen}}

    def plain(self) -> Any:
        return self._only(super().plain(), [names[0] for names in self._oneofs.values()])

    def from_byte(self, byte: int) -> Any:
        return self._only(
            super().from_byte(byte), [names[byte % len(names)] for names in self._oneofs.values()]
        )

    def draw(self, source: Draws, room: int) -> Any:
        return self._only(
            super().draw(source, room), [source.choice(names) for names in self._oneofs.values()]
        )

    def outside(self, fill: Fill, room: int) -> list[Any]:
        wrong = ((field.name, value) for field in self.fields for value in field.kind.outside(fill, room))
        return [self.put(self.plain(), FieldPath([name]), value) for name, value in wrong]

    def leaves(self, value: Any) -> Iterator[tuple[FieldPath, FieldType]]:
        """Those of the fields that are not set too, or only one of each oneof would ever be varied."""
        return super().leaves(
            {f.name: f.plain() if value.get(f.name) is None else value[f.name] for f in self.fields}
        )

    def put(self, value: Any, path: FieldPath, new: Any) -> Any:
        if not path:
            return new
        unset = dict.fromkeys(field.name for field in self.fields)
        return self._only(super().put(unset | value, path, new), path[:1])

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        value = {member.field.name: member.missing() for member in self._members.values()}
        for number, wire, own in records(take(data, at, end, end - at)):
            if member := self._members.get(number):  # a later version may have more
                name, items = member.field.name, member.read(wire, own)
                if isinstance(member.field.kind, Array):
                    value[name] += items
                else:
                    value[name] = items[0]
                if member.oneof is not None:
                    value = self._only(value, [name])
        if lacking := [
            field.name for field in self.fields if value[field.name] is None and not field.optional
        ]:
            raise ValueError(f"lacks {lacking[0]}")
        return value, end

    def write(self, value: Any) -> bytes:
        """Fields that are left out are not set."""
        if unknown := value.keys() - {field.name for field in self.fields}:
            raise UsageError(
                f"there is no field {min(unknown)}; it has {', '.join(f.name for f in self.fields)}"
            )
        for names in self._oneofs.values():
            if sum(value.get(name) is not None for name in names) > 1:
                raise UsageError(f"only one of {', '.join(names)} can be set")
        data = b""
        for member in self._members.values():
            if (own := value.get(name := member.field.name)) is not None:
                try:
                    data += member.write(own)
                except UsageError as error:
                    raise UsageError(f"in {name}, {error}") from None
                except UNFIT:
                    raise UsageError(
                        f"{name}={show(own)} does not fit its type, {member.field.kind.name}"
                    ) from None
        return data
