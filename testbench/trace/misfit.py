"""Whether a capture's damage lies in its description.

A line or a device spoils some frames, or those of one end. If the frames of both ends are all spoilt, or are
all sound under another checksum or length rule, the description is more likely wrong than they are.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from testbench.text import count
from testbench.trace.chunks import Chunk, Mark, marked
from testbench.wire.console import text as console
from testbench.wire.frames import Direction, Drop, Dropped, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder, Framing
from testbench.wire.framings.layouts import LayoutFraming
from testbench.wire.framings.variants import Changes, candidates, changed, is_stock, spelled
from testbench.wire.protocol import WireProtocol

SAMPLE_SIZE = 16384  # bytes at the start of a capture that are looked at
_SAMPLE_TURNS = 64  # so that a capture from a pipe is not held back for long
_GLANCE = 1024  # bytes in which a variant must find a message, to be tried on the whole sample
_PROOF = 16  # bits of checksums that must come right. Some 250 are tried, so fewer could fit by chance
_NAMED = 3  # variants
_LONGEST_TRAILER = 4  # bytes after a frame that may be the rest of it, though they read as text

# Bytes that were sent with no word from the other end between them. None is an unknown sender.
Turn = tuple[Direction | None, bytes]
Framings = Mapping[Direction | None, Framing]


@dataclass
class _Reading:
    """What one framing makes of a sample."""

    messages: list[bytes] = field(default_factory=list)
    unread: int = 0  # frames that are damaged or hold no message, and runs of noise that are no text
    unexcused: int = 0  # those of them that the start or the end of the sample cannot have cut
    unlisted: int = 0  # frames that are surely sound, though they hold no message
    bits: int = 0  # of the checksum of the messages

    @property
    def is_any_sound(self) -> bool:
        return bool(self.messages or self.unlisted)


class _Fit(NamedTuple):
    text: str  # as a description has it
    changes: int
    frames: int


def _is_message(protocol: WireProtocol, direction: Direction | None, payload: bytes) -> bool:
    return any(protocol.turn(payload, each) for each in ([direction] if direction else Direction))


def _framings(protocol: WireProtocol) -> Framings:
    return {each: protocol.framing_for(each or Direction.TO_HOST) for each in (*Direction, None)}


def _read(protocol: WireProtocol, framings: Framings, turns: Sequence[Turn]) -> _Reading:
    reading = _Reading()
    for direction in dict.fromkeys(direction for direction, _ in turns):
        framing, is_message = framings[direction], partial(_is_message, protocol, direction)
        decoder = framing.decoder(protocol.stated_buffer or SAMPLE_SIZE, is_message)
        events = _events(decoder, [data for sender, data in turns if sender is direction])
        frames = [event for event in events + decoder.flush() if not _is_harmless(event, framing)]
        for at, frame in enumerate(frames):
            if isinstance(frame, Frame) and is_message(frame.payload):
                reading.messages.append(frame.payload)
                reading.bits = max(reading.bits, 8 * framing.checksum_size)
            elif (
                isinstance(frame, Frame)
                and isinstance(framing, LayoutFraming)
                and framing.trusts_sound_frames
            ):
                reading.unlisted += 1
            else:
                reading.unread += 1
                reading.unexcused += 0 < at < len(frames) - 1
    return reading


def _is_harmless(event: FrameEvent, framing: Framing) -> bool:
    """Console text, or delimiters that end no frame."""
    return isinstance(event, Noise) and console.is_text(event.sample.strip(framing.empty_frame))


def _events(decoder: Decoder, pieces: Sequence[bytes]) -> list[FrameEvent]:
    return [event for data in pieces for event in decoder.feed(data) + decoder.idle()]


def _glance(turns: Sequence[Turn]) -> Iterator[Turn]:
    left = _GLANCE
    for direction, data in turns[:8]:
        yield direction, data[:left]
        if (left := left - len(data)) <= 0:
            break


def _finds_a_message(protocol: WireProtocol, framings: Framings, turns: Sequence[Turn]) -> bool:
    """A quick look with a device's decoder, which rules out nearly all variants."""
    return any(
        isinstance(event, Frame) and _is_message(protocol, direction, event.payload)
        for direction, data in _glance(turns)
        for event in _events(framings[direction].decoder(_GLANCE), [data])
    )


