"""What a capture is made of, whatever its format, and the lines that it is read from."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from testbench.errors import UsageError
from testbench.wire.frames import Direction

_PIECE = 1 << 18  # characters of a line that are held at once
_LOOK_AHEAD = 1 << 20  # bytes that are held while a capture has shown one direction only
_BOOKKEEPING = 64  # what holding a chunk costs beside its bytes


class Mark(StrEnum):
    RESET = "reset"  # the host reset the device, or began a new TCP connection
    CUT = "cut"  # the file ends in mid-line, so it does not show how the traffic ended
    DETACHED = "detached"  # microTVM has stopped waiting for the device, with its tensors still in use
    GAP = "gap"  # a hex log may lack traffic here
    HEADLESS = "headless"  # JSON Lines with no header, which may be the end of a longer capture
    PROTOCOL = "protocol"  # the header of a capture that names its protocol
    NOTE = "note"  # nothing happened on the link, but the reader has something to say
    ONE_WAY = "one-way"  # the capture has only this chunk's direction
    UNORDERED = "unordered"  # the order between the two directions is a guess
    MIXED = "mixed"  # both directions are in one stream, where bytes that were sent at once would interleave
    MISFIT = "misfit"  # the description seems to be wrong, so what it cannot read is no violation
    STOPPED = "stopped"  # the recording stops, so what is open here is neither a violation nor a pass


class LineError(NamedTuple):
    """A byte that a logic analyser has marked."""

    at: int  # among the bytes of its chunk or its signal
    kind: str  # "framing" or "parity"
    where: str  # its place in the file, such as "in line 7 of rx.csv"


@dataclass(frozen=True, slots=True)
class Chunk:
    """Bytes as one read or write moved them. A chunk with a mark has none, and may have a note."""

    direction: Direction
    data: bytes
    time: float | None = None
    mark: Mark | None = None
    note: str = ""
    protocol: object = None  # what such a header has stored
    doubt: str = ""  # why a capture with this mark cannot pass, and what to do about it
    errors: tuple[LineError, ...] = ()


def marked(mark: Mark, note: str = "", doubt: str = "") -> Chunk:
    return Chunk(Direction.TO_DEVICE, b"", None, mark, note, doubt=doubt)


def one_way(direction: Direction) -> Chunk:
    """The mark of a capture that has only this direction."""
    has, lacks = ("host", "device") if direction is Direction.TO_DEVICE else ("device", "host")
    note = f"this has only what the {has} sent, so each frame is checked by itself"
    doubt = f"it lacks what the {lacks} sent. Decode a capture that has both directions"
    return Chunk(direction, b"", None, Mark.ONE_WAY, note, doubt=doubt)


def marking_one_way(chunks: Iterator[Chunk], writes: int = 1) -> Iterator[Chunk]:
    """The chunks of a file that may have been filtered, after a mark if they all go one way.

    A read that failed counts for the device's direction. `writes` is how many it takes, with no read among
    them, to suspect that the reads are missing.
    """
    held, cost, seen = [], 0, dict.fromkeys(Direction, 0)
    for chunk in chunks:
        held.append(chunk)
        cost += len(chunk.data) + _BOOKKEEPING
        seen[chunk.direction] += bool(chunk.data) or chunk.direction is Direction.TO_HOST
        if all(seen.values()) or cost > _LOOK_AHEAD:
            break
    if not seen[Direction.TO_HOST] and seen[Direction.TO_DEVICE] >= writes:
        yield one_way(Direction.TO_DEVICE)
    elif not seen[Direction.TO_DEVICE] and any(chunk.data for chunk in held):
        yield one_way(Direction.TO_HOST)
    yield from chain(held, chunks)


class Lines:
    """A file's lines, with a long one in several pieces."""

    def __init__(self, text: Iterable[str], name: str) -> None:
        self.name = name
        self.number = 0
        self._pieces = _pieces(text)
        self._ended = True

    def next(self) -> str:
        """Empty at the end of the file."""
        self.number += self._ended
        piece = next(self._pieces, "")
        self._ended = piece.endswith("\n")
        return piece

    def error(self, reason: str) -> UsageError:
        return UsageError(f"{self.name}, line {self.number}: {reason}")


def _pieces(text: Iterable[str]) -> Iterator[str]:
    rest = ""
    for block in text:
        lines = io.StringIO(rest + block).readlines() or [""]
        rest = "" if lines[-1].endswith("\n") or len(lines[-1]) >= _PIECE else lines.pop()
        yield from lines
    if rest:
        yield rest
