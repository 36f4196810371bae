"""Signals as one run of chunks, in the order of the conversation.

A chunk is a whole frame, with the time of its first byte. So frames that overlap on a full-duplex line reach
the listener one after the other.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from testbench.trace.chunks import Chunk, LineError, Mark, marked, one_way
from testbench.trace.uart.pieces import Piece, pieces
from testbench.trace.uart.senders import Sender
from testbench.trace.uart.signal import Signal
from testbench.wire.frames import Direction
from testbench.wire.protocol import Turn, WireProtocol

_HOST, _DEVICE = Direction.TO_DEVICE, Direction.TO_HOST
_A_YEAR = 365 * 86400  # seconds; a time past this is a date
_STOPPED = (
    "it ends in mid-exchange, and does not say for how long it went on."
    " If it went on until the traffic had stopped, add --complete"
)


class _Sent(NamedTuple):
    signal: Signal
    piece: Piece
    direction: Direction
    note: str = ""

    @property
    def turn(self) -> Turn | None:
        return self.piece.turns.get(self.direction)

    @property
    def start(self) -> float:
        return self.signal.starts[self.piece.start]


def merged(signals: Mapping[Sender, Signal], protocol: WireProtocol, is_complete: bool) -> Iterator[Chunk]:
    """The chunks of one link. `is_complete` says that nothing was sent after the capture's end."""
    yield marked(Mark.GAP)  # an analyser can start at any moment
    streams = {sender: _stream(signal, sender, protocol) for sender, signal in signals.items()}
    used = [signal for signal in signals.values() if signal.data]
    is_timed = all(signal.starts for signal in used) and len({signal.in_seconds for signal in used}) < 2
    if len(streams) == 1:
        [(sender, sent)] = streams.items()
        if sender.direction:
            yield one_way(sender.direction)
    elif is_timed:
        sent = heapq.merge(streams[Sender.HOST], streams[Sender.DEVICE], key=attrgetter("start"))
    else:
        yield marked(Mark.UNORDERED, "there are no times, so requests and replies are taken to alternate")
        sent = _in_turns(streams[Sender.HOST], streams[Sender.DEVICE])

    first = min((signal.starts[0] for signal in used if signal.starts), default=0.0)
    origin = first if first > _A_YEAR else 0.0  # other times stay as the analyser shows them
    for each in sent:
        yield from _chunks(each, each.start - origin if is_timed and each.signal.in_seconds else None)
    for signal in signals.values():
        yield from _glitches(signal, len(signal.data), len(signal.data) + 1, None)
    if is_complete:
        yield marked(Mark.DETACHED)
    yield marked(Mark.STOPPED, doubt=_STOPPED)


def _stream(signal: Signal, sender: Sender, protocol: WireProtocol) -> Iterator[_Sent]:
    if direction := sender.direction:
        return (_Sent(signal, piece, direction) for piece in pieces(signal, protocol, direction))
    return _of_both(signal, protocol)


def _of_both(signal: Signal, protocol: WireProtocol) -> Iterator[_Sent]:
    """Each frame goes to the end that can have sent it, or else to the one whose turn it is."""
    due, guard = _HOST, protocol.framing.guard
    guards: list[Piece] = []  # they belong to whatever comes next
    for piece in pieces(signal, protocol, None):
        if not piece.is_frame and guard and not signal.data[piece.start : piece.end].replace(guard, b""):
            guards.append(piece)
            continue
        direction = next(iter(piece.turns)) if len(piece.turns) == 1 else due if piece.is_frame else _DEVICE
        is_guess = piece.is_frame and not piece.turns
        note = (
            "the next frame is no message, and is put down to the end whose turn it was" if is_guess else ""
        )
        yield from (_Sent(signal, each, direction) for each in guards)
        guards.clear()
        yield (sent := _Sent(signal, piece, direction, note))
        if piece.is_frame and sent.turn is not Turn.EVENT:
            due = _DEVICE if direction is _HOST and sent.turn is not Turn.ORDER else _HOST
    yield from (_Sent(signal, each, due) for each in guards)


def _in_turns(host: Iterator[_Sent], device: Iterator[_Sent]) -> Iterator[_Sent]:
    """After each request, what the device sent up to its next reply. A damaged frame counts as either."""
    for request in host:
        yield request
        if request.piece.is_frame and request.turn is not Turn.ORDER:
            for reply in device:
                yield reply
                if reply.piece.is_frame and reply.turn is not Turn.EVENT:
                    break
    yield from device


def _chunks(sent: _Sent, time: float | None) -> Iterator[Chunk]:
    signal, start, end = sent.signal, sent.piece.start, sent.piece.end
    if sent.note:
        yield Chunk(sent.direction, b"", time, Mark.NOTE, sent.note)
    yield from _glitches(signal, start, end, time)
    errors = tuple(error._replace(at=error.at - start) for error in _among(signal.errors, start, end))
    yield Chunk(sent.direction, bytes(signal.data[start:end]), time, errors=errors)


def _glitches(signal: Signal, start: int, end: int, time: float | None) -> Iterator[Chunk]:
    for glitch in _among(signal.glitches, start, end):
        note = f"the analyser marks a {glitch.kind} between bytes, {glitch.where}"
        yield Chunk(_HOST, b"", time, Mark.NOTE, note)


def _among(errors: list[LineError], start: int, end: int) -> list[LineError]:
    at = attrgetter("at")
    return errors[bisect_left(errors, start, key=at) : bisect_left(errors, end, key=at)]
