"""What stands in a row of bytes: fixed bytes, a field, or several fields that share their bytes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field
from testbench.protocols.base.showing import show
from testbench.protocols.base.types.base import UNFIT, Order
from testbench.protocols.base.types.numbers import Enum, Integer, fitting


class CutShort(ValueError):
    """The bytes are right as far as they go."""


class Part(ABC):
    """Attributes:
    start: The fixed bytes that it starts with.

    The others are as in `FieldType`.
    """

    fields: tuple[Field, ...] = ()
    size: int | None = None
    least_size = 0
    is_open = False
    runs_on = b""
    start = b""

    @abstractmethod
    def read(self, data: bytes, at: int, end: int, values: dict[str, Any], request: Mapping[str, Any]) -> int:
        """Add its fields to `values`, and return where it ends. Raises `ValueError`."""

    @abstractmethod
    def write(self, values: Mapping[str, Any]) -> bytes:
        """Raises `UsageError` if a value is missing or does not fit."""


class Fixed(Part):
    def __init__(self, data: bytes) -> None:
        self.start = data
        self.size = self.least_size = len(data)

    def read(self, data: bytes, at: int, end: int, values: dict[str, Any], request: Mapping[str, Any]) -> int:
        if not data.startswith(self.start, at, end):
            error = CutShort if self.start.startswith(data[at : max(at, end)]) else ValueError
            raise error(f"it lacks {self.start.hex(' ')} at byte {at}")
        return at + len(self.start)

    def write(self, values: Mapping[str, Any]) -> bytes:
        return self.start


class Single(Part):
    def __init__(self, field: Field) -> None:
        self.field, self.fields, kind = field, (field,), field.kind
        self.size, self.least_size, self.runs_on = kind.size, kind.least_size, kind.runs_on
        self.is_open = kind.is_open and not field.count

    def read(self, data: bytes, at: int, end: int, values: dict[str, Any], request: Mapping[str, Any]) -> int:
        field = self.field
        # A reply that is read without its request has no count from there, so its data runs to the end.
        length = field.count.value({**request, **values}) if field.count else None
        try:
            if length is None:
                values[field.name], at = field.kind.read(data, at, end)
            else:
                values[field.name], at = field.sized.read_length(data, at, end, length)
        except EOFError:
            raise CutShort(f"it ends before {field.name} does") from None
        except ValueError as error:
            raise ValueError(f"{field.name} {error}") from None
        return at

    def write(self, values: Mapping[str, Any]) -> bytes:
        value = _given(self.field, values)
        try:
            return self.field.kind.write(value)
        except UsageError as error:
            raise UsageError(f"in {self.field.name}, {error}") from None
        except UNFIT:
            raise _unfit(self.field, value) from None


class Bits(Part):
    """Integers that together fill whole bytes, from the high bit down, or if `little` from the low up."""

    def __init__(self, fields: Sequence[Field], order: Order) -> None:
        self.fields, self._order = tuple(fields), order
        integers = [integer for field in fields if (integer := integer_of(field))]
        total, used = sum(integer.bits for integer in integers), 0
        self.size = self.least_size = total // 8
        self._places = []
        for field, integer in zip(fields, integers, strict=True):
            self._places.append((field, integer, used if order == "little" else total - used - integer.bits))
            used += integer.bits

    def read(self, data: bytes, at: int, end: int, values: dict[str, Any], request: Mapping[str, Any]) -> int:
        if at + self.least_size > end:
            raise CutShort(f"it ends before {self.fields[-1].name} does")
        packed = int.from_bytes(data[at : at + self.least_size], self._order)
        for field, integer, shift in self._places:
            value = packed >> shift & (1 << integer.bits) - 1
            if value > integer.limits[1]:
                value -= 1 << integer.bits
            values[field.name] = field.kind.named(value) if isinstance(field.kind, Enum) else value
        return at + self.least_size

    def write(self, values: Mapping[str, Any]) -> bytes:
        packed = 0
        for field, integer, shift in self._places:
            value = _given(field, values)
            try:
                number = fitting(
                    integer, field.kind.numbered(value) if isinstance(field.kind, Enum) else value
                )
            except UNFIT:
                raise _unfit(field, value) from None
            packed |= (number & (1 << integer.bits) - 1) << shift
        return packed.to_bytes(self.least_size, self._order)


def integer_of(field: Field) -> Integer | None:
    kind = field.kind.number if isinstance(field.kind, Enum) else field.kind
    return kind if isinstance(kind, Integer) else None


def _given(field: Field, values: Mapping[str, Any]) -> Any:
    if (value := values.get(field.name)) is None:
        raise UsageError(f"{field.name} needs a value")
    return value


def _unfit(field: Field, value: Any) -> UsageError:
    length = f"[{field.high}]" if field.is_data and field.kind.size is not None else ""
    return UsageError(f"{field.name}={show(value)} does not fit its type, {field.kind.name}{length}")
