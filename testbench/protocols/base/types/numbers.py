"""Numbers: whole or not, in binary or as text."""

import math
import operator
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from decimal import Decimal
from typing import Any, Self

from testbench.protocols.base.types.base import HERE, Draws, Fault, FieldType, Fill, Order, take

_TURNS = [-1, 0, 1, *(2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63) for step in (-1, 0))]
_STRUCT_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}
_ANY_INT = 2**15 - 1  # text says nothing of the C type behind it, so only what fits any int is assumed


class Named(int):
    """A number that has a name. It is shown by that name, and is equal to it too."""

    name: str

    def __new__(cls, number: int, name: str) -> Self:
        self = super().__new__(cls, number)
        self.name = name
        return self

    def __getnewargs__(self) -> tuple[int, str]:  # type: ignore[override]
        return int(self), self.name

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return other == self.name if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


class Number(FieldType):
    def within(self, low: Any, high: Any) -> Self:
        """This type with a stated range."""
        narrowed = copy(self)
        narrowed.low, narrowed.high, narrowed.bounded = low, high, True
        return narrowed

    def accepts(self, value: Any) -> bool:
        return isinstance(value, int | float) and bool(self.low <= value <= self.high)

    def plain(self) -> Any:
        return min(max(type(self.low)(0), self.low), self.high)

    def outside(self, fill: Fill, room: int) -> list[Any]:
        values = dict.fromkeys([self.low - 1, self.high + 1, *self.limits])
        return [value for value in values if not self.accepts(value)]

    def simpler(self, value: Any) -> Iterator[Any]:
        yield from (self.plain(), self.high + 1)

    def can_hold(self, sent: FieldType) -> bool:
        is_alike = isinstance(sent, Number) and isinstance(sent, Whole) == isinstance(self, Whole)
        return is_alike and bool(self.limits[0] <= sent.low and sent.high <= self.limits[1])


class Whole(Number):
    def _valid(self, values: list[int]) -> list[Any]:
        low, high = self.low, self.high
        return [value for value in dict.fromkeys(values) if low <= value <= high and self.accepts(value)]

    def edges(self) -> list[Any]:
        """The ends of the range, and the values in it at which a sign or a byte turns over."""
        return self._valid([self.low, self.high, *_TURNS])

    def draw(self, source: Draws, room: int) -> Any:
        return source.choice(self.edges()) if source.chance(0.4) else source.whole(self.low, self.high)

    def draw_any(self, source: Draws, room: int) -> Any:
        return source.choice([self.low - 1, self.high + 1, *self.limits, source.whole(*self.limits)])

    def from_byte(self, byte: int) -> Any:
        return byte if self.low <= byte <= self.high else self.low + byte % (self.high - self.low + 1)

    def simpler(self, value: Any) -> Iterator[Any]:
        yield from super().simpler(value)
        if isinstance(value, int):
            yield value // 2

    def from_text(self, text: str) -> Any:
        try:
            return int(text, 0 if text.lower().lstrip("+-")[:2] in ("0x", "0b", "0o") else 10)
        except ValueError:
            raise ValueError(f"expected a number of type {self.name}") from None


class Integer(Whole):
    """Two's complement, or unsigned. One that is no whole number of bytes is read with its neighbours."""

    def __init__(self, bits: int, is_signed: bool, order: Order) -> None:
        self.bits, self.is_signed, self.order = bits, is_signed, order
        self.name = f"{'i' if is_signed else 'u'}{bits}"
        self.size = (bits + 7) // 8
        self.limits = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)
        self.low, self.high = self.limits

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        own = take(data, at, end, self.least_size)
        return int.from_bytes(own, self.order, signed=self.is_signed), at + len(own)

    def write(self, value: Any) -> bytes:
        return operator.index(value).to_bytes(self.least_size, self.order, signed=self.is_signed)

    def unpacking(self, order: Order) -> tuple[str, Callable[[Any], Any] | None]:
        if (code := _STRUCT_CODES.get(self.bits)) and (order == self.order or self.bits == 8):
            return code if self.is_signed else code.upper(), None
        return super().unpacking(order)

    def with_byte(self, byte: int) -> list[Any]:
        return [int.from_bytes(each, "little", signed=self.is_signed) for each in _patterns(self, byte)]


def _patterns(kind: FieldType, byte: int) -> list[bytes]:
    size = kind.least_size
    starts = [b"\1" * at + bytes([byte]) for at in range(size)]
    return list(dict.fromkeys(start.ljust(size, rest) for start in starts for rest in (b"\0", b"\1")))


