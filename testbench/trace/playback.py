"""A capture, heard as its link would have been."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from testbench.protocol.bare import is_bare
from testbench.protocol.codec import HEAD
from testbench.trace.bare import BareListener
from testbench.trace.capture import Chunk, Mark
from testbench.trace.events import Direction, Sink
from testbench.trace.listener import FramedListener


def play(chunks: Iterable[Chunk], sink: Sink, dialect: str | None = None) -> bool:
    """Give `sink` each event. False if the capture is cut; what is still open there is then no violation."""
    chunks = iter(chunks)
    opening = _opening(chunks)
    start = b"".join(chunk.data[: HEAD.size] for chunk in opening if chunk.direction is Direction.TO_DEVICE)
    listener = BareListener(sink, dialect) if is_bare(start) else FramedListener(sink)
    time, leaks = None, True
    for chunk in chain(opening, chunks):
        if chunk.mark is Mark.CUT:
            return False
        time = chunk.time
        if chunk.mark is Mark.RESET:
            listener.reset(time)
        elif chunk.mark is Mark.DETACHED:
            leaks = False
        else:
            listener.feed(chunk.direction, chunk.data, time)
    listener.finish(time, leaks)
    return True


def _opening(chunks: Iterator[Chunk]) -> list[Chunk]:
    """Enough chunks to tell frames from bare packets. Over TCP the host speaks first."""
    opening = []
    for chunk in islice(chunks, 2 * HEAD.size):
        opening.append(chunk)
        if sum(len(each.data) for each in opening) >= HEAD.size:
            break
    return opening
