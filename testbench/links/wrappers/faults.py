"""A bad line, on demand. Where the faults strike depends on the seed alone, not on how bytes are chunked."""

import copy
import logging
import math
import random
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from testbench.errors import LinkClosed, UsageError
from testbench.links.base import Link, LinkWrapper, sleep_until
from testbench.links.wrappers.message_faults import (
    STRIKES_TOLD,
    MessageFault,
    MessageFaultLink,
    parse_message_fault,
)
from testbench.text import count, printable

_CHANGES = ("flip", "drop", "repeat", "insert", "cut")
KINDS = (*_CHANGES, "split", "stall", "disconnect")
DIRECTIONS = ("h2d", "d2h")

_log = logging.getLogger(__name__)

_DEFAULT_STALL = 0.1
_STRIKES_KEPT = 10_000
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e-\d+)?"
_NAMED = re.compile(r"@[^\W\d]")
_SYNTAX = re.compile(rf"(?:(h2d|d2h):)?([a-z]+)(?:@(\d{{1,18}})|:({_NUMBER}))(?:\+({_NUMBER}))?")


@dataclass(frozen=True)
class Fault:
    """Strikes the byte at `offset` of a direction's stream, or each byte with the chance `rate`."""

    kind: str
    direction: str | None = None  # both
    offset: int | None = None
    rate: float = 0.0
    seconds: float = _DEFAULT_STALL

    def __str__(self) -> str:
        direction = f"{self.direction}:" if self.direction else ""
        where = f":{self.rate}" if self.offset is None else f"@{self.offset}"
        return direction + self.kind + where + (f"+{self.seconds}" if self.kind == "stall" else "")


def parse_faults(text: str) -> tuple[Fault | MessageFault, ...]:
    """Such as `flip:0.001,d2h:drop@120,h2d:stall@40+0.5,d2h:lose@upload_end`."""
    words = filter(None, map(str.strip, text.split(",")))
    return tuple(
        parse_message_fault(word) if _NAMED.search(word) else _parse_fault(word.lower()) for word in words
    )


def _parse_fault(word: str) -> Fault:
    match = _SYNTAX.fullmatch(word)
    if not match or match[2] not in KINDS:
        raise UsageError(
            f"{word!r} is not a fault: write [h2d:|d2h:]KIND@OFFSET or [h2d:|d2h:]KIND:RATE,"
            f" where KIND is one of {', '.join(KINDS)}. A stall may end in +SECONDS."
            " A fault can also name a message, as in d2h:lose@NAME"
        )
    direction, kind, offset, rate, seconds = match.groups()
    if rate and float(rate) > 1:
        raise UsageError(f"the rate of {word!r} is a chance for each byte, from 0 to 1")
    if seconds and kind != "stall":
        raise UsageError(f"only a stall has a duration, so {word!r} cannot")
    return Fault(
        kind, direction, int(offset) if offset else None, float(rate or 0), float(seconds or _DEFAULT_STALL)
    )


class _Schedule:
    """The offset at which one fault strikes next in one direction."""

    def __init__(self, fault: Fault, seed: str) -> None:
        self.fault = fault
        self.random = random.Random(seed)
        self.due = self._after(-1) if fault.offset is None else fault.offset

    def _after(self, offset: float) -> float:
        rate = self.fault.rate
        if rate in (0, 1):
            return offset + 1 if rate else math.inf
        return offset + 1 + math.log(1 - self.random.random()) // math.log1p(-rate)

    def advance(self) -> None:
        self.due = self._after(self.due)


@dataclass
class _Tally:
    """What the faults have done since the link opened. No snapshot takes it back."""

    struck: deque[Fault] = field(default_factory=lambda: deque(maxlen=_STRIKES_KEPT))
    used: set[Fault] = field(default_factory=set)  # as they were given
    held_back: Counter[Fault] = field(default_factory=Counter)
    untold: deque[Fault] = field(default_factory=lambda: deque(maxlen=STRIKES_TOLD))


