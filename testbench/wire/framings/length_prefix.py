"""Frames that say their length: start bytes, the length, the payload, a checksum, end bytes. No escapes."""

from collections.abc import Sequence

from testbench.wire import checksums, options
from testbench.wire.checksums import NO_CHECKSUM, ChecksumOption
from testbench.wire.framings.frame_layout import FrameLayout, Kind, Part, fixed
from testbench.wire.framings.layouts import LayoutFraming

PARTS = "start", "length", "payload", "checksum", "end"


class LengthPrefix(LayoutFraming):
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
        function = checksums.checksum(checksum, byte_order)
        self.start = options.hex_bytes("framing.start", start)
        self.end = options.hex_bytes("framing.end", end)
        parts = [
            fixed("start", self.start),
            Part(Kind.LENGTH, "length", options.integer("framing.length_size", length_size, 1, 4)),
            Part(Kind.BODY, "body"),
            Part(Kind.CHECKSUM, "checksum"),
            fixed("end", self.end),
        ]
        gap = options.seconds("framing.idle_gap", idle_gap)
        covered = options.parts("framing.checksum_covers", checksum_covers, PARTS[:3]) | {"body"}
        counted = options.parts("framing.length_counts", length_counts, PARTS)
        order = options.order("byte_order", byte_order)
        layout = FrameLayout(parts, order, function, NO_CHECKSUM, counted, covered)
        super().__init__([layout], function, idle_gap=gap)
        self.trusts_sound_frames = False
        self.header_size = layout.header_size
        self._length_order, self._counted_size = order, layout.counted_size

    def declared(self, frame: bytes | bytearray) -> int:
        """Return the payload's size by the header of `frame`. It is negative if no frame can have it."""
        length = int.from_bytes(frame[len(self.start) : self.header_size], self._length_order)
        return length - self._counted_size
