"""One row of a frame's parts, such as `b562 head:2 length:u16 body checksum`, and where each lies."""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from testbench.errors import UsageError
from testbench.wire import options
from testbench.wire.checksums import Checksum
from testbench.wire.frames import Drop
from testbench.wire.options import ByteOrder

_MOST_WORDS = 32
_LARGEST_PIECE = 4096
_LONGEST_VARINT = 5  # bytes, for 32 bits
_SPANS_KEPT = 1024
_WORD = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_HEX = re.compile(r"(?:0[xX])?((?:[0-9a-fA-F]{2})+)")
_LENGTH = re.compile(r"length:(?:u(8|16|24|32)(le|be)?|varint)")
_PIECE = re.compile(r"([A-Za-z]\w{0,31}):([1-9][0-9]{0,3})", re.ASCII)
_RESERVED = "start", "end", "length", "body", "checksum", "header_checksum"


class Kind(Enum):
    FIXED = auto()
    PIECE = auto()  # of the message
    BODY = auto()
    LENGTH = auto()
    CHECKSUM = auto()
    HEADER_CHECKSUM = auto()


class Part(NamedTuple):
    kind: Kind
    name: str
    size: int = 0  # 0 for the body and for a varint. A layout gives its checksums their sizes
    literal: bytes = b""
    order: ByteOrder | None = None  # of a length that has its own


class BadHeader(Exception):
    """The first `size` bytes show that no frame starts with them."""

    def __init__(self, size: int, reason: Drop, detail: str) -> None:
        self.size, self.reason, self.detail = size, reason, detail


class Spans(NamedTuple):
    """Where everything is in a frame whose body has one size. Escapes are not counted."""

    layout: "FrameLayout"
    size: int
    parts: tuple[tuple[Part, slice], ...]
    payload: tuple[slice, ...]
    payload_size: int
    body: slice
    covered: tuple[slice, ...]
    checksum: slice | None
    fixed: tuple[tuple[Part, slice], ...]  # but for the start


def parse_parts(words: str) -> list[Part]:
    """Return the parts that `words` name. Raises `UsageError` for a word that is wrong."""
    parts: list[Part] = []
    for number, word in enumerate(_WORD.findall(words)):
        if number == _MOST_WORDS:
            raise UsageError(f"a layout has at most {_MOST_WORDS} words")
        part = _part(word)
        if part.kind is Kind.FIXED:
            before = parts.pop().literal if parts and parts[-1].kind is Kind.FIXED else b""
            part = fixed("" if parts else "start", before + part.literal)
        elif any(part.name == other.name for other in parts):
            raise UsageError(f"{part.name} stands twice")
        parts.append(part)
    if not parts:
        raise UsageError('it is empty; give words such as "aa55 length:u8 body checksum"')
    if len(parts) > 1 and parts[-1].kind is Kind.FIXED:
        parts[-1] = parts[-1]._replace(name="end")
    return [part._replace(name=part.name or f"fixed {part.literal.hex()}") for part in parts]


def fixed(name: str, literal: bytes) -> Part:
    return Part(Kind.FIXED, name, len(literal), literal)


