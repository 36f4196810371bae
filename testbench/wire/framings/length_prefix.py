"""Frames that say their length: start bytes, the length, the payload, a checksum, end bytes. No escapes."""

from collections.abc import Callable, Iterator, Sequence

from testbench.errors import UsageError
from testbench.text import count
from testbench.wire import options
from testbench.wire.checksums import ChecksumOption
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise, progress
from testbench.wire.framing import Decoder, FrameMap
from testbench.wire.framings.checksummed import ChecksummedFraming, fault_of, payload_size
from testbench.wire.framings.searching import Match, SearchingDecoder


class LengthPrefix(ChecksummedFraming):
    """A length before each payload.

    Args:
        checksum: As `checksums.checksum` takes it.
        byte_order: Of the length and the checksum.
        start: Bytes before the length, such as "aa 55".
        length_size: The length's width in bytes.
        length_counts: The parts that the length counts, of "start", "length", "payload", "checksum", "end".
        checksum_covers: The parts that the checksum covers, of "start", "length" and "payload".
        end: Bytes after the checksum.
        idle_gap: Seconds of silence after which the device gives up a frame; 0 if it never does.

    Raises:
        UsageError: It names the option that is wrong.
    """

    max_payload: int
    may_hunt = True

    def __init__(
        self,
        *,
        checksum: ChecksumOption = None,
        byte_order: str = "big",
        start: str | bytes = b"",
        length_size: int = 1,
        length_counts: Sequence[str] = ("payload",),
        checksum_covers: Sequence[str] = ("payload",),
        end: str | bytes = b"",
        idle_gap: float = 0.0,
    ) -> None:
        super().__init__(checksum, byte_order, DamageKind.LENGTH)
        self._byte_order = options.order("byte_order", byte_order)
        self.start = options.hex_bytes("framing.start", start)
        self.end = options.hex_bytes("framing.end", end)
        self._width = options.integer("framing.length_size", length_size, 1, 4)
        self.idle_gap = options.seconds("framing.idle_gap", idle_gap)
        self.resynchronizes = bool(self.idle_gap)
        self.special_bytes = bytes(dict.fromkeys(self.start + self.end))
        self.header_size = len(self.start) + self._width
        self.overhead = self.header_size + self.checksum_size + len(self.end)

        sizes = {"start": len(self.start), "length": self._width, "payload": 0}
        self._covered = options.parts("framing.checksum_covers", checksum_covers, list(sizes))
        sizes |= {"checksum": self.checksum_size, "end": len(self.end)}
        counted = options.parts("framing.length_counts", length_counts, list(sizes))
        self._counted = sum(sizes[part] for part in counted)
        self.max_payload = 256**self._width - 1 - self._counted
        edges = (length - self._counted for length in (127, 128, 255, 256))  # a sign bit, and a carry
        self.edge_sizes = [size for size in edges if 0 <= size <= self.max_payload]

    def fills(self, size: int) -> dict[str, bytes]:
        starts = {"start bytes": (self.start * size)[:size]} if self.start else {}
        return super().fills(size) | starts

    def checksum_of(self, payload: bytes) -> bytes:
        return self.checksum.of(self._checked(self._length_field(len(payload)), payload))

    def _length_field(self, size: int) -> bytes:
        return ((size + self._counted) % (1 << 8 * self._width)).to_bytes(self._width, self._byte_order)

    def _checked(self, length: bytes, payload: bytes) -> bytes:
        return (
            (self.start if "start" in self._covered else b"")
            + (length if "length" in self._covered else b"")
            + payload
        )

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        if len(payload) > self.max_payload:
            raise UsageError(
                f"a payload of {len(payload):,} bytes is too long for a length of "
                f"{count(self._width, 'byte')}, which allows {self.max_payload:,}"
            )
        error = sum(damage.value for damage in damages if damage.harm == DamageKind.LENGTH)
        length = self._length_field(len(payload) + error)
        checksum = self._damaged_checksum(self._checked(length, payload), damages)
        return self.start + length + payload + checksum + self.end

    def declared(self, frame: bytes | bytearray) -> int:
        """Return the payload's size by the header of `frame`. It is negative if no frame can have it."""
        return int.from_bytes(frame[len(self.start) : self.header_size], self._byte_order) - self._counted

    def read(self, offset: int, frame: bytes) -> Frame | Dropped:
        """Return the event for `frame`, which is all the bytes of one frame, at `offset` in its stream."""
        length = len(frame) - self.overhead
        payload, trailer = frame[self.header_size :][:length], frame[self.header_size + length :]
        checked = self._checked(frame[len(self.start) : self.header_size], payload)
        if not trailer.startswith(self.checksum.of(checked)):
            return Dropped(offset, len(frame), Drop.BAD_CRC, length, length, payload)
        if not trailer.endswith(self.end):
            detail = f"does not end with {self.end.hex(' ')}"
            return Dropped(offset, len(frame), Drop.MALFORMED, length, length, payload, detail)
        return Frame(offset, len(frame), payload)

    def contents(self, wire: bytes, start: int) -> list[bytes]:
        first = self.header_size if wire.startswith(self.start) else 0
        return [wire[max(start, first) :].removesuffix(self.end)]

    def frames_within(self, wire: bytes) -> Iterator[Frame]:
        at = -1
        while 0 <= (at := wire.find(self.start, at + 1)) <= len(wire) - self.overhead:
            end = at + self.overhead + self.declared(wire[at : at + self.header_size])
            if at + self.overhead <= end <= len(wire) and isinstance(
                event := self.read(at, wire[at:end]), Frame
            ):
                yield event

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        capacity = min(capacity, self.max_payload)
        return _HostDecoder(self, capacity, is_message) if is_message else _DeviceDecoder(self, capacity)

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        size, first = len(wire), self.header_size + payload_size(event)
        checksum = range(first, first + self.checksum_size)

        def present(*fields: tuple[str, int, int]) -> dict[str, int]:
            return {name: at for name, at, width in fields if width and at < size}

        return FrameMap(
            present(("start", 0, len(self.start)), ("length", len(self.start), self._width)),
            lambda index: min(self.header_size + index, size),
            present(("CRC", first, self.checksum_size), ("end", checksum.stop, len(self.end))),
            fault=fault_of(event, checksum, size),
        )


