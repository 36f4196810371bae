"""What a framing of layouts may have beside them: escapes, stuffing, filler, and facts of its messages."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.wire import options
from testbench.wire.markers import MarkerIndex


def _table(key: str, value: object, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise options.wrong(key, f"a table with {', '.join(names)}", value)
    options.known_keys(value, names, f"{key}.")
    for name in names:
        if name not in value:
            raise UsageError(f"{key}.{name}: missing")
    return value


def one_byte(key: str, value: object) -> bytes:
    byte = options.hex_bytes(key, value)
    if len(byte) != 1:
        raise options.wrong(key, 'one byte in hex, such as "7d"', value)
    return byte


class Escape:
    """An escape byte and a changed byte stand for each special one. Lengths and checksums do not see them."""

    def __init__(self, key: str, value: object) -> None:
        table = _table(key, value, ("byte", "xor", "bytes"))
        self.byte = one_byte(f"{key}.byte", table["byte"])
        self.xor = options.integer(f"{key}.xor", table["xor"], 1, 255)
        # The escape comes first, so that no escape is escaped again.
        self.special = bytes(dict.fromkeys(self.byte + options.hex_bytes(f"{key}.bytes", table["bytes"])))
        if any(byte ^ self.xor in self.special for byte in self.special):
            raise options.wrong(f"{key}.bytes", "bytes of which none is sent as another", table["bytes"])
        self.pair = re.compile(re.escape(self.byte) + b"(.?)", re.DOTALL)

    def apply(self, plain: bytes) -> bytes:
        for byte in self.special:
            plain = plain.replace(bytes([byte]), self.byte + bytes([byte ^ self.xor]))
        return plain

    def undo(self, wire: bytes) -> bytes:
        """A sender may escape any byte. An escape at the end stands for nothing."""
        return self.pair.sub(lambda pair: bytes(byte ^ self.xor for byte in pair[1]), wire)


class Stuffing:
    """In a body, `insert` follows each `after`. The length and the checksum count it."""

    def __init__(self, key: str, value: object) -> None:
        table = _table(key, value, ("after", "insert"))
        self.after = options.hex_bytes(f"{key}.after", table["after"])
        self.stuffed = self.after + one_byte(f"{key}.insert", table["insert"])
        if not self.after:
            raise options.wrong(f"{key}.after", "at least one byte", table["after"])

    def apply(self, body: bytes) -> bytes:
        return body.replace(self.after, self.stuffed)

    def undo(self, body: bytes) -> bytes:
        return body.replace(self.stuffed, self.after)


class Filler(NamedTuple):
    """A byte that starts no frame. Enough of them end whatever frame a receiver holds."""

    byte: bytes
    max_payload: int  # of the device, which waits for no longer frame once it has lost its place


class ChecksumExtras:
    """The bytes that each message adds to its checksum, but does not send.

    Args:
        messages: How each starts, with None for the bytes that vary, and what it adds.
    """

    def __init__(self, messages: Iterable[tuple[Sequence[int | None], bytes]]) -> None:
        # Those with the most fixed bytes come first.
        ranked = sorted(messages, key=lambda each: each[0].count(None) - len(each[0]))
        self._index = MarkerIndex(ranked)
        self._of_unlisted = None if {len(extra) for _, extra in ranked} == {1} else b""

    def of(self, payload: bytes) -> bytes | None:
        """Return None for an unlisted message that must be taken to add a byte, since all others do."""
        found = self._index.find(payload)
        return found[0] if found else self._of_unlisted


class MessageEnds(NamedTuple):
    """Finds the end of a message by its own fields.

    Attributes:
        measures: For each message, its first fixed bytes and a function. That returns the size of the
            message that some bytes start with, or None if they end too soon, and raises `ValueError` if
            they are not that message.
        limit: The longest message that is waited for.
        prefers_longest: Whether a whole message may yet prove to be the start of another. A device acts on
            the first whole request, but a host must tell an acknowledgement from a reply that starts with it.
    """

    measures: Sequence[tuple[bytes, Callable[[bytes], int | None]]]
    limit: int
    prefers_longest: bool

    def size(self, data: bytes, final: bool) -> int | None:
        """As a message's function. `final` says that no more bytes will come."""
        sizes, is_open = [], False
        for start, measure in self.measures:
            if data.startswith(start[: len(data)]):
                try:
                    size = measure(data)
                except ValueError:
                    continue
                if size:
                    sizes.append(size)
                is_open = is_open or (size is None and len(data) < self.limit)
        if sizes and not self.prefers_longest:
            return min(sizes)
        if sizes and (final or not is_open):
            return max(sizes)
        if is_open:
            return None
        raise ValueError("no message starts so")
