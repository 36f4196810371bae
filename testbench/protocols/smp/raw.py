"""SMP over a raw UART: bare messages, which only the length in their headers tells apart."""

from collections.abc import Callable, Collection, Sequence

from testbench.protocols.smp.framing import SmpFraming
from testbench.protocols.smp.messages import HEADER_SIZE, Header
from testbench.protocols.smp.names import Op
from testbench.wire.damage import Damage, DamageKind, xor_byte
from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise, progress
from testbench.wire.framing import Decoder, Fault, FrameMap


class RawFraming(SmpFraming):
    damage_kinds = (DamageKind.POKE,)
    max_payload = HEADER_SIZE + 0xFFFF
    resynchronizes = False
    line_damage = ()
    odd_ops = 1, 3

    def keeps_place(self, events: Sequence[FrameEvent], buffer: int) -> bool:
        """With an unknown op, Zephyr drops only the header."""
        return all(
            isinstance(event, Frame)
            and len(event.payload) <= buffer
            and Header.read(event.payload).op <= Op.WRITE_REPLY
            for event in events
        )

    def lines(self, data: bytes) -> tuple[list[bytes], bytes]:
        return [data], b""

    def is_taken(self, line: bytes, line_size: int) -> bool:
        return True

    def may_time_out(self, held: bytes) -> bool:
        return True

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        for damage in damages:
            if damage.harm == DamageKind.POKE:
                payload = xor_byte(payload, damage)
        return payload

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        return RawDecoder(capacity, skips_noise=is_message is not None)

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        fault = Fault(range(len(wire), len(wire)), "cut here") if isinstance(event, Dropped) else None
        return FrameMap({}, lambda index: min(index, len(wire)), {}, fault=fault)


class RawDecoder(Decoder):
    """A device takes any eight bytes for a header. With `skips_noise`, what cannot start one is noise.

    Attributes:
        copied: Pairs of reserved bits and flags that can start one all the same, since a request had them.
    """

    def __init__(self, capacity: int, skips_noise: bool = False) -> None:
        self._capacity, self._skips_noise = capacity, skips_noise
        self.copied: Collection[tuple[int, int]] = ()
        self._offset = 0  # in the stream, of the noise, which the buffer follows
        self._noise = bytearray()
        self._buffer = bytearray()

    @property
    def _size(self) -> int | None:
        """Of the open message."""
        return HEADER_SIZE + Header.read(self._buffer).length if len(self._buffer) >= HEADER_SIZE else None

    @property
    def due(self) -> int:
        return (self._size or HEADER_SIZE) - len(self._buffer) if self.partial else 0

    @property
    def partial(self) -> str:
        if len(self._buffer) <= self._skips_noise:  # one byte may as well be the newline of some text
            return ""
        return f"a message that is cut {progress(self._size, len(self._buffer))}"

    @property
    def noise(self) -> bytes:
        return bytes(self._noise)

    @property
    def resync(self) -> bytes:
        return b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 2:
            if self._skips_noise and not self._starts_header(buffer[0], buffer[1]):
                self._noise.append(buffer[0])
                del buffer[:1]
                if len(self._noise) == NOISE_SAMPLE or self._noise.endswith(b"\n"):
                    self._end_noise(events)
            elif (size := self._size) and size <= len(buffer):
                self._end_message(size, events)
            else:
                break
        return events

    def _starts_header(self, first: int, flags: int) -> bool:
        unused = first >> 5, flags
        return first & 7 <= Op.WRITE_REPLY and (unused == (0, 0) or unused in self.copied)

    def idle(self) -> list[FrameEvent]:
        return self.flush()

    def flush(self) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        if self.partial:
            self._end_message(len(self._buffer), events)
        self._noise += self._buffer
        self._buffer.clear()
        self._end_noise(events)
        return events

    def _end_noise(self, events: list[FrameEvent]) -> None:
        if self._noise:
            events.append(Noise(self._offset, len(self._noise), bytes(self._noise)))
            self._offset += len(self._noise)
            self._noise.clear()

    def _end_message(self, size: int, events: list[FrameEvent]) -> None:
        self._end_noise(events)
        whole, message = self._size, bytes(self._buffer[:size])
        if size == whole and size <= self._capacity:
            events.append(Frame(self._offset, size, message))
        else:
            reason = Drop.TOO_LARGE if size == whole else Drop.CUT
            events.append(Dropped(self._offset, size, reason, whole, size, message[: self._capacity]))
        self._offset += size
        del self._buffer[:size]
