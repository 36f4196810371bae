"""What every job asks of a field's type, so that none of them has to know which type it is."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeVar

LARGEST_PAYLOAD = 1 << 20

Order = Literal["little", "big"]
Fill = Callable[[int], bytes]  # gives that many bytes that are safe to send

_T = TypeVar("_T")
_STEP = re.compile(r"\[([0-9]{1,6})\]|([^.\[\]]+)")


class FieldPath(tuple[str | int, ...]):
    """The way to a value inside others. As text it is `points[2].raw`."""

    __slots__ = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(name or int(index) for index, name in _STEP.findall(text))

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self)
        return "".join(steps).removeprefix(".")

    @property
    def rest(self) -> "FieldPath":
        return FieldPath(self[1:])

    def under(self, step: str | int) -> "FieldPath":
        return FieldPath((step, *self))

    def get(self, value: Any) -> Any:
        """None if it, or something on the way to it, is absent."""
        for step in self:
            value = None if value is None else value[step]
        return value


HERE = FieldPath()


class Fault(NamedTuple):
    """A value that breaks its description, and how: `outside [0..3]`."""

    path: FieldPath
    why: str

    def under(self, step: str | int) -> "Fault":
        return Fault(self.path.under(step), self.why)


class Draws(ABC):
    """The choices that make a value. The fuzzer makes them with `random`, and the checks with Hypothesis."""

    @abstractmethod
    def whole(self, low: int, high: int) -> int: ...

    @abstractmethod
    def fraction(self, low: float, high: float) -> float: ...

    @abstractmethod
    def length(self, low: int, high: int) -> int: ...

    @abstractmethod
    def data(self, size: int, is_text: bool = False) -> bytes: ...

    @abstractmethod
    def choice(self, options: Sequence[_T]) -> _T: ...

    @abstractmethod
    def chance(self, probability: float) -> bool: ...


class FieldType(ABC):
    """Attributes:
    name: As a description spells it, such as `u16`.
    low, high: The values that the device must accept; of data, the lengths.
    bounded: Whether those were stated, or are only the type's own.
    limits: What `low` and `high` could be at most.
    size: Its bytes; None if that varies.
    is_open: Its bytes do not show where it ends, so it takes all that it is given.
    runs_on: The bytes that it would take for its own if they came next, such as digits.
    """

    name: str
    low: Any = 0
    high: Any = 0
    bounded = False
    limits: tuple[Any, Any] = (0, 0)
    size: int | None = None
    is_open = False
    runs_on = b""

    @property
    def least_size(self) -> int:
        return 1 if self.size is None else self.size

    @abstractmethod
    def plain(self) -> Any:
        """The most ordinary value: the nearest to zero, or the shortest."""

    @abstractmethod
    def accepts(self, value: Any) -> bool:
        """Whether the device must take this value."""

    @abstractmethod
    def draw(self, source: Draws, room: int) -> Any:
        """A valid value, which takes at most about `room` bytes more than the plain one."""

    @abstractmethod
    def from_text(self, text: str) -> Any:
        """The value as `testbench call` is given it. Raises `ValueError`."""

    @abstractmethod
    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        """The value at `at`, in its range or not, and where it ends.

        Raises:
            EOFError: It does not end by `end`.
            ValueError: The bytes are not of this type. The text can follow the field's name.
        """

    @abstractmethod
    def write(self, value: Any) -> bytes:
        """The bytes of a value, in its range or not. Raises one of `UNFIT` if the type cannot hold it."""

    def unpacking(self, order: Order) -> tuple[str, Callable[[Any], Any] | None]:
        """For a type with a `size`: its format for `struct`, and what turns the result into the value."""
        return f"{self.size}s", lambda data: self.read(data, 0, len(data))[0]

    def edges(self) -> list[Any]:
        """Valid values at which firmware tends to go wrong."""
        return []

    def outside(self, fill: Fill, room: int) -> list[Any]:
        """Values that the device need not take, of at most about `room` bytes. Some may not fit the wire."""
        return []

    def draw_any(self, source: Draws, room: int) -> Any:
        """A value that is likely to be invalid."""
        return source.choice(self.outside(source.data, room) or [self.plain()])

    def with_byte(self, byte: int) -> list[Any]:
        """Values whose bytes have this one in each of their places."""
        return []

    def from_byte(self, byte: int) -> Any:
        """A valid value that differs as `byte` does, so that a pattern can fill an array."""
        return self.plain()

    def simpler(self, value: Any) -> Iterator[Any]:
        """What the shrinker tries in place of `value`."""
        yield self.plain()

    def fault(self, value: Any) -> Fault | None:
        """What a reply with this value breaks. Only what was stated counts."""
        if self.bounded and not self.accepts(value):
            return Fault(HERE, f"outside [{self.low}..{self.high}]")
        return None

    def can_hold(self, sent: "FieldType") -> bool:
        """Whether each valid value of `sent` can come back in this type."""
        return type(self) is type(sent)

    def leaves(self, value: Any) -> Iterator[tuple[FieldPath, "FieldType"]]:
        """The values inside this one that a sender chooses, at any depth."""
        return iter(())

    def inner(self, step: str | int) -> "FieldType":
        """The type of a value inside this one. Raises `LookupError`."""
        raise LookupError(step)

    def put(self, value: Any, path: FieldPath, new: Any) -> Any:
        """A copy of `value` with `new` at `path`, and with all that follows from it mended."""
        if path:
            raise LookupError(path[0])
        return new


UNFIT = AttributeError, LookupError, TypeError, ValueError, ArithmeticError


def take(data: bytes, at: int, end: int, size: int) -> bytes:
    if size < 0 or at + size > end:
        raise EOFError
    return data[at : at + size]
