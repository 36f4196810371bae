"""A capture, heard as a link would have been."""

from collections.abc import Iterable

from testbench.trace.capture import Chunk, Mark
from testbench.trace.events import Sink
from testbench.trace.listener import FramedListener


def play(chunks: Iterable[Chunk], sink: Sink, dialect: str | None = None) -> bool:
    """Give `sink` each event. False if the capture is cut; what is still open there is then no violation."""
    listener = FramedListener(sink)
    time, leaks = None, True
    for chunk in chunks:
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
