"""IEEE 488.2's counted blocks in a line: `#`, a digit n, n digits that give a size, and so many bytes."""

import re

_HEADER = re.compile(b"#(?:%b)" % b"|".join(b"%d([0-9]{%d})" % (n, n) for n in range(1, 10)))
_HEADER_SO_FAR = re.compile(rb"#(?:[1-9][0-9]{0,8})?\Z")


class BlockMask:
    """Follows a stream of lines, and hides the data of their blocks, in which no byte ends a line.

    Args:
        line_end: The last byte of a terminator. It ends a string in quotes that was left open.
        longest: A receiver gives up a block after so many bytes, whatever its size.

    Attributes:
        missing: Bytes that the open block still lacks.
    """

    def __init__(self, line_end: bytes, longest: int) -> None:
        self._line_end, self._longest = line_end, longest
        self._marks = re.compile(b"[#\"'%b]" % re.escape(line_end))
        self._quote = b""  # of the open string, in which `#` starts nothing
        self._header = b""  # what has come of one
        self.missing = 0

    def apply(self, data: bytes) -> bytes:
        """Return the next `data` of the stream, with an `x` for each byte of a block."""
        first, data = len(self._header), self._header + data
        masked, at, self._header = bytearray(data), 0, b""
        while at < len(data):
            if self.missing:
                size = min(self.missing, len(data) - at)
                masked[at : at + size] = b"x" * size
                self.missing -= size
                at += size
            elif mark := self._marks.search(data, at):
                at = self._pass_mark(data, mark.start())
            else:
                break
        return bytes(masked[first:])

    def _pass_mark(self, data: bytes, at: int) -> int:
        mark = data[at : at + 1]
        if mark in (self._line_end, self._quote):
            self._quote = b""
        elif mark != b"#":
            self._quote = self._quote or mark
        elif not self._quote:
            if header := _HEADER.match(data, at):
                self.missing = min(int(header[0][2:]), self._longest)
                return header.end()
            if _HEADER_SO_FAR.match(data, at):
                self._header = data[at:]
                return len(data)
        return at + 1
