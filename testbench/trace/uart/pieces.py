"""A signal's bytes, cut where its frames begin and end."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from testbench.trace.uart.signal import Signal
from testbench.wire.frames import Direction, Frame, FrameEvent, Noise
from testbench.wire.protocol import Turn, WireProtocol

_BUFFER = 65536  # as the listeners have
_BLOCK = 4096  # bytes that are fed or passed on at once


class Piece(NamedTuple):
    """A frame, sound or damaged, or a part of what lies between two."""

    start: int
    end: int
    is_frame: bool
    turns: dict[Direction, Turn]  # what it is in each direction in which it reads as a message


def pieces(signal: Signal, protocol: WireProtocol, direction: Direction | None) -> Iterator[Piece]:
    """They cover each byte once. `direction` is None if it is unknown, or if the signal has both."""
    directions = [direction] if direction else list(Direction)
    framing = protocol.framing_for(directions[-1])
    if not direction and framing is not protocol.framing:
        yield from _of_two_framings(signal, protocol)
        return

    def turns(payload: bytes) -> dict[Direction, Turn]:
        return {each: turn for each in directions if (turn := protocol.turn(payload, each))}

    capacity = max(_BUFFER, 2 * (protocol.stated_buffer or 0))
    if direction:
        decoder = protocol.decoder(direction, capacity)
    else:
        decoder = framing.decoder(capacity, lambda payload: bool(turns(payload)))

    def events() -> Iterator[FrameEvent]:
        for start, end in pairwise(_pauses(signal, framing.idle_gap)):
            for at in range(start, end, _BLOCK):
                yield from decoder.feed(bytes(signal.data[at : min(end, at + _BLOCK)]))
            yield from decoder.idle()
        yield from decoder.flush()

    for event in events():
        start, end = event.offset, event.offset + event.size
        if isinstance(event, Noise):
            yield from _lines(signal, start, end)
        else:
            yield Piece(start, end, True, turns(event.payload) if isinstance(event, Frame) else {})


def _of_two_framings(signal: Signal, protocol: WireProtocol) -> Iterator[Piece]:
    """Each end's decoder reads the whole signal. Where their frames overlap, a message wins over damage."""
    frames: dict[tuple[int, int], Piece] = {}
    for direction in Direction:
        for piece in pieces(signal, protocol, direction):
            if piece.is_frame:
                same = frames.get(piece[:2], piece)
                frames[piece[:2]] = piece._replace(turns=same.turns | piece.turns)
    taken, chosen = bytearray(len(signal.data)), []
    for piece in sorted(frames.values(), key=lambda each: (not each.turns, each.start, -each.end)):
        if taken.find(1, piece.start, piece.end) < 0:
            taken[piece.start : piece.end] = b"\1" * (piece.end - piece.start)
            chosen.append(piece)
    at = 0
    for piece in sorted(chosen, key=lambda each: each.start):
        yield from _lines(signal, at, piece.start)
        yield piece
        at = piece.end
    yield from _lines(signal, at, len(signal.data))


def _pauses(signal: Signal, idle_gap: float) -> Iterator[int]:
    """The start, each byte before which the line was idle for `idle_gap` seconds, and the end."""
    yield 0
    if idle_gap and signal.in_seconds and len(starts := signal.starts) > 1:
        byte_time = min(later - earlier for earlier, later in pairwise(starts))
        yield from (at for at in range(1, len(starts)) if starts[at] - starts[at - 1] >= byte_time + idle_gap)
    yield len(signal.data)


def _lines(signal: Signal, start: int, end: int) -> Iterator[Piece]:
    """Console text can go on for minutes, so each of its lines gets its own time."""
    while start < end:
        limit = min(end, start + _BLOCK)
        stop = signal.data.find(b"\n", start, limit) + 1 or limit
        yield Piece(start, stop, False, {})
        start = stop