class _DeviceDecoder(Decoder):
    """It believes each length, and reads a frame that is too large to its end."""

    def __init__(self, framing: LengthPrefix, capacity: int) -> None:
        self._framing, self._capacity = framing, capacity
        self._start = 0  # in the stream, of the open frame or run of noise
        self._size = 0  # of that frame or run
        self._kept = bytearray()  # its first bytes
        self._in_frame = False
        self._length: int | None = None
        self._held = b""  # the first bytes of what may be a start

    @property
    def _received(self) -> int:
        return max(0, min(self._size - self._framing.header_size, self._length or 0))

    @property
    def partial(self) -> str:
        if not self._in_frame:
            return f"{count(len(self._held), 'byte')} of a frame's start" if self._held else ""
        return f"{count(self._size, 'byte')} of a frame, which stop {progress(self._length, self._received)}"

    @property
    def noise(self) -> bytes:
        return b"" if self._in_frame else bytes(self._kept)

    @property
    def resync(self) -> bytes:
        return b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        data, self._held = self._held + data, b""
        events: list[FrameEvent] = []
        at = 0
        while at < len(data):
            at = (self._read if self._in_frame else self._hunt)(data, at, events)
        return events

    def idle(self) -> list[FrameEvent]:
        return self.flush() if self._framing.idle_gap else []

    def flush(self) -> list[FrameEvent]:
        if self._in_frame:
            return [self._close(self._dropped(Drop.CUT))]
        self._keep(self._held, NOISE_SAMPLE)
        self._held = b""
        return self._end_noise()

    def _keep(self, data: bytes, room: int) -> None:
        self._kept += data[: room - len(self._kept)]
        self._size += len(data)

    def _end_noise(self) -> list[FrameEvent]:
        return [self._close(Noise(self._start, self._size, bytes(self._kept)))] if self._size else []

    def _hunt(self, data: bytes, at: int, events: list[FrameEvent]) -> int:
        start = self._framing.start
        found = data.find(start, at)
        if found < 0:
            held = next((n for n in range(len(start) - 1, 0, -1) if data.endswith(start[:n], at)), 0)
            self._keep(data[at : len(data) - held], NOISE_SAMPLE)
            self._held = data[len(data) - held :]
            return len(data)
        self._keep(data[at:found], NOISE_SAMPLE)
        events += self._end_noise()
        self._in_frame = True
        return found

    def _read(self, data: bytes, at: int, events: list[FrameEvent]) -> int:
        framing = self._framing
        due = framing.header_size if self._length is None else framing.overhead + self._length
        piece = data[at : at + due - self._size]
        self._keep(piece, framing.overhead + self._capacity)
        if self._length is None and self._size == due:
            length = framing.declared(self._kept)
            if length < 0:
                events.append(
                    self._close(self._dropped(Drop.MALFORMED, "has a length too small for any frame"))
                )
            else:
                self._length = length
        if self._length is not None and self._size == framing.overhead + self._length:
            fits = self._length <= self._capacity
            event = framing.read(self._start, bytes(self._kept)) if fits else self._dropped(Drop.TOO_LARGE)
            events.append(self._close(event))
        return at + len(piece)

    def _dropped(self, reason: Drop, detail: str = "") -> Dropped:
        if (self._length or 0) > self._capacity:
            reason = Drop.TOO_LARGE
        payload = bytes(self._kept[self._framing.header_size :][: min(self._received, self._capacity)])
        return Dropped(self._start, self._size, reason, self._length, self._received, payload, detail)

    def _close(self, event: FrameEvent) -> FrameEvent:
        self._start += self._size
        self._size, self._in_frame, self._length = 0, False, None
        self._kept.clear()
        return event


