"""Tells console text from frames, for a host or a listener on a line that carries both."""

import re

# Printable ASCII, line control, the escape that starts a colour, and UTF-8 of two or three bytes.
_TEXT = re.compile(rb"(?:[ -~\a\b\t\n\r\x1b]+|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2})*")
_SHORTEST_LINE = 4  # fewer bytes up to a newline are as likely to be the start of a damaged frame


def text_end(data: bytes | bytearray, start: int = 0) -> int:
    """Where the text that begins at `start` ends."""
    match = _TEXT.match(data, start)
    assert match
    return match.end()


def is_text(data: bytes | bytearray) -> bool:
    return text_end(data) == len(data)


def lines_end(data: bytes) -> int:
    """How many bytes at the start of `data` are whole lines of text."""
    end = data.rfind(b"\n", 0, text_end(data)) + 1
    return end if end >= _SHORTEST_LINE else 0


def character_start(data: bytes | bytearray, at: int) -> int:
    """Where the character that holds byte `at` starts, if `data` is UTF-8."""
    return next((start for start in (at, at - 1, at - 2) if data[start] & 0xC0 != 0x80), at)
