"""A capture, heard as its link would have been."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from testbench.trace.chunks import Chunk, Mark
from testbench.trace.events import NoteEvent, Sink
from testbench.trace.evidence import Evidence
from testbench.trace.misfit import marking_misfit
from testbench.trace.protocol import TraceProtocol
from testbench.wire.frames import Direction
from testbench.wire.loader import load_protocol
from testbench.wire.protocol import HEAD_SIZE, WireProtocol


def play(
    chunks: Iterable[Chunk], sink: Sink, dialect: str | None = None, protocol: WireProtocol | None = None
) -> bool:
    """Give `sink` each event. False if the capture is cut; what is still open there is then no violation."""
    chunks, protocol = iter(chunks), protocol or load_protocol()
    chunks = marking_misfit(chunks, protocol)
    head = _head(chunks)
    evidence = Evidence(sink)
    listener = TraceProtocol.of(protocol).listener(evidence.hear, not _is_unframed(head, protocol), dialect)
    time, only = None, None
    for chunk in chain(head, chunks):
        if chunk.mark is Mark.CUT:
            return False
        time = chunk.time
        if chunk.mark is None:
            if only and chunk.direction is not only:  # the reader did not look this far ahead
                listener.gap(time)
                only, listener.is_one_way, evidence.is_one_way = None, False, False
            evidence.expect(chunk)
            listener.feed(chunk.direction, chunk.data, time)
        elif chunk.mark is Mark.RESET:
            listener.reset(time)
        elif chunk.mark is Mark.DETACHED:
            evidence.is_finished = True
            listener.finish(time, leaks=False)
        elif chunk.mark in (Mark.GAP, Mark.HEADLESS):
            listener.gap(time)
        elif chunk.mark is Mark.STOPPED:
            evidence.doubt = chunk.doubt
            listener.gap(time)
        elif chunk.mark is Mark.ONE_WAY:
            only, listener.is_one_way, evidence.is_one_way = chunk.direction, True, True
        elif chunk.mark is Mark.UNORDERED:
            evidence.is_unordered = True
        elif chunk.mark is Mark.MIXED:
            evidence.is_mixed = True
        elif chunk.mark is Mark.MISFIT:
            evidence.is_misfit = listener.is_misfit = True
        if chunk.note:
            doubt = chunk.doubt if protocol.has_replies or chunk.mark is not Mark.ONE_WAY else ""
            sink(NoteEvent(chunk.direction, time, 0, 0, None, chunk.note, doubt=doubt))
    listener.finish(time)
    return True


def _head(chunks: Iterator[Chunk]) -> list[Chunk]:
    """Enough chunks to tell frames from bare packets. Over TCP the host speaks first."""
    head = []
    for chunk in islice(chunks, 2 * HEAD_SIZE):
        head.append(chunk)
        if sum(len(each.data) for each in head) >= HEAD_SIZE:
            break
    return head


def _is_unframed(head: list[Chunk], protocol: WireProtocol) -> bool:
    if any(chunk.mark is Mark.GAP for chunk in head):  # the middle of a frame can look like anything
        return False
    sent = (chunk.data[:HEAD_SIZE] for chunk in head if chunk.direction is Direction.TO_DEVICE)
    return protocol.is_unframed(b"".join(sent))
