"""SMP over a console: a packet of length, message and CRC, sent as lines of base64 among console text."""

import binascii
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from testbench.errors import UsageError
from testbench.protocols.smp.framing import SmpFraming
from testbench.protocols.smp.messages import HEADER_SIZE, Header
from testbench.text import count
from testbench.wire.damage import LINE_DAMAGE, Damage, DamageKind, xor_byte
from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder, Fault, FrameMap

START, MORE = b"\x06\x09", b"\x04\x14"
LONGEST_LINE = 127
LINE_DATA = 93  # packet bytes in a full line
OVERHEAD = 4  # the length and the CRC, which share the device's buffer with the message
LARGEST_MESSAGE = 0xFFFF - 2

_STOP = re.compile(rb"\n|\x06\x09|\x04\x14")
_LINE = re.compile(rb"(?:\x06\x09|\x04\x14)([^\n]*?)(?=\r?\n|\x06\x09|\x04\x14|\Z)")
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/=]+")
_LINE_ROOM = 90_000  # the largest packet in one line, as MCUboot sent its replies before 1.10
_TEXT_ROOM = 4096  # bytes of text among a packet's lines, after which it is taken to be cut


class Harm(StrEnum):
    """The kinds of damage that only this framing has. `at` counts lines, unless it says otherwise."""

    HEADER_LENGTH = "header-length"  # add `value` to the header's length
    SHORT_PACKET = "short-packet"  # a packet whose length is `at`, and that ends there
    LINE_SIZE = "line-size"  # `value` packet bytes in each line
    BASE64 = "base64"  # character `at` of the first line becomes `value`
    UNPADDED = "unpadded"
    BREAK = "break"  # a new line after `at` characters of the first
    LOSE_LINE = "lose-line"
    REPEAT_LINE = "repeat-line"
    MARKER = "marker"  # the other marker
    CRLF = "crlf"
    TEXT = "text"  # a line of `value` letters before line `at`


def crc(message: bytes, error: int = 0) -> bytes:
    return ((binascii.crc_hqx(message, 0) ^ error) % 2**16).to_bytes(2)


def packet_of(message: bytes, length_error: int = 0, crc_error: int = 0) -> bytes:
    return ((len(message) + 2 + length_error) % 2**16).to_bytes(2) + message + crc(message, crc_error)


def lines_of(packet: bytes, size: int = LINE_DATA) -> list[bytes]:
    return [
        (MORE if at else START) + binascii.b2a_base64(packet[at : at + size])
        for at in range(0, len(packet), size)
    ]


def _damage_lines(lines: list[bytes], damage: Damage) -> None:
    at, first = damage.at % len(lines), lines[0]
    character = 2 + damage.at % max(1, len(first) - 3)
    match damage.harm:
        case Harm.BASE64:
            lines[0] = first[:character] + bytes([damage.value % 256]) + first[character + 1 :]
        case Harm.UNPADDED:
            lines[:] = [line.replace(b"=", b"") for line in lines]
        case Harm.BREAK:
            lines[:1] = first[:character] + b"\n", MORE + first[character:]
        case Harm.LOSE_LINE:
            lines[at] = b""
        case Harm.REPEAT_LINE:
            lines.insert(at, lines[at])
        case Harm.MARKER:
            lines[at] = (MORE if lines[at].startswith(START) else START) + lines[at][2:]
        case Harm.CRLF:
            lines[:] = [line.replace(b"\n", b"\r\n") for line in lines]
        case Harm.TEXT:
            lines.insert(at, b"x" * (damage.value % 2048) + b"\n")


