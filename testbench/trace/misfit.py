"""Whether a capture's damage lies in its description.

A line or a device spoils some frames, or those of one end. If the frames of both ends are all spoilt, or are
all sound under another checksum or length rule, the description is more likely wrong than they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from testbench.text import count
from testbench.trace.chunks import Chunk, Mark, marked
from testbench.wire.console import text as console
from testbench.wire.frames import Direction, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder, Framing
from testbench.wire.framings.variants import Variant, is_stock, variants
from testbench.wire.protocol import WireProtocol

SAMPLE_SIZE = 16384  # bytes at the start of a capture that are looked at
_SAMPLE_TURNS = 64  # so that a capture from a pipe is not held back for long
_GLANCE = 1024  # bytes in which a variant must find a message, to be tried on the whole sample
_PROOF = 16  # bits of checksums that must come right. Some 250 are tried, so fewer could fit by chance
_NAMED = 3  # variants

# Bytes that were sent with no word from the other end between them. None is an unknown sender.
Turn = tuple[Direction | None, bytes]


@dataclass
class _Reading:
    """What one framing makes of a sample."""

    messages: list[bytes] = field(default_factory=list)
    unread: int = 0  # frames that are damaged or hold no message, and runs of noise that are no text
    unexcused: int = 0  # those of them that the start or the end of the sample cannot have cut


def _is_message(protocol: WireProtocol, direction: Direction | None, payload: bytes) -> bool:
    return any(protocol.turn(payload, each) for each in ([direction] if direction else Direction))


def _read(protocol: WireProtocol, framing: Framing, turns: Sequence[Turn]) -> _Reading:
    reading = _Reading()
    for direction in {direction for direction, _ in turns}:

        def is_message(payload: bytes, direction: Direction | None = direction) -> bool:
            return _is_message(protocol, direction, payload)

        decoder = framing.decoder(protocol.stated_buffer or SAMPLE_SIZE, is_message)
        events = _events(decoder, [data for sender, data in turns if sender is direction])
        frames = [event for event in events + decoder.flush() if not _is_harmless(event, framing)]
        for at, frame in enumerate(frames):
            if isinstance(frame, Frame) and is_message(frame.payload):
                reading.messages.append(frame.payload)
            else:
                reading.unread += 1
                reading.unexcused += 0 < at < len(frames) - 1
    return reading


def _is_harmless(event: FrameEvent, framing: Framing) -> bool:
    """Console text, or delimiters that end no frame."""
    return isinstance(event, Noise) and console.is_text(event.sample.strip(framing.empty_frame))


def _events(decoder: Decoder, pieces: Sequence[bytes]) -> list[FrameEvent]:
    return [event for data in pieces for event in decoder.feed(data) + decoder.idle()]


def _finds_a_message(protocol: WireProtocol, framing: Framing, turns: Sequence[Turn]) -> bool:
    """A quick look with a device's decoder, which rules out nearly all variants."""
    left = _GLANCE
    for direction, data in turns:
        for event in _events(framing.decoder(_GLANCE), [data[:left]]):
            if isinstance(event, Frame) and _is_message(protocol, direction, event.payload):
                return True
        if (left := left - len(data)) <= 0:
            break
    return False


def _fitting(
    protocol: WireProtocol, turns: Sequence[Turn], stated: _Reading
) -> Iterator[tuple[Variant, int]]:
    """Each variant under which the sample is sound, with the number of its frames."""
    for variant in variants(protocol.framing):
        if not _finds_a_message(protocol, variant.framing, turns[:8]):
            continue
        reading = _read(protocol, variant.framing, turns)
        gained, bits = set(reading.messages) - set(stated.messages), 8 * variant.framing.checksum_size
        # With no checksum, any frame is sound. That counts only if the description reads none.
        is_proven = len(gained) * bits >= _PROOF or (not bits and not stated.messages and len(gained) > 1)
        if is_proven and not reading.unexcused and reading.unread < len(reading.messages):
            yield variant, len(reading.messages)


def _advice(protocol: WireProtocol, turns: Sequence[Turn], stated: _Reading) -> str:
    fitting = list(islice(_fitting(protocol, turns, stated), _NAMED))
    if not fitting:
        return ""
    most = max(frames for _, frames in fitting)
    best = [variant for variant, frames in fitting if frames == most]
    fewest = ", or with ".join(str(each) for each in best if len(each.changes) == len(best[0].changes))
    return f"All of the first {count(most, 'frame')} are sound with {fewest}"


def advice_on(protocol: WireProtocol, turns: Sequence[Turn]) -> str:
    """A sentence, without its stop, on the keys of a description that would read these bytes; or nothing."""
    return _advice(protocol, turns, _read(protocol, protocol.framing, turns))


def _doubt(protocol: WireProtocol, turns: Sequence[Turn]) -> str:
    stated = _read(protocol, protocol.framing, turns)
    if stated.messages and not stated.unread:
        return ""
    doubt = f"the traffic does not fit the description of {protocol.name}"
    if advice := _advice(protocol, turns, stated):
        return f"{doubt}. {advice}"
    if not stated.messages and len({direction for direction, _ in turns}) == len(Direction):
        return f"{doubt}: it reads no frame of either end. Check its framing, length rule and checksum"
    return ""


def marking_misfit(chunks: Iterator[Chunk], protocol: WireProtocol) -> Iterator[Chunk]:
    """The chunks of a capture, after a mark if its start shows that the description is wrong."""
    if not is_stock(protocol.framing):
        return chunks
    held, size = [], 0
    turns: list[tuple[Direction, bytearray]] = []
    for chunk in chunks:
        held.append(chunk)
        if chunk.data:
            if not turns or turns[-1][0] is not chunk.direction:
                turns.append((chunk.direction, bytearray()))
            turns[-1][1].extend(chunk.data[: SAMPLE_SIZE - size])
        size += len(chunk.data) or 1
        if size >= SAMPLE_SIZE or len(turns) > _SAMPLE_TURNS:
            break
    doubt = _doubt(protocol, [(direction, bytes(data)) for direction, data in turns])
    return chain([marked(Mark.MISFIT, doubt, doubt)] if doubt else [], held, chunks)