class Varint(Whole):
    """LEB128: seven bits in each byte, the lowest first, and the top bit set in all bytes but the last."""

    name, limits, low, high = "varint", (0, 2**64 - 1), 0, 2**32 - 1
    _BYTES = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")

    def _groups(self, data: bytes, at: int, end: int) -> bytes:
        if match := self._BYTES.match(data, at, end):
            return match[0]
        if end - at < 10:
            raise EOFError
        raise ValueError("has more than 10 bytes")

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        groups = self._groups(data, at, end)
        return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(groups)), at + len(groups)

    def write(self, value: Any) -> bytes:
        value = fitting(self, value)
        return self._joined([value >> shift for shift in range(0, max(1, value.bit_length()), 7)])

    @staticmethod
    def _joined(groups: list[int]) -> bytes:
        return bytes([*(group & 0x7F | 0x80 for group in groups[:-1]), groups[-1] & 0x7F])

    def edges(self) -> list[Any]:
        longer = [2**bits + step for bits in range(7, 64, 7) for step in (-1, 0)]
        return self._valid([*super().edges(), *longer])

    def with_byte(self, byte: int) -> list[Any]:
        return [byte, byte << 7]


class Vlq(Varint):
    """The highest seven bits come first, and a number is negative if it starts with two ones (Klipper)."""

    name, limits, low, high = "vlq", (-(2**31), 2**32 - 1), -(2**31), 2**32 - 1

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        groups = self._groups(data, at, end)
        value = -1 if groups[0] & 0x60 == 0x60 else 0
        for byte in groups:
            value = value << 7 | byte & 0x7F
        return value, at + len(groups)

    def write(self, value: Any) -> bytes:
        value = fitting(self, value)
        top = next(shift for shift in range(0, 35, 7) if -0x20 <= value >> shift < 0x60)
        return self._joined([value >> shift for shift in range(top, -1, -7)])

    def edges(self) -> list[Any]:
        longer = [
            (turn << shift) + step for turn in (-0x20, 0x60) for shift in (0, 7, 14, 21) for step in (-1, 0)
        ]
        return self._valid([*Whole.edges(self), *longer])


def fitting(kind: FieldType, value: Any) -> int:
    """`value` as a whole number. Raises `TypeError`, or `OverflowError` if the type cannot hold it."""
    number = operator.index(value)
    if not kind.limits[0] <= number <= kind.limits[1]:
        raise OverflowError
    return number


class Digits(Whole):
    """A whole number as decimal or hex text, with as many digits as it needs or with `width` of them."""

    def __init__(self, base: int, width: int | None) -> None:
        self.name, self.size = f"{'dec' if base == 10 else 'hex'}{width or ''}", width
        self._base, self._format = base, f"0{width or 1}{'d' if base == 10 else 'X'}"
        digits = b"0123456789" if base == 10 else b"0123456789abcdefABCDEF"
        if width:
            self._pattern = re.compile(b"[%s]{%d}" % (digits, width))
            self.limits = self.low, self.high = 0, base**width - 1
        else:
            self._pattern = re.compile(b"%s[%s]{1,20}" % (b"[-+]?" if base == 10 else b"", digits))
            self.limits, self.high = (-(2**63) if base == 10 else 0, 2**64 - 1), _ANY_INT
            self.runs_on = digits

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        if not (digits := self._pattern.match(data, at, end)):
            take(data, at, end, self.least_size)
            raise ValueError("is not a number")
        return int(digits[0], self._base), digits.end()

    def write(self, value: Any) -> bytes:
        number = fitting(self, value) if self.size or self._base == 16 else operator.index(value)
        return format(int(number), self._format).encode()


class Enum(Whole):
    """A whole number with names for values. Only those are valid, unless it has a stated range too."""

    def __init__(self, number: Whole, names: Mapping[str, int]) -> None:
        self.number = number
        self._by_name = {name: Named(value, name) for name, value in names.items()}
        self._by_value = {int(named): named for named in self._by_name.values()}
        self.name, self.size, self.limits, self.runs_on = (
            number.name,
            number.size,
            number.limits,
            number.runs_on,
        )
        self._is_closed, self.bounded = not number.bounded, True
        ends = self._by_value if self._is_closed else (number.low, number.high)
        self.low, self.high = min(ends), max(ends)

    def named(self, value: int) -> int:
        return self._by_value.get(value, value)

    def numbered(self, value: Any) -> Any:
        return self._by_name.get(value, value) if isinstance(value, str) else value

    def accepts(self, value: Any) -> bool:
        value = self.numbered(value)
        return super().accepts(value) and (not self._is_closed or value in self._by_value)

    def plain(self) -> Any:
        return min(self._by_value.values(), key=abs) if self._is_closed else self.named(super().plain())

    def edges(self) -> list[Any]:
        return self._valid([*self._by_value.values(), *self.number.edges()])

    def outside(self, fill: Fill, room: int) -> list[Any]:
        gaps = [value + 1 for value in self._by_value if not self.accepts(value + 1)]
        return list(dict.fromkeys([*super().outside(fill, room), *gaps[:2]]))

    def draw(self, source: Draws, room: int) -> Any:
        return source.choice(self.edges()) if self._is_closed else super().draw(source, room)

    def from_byte(self, byte: int) -> Any:
        edges = self.edges()
        return edges[byte % len(edges)]

    def with_byte(self, byte: int) -> list[Any]:
        return self.number.with_byte(byte)

    def fault(self, value: Any) -> Fault | None:
        if self._is_closed and not self.accepts(value):
            return Fault(HERE, f"none of {', '.join(self._by_name)}")
        return super().fault(value)

    def from_text(self, text: str) -> Any:
        try:
            return self._by_name[text] if text in self._by_name else super().from_text(text)
        except ValueError:
            raise ValueError(f"expected a number, or one of {', '.join(self._by_name)}") from None

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        value, at = self.number.read(data, at, end)
        return self.named(value), at

    def write(self, value: Any) -> bytes:
        return self.number.write(self.numbered(value))


