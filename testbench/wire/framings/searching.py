"""A host's decoder for framings with no delimiter. It finds frames by their content, as USB loses the timing.

A frame may start at any byte, and one frame may hold another as data. So a match counts at once only if
nothing but text comes before it and its end is certain. Any other waits until a silence, the end of the
stream or enough further bytes show that it is no part of a longer frame.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from testbench.text import count
from testbench.wire.console import text as console
from testbench.wire.frames import NOISE_SAMPLE, Frame, FrameEvent, Noise
from testbench.wire.framing import Decoder


class Match(NamedTuple):
    """A sound frame among the held bytes."""

    start: int
    end: int
    payload: bytes


class SearchingDecoder(Decoder):
    def __init__(self, strict: Callable[[], Decoder], longest: int) -> None:
        """`strict` makes a device's decoder, and `longest` is the size of the largest frame on the wire."""
        self._strict = strict
        self._longest = max(longest, NOISE_SAMPLE)
        self._offset = 0  # in the stream, of the held bytes
        self._restart()

    def _restart(self) -> None:
        self._held = bytearray()  # at most two of the longest frames
        self._text = 0
        self._matches: list[Match] = []

    @abstractmethod
    def _examine(self) -> int:
        """Note the matches that the last held byte ends, and return how many held bytes are now decided."""

    def _whole_frame(self, data: bytes, at: int) -> Match | None:
        """The frame at `at`, if it is the one that examining `data` from there, byte by byte, would find."""
        return None

    def _follows_text(self, start: int) -> bool:
        """Whether only text comes before this held byte."""
        if start > self._text:
            self._text = console.text_end(self._held, self._text)
        return start <= self._text

    @property
    def partial(self) -> str:
        if console.is_text(self._held):
            return ""
        last = self._unmatched(bytes(self._held), self._offset)[-1]
        if isinstance(last, Noise):
            return ""
        why = "" if isinstance(last, Frame) else f": {last}"
        return f"{count(last.size, 'byte')} that are no whole message{why}"

    @property
    def noise(self) -> bytes:
        first = self._unmatched(bytes(self._held), self._offset)[:1]
        return first[0].sample if first and isinstance(first[0], Noise) else b""

    @property
    def resync(self) -> bytes:
        return b""

    def feed(self, data: bytes) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        inputs = [(data, 0)]  # bytes that were held beyond a decision go on top, to be read again
        while inputs:
            data, at = inputs.pop()
            while at < len(data):
                if not self._held and (match := self._whole_frame(data, at)):  # as nearly all traffic is
                    events.append(Frame(self._offset, match.end - at, match.payload))
                    self._offset += match.end - at
                    at = match.end
                    continue
                self._held.append(data[at])
                at += 1
                decided = self._examine()
                if not decided and len(self._held) == 2 * self._longest:
                    # Whatever starts in the first half has ended. Text is not cut inside a character.
                    decided = console.character_start(self._held, self._longest)
                if decided and (rest := self._decide(decided, events)):
                    inputs += (data, at), (rest, 0)
                    break
        return events

    def idle(self) -> list[FrameEvent]:
        """Sound frames only: on a host, a silence can also fall in the middle of a frame."""
        events: list[FrameEvent] = []
        if self._matches:
            events += self.feed(self._decide(self._matches[-1].end, events))
        unknown = self._unmatched(bytes(self._held), self._offset)
        if unknown and isinstance(unknown[-1], Frame):
            self._decide(len(self._held), events)
        return events

    def flush(self) -> list[FrameEvent]:
        events: list[FrameEvent] = []
        self._decide(len(self._held), events)
        return events

    def _decide(self, limit: int, events: list[FrameEvent]) -> bytes:
        """Emit the events that start before `limit`, and return the bytes after them."""
        held, at = bytes(self._held), 0
        for start, end, payload in sorted(self._matches, key=lambda match: (match.start, -match.end)):
            if at <= start < limit:
                events += self._unmatched(held[at:start], self._offset + at)
                events.append(Frame(self._offset + start, end - start, payload))
                at = end
        events += self._unmatched(held[at:limit], self._offset + at)
        at = max(at, limit)
        self._offset += at
        self._restart()
        return held[at:]

    def _unmatched(self, data: bytes, offset: int) -> list[FrameEvent]:
        """Bytes that hold no message: text, and then whatever a device would make of the rest."""
        text = len(data) if console.is_text(data) else console.lines_end(data)
        events: list[FrameEvent] = [Noise(offset, text, data[: min(text, NOISE_SAMPLE)])] if text else []
        if text < len(data):
            decoder = self._strict()
            for event in decoder.feed(data[text:]) + decoder.flush():
                events.append(replace(event, offset=offset + text + event.offset))
        return events
