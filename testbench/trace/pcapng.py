"""A capture as a pcapng file, which Wireshark shows with no plug-in.

Packets have the link type "Wireshark upper PDU": tags, and then the frame's bytes. The tags fill the Protocol
column, and after Wireshark 4.0 the Info column, where a user link type would show a warning until it is
configured. Writing the three kinds of block takes less code than adapting a library's packet model would.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from testbench.trace.chunks import Chunk
from testbench.trace.events import Event, NoteEvent, Violation
from testbench.trace.tape import Tape
from testbench.wire.frames import Direction

MAGIC = b"\x0a\x0d\x0d\x0a"  # the type of the first block

_SECTION, _INTERFACE, _PACKET = int.from_bytes(MAGIC), 1, 6
_BYTE_ORDER = 0x1A2B3C4D
_UPPER_PDU = 252
_COMMENT, _INTERFACE_NAME, _FLAGS, _APPLICATION = 1, 2, 2, 4  # options, each of its own kind of block
_DISSECTOR, _PROTOCOL_COLUMN, _INFO_COLUMN = 12, 33, 36  # tags
_DIRECTIONS = {Direction.TO_HOST: 1, Direction.TO_DEVICE: 2}  # inbound and outbound, as the host sees them
_ARROWS = {Direction.TO_DEVICE: ">", Direction.TO_HOST: "<"}
_LONGEST_TEXT = 4000  # characters, which fit an option's 16-bit length in any script
_MOST_COMMENTS = 16  # of one packet
_LATEST = 2**64 - 1


@dataclass(slots=True)
class _Packet:
    direction: Direction | None  # None for a note or a reset, which has no bytes
    time: float
    size: int
    wire: bytes
    mark: str
    comments: list[str] = field(default_factory=list)  # our reading, and then what we have to say about it


class PcapngWriter:
    """Let the chunks pass through `tap` on their way to a listener, and give its events to `hear`.

    It holds the packets until the end, since a leak or a missing reply is found long after its request.
    """

    def __init__(self, source: str, protocol_name: str) -> None:
        self._source, self._protocol_name = source, protocol_name
        self._tape = Tape()
        self._packets: list[_Packet] = []
        self._at: dict[tuple[Direction, int], _Packet] = {}
        self._time: float | None = None

    def tap(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        return self._tape.record(chunks)

    def hear(self, event: Event) -> None:
        wire = self._tape.claim(event)
        if not event.is_shown:
            return
        is_violation = type(event) is Violation
        text = f"violation: {event.summary()}" if is_violation else event.summary()
        is_remark = not event.size and (is_violation or (type(event) is NoteEvent and event.is_on_event))
        if is_remark and (packet := self._at.get((event.direction, event.offset))):
            packet.comments.append(text)
            if is_violation and "!" not in packet.mark:
                packet.mark += " !"
            return
        if event.time is not None:
            if self._time is None:  # the notes before the first frame take its time
                for earlier in self._packets:
                    earlier.time = event.time
            self._time = event.time
        direction = event.direction if event.size else None
        mark = f"{_ARROWS[direction] if direction else ''} {event.mark}".strip()
        self._packets.append(packet := _Packet(direction, self._time or 0.0, event.size, wire, mark, [text]))
        if direction:
            self._at[direction, event.offset] = packet

    def content(self, stopped: str = "") -> bytes:
        """The file. `stopped` is why the capture was not read to its end, or did not pass."""
        # An analyser counts from its trigger, and pcapng has no time before 0.
        shift = max(0, -math.floor(min((packet.time for packet in self._packets), default=0)))
        remarks = [f"Times are {shift} s later than in {self._source}" if shift else "", stopped]
        about = [(_APPLICATION, b"testbench"), *((_COMMENT, _text(each)) for each in remarks if each)]
        head = _block(_SECTION, struct.pack("<IHHq", _BYTE_ORDER, 1, 0, -1), about)
        head += _block(
            _INTERFACE, struct.pack("<HHI", _UPPER_PDU, 0, 0), [(_INTERFACE_NAME, _text(self._source))]
        )
        return b"".join([head, *(self._packet(packet, shift) for packet in self._packets)])

    def _packet(self, packet: _Packet, shift: int) -> bytes:
        texts = {
            _DISSECTOR: "data",
            _PROTOCOL_COLUMN: self._protocol_name,
            _INFO_COLUMN: f"{packet.mark} {packet.comments[0][:200]}".strip(),
        }
        # Wireshark expects a tag's length to count its padding, unlike an option's.
        tags = _fields(">", [(tag, _padded(_text(text))) for tag, text in texts.items()])
        microseconds = min(round((packet.time + shift) * 1e6), _LATEST)
        sizes = len(tags) + len(packet.wire), min(len(tags) + packet.size, 2**31 - 1)
        body = struct.pack("<5I", 0, *divmod(microseconds, 2**32), *sizes) + _padded(tags + packet.wire)
        options = [(_COMMENT, _text(comment)) for comment in packet.comments[:_MOST_COMMENTS]]
        if packet.direction:
            options.append((_FLAGS, struct.pack("<I", _DIRECTIONS[packet.direction])))
        return _block(_PACKET, body, options)


def _text(text: str) -> bytes:
    return text[:_LONGEST_TEXT].encode("utf-8", "backslashreplace")


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _fields(byte_order: str, fields: list[tuple[int, bytes]]) -> bytes:
    """Options or tags: a type, a length and a value each, and then an empty one."""
    head = struct.Struct(f"{byte_order}HH")
    return b"".join(head.pack(kind, len(value)) + _padded(value) for kind, value in [*fields, (0, b"")])


def _block(kind: int, body: bytes, options: list[tuple[int, bytes]]) -> bytes:
    body += _fields("<", options)
    length = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + length + body + length
