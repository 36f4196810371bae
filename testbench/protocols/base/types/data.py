"""Values that have a length: bytes, text and arrays."""

import json
import re
import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

from testbench.protocols.base.types.base import (
    HERE,
    LARGEST_PAYLOAD,
    Draws,
    Fault,
    FieldPath,
    FieldType,
    Fill,
    Order,
    take,
)

_PRINTABLE = re.compile(r"[ -~]*")
_MOST_PARTS = 32  # into which shrinking cuts a value
_DRAWN_ITEMS = 16  # the rest of an array repeats them
_VARIED_ITEMS = 4  # at the start of an array. Its last is varied too


class Sized(FieldType):
    """`low` and `high` are lengths.

    Attributes:
        unit: The bytes that one more of length takes, at least.
    """

    limits, low, high = (0, LARGEST_PAYLOAD), 0, LARGEST_PAYLOAD
    is_open = True
    unit = 1
    is_text = False

    def within(self, low: int, high: int) -> Self:
        """This type with a stated range of lengths."""
        narrowed = self.counted(low, high, bounded=True)
        if low == high and self.is_open:
            narrowed.size, narrowed.is_open = low * self.unit, False
        return narrowed

    def counted(self, low: int, high: int, bounded: bool) -> Self:
        """This type where another field gives its length."""
        narrowed = copy(self)
        narrowed.low, narrowed.high, narrowed.bounded = low, high, bounded
        return narrowed

    @property
    def least_size(self) -> int:
        return self.low * self.unit if self.size is None else self.size

    @abstractmethod
    def holding(self, data: bytes) -> Any:
        """A value as long as `data`, and made from it."""

    def plain(self) -> Any:
        return self.holding(b"a" * self.low)

    def resized(self, value: Any, length: int) -> Any:
        return value[:length] + self.holding(b"a" * (length - len(value)))

    def draw_length(self, source: Draws, length: int) -> Any:
        return self.holding(source.data(length, self.is_text))

    def draw(self, source: Draws, room: int) -> Any:
        most = min(self.high, self.low + max(room, 0) // self.unit)
        return self.draw_length(source, source.length(self.low, most))

    def draw_any(self, source: Draws, room: int) -> Any:
        return self.holding(source.data(source.length(0, room // self.unit)))

    def outside(self, fill: Fill, room: int) -> list[Any]:
        lengths = self.low - 1, self.high + 1
        return [self.holding(fill(length)) for length in lengths if 0 <= length * self.unit <= room]

    def with_byte(self, byte: int) -> list[Any]:
        size = min(max(self.low, 3), self.high)
        plain = b"a" * size
        places = sorted({0, size // 2, size - 1}) if size else []
        data = [plain[:at] + bytes([byte]) + plain[at + 1 :] for at in places] + [bytes([byte]) * size]
        return [self.holding(each) for each in data]

    def simpler(self, value: Any) -> Iterator[Any]:
        whole = len(value)
        yield from (value[:size] for size in sorted({0, whole // 2, whole * 3 // 4, whole - 1} - {-1, whole}))
        yield self.holding(b"A" * whole)
        size = whole // 2  # what matters may be anywhere, as in a list of options. The largest parts go first
        while size and whole <= size * _MOST_PARTS:
            yield from (value[:at] + value[at + size :] for at in range(0, whole, size))
            size //= 2

    def fault(self, value: Any) -> Fault | None:
        if self.bounded and not self.low <= len(value) <= self.high:
            return Fault(HERE, f"outside [{self.low}..{self.high}]")
        return None

    def can_hold(self, sent: FieldType) -> bool:
        is_alike = isinstance(sent, Sized) and type(sent.holding(b"")) is type(self.holding(b""))
        return is_alike and (self.low != self.high or sent.low == sent.high == self.low)

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        return self.read_length(data, at, end, end - at if self.size is None else self.size)

    def read_length(self, data: bytes, at: int, end: int, length: int) -> tuple[Any, int]:
        return self.holding(take(data, at, end, length)), at + length

    def write(self, value: Any) -> bytes:
        data = encoded(value)
        if self.size not in (None, len(data)):
            raise ValueError
        return data

    def length_of(self, value: Any) -> int:
        """What a field that counts this value holds."""
        return len(encoded(value))


def encoded(value: Any) -> bytes:
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else bytes(memoryview(value))


class Bytes(Sized):
    name = "bytes"

    def holding(self, data: bytes) -> Any:
        return data

    def accepts(self, value: Any) -> bool:
        return isinstance(value, bytes) and self.low <= len(value) <= self.high

    def from_text(self, text: str) -> Any:
        try:
            return bytes.fromhex(text)
        except ValueError:
            raise ValueError("expected pairs of hex digits") from None


class Block(Bytes):
    """The counted block of IEEE 488.2: `#`, how many digits the length has, the length, and the bytes."""

    name, is_open = "block", False

    @property
    def least_size(self) -> int:
        return 3 + int(self.low)

    def draw_length(self, source: Draws, length: int) -> Any:
        """What ends a line elsewhere is data here, which is what a receiver gets wrong."""
        data = source.data(length)
        if not length or not source.chance(0.5):
            return data
        at = source.whole(0, length - 1)
        return data[:at] + source.choice([b"\n", b"\r"]) + data[at + 1 :]

    def edges(self) -> list[Any]:
        return [value for byte in b"\n\r;#" for value in self.with_byte(byte)]

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        start = take(data, at, end, 2)
        if (
            not re.fullmatch(b"#[1-9]", start)
            or not (digits := take(data, at + 2, end, int(start[1:]))).isdigit()
        ):
            raise ValueError("is not a counted block")
        return self.read_length(data, at + 2 + len(digits), end, int(digits))

    def write(self, value: Any) -> bytes:
        data = encoded(value)
        return b"#%d%d%s" % (len(str(len(data))), len(data), data)


class Text(Sized):
    name, is_text = "str", True

    def holding(self, data: bytes) -> Any:
        return data.decode("utf-8", "surrogateescape")

    def accepts(self, value: Any) -> bool:
        """Only printable ASCII is text to every device."""
        is_text = isinstance(value, str) and _PRINTABLE.fullmatch(value) is not None
        return is_text and self.low <= len(value) <= self.high

    def from_text(self, text: str) -> Any:
        return text


class PaddedText(Text):
    """A C array of characters. Zeros fill what the text leaves of it."""

    name, is_open = "strz", False

    def __init__(self, size: int) -> None:
        self.size = self.high = size

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        return self.holding(take(data, at, end, self.high).partition(b"\0")[0]), at + self.high

    def write(self, value: Any) -> bytes:
        return super().write(encoded(value).ljust(self.high, b"\0"))


class Choice(FieldType):
    """One of a few words."""

    name, bounded = "str", True

    def __init__(self, words: Sequence[str]) -> None:
        self._words = list(words)
        self._longest_first = sorted((word.encode() for word in words), key=len, reverse=True)

    def plain(self) -> Any:
        return self._words[0]

    def accepts(self, value: Any) -> bool:
        return value in self._words

    def edges(self) -> list[Any]:
        return list(self._words)

    def outside(self, fill: Fill, room: int) -> list[Any]:
        return [word for word in ("", self._words[0] + fill(1).decode("latin-1")) if not self.accepts(word)]

    def draw(self, source: Draws, room: int) -> Any:
        return source.choice(self._words)

    def from_text(self, text: str) -> Any:
        return text

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        for word in self._longest_first:
            if data.startswith(word, at, end):
                return word.decode(), at + len(word)
        raise ValueError(f"is none of {', '.join(self._words)}")

    def write(self, value: Any) -> bytes:
        return encoded(value)


class Array(Sized):
    """A list of values of one type. With no count, it has as many as can be read."""

    def __init__(self, item: FieldType, order: Order) -> None:
        self.item, self.name, self.unit = item, f"{item.name}*", max(item.least_size, 1)
        self.high = LARGEST_PAYLOAD // self.unit
        self.limits, self.is_open = (0, self.high), item.size is not None
        self._order = "<" if order == "little" else ">"
        code, convert = item.unpacking(order) if item.size else ("", None)
        self._code = "" if convert else code  # by which `struct` reads all the items at once

    def holding(self, data: bytes) -> Any:
        return [self.item.from_byte(byte) for byte in data]

    def plain(self) -> Any:
        return self.resized([], self.low)

    def resized(self, value: Any, length: int) -> Any:
        return [*value[:length], *[self.item.plain()] * (length - len(value))]

    def length_of(self, value: Any) -> int:
        return len(value)

    def accepts(self, value: Any) -> bool:
        is_list = isinstance(value, list | tuple) and self.low <= len(value) <= self.high
        return is_list and all(map(self.item.accepts, value))

    def fault(self, value: Any) -> Fault | None:
        inner = (fault.under(at) for at, item in enumerate(value) if (fault := self.item.fault(item)))
        return super().fault(value) or next(inner, None)

    def can_hold(self, sent: FieldType) -> bool:
        return isinstance(sent, Array) and super().can_hold(sent) and self.item.can_hold(sent.item)

    def draw_length(self, source: Draws, length: int) -> Any:
        items = [self.item.draw(source, _DRAWN_ITEMS) for _ in range(min(length, _DRAWN_ITEMS))]
        return [items[at % _DRAWN_ITEMS] for at in range(length)]

    def outside(self, fill: Fill, room: int) -> list[Any]:
        wrong = [self.put([], FieldPath([0]), item) for item in self.item.outside(fill, room)]
        return super().outside(fill, room) + [self.resized(each, max(self.low, 1)) for each in wrong]

    def simpler(self, value: Any) -> Iterator[Any]:
        yield self.resized([], len(value))
        yield from super().simpler(value)

    def leaves(self, value: Any) -> Iterator[tuple[FieldPath, FieldType]]:
        for at, item in enumerate(value):
            if at < _VARIED_ITEMS or at == len(value) - 1:
                yield FieldPath([at]), self.item
                yield from ((path.under(at), kind) for path, kind in self.item.leaves(item))

    def inner(self, step: str | int) -> FieldType:
        return self.item if isinstance(step, int) else super().inner(step)

    def put(self, value: Any, path: FieldPath, new: Any) -> Any:
        if not path or not isinstance(at := path[0], int):
            return super().put(value, path, new)
        items = self.resized(value, max(len(value), at + 1))
        items[at] = self.item.put(items[at], path.rest, new)
        return items

    def from_text(self, text: str) -> Any:
        """Items with commas or spaces between them, or JSON."""
        if text.lstrip().startswith("["):
            return [from_json(self.item, item) for item in json.loads(text)]
        words = text.split() if isinstance(self.item, Text) else text.replace(",", " ").split()
        return [self.item.from_text(word) for word in words]

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        if self.item.size:
            length = self.low if self.size is not None else -((at - end) // self.unit)
            return self.read_length(data, at, end, length)
        if self.low == self.high:
            return self.read_length(data, at, end, self.low)
        items = []
        while at < end:
            try:
                item, at = self.item.read(data, at, end)
            except (ValueError, EOFError):
                break
            items.append(item)
        return items, at

    def read_length(self, data: bytes, at: int, end: int, length: int) -> tuple[Any, int]:
        least = take(data, at, end, length * self.unit)
        if self._code:
            return list(struct.unpack(f"{self._order}{length}{self._code}", least)), at + len(least)
        items = []
        for _ in range(length):
            item, at = self.item.read(data, at, end)
            items.append(item)
        return items, at

    def write(self, value: Any) -> bytes:
        if isinstance(value, str) or (self.size is not None and len(value) != self.low):
            raise ValueError
        return b"".join(map(self.item.write, value))


def from_json(kind: FieldType, value: Any) -> Any:
    return None if value is None else kind.from_text(value if isinstance(value, str) else json.dumps(value))
