"""A framing: how payloads are told apart in a stream of bytes. It knows nothing of what they mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from testbench.wire.damage import Damage
from testbench.wire.frames import Dropped, Frame, FrameEvent


class Decoder(ABC):
    """A sound receiver with one fixed buffer, for one direction.

    Its events cover each byte once and in order, and do not depend on how the bytes are split.
    """

    @abstractmethod
    def feed(self, data: bytes) -> list[FrameEvent]:
        """The events that these bytes complete."""

    @abstractmethod
    def flush(self) -> list[FrameEvent]:
        """Close what is open, as at the end of the stream."""

    def idle(self) -> list[FrameEvent]:
        """The events that a silence of the framing's `idle_gap` completes."""
        return []

    @property
    def due(self) -> int:
        """How many more bytes the open frame needs at the least; 0 between frames."""
        return int(bool(self.partial))

    @property
    @abstractmethod
    def partial(self) -> str:
        """How far the open frame has come, in words; empty between frames."""

    @property
    @abstractmethod
    def noise(self) -> bytes:
        """The start of the run of noise that is still open."""

    @property
    @abstractmethod
    def resync(self) -> bytes:
        """What a sender must send now, if anything, for its next frame to be seen whole."""


class Fault(NamedTuple):
    """Bytes on the wire that a report marks."""

    where: range  # empty, at the end, for a cut
    why: str


@dataclass(frozen=True)
class FrameMap:
    """Where the parts of one frame are among its bytes on the wire, for a report's hex dump."""

    before: dict[str, int]  # where each of the framing's fields before the payload starts, in order
    place: Callable[[int], int]  # where a byte of the payload is; its length gives the payload's end
    after: dict[str, int]  # likewise for those after the payload, such as "CRC" and "end"
    escapes: Sequence[range] = ()  # in order
    padding: Sequence[range] = ()  # legal bytes that stand for nothing, in order
    fault: Fault | None = None  # why the frame is dropped
    encoding: str = ""  # such as "base64", where the bytes on the wire only spell those of the frame
    decoded: Mapping[str, bytes] = field(default_factory=dict)  # then, what the framing's own fields hold


class Framing(ABC):
    """Attributes:
    guard: What a host sends before its first frame, to end whatever the device still holds.
    idle_gap: Seconds of silence that end a frame, or make a receiver give one up; 0 if none does.
    damage_kinds: The kinds of damage that `encode` can do, beside those of any line.
    special_bytes: Delimiters and escapes: the bytes that a payload cannot hold as they are.
    forbidden_bytes: Those that a payload should not hold at all, since nothing escapes them.
    ignored_bytes: Those that a receiver drops wherever they stand unescaped.
    checksum_size: In bytes; 0 if there is no checksum, so that a receiver cannot notice a flipped bit.
    max_payload: The longest payload that `encode` takes, if there is a limit.
    empty_frame: Bytes that a receiver skips between frames, if there are any.
    edge_sizes: Sizes of a payload at which its encoding changes.
    resynchronizes: Whether anything makes a receiver find the next frame after damage.
    may_hunt: Whether a sound receiver may look for the next frame inside one that it has given up. It may
        where no delimiter is kept out of the data.
    is_ambiguous: Whether frames that follow each other with no silence can be read as one longer frame.
    restarts_at_start: Whether a receiver is right to give up a frame at the start of another, since no data
        holds that byte.
    resync: What the device does after an impossible length, if that is known: "hunt" for the next start at
        once, or "skip" the frame to its end.
    address_size: Bytes at the start of a payload that choose a station on a bus.
    """

    guard: bytes = b""
    idle_gap: float = 0.0
    damage_kinds: Sequence[str] = ()
    special_bytes: bytes = b""
    forbidden_bytes: bytes = b""
    ignored_bytes: bytes = b""
    checksum_size: int = 0
    max_payload: int | None = None
    empty_frame: bytes = b""
    edge_sizes: Sequence[int] = ()
    resynchronizes: bool = True
    may_hunt: bool = False
    is_ambiguous: bool = False
    restarts_at_start: bool = False
    resync: str = ""
    address_size: int = 0

    def carries(self, payload: bytes) -> bool:
        """Return whether a frame can hold `payload` as it is: a line cannot hold a newline, say."""
        fits = self.max_payload is None or len(payload) <= self.max_payload
        return fits and not any(byte in payload for byte in self.forbidden_bytes)

    def checksum_of(self, payload: bytes) -> bytes:
        """Return the checksum that the frame of `payload` carries, before any escaping."""
        return b""

    def fills(self, size: int) -> dict[str, bytes]:
        """Return data of `size` bytes that is a worst case or an edge for this framing, each by its name."""
        values = dict.fromkeys(self.special_bytes + b"\x00\xff")
        return {
            f"all {byte:02x}": bytes([byte]) * size for byte in values if byte not in self.forbidden_bytes
        }

    def contents(self, wire: bytes, start: int) -> list[bytes]:
        """Return the runs of `wire`, from `start`, that a receiver which is lost could take for a payload.

        They leave out what no receiver would, such as a delimiter.
        """
        return [wire[start:]]

    def implied(self, data: bytes) -> bytes:
        """Return `data`, a run of `contents`, with any bytes that a receiver which starts in it would add."""
        return data

    def frames_within(self, wire: bytes) -> Iterator[Frame]:
        """Return the sound frames at any place in `wire`, if a receiver `may_hunt`. They can overlap."""
        return iter(())

    @abstractmethod
    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        """Return the frame of `payload`, with those of the `damages` that are among `damage_kinds`.

        Whether it still holds a frame is for a decoder to say: damage can cancel out.

        Raises:
            UsageError: The framing cannot carry this payload.
        """

    @abstractmethod
    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        """Return a new receiver for payloads of up to `capacity` bytes.

        `is_message` says whether a payload is a whole message. A host or a listener gives it, so that a
        framing that only silence delimits can find a frame's end though the timing was lost on the way.
        """

    @abstractmethod
    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        """Return where each part of a frame is in `wire`, the bytes that a decoder's `event` covers."""