class _Lane:
    """One direction. `offset` counts the bytes that its sender sent, not those that arrive."""

    def __init__(self, direction: str, faults: Iterable[Fault], seed: int, tally: _Tally) -> None:
        self.offset = 0
        self.spared_until = 0  # the offset before which no byte is changed
        self.stalled_until = 0.0
        self.cut = False
        self.disconnected = False
        self._direction = direction
        self._tally = tally
        self._schedules = [
            _Schedule(fault, f"{seed} {direction} {index}")
            for index, fault in enumerate(faults)
            if fault.direction in (direction, None)
        ]

    def copy(self) -> Self:
        """A lane that will strike just as this one would."""
        twin = copy.copy(self)
        twin._schedules = [copy.copy(schedule) for schedule in self._schedules]
        for schedule in twin._schedules:
            schedule.random = copy.copy(schedule.random)
        return twin

    def clear_run(self, size: int) -> int:
        """How many of the next `size` bytes no fault touches."""
        return int(min([size, *(schedule.due - self.offset for schedule in self._schedules)]))

    def _strike(self, *kinds: str) -> list[_Schedule]:
        due = [each for each in self._schedules if each.due == self.offset and each.fault.kind in kinds]
        striking = []
        for schedule in due:
            schedule.advance()
            fault = schedule.fault
            if fault.kind in _CHANGES and self.offset < self.spared_until:
                self._tally.held_back[fault] += 1
                continue
            self._tally.used.add(fault)
            self._tally.struck.append(Fault(fault.kind, self._direction, self.offset, seconds=fault.seconds))
            if fault.kind != "split":  # which any line may do
                self._tally.untold.append(self._tally.struck[-1])
            striking.append(schedule)
        return striking

    def interrupt(self) -> bool:
        """Strike with the faults that come before the next byte, and say whether there were any."""
        due = self._strike("split", "stall", "disconnect")
        for fault in (schedule.fault for schedule in due):
            self.disconnected |= fault.kind == "disconnect"
            if fault.kind == "stall":
                self.stalled_until = max(self.stalled_until, time.monotonic() + fault.seconds)
        return bool(due)

    def damage(self, byte: bytes) -> bytes:
        """What arrives in place of the next byte."""
        for schedule in self._strike(*_CHANGES):
            match schedule.fault.kind:
                case "flip":
                    bit = 1 << schedule.random.randrange(8)
                    byte = bytes(value ^ bit for value in byte)
                case "drop":
                    byte = b""
                case "repeat":
                    byte *= 2
                case "insert":
                    byte = schedule.random.randbytes(1) + byte
                case "cut":
                    self.cut = True
        self.offset += 1
        return b"" if self.cut else byte

    def foresee(self, data: bytes) -> bytes:
        """What would arrive of `data`. This lane stays as it is."""
        if not self.cut and self.clear_run(len(data)) == len(data):
            return data
        twin = self.copy()
        twin._tally = _Tally()
        pieces, at = [], 0
        while at < len(data) and not twin.disconnected:
            arriving, taken = twin.carry(data, at)
            pieces.append(arriving)
            at += taken
        return b"".join(pieces)

    def carry(self, data: bytes, at: int = 0) -> tuple[bytes, int]:
        """What arrives of the bytes from `at` up to the next interruption, and how many those are."""
        start, pieces = at, []
        while at < len(data) and not self.interrupt():
            if run := self.clear_run(len(data) - at):
                pieces.append(b"" if self.cut else data[at : at + run])
                self.offset += run
            else:
                pieces.append(self.damage(data[at : at + 1]))
            at += run or 1
        return b"".join(pieces), at - start

    def wait(self, deadline: float) -> bool:
        """Sit out a stall, and say whether it ended in time."""
        sleep_until(min(self.stalled_until, deadline))
        return self.stalled_until <= deadline