class Real(Number):
    def from_byte(self, byte: int) -> Any:
        return min(max(float(byte), self.low), self.high)

    def simpler(self, value: Any) -> Iterator[Any]:
        yield from super().simpler(value)
        if math.isfinite(value) and value:  # with fewer digits, and then nearer to 1
            digit, _, exponent = f"{value:.0e}".partition("e")
            power = int(exponent)
            yield from (
                float(f"{digit}e{each}") for each in (power, power // 2, power - (1 if power > 0 else -1))
            )

    def edges(self) -> list[Any]:
        return [
            value for value in dict.fromkeys([self.low, self.high, 0.0, 1.0, -1.0]) if self.accepts(value)
        ]

    def draw(self, source: Draws, room: int) -> Any:
        return source.choice(self.edges()) if source.chance(0.4) else source.fraction(self.low, self.high)

    def from_text(self, text: str) -> Any:
        try:
            return float(text)
        except ValueError:
            raise ValueError(f"expected a number of type {self.name}") from None


class Float(Real):
    """IEEE 754, of 32 or 64 bits."""

    def __init__(self, bits: int, order: Order) -> None:
        self.name, self.size, self._order = f"f{bits}", bits // 8, order
        self._code, largest = ("f", 3.4028234663852886e38) if bits == 32 else ("d", 1.7976931348623157e308)
        self._struct = struct.Struct(("<" if order == "little" else ">") + self._code)
        self.limits = self.low, self.high = -largest, largest

    def edges(self) -> list[Any]:
        return [*super().edges(), *filter(self.accepts, [2.0**-126])]

    def outside(self, fill: Fill, room: int) -> list[Any]:
        return [*super().outside(fill, room), math.nan, math.inf, -math.inf]

    def with_byte(self, byte: int) -> list[Any]:
        return [struct.unpack(f"<{self._code}", each)[0] for each in _patterns(self, byte)]

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        return self._struct.unpack(take(data, at, end, self._struct.size))[0], at + self._struct.size

    def write(self, value: Any) -> bytes:
        try:
            return self._struct.pack(value)
        except struct.error as error:
            raise TypeError from error

    def unpacking(self, order: Order) -> tuple[str, Callable[[Any], Any] | None]:
        return (self._code, None) if order == self._order else super().unpacking(order)


class Fraction(Real):
    """A number as text, such as `-1.25` or `1e3`. It is sent with no exponent, which not all devices read."""

    name, limits, low, high = "float", (-1e40, 1e40), float(-_ANY_INT), float(_ANY_INT)
    runs_on = b"0123456789."
    _TEXT = re.compile(rb"[-+]?(?:[0-9]{1,64}\.?[0-9]{0,64}|\.[0-9]{1,64})(?:[eE][-+]?[0-9]{1,3})?")
    _DECIMALS = 3  # of a valid value. A device need not keep more

    def draw(self, source: Draws, room: int) -> Any:
        return min(max(round(super().draw(source, room), self._DECIMALS) + 0.0, self.low), self.high)

    def outside(self, fill: Fill, room: int) -> list[Any]:
        """A parser may gather the digits in one integer, and their scale in another. Either can overflow."""
        long = [float(2**31), float(2**32), 2**31 / 1000, 1e-12, 1e-24, 1 / 3]
        return [*super().outside(fill, room), *long]

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        if not (text := self._TEXT.match(data, at, end)):
            raise ValueError("is not a number")
        return float(text[0]), text.end()

    def write(self, value: Any) -> bytes:
        if not math.isfinite(value):
            raise ValueError
        return format(Decimal(repr(float(value))), "f").removesuffix(".0").encode()


class Bool(Integer):
    def __init__(self) -> None:
        super().__init__(8, is_signed=False, order="big")
        self.name, self.high, self.bounded = "bool", 1, True

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        value, at = super().read(data, at, end)
        return bool(value) if value < 2 else value, at

    def unpacking(self, order: Order) -> tuple[str, Callable[[Any], Any] | None]:
        return FieldType.unpacking(self, order)

    def plain(self) -> Any:
        return False

    def edges(self) -> list[Any]:
        return [False, True]

    def draw(self, source: Draws, room: int) -> Any:
        return source.chance(0.5)

    def from_text(self, text: str) -> Any:
        if text.lower() not in ("on", "off", "true", "false", "1", "0"):
            raise ValueError("expected on or off")
        return text.lower() in ("on", "true", "1")