class ConsoleFraming(SmpFraming):
    """The framing of Zephyr's UART and shell transports, and of MCUboot's serial recovery."""

    damage_kinds = (DamageKind.POKE, DamageKind.LENGTH, DamageKind.CRC, *Harm)
    checksum_size = 2
    max_payload = LARGEST_MESSAGE
    line_damage = LINE_DAMAGE
    odd_ops = 1, 3, 7

    def keeps_place(self, events: Sequence[FrameEvent], buffer: int) -> bool:
        return True

    def lines(self, data: bytes) -> tuple[list[bytes], bytes]:
        *lines, rest = data.split(b"\n")
        return [line + b"\n" for line in lines], rest

    def is_taken(self, line: bytes, line_size: int) -> bool:
        """As in Zephyr, a marker counts only at the start of a line."""
        is_one_line = line.startswith((START, MORE)) and START not in line[2:] and MORE not in line[2:]
        return is_one_line and len(line) <= line_size

    def may_time_out(self, held: bytes) -> bool:
        return bool(held)

    def checksum_of(self, payload: bytes) -> bytes:
        return crc(payload)

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        if len(payload) > LARGEST_MESSAGE:
            raise UsageError(f"a packet holds at most {LARGEST_MESSAGE:,} bytes, not {len(payload):,}")
        for damage in damages:
            if damage.harm == DamageKind.POKE:
                payload = xor_byte(payload, damage)
            elif damage.harm == Harm.HEADER_LENGTH and len(payload) >= HEADER_SIZE:
                payload = Header.read(payload).pack(payload[HEADER_SIZE:], damage.value)
        values = {damage.harm: damage.value for damage in damages}
        packet = packet_of(payload, values.get(DamageKind.LENGTH, 0), values.get(DamageKind.CRC, 0))
        for damage in damages:
            if damage.harm == Harm.SHORT_PACKET:  # zeros, since the CRC of any number of them is zero
                length = damage.at % (HEADER_SIZE + 2)
                packet = length.to_bytes(2) + bytes(length)
        lines = lines_of(packet, max(1, values.get(Harm.LINE_SIZE, LINE_DATA)))
        for damage in damages:
            _damage_lines(lines, damage)
        return b"".join(lines)

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        return ConsoleDecoder(capacity)

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        # A character holds parts of two bytes, so a byte is shown at the first that holds any of it.
        places: list[int] = []
        between = []
        for line in re.finditer(rb"(?:\x06\x09|\x04\x14)([A-Za-z0-9+/]*)", wire):
            if places:
                between.append(range(places[-1] + 2, line.start(1)))
            places += [line.start(1) + index * 4 // 3 for index in range(len(line[1]) * 3 // 4)]
        end = len(wire.rstrip(b"\r\n"))

        def place(index: int) -> int:
            return places[index + 2] if index + 2 < len(places) else end

        checksum = range(place(len(event.payload)), end)
        before = {"start": 0} | ({"packet length": places[0]} if places else {})
        after = ({"CRC": checksum.start} if checksum else {}) | ({"end": end} if end < len(wire) else {})
        packet, invalid = _read_lines(wire)
        decoded = {"packet length": packet[:2], "CRC": packet[2 + len(event.payload) :]}
        if isinstance(event, Frame):
            fault = None
        elif event.reason is Drop.BAD_CRC:
            fault = Fault(checksum, "wrong checksum")
        else:
            if event.reason is Drop.CUT:
                where = range(len(wire), len(wire))
            elif wire.startswith(MORE):
                where = range(len(MORE))
            else:
                where = invalid or range(place(-2), place(0))  # the length, which comes before the message
            fault = Fault(where, f"the frame {event.detail or 'is dropped'}")
        return FrameMap(before, place, after, [], between, fault, "base64", decoded)


def _read_lines(wire: bytes) -> tuple[bytes, range | None]:
    """The packet, up to a line that is not base64; and that line's wrong characters, or else all of it."""
    packet = bytearray()
    for line in _LINE.finditer(wire):
        try:
            packet += binascii.a2b_base64(line[1], strict_mode=True)
        except binascii.Error:
            wrong = _NOT_BASE64.search(wire, *line.span(1))
            return bytes(packet), range(*(wrong.span() if wrong else line.span(1)))
    return bytes(packet), None


@dataclass
class _Packet:
    offset: int
    end: int = 0  # of its latest line
    data: bytearray = field(default_factory=bytearray)
    text: bytes = b""  # between its lines
    after: list[Noise] = field(default_factory=list)  # text since its latest line, which may be its last
    flaw: str = ""

    @property
    def length(self) -> int | None:
        return int.from_bytes(self.data[:2]) if len(self.data) >= 2 else None


class ConsoleDecoder(Decoder):
    """Finds a marker anywhere in a line, since a prompt has no newline. Each line of text is one `Noise`.

    Args:
        capacity: The largest message.
        of_replies: Read what faulty devices send, where that is possible, and name the flaw.
    """

    def __init__(self, capacity: int, of_replies: bool = False) -> None:
        self._capacity, self._of_replies = capacity, of_replies
        self._offset = 0  # in the stream, of the open line
        self._line = bytearray()
        self._searched = 0  # bytes of it that hold no stop
        self._packet: _Packet | None = None

    @property
    def _in_frame_line(self) -> bool:
        return self._line.startswith((START, MORE))

    @property
    def partial(self) -> str:
        if self._in_frame_line:
            return f"{count(len(self._line), 'byte')} of a line, with no newline after them"
        return f"a packet that is cut {_progress(self._packet)}" if self._packet else ""

    @property
    def noise(self) -> bytes:
        held = b"".join(noise.sample for noise in self._packet.after) if self._packet else b""
        return held + (b"" if self._in_frame_line else bytes(self._line))

    @property
    def resync(self) -> bytes:
        return b"\n" if self._line else b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        buffer, at = self._line, 0
        buffer += data
        while True:
            is_frame = buffer.startswith((START, MORE), at)
            limit = at + (_LINE_ROOM if is_frame else NOISE_SAMPLE)
            stop = _STOP.search(buffer, at + max(2 if is_frame else 0, self._searched), limit + 1)
            if stop and stop.start() < limit:
                end = stop.end() if stop[0] == b"\n" else stop.start()
            elif len(buffer) > limit:
                end = limit
            else:
                break
            self._take(bytes(buffer[at:end]), events)
            at, self._searched = end, 0
        del buffer[:at]
        self._searched = max(0, len(buffer) - 1)  # the last byte may be half a marker
        return events

    def flush(self) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        if self._line:
            self._take(bytes(self._line), events)
        self._line.clear()
        self._searched = 0
        self._abandon(events)
        return events

    def _take(self, line: bytes, events: list[FrameEvent]) -> None:
        if line.startswith(START):
            self._abandon(events)
        offset, self._offset = self._offset, self._offset + len(line)
        if not line.startswith((START, MORE)):
            self._take_text(Noise(offset, len(line), line), events)
            return
        is_stray = self._packet is None and line.startswith(MORE)
        packet = self._packet or _Packet(offset)
        packet.text += b"".join(noise.sample for noise in packet.after)
        packet.after, packet.end = [], self._offset
        if is_stray:
            event: Frame | Dropped | None = self._drop(packet, Drop.MALFORMED, "continues no packet")
        else:
            event = self._add(packet, line)
        self._packet = None if event else packet
        events += [event] if event else []

    def _take_text(self, noise: Noise, events: list[FrameEvent]) -> None:
        """Events come in order, so text after an unfinished packet waits until that ends or is given up."""
        if (packet := self._packet) is None:
            events.append(noise)
            return
        packet.after.append(noise)
        if len(packet.text) + self._offset - packet.end > _TEXT_ROOM:
            self._abandon(events)

    def _add(self, packet: _Packet, line: bytes) -> Frame | Dropped | None:
        if not line.endswith(b"\n"):
            return self._drop(packet, Drop.CUT, f"is cut after {count(len(line), 'byte')} of a line")
        characters = line[2:-1].removesuffix(b"\r")
        try:
            packet.data += binascii.a2b_base64(characters, strict_mode=True)
        except binascii.Error:
            return self._drop(packet, Drop.MALFORMED, "has a line that is not valid base64")
        if self._of_replies and len(characters) + 3 > LONGEST_LINE:
            packet.flaw = f"has a line of {len(characters) + 3:,} bytes, where {LONGEST_LINE} is the most"
        length = packet.length
        return None if length is None or len(packet.data) - 2 < length else self._finish(packet, length)

    def _finish(self, packet: _Packet, length: int) -> Frame | Dropped:
        content = bytes(packet.data[2:])
        message, flaw = content[:-2], packet.flaw
        has_crc = content[-2:] == crc(message)
        if self._of_replies and has_crc and len(content) == length + 2:
            flaw = f"has the length {length:,}, which leaves out the 2 bytes of its CRC"
        elif len(content) != length:
            return self._drop(
                packet, Drop.MALFORMED, f"has the length {length:,}, and {len(content):,} bytes"
            )
        elif length < 2:
            return self._drop(packet, Drop.MALFORMED, f"has the length {length}, too short for a CRC")
        elif not has_crc:
            is_bare = length >= HEADER_SIZE and Header.read(content).length == length - HEADER_SIZE
            return self._drop(
                packet, Drop.BAD_CRC, "ends with its message, and has no CRC" if is_bare else ""
            )
        if len(message) > self._capacity:
            return replace(self._drop(packet, Drop.TOO_LARGE, ""), length=len(message), received=len(message))
        return Frame(packet.offset, packet.end - packet.offset, message, packet.text, flaw)

    def _drop(self, packet: _Packet, reason: Drop, detail: str) -> Dropped:
        length = None if packet.length is None else max(0, packet.length - 2)
        message = bytes(packet.data[2:][:length])
        size, kept = packet.end - packet.offset, message[: self._capacity]
        return Dropped(packet.offset, size, reason, length, len(message), kept, detail, packet.text)

    def _abandon(self, events: list[FrameEvent]) -> None:
        if packet := self._packet:
            events += [self._drop(packet, Drop.CUT, f"is cut {_progress(packet)}"), *packet.after]
        self._packet = None


def _progress(packet: _Packet) -> str:
    if packet.length is None:
        return "in its length field"
    return f"after {len(packet.data) - 2:,} of its {packet.length:,} bytes"
