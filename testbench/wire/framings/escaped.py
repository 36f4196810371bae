"""SLIP and HDLC: an escape byte and a substitute stand for the delimiter, and for the escape itself."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from testbench.wire import options
from testbench.wire.checksums import ChecksumOption
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Drop
from testbench.wire.framings.delimited import DelimitedFraming, Flaw, Layout


class _EscapedFraming(DelimitedFraming):
    _flawed: re.Pattern[bytes]  # an escape that no receiver can undo

    def __init__(self, checksum: ChecksumOption, byte_order: str, substitutes: dict[int, int]) -> None:
        """`substitutes` has the escape byte first, so that no escape is escaped again."""
        super().__init__(checksum, byte_order, DamageKind.ESCAPE)
        self.special_bytes = bytes(substitutes)
        self._escape = self.special_bytes[:1]
        self._pairs = [(bytes([byte]), self._escape + bytes([other])) for byte, other in substitutes.items()]

    def fills(self, size: int) -> dict[str, bytes]:
        # A receiver that undoes escapes twice, or in the wrong order, changes these.
        lookalikes = b"".join(pair for _, pair in self._pairs)
        return super().fills(size) | {"data that looks escaped": (lookalikes * size)[:size]}

    def longest(self, size: int) -> int:
        return 2 * size

    def closing(self, last: bytes) -> bytes:
        # The receiver of RFC 1055 takes whatever follows an escape for data, even a delimiter.
        return self.delimiter * (2 if last == self._escape else 1)

    def _escaped(self, plain: bytes) -> bytes:
        for byte, pair in self._pairs:
            plain = plain.replace(byte, pair)
        return plain

    def _unescaped(self, segment: bytes) -> bytes:
        for byte, pair in reversed(self._pairs):
            segment = segment.replace(pair, byte)
        return segment

    def pack(self, plain: bytes, damages: Sequence[Damage]) -> bytes:
        escapes = [(d.at % (len(plain) or 1), d.value & 0xFF) for d in damages if d.harm == DamageKind.ESCAPE]
        pieces: list[bytes] = []
        start = 0
        for at, value in sorted(escapes):
            pieces += self._escaped(plain[start:at]), self._escape, bytes([value])
            start = at
        return b"".join(pieces) + self._escaped(plain[start:])

    def unpack(self, segment: bytes) -> tuple[bytes, Flaw | None]:
        if self._escape not in segment and not self.ignored_bytes:
            return segment, None
        if not (flawed := self._flawed.search(segment)):
            return self._unescaped(segment), None
        at = flawed.start()
        pair = segment[at : at + 2]
        detail = f"has the invalid escape {pair.hex(' ')}" if pair[1:] else "ends in an escape"
        return self._unescaped(segment[:at]), Flaw(range(at, at + len(pair)), Drop.BAD_ESCAPE, detail)

    def layout(self, segment: bytes) -> Layout:
        escapes = [range(*pair.span()) for pair in re.finditer(re.escape(self._escape) + b"(?s:.)", segment)]
        escaped = [pair.start - before for before, pair in enumerate(escapes)]
        return Layout(lambda index: index + bisect_left(escaped, index), escapes)


class Slip(_EscapedFraming):
    """SLIP, of RFC 1055: `c0` ends a frame, `db dc` stands for `c0` and `db dd` for `db`.

    Args:
        checksum: As `checksums.checksum` takes it. It is escaped like the payload.
        byte_order: Of the checksum.
        leading_end: Whether a frame also starts with `c0`.

    Raises:
        UsageError: It names the option that is wrong.
    """

    _flawed = re.compile(rb"\xdb(?![\xdc\xdd])")

    def __init__(
        self, *, checksum: ChecksumOption = None, byte_order: str = "big", leading_end: bool = False
    ) -> None:
        super().__init__(checksum, byte_order, {0xDB: 0xDD, 0xC0: 0xDC})
        self._delimit(b"\xc0", options.flag("framing.leading_end", leading_end))


class Hdlc(_EscapedFraming):
    """Asynchronous HDLC: `7e` on both sides, and `7d` before a byte whose bit 5 is flipped.

    Args:
        checksum: As `checksums.checksum` takes it. It is escaped like the payload.
        byte_order: Of the checksum.
        escaped: Bytes to escape beside `7d` and `7e`, such as "11 13" for XON and XOFF. As RFC 1662 asks, one
            below `20` is dropped where it comes bare, since the line and not the sender has put it there.

    Raises:
        UsageError: It names the option that is wrong.
    """

    _PAIR = re.compile(rb"\x7d(.)", re.DOTALL)

    def __init__(
        self, *, checksum: ChecksumOption = None, byte_order: str = "big", escaped: str | bytes = b""
    ) -> None:
        special = b"\x7d\x7e" + options.hex_bytes("framing.escaped", escaped)
        if any(byte ^ 0x20 in special for byte in special):
            wanted = "bytes of which none is what another, or 7d or 7e, is sent as"
            raise options.wrong("framing.escaped", wanted, escaped)
        super().__init__(checksum, byte_order, {byte: byte ^ 0x20 for byte in special})
        self._delimit(b"\x7e", leading=True)
        self.ignored_bytes = bytes(byte for byte in special if byte < 0x20)
        ignored = b"[%s]*" % re.escape(self.ignored_bytes) if self.ignored_bytes else b""
        self._flawed = re.compile(rb"\x7d%s(?:\x7d|\Z)" % ignored)

    def is_console_text(self, segment: bytes) -> bool:
        return super().is_console_text(segment.translate(None, self.ignored_bytes))

    def layout(self, segment: bytes) -> Layout:
        kept = [at for at, byte in enumerate(segment) if byte not in self.ignored_bytes] + [len(segment)]
        plain = super().layout(segment.translate(None, self.ignored_bytes))
        escapes = [range(kept[pair[0]], kept[pair[-1]] + 1) for pair in plain.escapes]
        return Layout(lambda index: kept[min(plain.place(index), len(kept) - 1)], escapes)

    def _unescaped(self, segment: bytes) -> bytes:
        # A sender may escape any byte, not only those that it must.
        return self._PAIR.sub(
            lambda pair: bytes([pair[1][0] ^ 0x20]), segment.translate(None, self.ignored_bytes)
        )
