"""Lines of text, perhaps with a start and a checksum, as NMEA has: `$`, text, `*`, two digits."""

import re
from binascii import a2b_hex, b2a_hex
from collections.abc import Iterable, Sequence

from testbench.errors import UsageError
from testbench.wire import options
from testbench.wire.checksums import ChecksumOption
from testbench.wire.console import text as console
from testbench.wire.damage import Damage
from testbench.wire.frames import Drop
from testbench.wire.framings.blocks import BlockMask
from testbench.wire.framings.delimited import DelimitedFraming, Flaw, Layout

_HEX_DIGITS = re.compile(rb"[0-9A-Fa-f]+")
_HEX_PAIRS = re.compile(rb"(?:[0-9A-Fa-f]{2})*+")


class Line(DelimitedFraming):
    """Text up to a terminator. Nothing is escaped.

    Args:
        checksum: As `checksums.checksum` takes it. It covers the payload, and is written in hex,
            unless it has `text = "decimal"`.
        byte_order: Not used: hex has its high digits first, unless the checksum has an order of its own.
        terminator: What ends a line.
        start: What a line starts with. It is no part of the payload.
        separator: What stands between the payload and the checksum. By default it is `*`, or nothing
            if the payload is in hex.
        encoding: "text", or "hex" for two digits to each byte of the payload, as in Modbus ASCII.
        blocks: Whether a line may hold the counted blocks of IEEE 488.2, such as `#15hello`, with any bytes.
        drops_cr: Whether a receiver drops a CR before the terminator, for senders that may add one.

    Raises:
        UsageError: It names the option that is wrong.
    """

    delimits_text = True

    def __init__(
        self,
        *,
        checksum: ChecksumOption = None,
        byte_order: str = "big",
        terminator: str | bytes = "\n",
        start: str | bytes = "",
        separator: str | bytes | None = None,
        encoding: str = "text",
        blocks: bool = False,
        drops_cr: bool = False,
    ) -> None:
        options.order("byte_order", byte_order)
        super().__init__(checksum, "big")
        self._delimit(options.text_bytes("framing.terminator", terminator), leading=False)
        if not self.delimiter or b"\\" in self.delimiter:  # TOML's single quotes keep a backslash
            raise options.wrong("framing.terminator", r'text such as "\r\n", in double quotes', terminator)
        self._start = options.text_bytes("framing.start", start)
        self.restarts_at_start = bool(self._start)
        if encoding not in ("text", "hex"):
            raise options.wrong("framing.encoding", '"text" or "hex"', encoding)
        self._is_hex, self.has_blocks = encoding == "hex", options.flag("framing.blocks", blocks)
        self._drops_cr = options.flag("framing.drops_cr", drops_cr)
        if self._is_hex and blocks:
            raise UsageError("framing.blocks: a line of hex digits has none")
        usual = "" if self._is_hex else "*"
        separator = options.text_bytes("framing.separator", usual if separator is None else separator)
        if self.checksum.is_decimal and (not separator or separator[-1:].isdigit()):
            raise options.wrong(
                "framing.separator", "text that shows where a decimal checksum starts", separator
            )
        self._separator = separator if self.checksum_size else b""
        digits = b"0123456789ABCDEF" if self.checksum_size or self._is_hex else b""
        if set(self.delimiter) & set(self._start + self._separator + digits):
            wanted = "bytes that are not in the start, the separator or the checksum"
            raise options.wrong("framing.terminator", wanted, terminator)
        # Many receivers end a line at either of CR and LF, and begin anew at a start.
        reserved = b"\r\n" + self.delimiter + self._start[:1] + self._separator[:1]
        self._reserved = b"" if self._is_hex else bytes(sorted(set(reserved)))
        self.forbidden_bytes = self._reserved + (b"#" if blocks else b"")
        if self.checksum.is_decimal:
            width = len(str(256**self.checksum_size))
            value = b"([0-9]{1,%d})" % width
        else:
            width = 2 * self.checksum_size
            value = b"([0-9A-Fa-f]{%d})" % width
        self._trailer_size = len(self._separator) + width  # at the most
        self._trailer = re.compile(re.escape(self._separator) + value + rb"\Z")

    def _masked(self, line: bytes) -> bytes:
        return BlockMask(self.delimiter[-1:], len(line)).apply(line) if self.has_blocks else line

    def _without_cr(self, segment: bytes) -> bytes:
        return segment[:-1] if self._drops_cr and self._masked(segment).endswith(b"\r") else segment

    def carries(self, payload: bytes) -> bool:
        masked = self._masked(payload + self.delimiter)
        return masked.endswith(self.delimiter) and not any(
            byte in masked[: len(payload)] for byte in self._reserved
        )

    def fills(self, size: int) -> dict[str, bytes]:
        if self._is_hex:
            return super().fills(size)
        patterns = {"letters": b"a", "digits": b"9", "spaces": b" ", "printf formats": b"%s"}
        return {
            name: (unit * size)[:size]
            for name, unit in patterns.items()
            if not set(unit) & set(self.forbidden_bytes)
        }

    def longest(self, size: int) -> int:
        return len(self._start) + (2 * size if self._is_hex else size) + self._trailer_size

    def _find_trailer(self, segment: bytes) -> re.Match[bytes] | None:
        return self._trailer.search(segment, max(len(self._start), len(segment) - self._trailer_size))

    def contents(self, wire: bytes, start: int) -> list[bytes]:
        lines = super().contents(wire, start)
        if not self._is_hex:
            return lines
        # A receiver that has lost a digit pairs the others anew.
        runs = (run[first:] for line in lines for run in _HEX_DIGITS.findall(line) for first in (0, 1))
        return [a2b_hex(run[: len(run) // 2 * 2]) for run in runs]

    def is_console_text(self, segment: bytes) -> bool:
        if self._start:
            return not segment.startswith(self._start, console.lines_end(segment))
        return not (self.checksum_size and self._find_trailer(self._without_cr(segment)))

    def starts_after_text(self, segment: bytes) -> Iterable[int]:
        if not self._start:
            return super().starts_after_text(segment)
        last = segment.rfind(self._start)
        return [last] if last > 0 else []

    def pack(self, plain: bytes, damages: Sequence[Damage]) -> bytes:
        """Return the line for `plain`, whatever the `damages`. Raises `UsageError` if it has a terminator."""
        length = len(plain) - self.checksum_size
        text, checksum = plain[:length], plain[length:]
        is_decimal, order = self.checksum.is_decimal, self.checksum.byte_order
        digits = b"%d" % int.from_bytes(checksum, order) if is_decimal else b2a_hex(checksum).upper()
        line = self._start + (b2a_hex(text).upper() if self._is_hex else text) + self._separator + digits
        if 0 <= self._masked(line + self.delimiter).find(self.delimiter) < len(line):
            raise UsageError(f"a line cannot hold its terminator, {self.delimiter.hex(' ')}")
        return line

    def unpack(self, segment: bytes) -> tuple[bytes, Flaw | None]:
        segment = self._without_cr(segment)
        first, end = len(self._start), len(segment)
        if not segment.startswith(self._start):
            return b"", Flaw(range(1), Drop.MALFORMED, f"does not start with {repr(self._start)[1:]}")
        trailer = self._find_trailer(segment)
        text = segment[first : trailer.start() if trailer else end]
        if self._is_hex:
            pairs = _HEX_PAIRS.match(text)
            assert pairs
            if pairs.end() < len(text):
                at = first + pairs.end()
                return a2b_hex(pairs[0]), Flaw(
                    range(at, at + 1), Drop.MALFORMED, "is not pairs of hex digits"
                )
            text = a2b_hex(text)
        if not trailer or (self.checksum.is_decimal and int(trailer[1]) >= 256**self.checksum_size):
            return text, Flaw(range(end, end), Drop.MALFORMED, "does not end in a checksum")
        if self.checksum.is_decimal:
            return text + int(trailer[1]).to_bytes(self.checksum_size, self.checksum.byte_order), None
        return text + a2b_hex(trailer[1]), None

    def layout(self, segment: bytes) -> Layout:
        first = len(self._start) if segment.startswith(self._start) else 0
        step = 2 if self._is_hex else 1
        return Layout(lambda index: first + step * index, header="start" if first else "")
