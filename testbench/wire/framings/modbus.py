"""Modbus RTU: the payload (address, function and data), its CRC with the low byte first, and silence."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from testbench.errors import UsageError
from testbench.text import count
from testbench.wire import options
from testbench.wire.checksums import ChecksumOption, crc_table
from testbench.wire.damage import Damage
from testbench.wire.frames import Drop, Dropped, Frame, FrameEvent
from testbench.wire.framing import Decoder, FrameMap
from testbench.wire.framings.checksummed import ChecksummedFraming, fault_of, payload_size
from testbench.wire.framings.searching import Match, SearchingDecoder

_CRC = "crc-16/modbus"
_CRC_TABLE = crc_table(16, 0x8005)
_LONGEST_SOUGHT = 512  # twice what Modbus allows. A host's work for each byte grows with it


class ModbusRtu(ChecksummedFraming):
    """Frames that only silence delimits.

    Args:
        checksum: Modbus's own, which may be left out. A table can give it another byte order.
        byte_order: Not used: Modbus sends the CRC's low byte first, whatever its fields do.
        idle_gap: Seconds of silence after which the device has surely ended a frame. The default is more
            than 3.5 characters at 2,400 baud, and leaves room for a USB adapter's delay.

    Raises:
        UsageError: It names the option that is wrong.
    """

    may_hunt = True
    address_size = 1

    def __init__(
        self, *, checksum: ChecksumOption = None, byte_order: str = "big", idle_gap: float = 0.02
    ) -> None:
        options.order("byte_order", byte_order)
        super().__init__(_CRC if checksum is None else checksum, "little")
        if self.checksum.name != _CRC:
            raise UsageError(f"checksum: modbus-rtu has {_CRC}, not {self.checksum.name}")
        self.idle_gap = options.seconds("framing.idle_gap", idle_gap)
        if not self.idle_gap:
            raise options.wrong("framing.idle_gap", "more than 0, since only silence ends a frame", idle_gap)

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        return payload + self._damaged_checksum(payload, damages)

    def frames_within(self, wire: bytes) -> Iterator[Frame]:
        crcs = _TailCrcs(_LONGEST_SOUGHT - 2)
        for end in range(1, len(wire) - 1):
            crcs.add(wire[end - 1])
            for size in crcs.sizes_with(int.from_bytes(wire[end : end + 2], self.checksum.byte_order)):
                yield Frame(end - size, size + 2, wire[end - size : end])

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        return _HostDecoder(self, capacity, is_message) if is_message else _DeviceDecoder(self, capacity)

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        checksum = range(payload_size(event), len(wire))
        after = {"CRC": checksum.start} if checksum else {}
        return FrameMap({}, lambda at: min(at, len(wire)), after, fault=fault_of(event, checksum, len(wire)))


class _DeviceDecoder(Decoder):
    def __init__(self, framing: ModbusRtu, capacity: int) -> None:
        self._framing, self._capacity = framing, capacity
        self._buffer = bytearray()
        self._start = self._size = 0

    @property
    def partial(self) -> str:
        return f"{count(self._size, 'byte')} of a frame, with no silence after them" if self._size else ""

    @property
    def noise(self) -> bytes:
        return b""

    @property
    def resync(self) -> bytes:
        return b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        self._buffer += data[: self._capacity + 2 - len(self._buffer)]
        self._size += len(data)
        return []

    def idle(self) -> list[FrameEvent]:
        start, size, kept = self._start, self._size, bytes(self._buffer)
        self._start, self._size = start + size, 0
        self._buffer.clear()
        if size > len(kept):
            return [Dropped(start, size, Drop.TOO_LARGE, size - 2, size - 2, kept[:-2])]
        return [self._framing.judge(start, size, kept, self._capacity)] if size else []

    def flush(self) -> list[FrameEvent]:
        return self.idle()


class _HostDecoder(SearchingDecoder):
    def __init__(self, framing: ModbusRtu, capacity: int, is_message: Callable[[bytes], bool]) -> None:
        self._byte_order, self._is_message = framing.checksum.byte_order, is_message
        self._largest = min(capacity, _LONGEST_SOUGHT - 2)
        super().__init__(lambda: _DeviceDecoder(framing, capacity), self._largest + 2)

    def _restart(self) -> None:
        super()._restart()
        self._crcs = _TailCrcs(self._largest)  # of the payloads that end two bytes back

    def _examine(self) -> int:
        held, end = self._held, len(self._held)
        if end < 3:
            return 0
        self._crcs.add(held[-3])
        for size in self._crcs.sizes_with(int.from_bytes(held[-2:], self._byte_order)):
            start = end - 2 - size
            if self._is_message(payload := bytes(held[start:-2])):
                self._matches.append(Match(start, end, payload))
                # A sound frame with a `00` after it is sound too, so one whose CRC ends in `00` seems to
                # end a byte early. The end is certain only if the message cannot be a byte longer.
                if self._follows_text(start) and not self._is_message(bytes(held[start:-1])):
                    return end
        return 0


@cache
def _crc_steps(byte: int) -> tuple[bytes, bytes]:
    """The low and the high bytes of the CRC's table, for each low byte of a register that meets `byte`."""
    entries = [_CRC_TABLE[low ^ byte] for low in range(256)]
    return bytes(entry & 0xFF for entry in entries), bytes(entry >> 8 for entry in entries)


class _TailCrcs:
    """The CRC of each tail of a stream, up to a size.

    The registers lie side by side in two strings, the longest tail first, so one step moves them all.
    """

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._low = self._high = b""

    def add(self, byte: int) -> None:
        first = int(len(self._low) >= self._longest)
        low, high = (self._low + b"\xff")[first:], (self._high + b"\xff")[first:]
        to_low, to_high = _crc_steps(byte)
        self._low = (int.from_bytes(high) ^ int.from_bytes(low.translate(to_low))).to_bytes(len(low))
        self._high = low.translate(to_high)

    def sizes_with(self, crc: int) -> Iterator[int]:
        at = -1
        while (at := self._low.find(crc & 0xFF, at + 1)) >= 0:
            if self._high[at] == crc >> 8:
                yield len(self._low) - at
