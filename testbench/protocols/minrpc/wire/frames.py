"""Frames: `ff fd`, a u32 length, the payload, a CRC. Every `ff` after the start is sent twice."""

import re
import struct
from enum import Enum, auto

from fastcrc.crc16 import ibm_3740 as crc16

from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise, progress
from testbench.wire.framing import Decoder

START = b"\xff\xfd"
PADDING = b"\xff\xfe"
GUARD = b"\xfe"  # turns a dangling `ff` at the receiver into padding, and is noise otherwise
OVERHEAD = 8  # start, length and CRC

DEFAULT_BUFFER = 65536

_LENGTH, _CRC = struct.Struct("<I"), struct.Struct("<H")
_ESCAPES = re.compile(rb"\xff(?:(\xff)|\xfe)")


def escape(data: bytes) -> bytes:
    return data.replace(b"\xff", b"\xff\xff")


def encode_frame(payload: bytes) -> bytes:
    head = START + escape(_LENGTH.pack(len(payload)) + payload)
    crc = _CRC.pack(crc16(head))
    return head + (escape(crc) if 255 in crc else crc)


def _undo_few_escapes(wire: bytes) -> bytes | None:
    """None if there are many, or if an `ff` is no part of one.

    Where they are few, as in most tensors, a split is faster than counting and replacing pairs.
    """
    pieces = wire.split(b"\xff\xff", 8 + len(wire) // 128)
    return None if 255 in b"".join(pieces) else b"\xff".join(pieces)


def _unescape(wire: bytes) -> tuple[bytes, int]:
    """What `wire` holds up to its first `ff` that is no escape or padding, and how many bytes that took."""
    if (plain := _undo_few_escapes(wire)) is not None:
        return plain, len(wire)
    marks = wire.count(255)
    if marks == len(wire):  # erased flash, and tensors of -1
        return wire[: marks // 2], marks & ~1
    plain = wire.replace(b"\xff\xff", b"\xff")
    if marks == 2 * (len(wire) - len(plain)):
        return plain, len(wire)
    unpaired = wire.replace(b"\xff\xff", b"..")
    used = unpaired.replace(PADDING, b"..").find(255)
    if used < 0:
        used = len(wire)
    if unpaired.find(255, 0, used) < 0:
        return wire[:used].replace(b"\xff\xff", b"\xff"), used
    return b"".join(filter(None, _ESCAPES.split(wire[:used]))), used


class _Field(Enum):
    NONE = auto()  # between frames
    LENGTH = auto()
    PAYLOAD = auto()
    CRC = auto()


_NO_FIELD = _Field.NONE  # looking a member up in its enum is slow


class Deframer(Decoder):
    """A sound receiver with one fixed buffer. Its events do not depend on how the bytes are split."""

    def __init__(self, capacity: int = DEFAULT_BUFFER) -> None:
        self.capacity = capacity
        self._buffer = bytearray(capacity)
        self._held = b""  # an `ff` that the next byte will explain
        self._offset = 0  # in the stream, of the first byte that is not read yet
        self._start = 0  # of the open frame or run of noise
        self._noise = b""
        self._field = _NO_FIELD
        self._missing = 0  # bytes that the field still lacks
        self._digits = b""  # of the length or the CRC
        self._length: int | None = None
        self._received = 0
        self._crc = 0

    @property
    def dangling(self) -> bool:
        """Whether the last byte was a lone `ff` in a frame, which would swallow the next frame's start."""
        return bool(self._held) and self._field is not _NO_FIELD

    @property
    def resync(self) -> bytes:
        return GUARD * self.dangling

    @property
    def due(self) -> int:
        """How many more bytes a sound sender must send, at the least."""
        return 0 if self._field is _NO_FIELD else self._missing

    @property
    def partial(self) -> str:
        """How far the open frame has come; empty between frames."""
        if self._field is _NO_FIELD:
            return ""
        size = self._offset + len(self._held) - self._start
        return f"{size:,} bytes of a frame, which stop {progress(self._length, self._received)}"

    @property
    def noise(self) -> bytes:
        """The start of the run of noise that is still open."""
        return self._noise

    def feed(self, data: bytes) -> list[FrameEvent]:
        if self._held:
            data, self._held = self._held + data, b""
        # Most reads are one frame, and need none of the bookkeeping below.
        if self._field is _NO_FIELD and not self._noise and (frame := self._plain_frame(data)):
            self._start = self._offset = self._offset + frame.size
            return [frame]
        events: list[FrameEvent] = []
        at, end = 0, len(data)
        while at < end:
            step = self._hunt if self._field is _NO_FIELD else self._read_field
            used = step(data, at, events)
            if not used:
                self._held = data[at:]
                break
            at += used
            self._offset += used
        return events

    def flush(self) -> list[FrameEvent]:
        """Close what is open, as at the end of the stream."""
        events: list[FrameEvent] = []
        held, self._held = self._held, b""
        self._offset += len(held)
        if self._field is _NO_FIELD:
            self._noise = (self._noise + held)[:NOISE_SAMPLE]
            self._end_noise(events)
        else:
            events.append(self._drop(Drop.CUT, self._offset))
        return events

    def _hunt(self, data: bytes, at: int, events: list[FrameEvent]) -> int:
        found = data.find(START, at)
        if found != at:
            if found < 0:
                found = len(data) - (data[-1] == 255)
            self._noise += data[at : min(found, at + NOISE_SAMPLE - len(self._noise))]
            return found - at
        if self._noise:
            self._end_noise(events)

        # In a longer read, only a frame with no escape ends where its length says.
        end = at + int.from_bytes(data[at + 2 : at + 6], "little") + OVERHEAD
        is_plain = end <= len(data) and data.find(255, at + 2, end) < 0
        if is_plain and (frame := self._plain_frame(data[at:end])):
            events.append(frame)
            self._start = self._offset + frame.size
            return frame.size

        self._field, self._missing, self._digits = _Field.LENGTH, 4, b""
        self._length, self._received, self._crc = None, 0, crc16(START)
        return len(START)

    def _plain_frame(self, wire: bytes) -> Frame | None:
        """The frame, if `wire` is just one, which is sound, fits the buffer and has few escapes."""
        if wire[:2] != START:
            return None
        plain = wire[2:]
        if 255 in plain:
            plain = _undo_few_escapes(plain) or b""
        length = len(plain) - 6
        if not (0 <= length <= self.capacity and _LENGTH.unpack_from(plain)[0] == length):
            return None
        low, high = plain[-2], plain[-1]
        crc_size = 2 + (low == 255) + (high == 255)
        if crc16(wire[:-crc_size]) != low | high << 8:
            return None
        return Frame(self._offset, len(wire), plain[4:-2])

    def _end_noise(self, events: list[FrameEvent]) -> None:
        if self._noise:
            events.append(Noise(self._start, self._offset - self._start, self._noise))
        self._start, self._noise = self._offset, b""

    def _read_field(self, data: bytes, at: int, events: list[FrameEvent]) -> int:
        # The window grows with the frame, so a false length cannot make each of many frames scan far ahead.
        wire = data[at : at + min(self._missing, 1024 + 8 * self._received)]
        if wire == b"\xff":
            wire = data[at : at + 2]
        plain, used = _unescape(wire)
        if not used:
            if len(wire) < 2:
                return 0
            if wire.startswith(START):
                events.append(self._drop(Drop.CUT, self._offset))
                return self._hunt(data, at, events)
            events.append(self._drop(Drop.BAD_ESCAPE, self._offset + 2))
            return 2

        if self._field is not _Field.CRC:
            self._crc = crc16(wire[:used], self._crc)
        if self._field is _Field.PAYLOAD:
            kept = plain[: max(0, self.capacity - self._received)]
            # Without the view, a bytearray copies what it is given twice.
            memoryview(self._buffer)[self._received : self._received + len(kept)] = kept
            self._received += len(plain)
        else:
            self._digits += plain
        self._missing -= len(plain)
        if not self._missing:
            self._end_field(self._offset + used, events)
        return used

    def _end_field(self, end: int, events: list[FrameEvent]) -> None:
        number, self._digits = int.from_bytes(self._digits, "little"), b""
        if self._field is _Field.LENGTH:
            self._length = number
            self._field, self._missing = (_Field.PAYLOAD, number) if number else (_Field.CRC, 2)
        elif self._field is _Field.PAYLOAD:
            self._field, self._missing = _Field.CRC, 2
        elif number != self._crc or self._received > self.capacity:
            events.append(self._drop(Drop.BAD_CRC, end))
        else:
            events.append(Frame(self._start, end - self._start, self._payload()))
            self._field, self._start = _NO_FIELD, end

    def _payload(self) -> bytes:
        return bytes(memoryview(self._buffer)[: self._received])

    def _drop(self, reason: Drop, end: int) -> Dropped:
        if (self._length or 0) > self.capacity:
            reason = Drop.TOO_LARGE
        event = Dropped(self._start, end - self._start, reason, self._length, self._received, self._payload())
        self._field, self._start = _NO_FIELD, end
        return event