def _part(word: str) -> Part:
    if word in ("body", "checksum", "header_checksum"):
        return Part(Kind[word.upper()], word)
    if len(word) > 2 and word[0] == word[-1] and word[0] in "'\"":
        return fixed("", word[1:-1].encode())
    if digits := _HEX.fullmatch(word):
        return fixed("", bytes.fromhex(digits[1]))
    if length := _LENGTH.fullmatch(word):
        orders: dict[str, ByteOrder] = {"le": "little", "be": "big"}
        return Part(Kind.LENGTH, "length", int(length[1] or 0) // 8, order=orders.get(length[2]))
    if word.partition(":")[0] == "length":
        raise UsageError(f"{word!r}: a length is length:u8, u16, u24, u32 or varint")
    if (piece := _PIECE.fullmatch(word)) and int(piece[2]) <= _LARGEST_PIECE:
        if piece[1] in _RESERVED:
            raise UsageError(f"{word!r}: the name {piece[1]} has a meaning of its own, and takes no size")
        return Part(Kind.PIECE, piece[1], int(piece[2]))
    raise UsageError(
        f"{word!r} is not hex digits, 'text' in quotes, length:u16, body, checksum, header_checksum,"
        f" or a name with a size of up to {_LARGEST_PIECE:,} bytes, such as head:2"
    )


def named_range(key: str, value: object, parts: Sequence[Part]) -> set[str]:
    """Return the names of the `parts` that `value`, one name or `first..last`, stands for."""
    names = [part.name for part in parts]
    if not isinstance(value, str) or value.count("..") > 1:
        raise options.wrong(key, 'a part of the layout, or a range such as "length..body"', value)
    ends = [name.strip() for name in value.split("..")]
    for name in ends:
        if name not in names:
            raise UsageError(f"{key}: the layout has no part {name!r}; {options.suggestion(name, names)}")
    first, last = names.index(ends[0]), names.index(ends[-1])
    if first > last:
        raise UsageError(f"{key}: {ends[0]} comes after {ends[-1]} in the layout")
    return set(names[first : last + 1])


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _joined(spans: Sequence[slice]) -> tuple[slice, ...]:
    """Neighbours become one, so that most frames are read with one slice."""
    joined: list[slice] = []
    for span in spans:
        first = joined.pop().start if joined and joined[-1].stop == span.start else span.start
        joined.append(slice(first, span.stop))
    return tuple(joined)


class FrameLayout:
    """The arithmetic of one row of parts.

    Args:
        parts: In the order in which they are sent.
        order: Of a length that has none of its own.
        checksum: For the part `checksum`.
        header_checksum: For the part of that name.
        counted: The names of the parts whose size the length holds.
        covered: The names of those that the checksum covers.
        keeps_start: Whether the leading bytes are also the first of the message.
        checksum_if_empty: Whether a frame with an empty body has its checksum.

    Attributes:
        start: The leading bytes.
        least_payload: Bytes of the message that are outside the body.
        largest_length: What the length can hold; None if there is no length.
        max_payload: None if only the message's own fields end the body.
        header_size: The least number of bytes that tell a frame's size.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        order: ByteOrder,
        checksum: Checksum,
        header_checksum: Checksum,
        counted: Collection[str],
        covered: Collection[str],
        keeps_start: bool = False,
        checksum_if_empty: bool = True,
    ) -> None:
        sizes = {Kind.CHECKSUM: checksum.size, Kind.HEADER_CHECKSUM: header_checksum.size}
        self.parts = [part._replace(size=sizes.get(part.kind, part.size)) for part in parts]
        self.header_checksum, self._covered = header_checksum, covered
        self.start = self.parts[0].literal if self.parts[0].name == "start" else b""
        self.end = self.parts[-1].literal if self.parts[-1].name == "end" else b""
        self.keeps_start, self._checksum_if_empty = keeps_start, checksum_if_empty
        kinds = [part.kind for part in self.parts]
        self.has_body, self.has_checksum = Kind.BODY in kinds, Kind.CHECKSUM in kinds
        self.has_header_checksum = Kind.HEADER_CHECKSUM in kinds
        self.least_payload = sum(part.size for part in self.parts if self.is_of_message(part))
        self.overhead = sum(part.size for part in self.parts) - self.least_payload
        self.counted_size = sum(part.size for part in self.parts if part.name in counted)
        self._spans: dict[tuple[int, int], Spans] = {}

        def offset(kind: Kind) -> int:
            return sum(part.size for part in self.parts[: kinds.index(kind)]) if kind in kinds else 0

        self._length_at, self._header_checksum_at = offset(Kind.LENGTH), offset(Kind.HEADER_CHECKSUM)
        self.largest_length: int | None = None
        self.max_payload = None if self.has_body else self.least_payload
        self.length_size, self._order = 0, order
        self.header_size = len(self.start)
        if Kind.LENGTH in kinds:
            length = self.parts[kinds.index(Kind.LENGTH)]
            self.length_size, self._order = length.size, length.order or order
            self.largest_length = 256 ** (length.size or 4) - 1
            self.max_payload = self.largest_length - self.counted_size + self.least_payload
            self.overhead += 0 if length.size else _LONGEST_VARINT
            self.header_size = self._length_at + (length.size or 1)

    def is_of_message(self, part: Part) -> bool:
        """Return whether `part` holds bytes of the message."""
        return part.kind in (Kind.PIECE, Kind.BODY) or (self.keeps_start and part.name == "start")

    def length_field(self, body_size: int) -> bytes:
        """Return the length that announces a body of `body_size` bytes. It wraps around."""
        if self.largest_length is None:
            return b""
        value = (body_size + self.counted_size) % (self.largest_length + 1)
        return value.to_bytes(self.length_size, self._order) if self.length_size else _varint(value)

    def spans(self, body_size: int, length_size: int = 0) -> Spans:
        """Return where the parts are, if the body and the length have these sizes."""
        if found := self._spans.get((body_size, length_size)):
            return found
        varying = {Kind.BODY: body_size, Kind.LENGTH: length_size}
        parts, at = [], 0
        for part in self.parts:
            if part.kind is not Kind.CHECKSUM or body_size or self._checksum_if_empty or not self.has_body:
                size = varying.get(part.kind, part.size)
                parts.append((part, slice(at, at + size)))
                at += size
        by_kind = {part.kind: span for part, span in parts}
        if len(self._spans) == _SPANS_KEPT:
            self._spans.clear()
        self._spans[body_size, length_size] = found = Spans(
            self,
            at,
            tuple(parts),
            _joined([span for part, span in parts if self.is_of_message(part)]),
            self.least_payload + body_size,
            by_kind.get(Kind.BODY, slice(at, at)),
            _joined([span for part, span in parts if part.name in self._covered]),
            by_kind.get(Kind.CHECKSUM),
            tuple((part, span) for part, span in parts if part.kind is Kind.FIXED and part.name != "start"),
        )
        return found

    def declared(self, data: bytes | bytearray, at: int) -> Spans | int:
        """Return the spans that the length of the frame at `at` gives, or how many bytes it takes to tell.

        Raises:
            BadHeader: The length is impossible, or the header's checksum is wrong.
        """
        first, width, there = at + self._length_at, self.length_size, len(data) - at
        if there < self.header_size:
            return self.header_size
        if width:
            value = int.from_bytes(data[first : first + width], self._order)
        else:
            value = 0
            for width, byte in enumerate(data[first : first + _LONGEST_VARINT], 1):
                value |= (byte & 0x7F) << 7 * (width - 1)
                if byte < 0x80:
                    break
            else:
                if width < _LONGEST_VARINT:
                    return there + 1
                raise BadHeader(self._length_at + width, Drop.MALFORMED, "has a length that does not end")
        header = self._length_at + width
        if self.has_header_checksum:
            covered = self._header_checksum_at + width - self.length_size
            header = covered + self.header_checksum.size
            if there < header:
                return header
            if self.header_checksum.of(bytes(data[at : at + covered])) != data[at + covered : at + header]:
                raise BadHeader(header, Drop.BAD_CRC, "has a wrong header checksum")
        if value < self.counted_size:
            raise BadHeader(header, Drop.MALFORMED, "has a length too small for any frame")
        return self.spans(value - self.counted_size, width)
