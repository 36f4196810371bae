"""Lines of text, perhaps with a start and a checksum in hex, as NMEA has: `$`, text, `*`, two digits."""

import re
from collections.abc import Iterable, Sequence

from testbench.errors import UsageError
from testbench.wire import options
from testbench.wire.checksums import ChecksumOption
from testbench.wire.console import text as console
from testbench.wire.damage import Damage
from testbench.wire.frames import Drop
from testbench.wire.framings.delimited import DelimitedFraming, Flaw, Layout


class Line(DelimitedFraming):
    """Text up to a terminator. Nothing is escaped.

    Args:
        checksum: As `checksums.checksum` takes it. It covers the payload, and is written in hex.
        byte_order: Not used: hex has its high digits first, unless the checksum has an order of its own.
        terminator: What ends a line.
        start: What a line starts with. It is no part of the payload.
        separator: What stands between the payload and the checksum.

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
        separator: str | bytes = "*",
    ) -> None:
        options.order("byte_order", byte_order)
        super().__init__(checksum, "big")
        self._delimit(options.text_bytes("framing.terminator", terminator), leading=False)
        if not self.delimiter or b"\\" in self.delimiter:  # TOML's single quotes keep a backslash
            raise options.wrong("framing.terminator", r'text such as "\r\n", in double quotes', terminator)
        self._start = options.text_bytes("framing.start", start)
        separator = options.text_bytes("framing.separator", separator)
        self._separator = separator if self.checksum_size else b""
        digits = b"0123456789ABCDEF" if self.checksum_size else b""
        if set(self.delimiter) & set(self._start + self._separator + digits):
            wanted = "bytes that are not in the start, the separator or the checksum"
            raise options.wrong("framing.terminator", wanted, terminator)
        # Many receivers end a line at either of CR and LF, and begin anew at a start.
        reserved = b"\r\n" + self.delimiter + self._start[:1] + self._separator[:1]
        self.forbidden_bytes = bytes(sorted(set(reserved)))
        self._trailer_size = len(self._separator) + 2 * self.checksum_size
        self._trailer = re.compile(re.escape(self._separator) + b"[0-9A-Fa-f]" * 2 * self.checksum_size)

    def fills(self, size: int) -> dict[str, bytes]:
        patterns = {"letters": b"a", "digits": b"9", "spaces": b" ", "printf formats": b"%s"}
        return {
            name: (unit * size)[:size]
            for name, unit in patterns.items()
            if not set(unit) & set(self.forbidden_bytes)
        }

    def longest(self, size: int) -> int:
        return len(self._start) + size + self._trailer_size

    def _has_trailer(self, segment: bytes) -> bool:
        return bool(
            self._trailer.fullmatch(segment, max(len(self._start), len(segment) - self._trailer_size))
        )

    def is_console_text(self, segment: bytes) -> bool:
        if self._start:
            return not segment.startswith(self._start, console.lines_end(segment))
        return not (self.checksum_size and self._has_trailer(segment))

    def starts_after_text(self, segment: bytes) -> Iterable[int]:
        if not self._start:
            return super().starts_after_text(segment)
        last = segment.rfind(self._start)
        return [last] if last > 0 else []

    def pack(self, plain: bytes, damages: Sequence[Damage]) -> bytes:
        """Return the line for `plain`, whatever the `damages`. Raises `UsageError` if it has a terminator."""
        length = len(plain) - self.checksum_size
        line = self._start + plain[:length] + self._separator + plain[length:].hex().upper().encode()
        if (line + self.delimiter).find(self.delimiter) < len(line):
            raise UsageError(f"a line cannot hold its terminator, {self.delimiter.hex(' ')}")
        return line

    def unpack(self, segment: bytes) -> tuple[bytes, Flaw | None]:
        first, end = len(self._start), len(segment)
        if not segment.startswith(self._start):
            return b"", Flaw(range(1), Drop.MALFORMED, f"does not start with {repr(self._start)[1:]}")
        if not self._has_trailer(segment):
            return segment[first:], Flaw(range(end, end), Drop.MALFORMED, "does not end in a checksum")
        digits = segment[end - 2 * self.checksum_size :]
        return segment[first : end - self._trailer_size] + bytes.fromhex(digits.decode()), None

    def layout(self, segment: bytes) -> Layout:
        first = len(self._start) if segment.startswith(self._start) else 0
        return Layout(lambda index: first + index, header="start" if first else "")