class _HostDecoder(SearchingDecoder):
    """Text and damage can look like a header, so it follows every header at once and believes none."""

    def __init__(self, framing: LengthPrefix, capacity: int, is_message: Callable[[bytes], bool]) -> None:
        self._framing, self._capacity, self._is_message = framing, capacity, is_message
        super().__init__(lambda: _DeviceDecoder(framing, capacity), framing.overhead + capacity)

    def _restart(self) -> None:
        super()._restart()
        self._due: dict[int, list[int]] = {}  # the starts of the frames that would end at each place
        self._awaited = 0  # the last of those ends whose frame follows nothing but text

    def _is_in_open_frame(self, at: int) -> bool:
        return any(start < at for starts in self._due.values() for start in starts)

    def _examine(self) -> int:
        framing, held, end = self._framing, self._held, len(self._held)
        start = end - framing.header_size
        if start >= 0 and held.startswith(framing.start, start):
            length = framing.declared(held[start:])
            if 0 <= length <= self._capacity:
                self._due.setdefault(due := start + framing.overhead + length, []).append(start)
                if self._follows_text(start):
                    self._awaited = max(self._awaited, due)
        starts = self._due.pop(end, None)
        if not starts:
            return 0
        for start in starts:
            event = framing.read(0, bytes(held[start:]))
            if isinstance(event, Frame) and self._is_message(event.payload):
                self._matches.append(Match(start, end, event.payload))
                # With no checksum, text and a short frame may be the start of a longer frame.
                if self._follows_text(start) and (framing.checksum_size or not self._is_in_open_frame(start)):
                    return end
        if self._matches:
            return self._matches[-1].end if end >= self._awaited else 0
        # A frame is damaged or unknown. Say so now, unless the next one may have begun within it.
        may_begin = framing.start[:1] in held[max(1, end - framing.header_size + 1) :]
        return 0 if self._due or may_begin else end