class FaultyLink(LinkWrapper):
    """Damages the bytes that pass. `struck` lists the latest faults, each at its exact offset.

    As it closes, it logs a warning for each fault that never struck, or that was held back for safety. If
    that fault names a message, it is an error.

    Args:
        inner: The link to wrap. Closing this one closes it.
        faults: What to do to the bytes or to messages, such as `"flip:0.001,d2h:drop@120,d2h:lose@ping"`.
        seed: Chooses the bytes for the faults that have a rate.

    Raises:
        UsageError: A fault is written wrongly, or names no request of the link's protocol.
    """

    def __init__(self, inner: Link, faults: str | Iterable[Fault | MessageFault], seed: int = 0) -> None:
        given = parse_faults(faults) if isinstance(faults, str) else tuple(faults)
        named = [fault for fault in given if isinstance(fault, MessageFault)]
        # Nearest to the device, so that a request which other faults have destroyed is owed no reply.
        self._named = MessageFaultLink(inner, named) if named else None
        super().__init__(self._named or inner)
        self._faults = [fault for fault in given if isinstance(fault, Fault)]
        self._tally = _Tally()
        self.struck = self._tally.struck
        self._out, self._in = (_Lane(direction, self._faults, seed, self._tally) for direction in DIRECTIONS)
        self._furthest = 0, 0  # the offsets that were reached before a snapshot was restored
        self._held = b""  # from the device, and not passed on yet

    def _require_connected(self) -> None:
        if self._out.disconnected or self._in.disconnected:
            raise LinkClosed(f"the link to {self.traits.name} is down: an injected fault disconnected it")

    def foresee(self, data: bytes) -> bytes:
        """Return what would reach the port if `data` were written next."""
        return self.inner.foresee(self._out.foresee(data))

    def spare(self, size: int) -> None:
        """Hold back the faults that would change the next `size` bytes that are written."""
        self._out.spared_until, self._out.cut = self._out.offset + size, False
        self.inner.spare(size)

    def take_injected(self) -> tuple[str, ...]:
        """Return the latest few faults that have struck since the last call, but for splits."""
        untold = tuple(map(str, self._tally.untold))
        self._tally.untold.clear()
        return self.inner.take_injected() + untold

    def write(self, data: bytes, timeout: float) -> int:
        lane, deadline = self._out, time.monotonic() + timeout
        self._in.cut = False
        lane.interrupt()
        self._require_connected()
        if not data or not lane.wait(deadline):
            return 0
        timeout = max(0.0, deadline - time.monotonic())
        if run := lane.clear_run(len(data)):
            taken = run if lane.cut else self.inner.write(data[:run], timeout)
            lane.offset += taken
            return taken
        arriving = lane.damage(data[:1])
        while arriving:
            if not (taken := self.inner.write(arriving, timeout)):
                return 0
            arriving = arriving[taken:]
        return 1

    def read(self, timeout: float) -> bytes:
        lane, deadline = self._in, time.monotonic() + timeout
        self._out.cut = False
        while True:
            self._require_connected()
            if not lane.wait(deadline):
                return b""
            self._held = self._held or self.inner.read(max(0.0, deadline - time.monotonic()))
            if not self._held:
                return b""
            arriving, taken = lane.carry(self._held)
            self._held = self._held[taken:]
            if arriving:
                return arriving
            if not self._held and time.monotonic() > deadline:
                return b""

    def snapshot(self) -> Any:
        return self.inner.snapshot(), self._out.copy(), self._in.copy(), self._held

    def restore(self, snapshot: Any) -> None:
        """Go back to `snapshot`. The same faults then strike the same bytes again."""
        device, outgoing, incoming, held = snapshot
        self.inner.restore(device)
        self._furthest = self._reached()
        self._out, self._in, self._held = outgoing.copy(), incoming.copy(), held

    def reset(self) -> None:
        """Restart the device, and undo a `disconnect` fault. Raises `LinkError` if `inner` cannot reset."""
        self.inner.reset()
        self._held = b""
        for lane in self._out, self._in:
            lane.disconnected = lane.cut = False
            lane.stalled_until = 0.0

    def _reached(self) -> tuple[int, int]:
        return max(self._furthest[0], self._out.offset), max(self._furthest[1], self._in.offset)

    def _warnings(self) -> Iterator[str]:
        sent, received = self._reached()
        for fault in self._faults:
            if times := self._tally.held_back[fault]:
                yield f"the fault {fault} was held back {count(times, 'time')}, where it could have done harm"
            elif fault not in self._tally.used:
                traffic = f"the host sent {count(sent, 'byte')}, and the device {received:,}"
                yield f"the fault {fault} never struck: {traffic}"

    def missed(self) -> list[str]:
        """Return a sentence for each fault that has not struck so far, or that was held back."""
        return [*self._warnings(), *(self._named.missed() if self._named else ())]

    def close(self) -> None:
        """Close the inner link, and warn of the faults that never struck or were held back.

        Raises:
            UsageError: A fault that names a message never struck, so the run did not test what it was to.
        """
        was_closed, self._closed = self._closed, True
        self.inner.close()
        if was_closed:
            return
        named = list(self._named.missed()) if self._named else []
        is_error = bool(named) and sys.exception() is None  # it must not hide why the run has ended
        for warning in self._warnings() if is_error else self.missed():
            _log.warning("%s: %s", printable(self.traits.name), warning)
        if is_error:
            raise UsageError("; ".join(named))
