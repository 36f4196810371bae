"""A row of parts. A whole message is one, and so is each structure and each optional group in it."""

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field
from testbench.protocols.base.types.base import Order
from testbench.protocols.base.types.parts import CutShort, Fixed, Part, Single
from testbench.protocols.base.types.record import Record
from testbench.protocols.base.values import completed


class _Step(NamedTuple):
    """A part, and how to find where it must end."""

    part: Part
    after: int | None  # how many bytes follow it, if that is always the same and they count
    stops: tuple[bytes, ...]  # or else the fixed bytes that may come next


class _Head:
    """The leading parts that have a fixed size. One call of `struct` reads them all."""

    def __init__(self, parts: Sequence[Part], order: Order) -> None:
        codes = ["<" if order == "little" else ">"]
        self.names: list[str] = []
        self.fixed: list[tuple[int, bytes]] = []
        self.converters: list[tuple[str, Callable[[Any], Any]]] = []
        self.parts = self.size = 0
        for part in parts:
            if isinstance(part, Fixed):
                codes.append(f"{part.size}x")
                self.fixed.append((self.size, part.start))
            elif isinstance(part, Single) and part.size is not None:
                code, convert = part.field.kind.unpacking(order)
                codes.append(code)
                self.names.append(part.field.name)
                if convert:
                    self.converters.append((part.field.name, convert))
            else:
                break
            self.parts, self.size = self.parts + 1, self.size + part.least_size
        self._unpack = struct.Struct("".join(codes)).unpack_from

    def read(self, data: bytes, at: int, end: int) -> dict[str, Any] | None:
        """None if the bytes do not fit. Reading them part by part then says why."""
        if end - at < self.size:
            return None
        for offset, fixed in self.fixed:
            if not data.startswith(fixed, at + offset):
                return None
        values = dict(zip(self.names, self._unpack(data, at), strict=True))
        try:
            for name, convert in self.converters:
                values[name] = convert(values[name])
        except ValueError:
            return None
        return values


class Struct(Record):
    """Args:
    is_last: It is given its exact end, as a whole message is. Data with no length then runs to that end, less
        the parts of fixed size after it. Otherwise such data ends at the fixed bytes that come next.

    Raises:
        UsageError: Nothing shows where one of its parts ends.
    """

    name = "structure"

    def __init__(self, parts: Sequence[Part], order: Order, is_last: bool = False) -> None:
        self.parts = tuple(parts)
        self.fields = tuple(field for at in range(len(parts)) for field in _fields(parts, at))
        self.size = _total(parts)
        self.start, self.runs_on = parts[0].start, parts[-1].runs_on
        self._least_size = sum(part.least_size for part in parts)
        self._names = {field.name for field in self.fields}
        self._optional = [field for field in self.fields if field.optional]
        self._is_tied = any(field.formula or field.count for field in self.fields)
        self._steps = [_step(part, parts[at + 1 :], is_last) for at, part in enumerate(parts)]
        self.is_open = any(step.part.is_open and step.after is not None for step in self._steps)
        self._head = _Head(parts, order)
        self._after_head = self._steps[self._head.parts :]

    @property
    def least_size(self) -> int:
        return self._least_size

    def read(self, data: bytes, at: int, end: int) -> tuple[Any, int]:
        try:
            return self.read_fields(data, at, end, {})
        except CutShort:
            raise EOFError from None
        except ValueError as error:
            raise ValueError(f"is malformed: {error}") from None

    def read_fields(
        self, data: bytes, at: int, end: int, request: Mapping[str, Any], starts: dict[str, int] | None = None
    ) -> tuple[dict[str, Any], int]:
        """Like `read`. `starts` is filled with where each part begins."""
        values = self._head.read(data, at, end) if starts is None else None
        if values is None:
            values, steps = {}, self._steps
        else:
            at, steps = at + self._head.size, self._after_head
        for part, after, stops in steps:
            if starts is not None:
                name = ", ".join(field.name for field in part.fields)
                starts[name or (f"byte {at}" if at else "type")] = at
            stop = end - (after or 0)
            for each in stops:
                if 0 <= (found := data.find(each, at + len(part.start), end)) < stop:
                    stop = found
            at = part.read(data, at, stop, values, request)
        return values, at

    def write(self, value: Any) -> bytes:
        """Counts and computed fields that are not given are worked out."""
        if unknown := value.keys() - self._names:
            names = ", ".join(field.name for field in self.fields) or "none"
            raise UsageError(f"there is no field {min(unknown)}; it has {names}")
        values = completed(self.fields, value) if self._is_tied else value
        for field in self._optional:
            given = [name for name in field.absent_with if value.get(name) is not None]
            if given and values.get(field.name) is None:
                raise UsageError(f"{given[0]} cannot be sent without {field.name}")
        # A count comes before its data, but a mistake in that data is the one to name.
        return b"".join([part.write(values) for part in reversed(self.parts)][::-1])


class Optional(Part):
    """Parts that are there together or not at all. Their fields are then None."""

    def __init__(self, row: Struct) -> None:
        self._row = row
        self.fields, self.start, self.is_open, self.runs_on = row.fields, row.start, row.is_open, row.runs_on
        self._absent = dict.fromkeys(field.name for field in row.fields)

    def read(self, data: bytes, at: int, end: int, values: dict[str, Any], request: Mapping[str, Any]) -> int:
        found = self._absent
        if at < end:
            with suppress(ValueError):
                found, at = self._row.read_fields(data, at, end, {**request, **values})
        values.update(found)
        return at

    def write(self, values: Mapping[str, Any]) -> bytes:
        given = {name: values[name] for name in self._absent if values.get(name) is not None}
        return self._row.write(given) if given else b""


def _total(parts: Sequence[Part]) -> int | None:
    return None if any(part.size is None for part in parts) else sum(part.least_size for part in parts)


def _fields(parts: Sequence[Part], at: int) -> Sequence[Field]:
    part = parts[at]
    if not isinstance(part, Optional):
        return part.fields
    # Where nothing marks a part, the next optional one would be taken for it. So that one goes with it.
    later = () if part.start else takewhile(lambda each: isinstance(each, Optional), parts[at + 1 :])
    names = tuple(field.name for each in (part, *later) for field in each.fields)
    return [replace(field, absent_with=field.absent_with or names) for field in part.fields]


def _step(part: Part, following: Sequence[Part], is_last: bool) -> _Step:
    if part.size is not None:
        return _Step(part, None, ())
    after = _total(following)
    # What may come next: any of the optional parts, and the first that is not optional.
    skippable = len(list(takewhile(lambda each: isinstance(each, Optional), following)))
    stops = tuple(each.start for each in following[: skippable + 1])
    is_marked = all(stop and stop[0] not in part.runs_on for stop in stops)
    if not is_marked and (part.runs_on or (part.is_open and after is None)):
        raise UsageError(
            f"nothing shows where {part.fields[-1].name} ends: give it a length, or put a separator after it"
        )
    if not part.is_open:
        return _Step(part, after if is_last else None, ())
    if after is not None and (is_last or not following or not is_marked):
        return _Step(part, after, ())
    return _Step(part, 0 if skippable == len(following) else None, stops)
