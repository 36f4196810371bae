"""The bytes of one message, from words such as `03 motor:u8[0..3] rpm:u16`."""

from collections.abc import Callable, Mapping
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field
from testbench.protocols.base.safety_filter import Marker, trimmed
from testbench.protocols.base.syntax import Parser, split
from testbench.protocols.base.types.base import Order
from testbench.protocols.base.types.data import Array
from testbench.protocols.base.types.parts import CutShort, Fixed
from testbench.text import count

__all__ = ["Layout", "Order"]

_TRIMMED = "trimmed"


class Layout:
    """Args:
    read_file: Gives the bytes of a file that a field's type names.
    request: For a reply, its request, whose fields it may use.

    Raises:
        UsageError: The words do not say how to read a message.
    """

    def __init__(
        self,
        words: str,
        order: Order,
        bit_order: Order = "big",
        read_file: Callable[[str], bytes] | None = None,
        request: "Layout | None" = None,
    ) -> None:
        every = list(split(words))
        used = request.fields if request else ()
        self._row = Parser(order, bit_order, read_file).message((w for w in every if w != _TRIMMED), used)
        self.fields: tuple[Field, ...] = self._row.fields
        self.least_size = self._row.least_size
        self.literal_size = sum(len(part.start) for part in self._row.parts if isinstance(part, Fixed))
        self.start = self._row.start if isinstance(self._row.parts[0], Fixed) else b""
        self._kept = 0  # how many bytes are sent though they are zero, if the rest is trimmed
        if _TRIMMED in every:
            before = every[: every.index(_TRIMMED)]
            size = Parser(order, bit_order, read_file).message(before, used).size if before else 0
            if size is None or every.count(_TRIMMED) > 1:
                raise UsageError(f"`{_TRIMMED}` stands once, after words that have a fixed size")
            self._kept = size + 1

    @property
    def marker(self) -> Marker:
        """Its fixed bytes, as far as their places are fixed too."""
        marker: list[int | None] = []
        for part in self._row.parts:
            if part.size is None:
                break
            marker += part.start or [None] * part.size
        while self._kept and len(marker) > self._kept and not marker[-1]:
            marker.pop()
        return trimmed(marker)

    def parse(
        self, payload: bytes, starts: dict[str, int] | None = None, request: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The fields' values, in their ranges or not.

        Args:
            starts: It is filled with where each part begins.
            request: The values of the request that this answers, if they are known.

        Raises:
            ValueError: The payload is not of this shape.
        """
        size = len(payload)
        if self._kept and size >= self._kept - 1:
            payload = payload.ljust(self.least_size, b"\0")
        values, at = self._row.read_fields(payload, 0, len(payload), request or {}, starts)
        if at < size:
            raise ValueError(f"it has {count(size - at, 'byte')} too many")
        if starts and self._kept:
            for name in [name for name, start in starts.items() if start >= size]:
                del starts[name]
        return values

    @property
    def is_open_ended(self) -> bool:
        """Whether only the end of its frame shows where it ends."""
        own = {field.name for field in self.fields}
        if any(field.count and not field.count.names <= own for field in self.fields):
            return True
        last = self._row.parts[-1]
        is_list = any(isinstance(f.kind, Array) and not f.count and f.low != f.high for f in last.fields)
        is_optional = any(field.optional for field in last.fields)
        return bool(self._row.is_open or self._kept or last.runs_on or is_list or is_optional)

    def measure(self, data: bytes) -> int | None:
        """The size of the message that `data` starts with; None if `data` ends before it does.

        Raises:
            ValueError: It cannot be this message.
        """
        try:
            return self._row.read_fields(data, 0, len(data), {})[1]
        except CutShort:
            return None

    def build(self, values: Mapping[str, Any]) -> bytes:
        """Counts and computed fields that are not given are worked out. A value may be outside its range.

        Raises:
            UsageError: A value is missing, unknown, or does not fit its type.
        """
        payload = self._row.write(values)
        if self._kept and len(payload) <= self.least_size:
            return payload[: max(self._kept, len(payload.rstrip(b"\0")))]
        return payload