def _frame_ends(framings: Framings, turns: Sequence[Turn]) -> tuple[int, int]:
    """How many frames end where another begins, or text, or a turn; and how many end elsewhere."""
    right = wrong = 0
    for direction, data in _glance(turns):
        framing = framings[direction]
        decoder = framing.decoder(_GLANCE)
        events = decoder.feed(data) + decoder.flush()
        for event, following in zip_longest(events, events[1:]):
            if isinstance(event, Frame | Dropped):
                is_whole = isinstance(event, Frame) or (
                    event.reason is Drop.BAD_CRC and event.length is not None
                )
                is_followed = not isinstance(following, Noise) or (
                    following.size > _LONGEST_TRAILER and _is_harmless(following, framing)
                )
                right += is_whole and is_followed
                wrong += not (is_whole and is_followed)
    return right, wrong


def _changed(stated: Framings, doubted: Collection[Framing], changes: Changes) -> Framings | None:
    made = {framing: changed(framing, changes) for framing in doubted}
    if not all(made.values()):
        return None
    return {direction: made.get(framing) or framing for direction, framing in stated.items()}


def _doubted(protocol: WireProtocol, turns: Sequence[Turn]) -> list[Framing]:
    """The framings to vary. Where each direction has a checksum of its own, one of the two may be right."""
    stated = _framings(protocol)
    senders = list(dict.fromkeys(direction for direction, _ in turns))
    if len({framing.checksum_size for framing in stated.values()}) > 1:
        senders = [
            sender
            for sender in senders
            for reading in [_read(protocol, stated, [turn for turn in turns if turn[0] is sender])]
            if reading.unread or not reading.messages
        ]
    return list(dict.fromkeys(stated[sender] for sender in senders))


def _fitting(protocol: WireProtocol, turns: Sequence[Turn], stated: _Reading) -> Iterator[_Fit]:
    """Each variant under which the sample is sound."""
    framings, doubted = _framings(protocol), _doubted(protocol, turns)
    in_doubt = [turn for turn in turns if framings[turn[0]] in doubted]

    def has_right_ends(changes: Changes) -> bool:
        variant = _changed(framings, doubted, changes)
        right, wrong = _frame_ends(variant, in_doubt) if variant else (0, 0)
        return right > wrong

    for changes in candidates(doubted[0], has_right_ends) if doubted else ():
        variant = _changed(framings, doubted, changes)
        if not (variant and _finds_a_message(protocol, variant, in_doubt)):
            continue
        reading = _read(protocol, variant, turns)
        gained, bits = set(reading.messages) - set(stated.messages), reading.bits
        # With no checksum, any frame is sound. That counts only if the description reads none.
        is_proven = len(gained) * bits >= _PROOF or (not bits and not stated.messages and len(gained) > 1)
        if is_proven and not reading.unexcused and reading.unread < len(reading.messages):
            yield _Fit(spelled(doubted[0], changes), len(changes), len(reading.messages) + reading.unlisted)


def _suspect(protocol: WireProtocol, turns: Sequence[Turn]) -> str:
    """The length or the checksum, where no variant fits. Only leading bytes show where frames really are."""
    framings = _framings(protocol)
    if not all(isinstance(each, LayoutFraming) and all(each.starts) for each in framings.values()):
        return ""
    right, wrong = _frame_ends(framings, turns)
    if right > max(wrong, 1) and protocol.framing.checksum_size:
        return "Its frames end where their lengths say, but no stock checksum fits: look at the checksum"
    if wrong > max(right, 1):
        return "Its frames have the leading bytes, but do not end where their lengths say: look at the length"
    return ""


def _advice(protocol: WireProtocol, turns: Sequence[Turn], stated: _Reading) -> str:
    fitting = list(islice(_fitting(protocol, turns, stated), _NAMED))
    if not fitting:
        return ""
    most = max(fit.frames for fit in fitting)
    best = [fit for fit in fitting if fit.frames == most]
    fewest = ", or with ".join(fit.text for fit in best if fit.changes == best[0].changes)
    frames = "Its frame is" if most == 1 else f"All of the first {count(most, 'frame')} are"
    return f"{frames} sound with {fewest}"


def advice_on(protocol: WireProtocol, turns: Sequence[Turn]) -> str:
    """A sentence, without its stop, on the keys of a description that would read these bytes; or nothing."""
    stated = _read(protocol, _framings(protocol), turns)
    return _advice(protocol, turns, stated) or ("" if stated.is_any_sound else _suspect(protocol, turns))


def _doubt(protocol: WireProtocol, turns: Sequence[Turn]) -> str:
    stated = _read(protocol, _framings(protocol), turns)
    if stated.is_any_sound and not stated.unread:
        return ""
    doubt = f"the traffic does not fit the description of {protocol.name}"
    if advice := _advice(protocol, turns, stated):
        return f"{doubt}. {advice}"
    if not stated.is_any_sound and len({direction for direction, _ in turns}) == len(Direction):
        suspect = _suspect(protocol, turns) or "Check its framing, length rule and checksum"
        return f"{doubt}: it reads no frame of either end. {suspect}"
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
