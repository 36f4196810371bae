"""Recognises the usual parts of a frame in some bytes, so that a change to them can leave it sound.

Nothing here is known to be true of the firmware. It is read off each burst anew: whether it is COBS, whether
it ends in a common CRC, and which of its first bytes could be a length. A wrong guess costs one short case.
A checksum that is not recognised is left to the solver, which reads its value from a trace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Literal, NamedTuple

from testbench.fuzz.grammar import String
from testbench.wire.checksums import Checksum, checksum
from testbench.wire.frames import Frame
from testbench.wire.framings.cobs import Cobs

DELIMITERS = b"\n\r\0\xc0\x7e\x03;"

# A sum of 8 bits would fit too many bursts by chance, and chance gets past one anyway.
_CRC16 = "modbus ibm-3740 xmodem kermit ibm-sdlc arc mcrf4xx umts spi-fujitsu usb maxim-dow dnp genibus cms"
_NAMES = *(f"crc-16/{name}" for name in _CRC16.split()), "crc-32", "crc-32/mpeg-2", "crc-32c"
CRCS = [checksum(name, order) for name in _NAMES for order in ("big", "little")]

_HEADER = 5  # bytes, within which a CRC starts and a length stands
_TRAILER = 2  # bytes that may follow a CRC
_UNCOUNTED = 7  # bytes after a length that it may leave out
_LENGTHS = 3  # guesses for one burst
_COBS, _COBS_RUN = Cobs(), 253

Order = Literal["little", "big"]


class Crc(NamedTuple):
    checksum: Checksum
    start: int  # of the bytes that it covers
    trailer: int  # bytes after it

    def written(self, content: bytes) -> bytes:
        end = len(content) - self.trailer
        at = end - self.checksum.size
        return content[:at] + self.checksum.of(content[self.start : at]) + content[end:]


class Length(NamedTuple):
    span: range
    order: Order


@dataclass(frozen=True)
class Shape:
    content: bytes  # the burst; or, if that is COBS, what it encodes
    zeros: int | None = None  # before a COBS frame; None if it is not one
    crc: Crc | None = None

    @property
    def end(self) -> int:
        """Of the part that can have any bytes and any size."""
        if self.crc:
            return len(self.content) - self.crc.trailer - self.crc.checksum.size
        if self.zeros is not None:
            return len(self.content)
        return max(len(self.content.rstrip(DELIMITERS)), len(self.content) - _TRAILER)

    def burst(self, content: bytes) -> bytes:
        """Other content in the same frame."""
        content = self.crc.written(content) if self.crc else content
        return content if self.zeros is None else bytes(self.zeros) + _COBS.encode(content)

    def decoded_in(self, burst: bytes) -> bytes:
        """This shape's `burst` with the zeros of its content. COBS moves no byte of a short frame."""
        if self.zeros is None or len(self.content) > _COBS_RUN:
            return burst
        return burst[: self.zeros + 1] + self.content[: self.end] + burst[self.zeros + 1 + self.end :]

    def overwritten(self, burst: bytes, changed: bytes) -> bytes:
        """`changed` is this shape's `burst` with other bytes. If the frame's own differ, that is meant."""
        start = 0 if self.zeros is None else self.zeros + 1
        end = start + self.end
        if len(changed) != len(burst) or (changed[:start], changed[end:]) != (burst[:start], burst[end:]):
            return changed
        if self.zeros is not None and len(self.content) > _COBS_RUN:
            return changed
        triples = zip(self.content, burst[start:], changed[start:], strict=False)
        return self.burst(bytes(held if old == new else new for held, old, new in triples))

    def _lengths(self) -> Iterator[Length]:
        """Two bytes before one, since a wide field holds a narrow one."""
        forms: tuple[tuple[int, Order], ...] = (2, "little"), (2, "big"), (1, "big")
        seen: set[int] = set()
        for at, (size, order) in product(range(_HEADER), forms):
            value = int.from_bytes(self.content[at : at + size], order)
            low = at + size - 1 if order == "big" else at
            fits = len(self.content) - at - size - _UNCOUNTED <= value <= len(self.content)
            if fits and at + size <= self.end and low not in seen:
                seen.add(low)
                yield Length(range(at, at + size), order)

    def _with_text(self, length: Length | None, text: bytes) -> bytes:
        content, head = self.content, b""
        if length:
            span, order = length
            value = int.from_bytes(content[span.start : span.stop], order) + len(text) - self.end + span.stop
            head = content[: span.start] + (value % 256 ** len(span)).to_bytes(len(span), order)
        return self.burst(head + text + content[self.end :])

    def strings(self) -> list[String]:
        """What follows each field that may be a length, and then all of the content."""
        return [
            String(
                self.content[length.span.stop if length else 0 : self.end], partial(self._with_text, length)
            )
            for length in (*list(self._lengths())[:_LENGTHS], None)
        ]

    def with_each_crc(self) -> Iterator[bytes]:
        """With each common CRC in place of its last bytes, and then after them. The likeliest come first."""
        for trailer in 0, None, *range(1, _TRAILER + 1):
            for each, start in product(CRCS, range(_HEADER)):
                content = self.content + bytes(each.size) if trailer is None else self.content
                if start < len(content) - each.size - (trailer or 0):
                    yield replace(self, crc=Crc(each, start, trailer or 0)).burst(content)

    def with_telling_crcs(self) -> Iterator[bytes]:
        """Zeros fit many CRCs, and equal bytes both orders. This gives other content with each that fits."""
        for crc in () if self.crc else _crcs_in(self.content):
            shape = replace(self, crc=crc)
            for start in range(crc.start, min(shape.end, _HEADER)):
                other = bytes(0x21 + 7 * at % 0x5B for at in range(start, shape.end))
                yield shape.burst(self.content[:start] + other + self.content[shape.end :])


def _crcs_in(content: bytes) -> Iterator[Crc]:
    for trailer in range(_TRAILER + 1):
        end = len(content) - trailer
        for big, little in zip(CRCS[::2], CRCS[1::2], strict=True):
            at = end - big.size
            values = int.from_bytes(content[at:end], "big"), int.from_bytes(content[at:end], "little")
            for start in range(min(_HEADER, at)):
                if (value := big.function(content[start:at])) in values:
                    fits = (each for each, sent in zip((big, little), values, strict=True) if sent == value)
                    yield from (Crc(each, start, trailer) for each in fits)


def _crc_in(content: bytes) -> Crc | None:
    def is_telling(crc: Crc) -> bool:
        end = len(content) - crc.trailer
        sent = content[end - crc.checksum.size : end]
        return sent != sent[::-1]

    return next(filter(is_telling, _crcs_in(content)), None)


@lru_cache(maxsize=4096)
def shape_of(burst: bytes) -> Shape:
    frame = burst.strip(b"\0")
    if frame and 0 not in frame and burst.endswith(b"\0"):
        for event in _COBS.decoder(len(frame)).feed(frame + b"\0"):
            if isinstance(event, Frame):
                return Shape(event.payload, burst.index(frame), _crc_in(event.payload))
    return Shape(burst, None, _crc_in(burst))
