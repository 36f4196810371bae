"""What the stock framings share: a checksum after the payload."""

from collections.abc import Sequence
from functools import reduce
from operator import xor
from typing import Any, Self

from testbench.wire import checksums
from testbench.wire.checksums import ChecksumOption
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Drop, Dropped, Frame
from testbench.wire.framing import Fault, Framing

TOO_SHORT = "is too short to hold its checksum"


class ChecksummedFraming(Framing):
    options: dict[str, Any]  # the keywords that it was made with, from which a variant can be made

    def __new__(cls, *_: Any, **options: Any) -> Self:
        framing = super().__new__(cls)
        framing.options = options
        return framing

    def __init__(self, checksum: ChecksumOption, byte_order: str, *damage_kinds: DamageKind) -> None:
        self.checksum = checksums.checksum(checksum, byte_order)
        self.checksum_size = self.checksum.size
        self.damage_kinds = (DamageKind.CRC, *damage_kinds) if self.checksum_size else damage_kinds

    def checksum_of(self, payload: bytes) -> bytes:
        return self.checksum.of(payload)

    def _damaged_checksum(self, data: bytes, damages: Sequence[Damage]) -> bytes:
        errors = (damage.value for damage in damages if damage.harm == DamageKind.CRC)
        return self.checksum.of(data, reduce(xor, errors, 0))

    def judge(self, offset: int, size: int, plain: bytes, capacity: int) -> Frame | Dropped:
        """Return the event for a frame of `size` bytes at `offset` in its stream.

        `plain` is what it holds, which should be a payload of at most `capacity` bytes and its checksum.
        """
        length = len(plain) - self.checksum_size
        if length < 0:
            return Dropped(offset, size, Drop.CUT, None, len(plain), plain[:capacity], TOO_SHORT)
        payload = plain[:length]
        if length > capacity:
            return Dropped(offset, size, Drop.TOO_LARGE, length, length, payload[:capacity])
        if self.checksum_size and self.checksum.of(payload) != plain[length:]:
            return Dropped(offset, size, Drop.BAD_CRC, length, length, payload)
        return Frame(offset, size, payload)


def payload_size(event: Frame | Dropped) -> int:
    return len(event.payload) if isinstance(event, Frame) else event.received


def fault_of(event: Frame | Dropped, checksum: range, size: int) -> Fault | None:
    """What to mark in a frame of `size` bytes on the wire, if it was dropped."""
    if isinstance(event, Frame):
        return None
    if event.reason is Drop.BAD_CRC:
        return Fault(checksum, "wrong checksum")
    why = "too large for the buffer" if event.reason is Drop.TOO_LARGE else "cut here"
    return Fault(range(size, size), f"the frame {event.detail}" if event.detail else why)
