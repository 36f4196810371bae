"""What a protocol can say of a device beside its messages: its address on a bus, and how it counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Place:
    """The bits of a payload that hold one field. It finds the field in bytes that are no whole message."""

    mask: bytes = b""  # empty if the field has no fixed place

    @classmethod
    def between(cls, payloads: Sequence[bytes]) -> Self:
        """From payloads that differ in that field alone."""
        if len(set(map(len, payloads))) != 1:
            return cls()
        first, differing = int.from_bytes(payloads[0]), 0
        for payload in payloads:
            differing |= first ^ int.from_bytes(payload)
        return cls(differing.to_bytes(len(payloads[0])).rstrip(b"\0"))

    def read(self, payload: bytes) -> bytes | None:
        """The field's bits, where they stand; None if the payload does not reach them."""
        if not self.mask or len(payload) < len(self.mask):
            return None
        return bytes(byte & mask for byte, mask in zip(payload, self.mask, strict=False))

    def copy(self, source: bytes, payload: bytes) -> bytes:
        """`payload`, with the field as `source` has it, if both reach it."""
        if (bits := self.read(source)) is None or len(payload) < len(bits):
            return payload
        start = zip(payload, self.mask, bits, strict=False)
        return bytes(byte & ~mask | new for byte, mask, new in start) + payload[len(bits) :]


@dataclass(frozen=True)
class Address:
    """The device's address on a bus that it shares.

    Attributes:
        field: The field of each message that names a station.
        ours: The device's own.
        broadcast: The one that every station obeys and none answers, if there is one.
        others: Stations that are known to be on the bus too, and so may answer.
        absent: Some that are none of those, for a check to call.
    """

    field: str
    ours: int
    broadcast: int | None = None
    others: frozenset[int] = frozenset()
    absent: tuple[int, ...] = ()


@dataclass(frozen=True)
class Counting:
    """Sequence numbers that the device insists on: each must be one more than the last that it took.

    Attributes:
        start: The first after a reset.
        place: Where a request has its number.
    """

    start: int
    place: Place


class MultiFrame(bytes):
    """The last frame of a reply, with the `earlier` ones. So one reply is one payload to all that waits."""

    earlier: tuple[bytes, ...]

    @staticmethod
    def of(frames: Sequence[bytes]) -> bytes:
        if len(frames) == 1:
            return frames[0]
        joined = MultiFrame(frames[-1])
        joined.earlier = tuple(frames[:-1])
        return joined


def frames_of(payload: bytes) -> tuple[bytes, ...]:
    """The reverse of `MultiFrame.of`."""
    return (*payload.earlier, bytes(payload)) if isinstance(payload, MultiFrame) else (payload,)
