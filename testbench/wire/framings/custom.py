"""The base of a user's own framing, which says only how one frame is made and read."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

from testbench.text import count
from testbench.wire import options
from testbench.wire.checksums import ChecksumOption
from testbench.wire.console import text as console
from testbench.wire.damage import Damage
from testbench.wire.frames import NOISE_SAMPLE, Drop, Dropped, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder, FrameMap
from testbench.wire.framings.checksummed import ChecksummedFraming, fault_of

_GROWTH, _OVERHEAD = 4, 256  # a frame is given up once it is so much longer than the largest payload
_LONGEST_TEXT = 1024  # that a host looks past, where text and a frame were taken for one damaged frame
_MARKER_ROOM = 512  # bytes in which the safety filter looks for a hidden frame


class CustomFraming(ChecksummedFraming):
    """Subclass it and write `wrap` and `unwrap`, for frames that no stock framing and no layout can say.

    Args:
        checksum: A name, a table or a `Checksum`. It follows the payload in the data that is wrapped.
        byte_order: Of the checksum.
        delimiter: Bytes in hex that end whatever frame the device holds, if any do.
        idle_gap: Seconds of silence after which the device gives up a frame; 0 if it never does.

    Raises:
        UsageError: It names the argument that is wrong.
    """

    may_hunt = True

    def __init__(
        self,
        *,
        checksum: ChecksumOption = None,
        byte_order: str = "big",
        delimiter: str | bytes = b"",
        idle_gap: float = 0.0,
    ) -> None:
        super().__init__(checksum, byte_order)
        self.guard = options.hex_bytes("delimiter", delimiter)
        self.idle_gap = options.seconds("idle_gap", idle_gap)
        self.resynchronizes = bool(self.guard or self.idle_gap)

    @abstractmethod
    def wrap(self, data: bytes) -> bytes:
        """Return the frame that holds `data`, which is a payload and its checksum."""

    @abstractmethod
    def unwrap(self, received: bytes) -> tuple[bytes, int] | None:
        """Read the frame that `received` starts with. More bytes may follow it.

        Returns:
            What the frame holds, and its size on the wire. None if its end has not come yet.

        Raises:
            ValueError: No frame starts here. The next byte is tried.
        """

    def read(self, offset: int, received: bytes, capacity: int) -> Frame | Dropped | None:
        """Return the event for the frame that `received` starts with; None if its end has not come yet.

        The frame is at `offset` in its stream, and the buffer holds `capacity` bytes.

        Raises:
            ValueError: No frame starts here.
        """
        try:
            found = self.unwrap(received)
        except Exception as error:  # each library that a user may call has errors of its own
            raise ValueError(str(error)) from error
        if found is None:
            return None
        if not 0 < found[1] <= len(received):
            raise ValueError("the frame has no such size")
        return self.judge(offset, found[1], bytes(found[0]), capacity)

    def events_within(self, wire: bytes, starts: range, room: int) -> Iterator[Frame | Dropped]:
        """Return the whole frames of up to `room` bytes that begin at any of these `starts` in `wire`."""
        for at in starts:
            try:
                if event := self.read(at, wire[at : at + room], room):
                    yield event
            except ValueError:
                continue

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        return bytes(self.wrap(payload + self._damaged_checksum(payload, damages)))

    def frames_within(self, wire: bytes) -> Iterator[Frame]:
        events = self.events_within(wire, range(len(wire)), len(wire))
        return (event for event in events if isinstance(event, Frame))

    def contents(self, wire: bytes, start: int) -> list[bytes]:
        hidden = self.events_within(wire, range(start, len(wire)), _MARKER_ROOM)
        return [wire[start:], *(event.payload for event in hidden)]

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        return _Decoder(self, capacity, is_host=is_message is not None)

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        fault = fault_of(event, range(len(wire)), len(wire))
        if (first := wire.find(event.payload)) < 0:
            return FrameMap(
                {}, lambda at: at * len(wire) // len(event.payload), {}, fault=fault, encoding="code"
            )
        end = first + len(event.payload)
        before, after = {"start": 0} if first else {}, {"end": end} if end < len(wire) else {}
        return FrameMap(before, lambda at: min(first + at, end), after, fault=fault)


class _Decoder(Decoder):
    def __init__(self, framing: CustomFraming, capacity: int, is_host: bool) -> None:
        self._framing, self._capacity, self._is_host = framing, capacity, is_host
        self._room = _GROWTH * capacity + _OVERHEAD
        self._start = 0  # in the stream, of the bytes that were skipped. The held ones follow them
        self._skipped, self._sample = 0, b""
        self._held = b""

    @property
    def partial(self) -> str:
        return f"{count(len(self._held), 'byte')} of a frame" if self._held else ""

    @property
    def noise(self) -> bytes:
        return self._sample

    @property
    def resync(self) -> bytes:
        return self._framing.guard if self._held else b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        data, at = self._held + data, 0
        events: list[FrameEvent] = []
        while at < len(data):
            received = data[at : at + self._room]
            try:
                event = self._framing.read(self._start + self._skipped, received, self._capacity)
                if event is None and len(received) < self._room:
                    break
            except ValueError:
                event = None
            skipped = 1 if event is None else self._text_before(received, event)
            if event is None or skipped:
                self._skip(received[:skipped])
                at += skipped
                continue
            events += self._end_skipped()
            is_guard = received[: event.size] == self._framing.guard
            events.append(Noise(event.offset, event.size, self._framing.guard) if is_guard else event)
            self._start += event.size
            at += event.size
        self._held = data[at:]
        return events

    def _text_before(self, received: bytes, event: Frame | Dropped) -> int:
        if isinstance(event, Frame) or not self._is_host:
            return 0
        starts = range(1, min(console.text_end(received) + 1, event.size, _LONGEST_TEXT))
        inner = self._framing.events_within(received, starts, self._room)
        return next((each.offset for each in inner if isinstance(each, Frame)), 0)

    def _skip(self, data: bytes) -> None:
        self._sample += data[: NOISE_SAMPLE - len(self._sample)]
        self._skipped += len(data)

    def _end_skipped(self) -> list[FrameEvent]:
        start, size, sample = self._start, self._skipped, self._sample
        self._start, self._skipped, self._sample = start + size, 0, b""
        if not size:
            return []
        if (self._is_host and console.is_text(sample)) or not sample.replace(self._framing.guard, b""):
            return [Noise(start, size, sample)]
        return [Dropped(start, size, Drop.MALFORMED, None, 0, b"", "is not one that the framing can read")]

    def idle(self) -> list[FrameEvent]:
        # On a host, a silence can also fall in the middle of a frame.
        return self.flush() if self._framing.idle_gap and not self._is_host else []

    def flush(self) -> list[FrameEvent]:
        events, size, self._held = self._end_skipped(), len(self._held), b""
        if size:
            events.append(
                Dropped(self._start, size, Drop.CUT, None, 0, b"", f"is cut after {count(size, 'byte')}")
            )
            self._start += size
        return events
