"""Bytes and foreign text, made fit to show."""


def printable(text: str | bytes) -> str:
    """Escape whatever a terminal would act on, so that text from a device or a file stays one inert line."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "backslashreplace")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """Like `printable`, but line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def short_hex(data: bytes, limit: int = 48) -> str:
    """Hex of at most `limit` bytes, from both ends, with the full length if some are left out."""
    if len(data) <= limit:
        return data.hex(" ")
    tail = limit // 4
    return f"{data[: limit - tail].hex(' ')} ... {data[-tail:].hex(' ')} ({len(data):,} bytes)"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
