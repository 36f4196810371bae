"""The bytes of one message, from words such as `03 motor:u8[0..3] rpm:u16`."""

import re
import struct
from collections.abc import Mapping
from typing import Any, Literal, cast

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field, parse_field
from testbench.protocols.base.message import show
from testbench.protocols.base.safety_filter import Marker, trimmed
from testbench.text import count

Part = bytes | Field
Order = Literal["little", "big"]

_MOST_WORDS = 256
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[^\s\[]*\[[^\]]*\]\S*|\S+""")
_HEX = re.compile(r"(?:0[xX])?((?:[0-9a-fA-F]{2})+)")
_DECIMAL = re.compile(rb"[-+]?[0-9]{1,20}")


def _size(part: Part) -> int | None:
    """None if it varies."""
    if isinstance(part, bytes):
        return len(part)
    if part.is_data:
        return part.low if part.low == part.high and not part.length else None
    return None if part.type == "dec" else int(part.type[1:]) // 8


def _parts(words: str) -> list[Part]:
    parts: list[Part] = []
    for number, match in enumerate(_WORD.finditer(words)):
        word = match[0]
        if number == _MOST_WORDS:
            raise UsageError(f"a message has at most {_MOST_WORDS} words")
        if word[0] in "'\"":
            if len(word) < 3 or word[-1] != word[0]:
                raise UsageError(f"{word} is not text between two quotes, such as 'OK'")
            literal = word[1:-1].encode()
        elif digits := _HEX.fullmatch(word):
            literal = bytes.fromhex(digits[1])
        elif ":" in word:
            parts.append(parse_field(word, (part for part in parts if isinstance(part, Field))))
            continue
        else:
            raise UsageError(
                f"{word!r} is not pairs of hex digits, 'text' in quotes, or a field such as rpm:u16"
            )
        parts.append(
            cast(bytes, parts.pop()) + literal if parts and isinstance(parts[-1], bytes) else literal
        )
    if not parts:
        raise UsageError("a message needs at least one byte or field")
    return parts


class Layout:
    """Raises `UsageError` for words that do not say how to read a message."""

    def __init__(self, words: str, order: Order) -> None:
        self._order = order
        self._parts = _parts(words)
        self._sizes = [_size(part) for part in self._parts]
        self.fields = tuple(part for part in self._parts if isinstance(part, Field))
        self.literal_size = sum(len(part) for part in self._parts if isinstance(part, bytes))
        self.start = self._parts[0] if isinstance(self._parts[0], bytes) else b""
        # How many bytes follow each part, where that is always the same.
        self._after = [_total(self._sizes[at + 1 :]) for at in range(len(self._parts))]
        for part, size, after, following in zip(
            self._parts, self._sizes, self._after, self._parts[1:], strict=False
        ):
            if isinstance(part, Field) and size is None and not part.length:
                is_marked = isinstance(following, bytes) and not (
                    part.type == "dec" and following[:1].isdigit()
                )
                if not is_marked and (after is None or part.type == "dec"):
                    raise UsageError(
                        f"nothing shows where {part.name} ends: give it a length, or put a separator after it"
                    )

    @property
    def marker(self) -> Marker:
        """Its fixed bytes, as far as their places are fixed too."""
        marker: list[int | None] = []
        for part, size in zip(self._parts, self._sizes, strict=True):
            if size is None:
                break
            marker += part if isinstance(part, bytes) else [None] * size
        return trimmed(marker)

    def parse(self, payload: bytes, starts: dict[str, int] | None = None) -> dict[str, Any]:
        """The fields' values, in their ranges or not. `starts` is filled with where each part begins.

        Raises:
            ValueError: The payload is not of this shape.
        """
        values: dict[str, Any] = {}
        at = 0
        for index, part in enumerate(self._parts):
            if starts is not None:
                starts[part.name if isinstance(part, Field) else f"byte {at}" if at else "type"] = at
            if isinstance(part, bytes):
                if not payload.startswith(part, at):
                    raise ValueError(f"it lacks {part.hex(' ')} at byte {at}")
                at += len(part)
                continue
            end = self._end(index, part, payload, at, values)
            if not at <= end <= len(payload):
                raise ValueError(f"it ends before {part.name} does")
            values[part.name], at = self._value(part, payload[at:end]), end
        if at < len(payload):
            raise ValueError(f"it has {count(len(payload) - at, 'byte')} too many")
        return values

    def _end(self, index: int, field: Field, payload: bytes, at: int, values: Mapping[str, Any]) -> int:
        if (size := self._sizes[index]) is not None:
            return at + size
        if field.length:
            return at + int(values[field.length])
        if field.type == "dec":
            if not (digits := _DECIMAL.match(payload, at)):
                raise ValueError(f"{field.name} is not a number")
            return digits.end()
        if (after := self._after[index]) is not None:
            return len(payload) - after
        return payload.find(cast(bytes, self._parts[index + 1]), at)

    def _value(self, field: Field, data: bytes) -> Any:
        if field.is_data:
            return field.holding(data)
        if field.is_float:
            return struct.unpack(self._float_format(field), data)[0]
        if field.type == "dec":
            return int(data)
        return int.from_bytes(data, cast(Order, field.order or self._order), signed=field.type[0] == "i")

    def _float_format(self, field: Field) -> str:
        return ("<" if (field.order or self._order) == "little" else ">") + (
            "f" if field.type == "f32" else "d"
        )

    def build(self, values: Mapping[str, Any]) -> bytes:
        """A length that is not given is worked out. A value may be outside its range, but not its type.

        Raises:
            UsageError: A value is missing, unknown, or does not fit.
        """
        names = [field.name for field in self.fields]
        if unknown := values.keys() - names:
            raise UsageError(f"there is no field {min(unknown)}; it has {', '.join(names) or 'none'}")
        values = dict(values)
        encoded: dict[str, bytes] = {}
        for field in reversed(self.fields):  # a length comes before what it counts
            if field.name not in values:
                raise UsageError(f"{field.name} needs a value")
            encoded[field.name] = self._encode(field, values[field.name])
            if field.length:
                values.setdefault(field.length, len(encoded[field.name]))
        return b"".join(part if isinstance(part, bytes) else encoded[part.name] for part in self._parts)

    def _encode(self, field: Field, value: Any) -> bytes:
        size = _size(field)
        try:
            if field.is_data:
                data = (
                    value.encode("utf-8", "surrogateescape")
                    if isinstance(value, str)
                    else bytes(memoryview(value))
                )
                if size in (None, len(data)):
                    return data
            elif field.is_float:
                return struct.pack(self._float_format(field), value)
            elif size is None:
                return b"%d" % value.__index__()
            else:
                order = cast(Order, field.order or self._order)
                return int.to_bytes(value.__index__(), size, order, signed=field.type[0] == "i")
        except (AttributeError, TypeError, ValueError, OverflowError, struct.error):
            pass
        shape = f"{field.type}[{size}]" if field.is_data and size is not None else field.type
        raise UsageError(f"{field.name}={show(value)} does not fit its type, {shape}")


def _total(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(cast(list[int], sizes))
