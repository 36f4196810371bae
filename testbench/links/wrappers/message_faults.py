"""Faults that name a message: a request, or the reply to it, is lost, delayed, repeated or damaged.

A frame has a name only once it is whole, so each direction holds its bytes until the protocol's decoder has
placed them, or the line has fallen silent. They then join a queue, in which nothing overtakes, as on a serial
line. Bytes that no fault strikes pass as they came. A reply is known by the request that it answers.
"""

import copy
import re
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from testbench.errors import UsageError
from testbench.links.base import Link, LinkWrapper, protocol_of, sleep_until
from testbench.text import count
from testbench.wire.damage import Damage, DamageKind, xor_byte
from testbench.wire.frames import Direction, Frame, FrameEvent
from testbench.wire.framing import Framing
from testbench.wire.protocol import Turn, WireProtocol

MESSAGE_KINDS = "lose", "delay", "repeat", "damage"
DEFAULT_DELAY = 1.0  # seconds
STRIKES_TOLD = 4  # that a failure names

_SYNTAX = re.compile(r"(h2d|d2h):([a-z]+)@([^#+]+)(?:#(\*|[1-9]\d{0,8}))?(?:\+(\d{1,6}\.?\d*|\.\d+))?", re.I)
_CAPACITY = 1 << 20  # bytes of one frame
_SILENCE = 0.1  # seconds after which held bytes go on, where the framing states no gap
_GAP_MARGIN = 1.25  # a receiver counts its stated silence in ticks
_SEND_TIME = 5.0  # seconds for the device to take bytes that were held, beside their time on the wire
_WAITING_KEPT = 64


@dataclass(frozen=True)
class MessageFault:
    """Strikes the `nth` request of that `name`, or the reply to it. None stands for every one."""

    kind: str
    direction: Direction
    name: str
    nth: int | None = 1
    seconds: float = DEFAULT_DELAY

    def __str__(self) -> str:
        delay = f"+{self.seconds:g}" if self.kind == "delay" else ""
        return f"{self.direction}:{self.kind}@{self.name}#{self.nth or '*'}{delay}"

    @property
    def may_harm(self) -> bool:
        """Whether the device could run something that the host did not ask for."""
        return self.direction is Direction.TO_DEVICE and self.kind in ("repeat", "damage")


def parse_message_fault(word: str) -> MessageFault:
    """Such as `d2h:lose@upload_end` or `h2d:delay@write#3+0.5`. Raises `UsageError`."""
    match = _SYNTAX.fullmatch(word)
    if not match or match[2].lower() not in MESSAGE_KINDS:
        raise UsageError(
            f"{word!r} is not a fault: write h2d:KIND@NAME for a request or d2h:KIND@NAME for its reply,"
            f" where KIND is one of {', '.join(MESSAGE_KINDS)}. #N after the name picks the Nth, from 1,"
            " and #* every one. A delay may end in +SECONDS"
        )
    direction, kind, name, nth, seconds = match.groups()
    if seconds and kind.lower() != "delay":
        raise UsageError(f"only a delay has a duration, so {word!r} cannot")
    number = None if nth == "*" else int(nth or 1)
    delay = float(seconds or DEFAULT_DELAY)
    return MessageFault(kind.lower(), Direction(direction.lower()), name, number, delay)


def known_name(protocol: WireProtocol, name: str) -> str:
    """Return a request's `name` as the protocol spells it. Raises `UsageError`, which lists the names."""
    names = protocol.request_names
    if name in names:
        return name
    for known in names:
        if known.lower() == name.lower():
            return known
    raise UsageError(f"{protocol.name} has no request {name!r}; it has {', '.join(names) or 'no names'}")


class Exchange(NamedTuple):
    """The `nth` request of that `name`, counted from 1."""

    name: str
    nth: int


@dataclass
class Outcome:
    """What has passed and what has struck since the link opened. No snapshot takes it back."""

    requests: Counter[str] = field(default_factory=Counter)
    struck: set[MessageFault] = field(default_factory=set)
    held_back: set[MessageFault] = field(default_factory=set)
    untold: deque[MessageFault] = field(default_factory=lambda: deque(maxlen=STRIKES_TOLD))
    unnamed: int = 0  # sound frames from the host that are no request of the protocol's
    # If they are wanted: in order, and whether each was answered.
    exchanges: dict[Exchange, bool] | None = None


class _Splitter:
    """Cuts one direction into pieces. Each comes with its payload, if it is a sound frame."""

    def __init__(self, protocol: WireProtocol, direction: Direction) -> None:
        self._protocol, self._direction = protocol, direction
        self.framing = protocol.framing_for(direction)
        self.silence = self.framing.idle_gap or _SILENCE
        self.clear()

    def clear(self) -> None:
        self._decoder = self._protocol.decoder(self._direction, _CAPACITY)
        self.held = bytearray()

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.clear()
        twin.feed(bytes(self.held))
        return twin

    def feed(self, data: bytes) -> list[tuple[bytes, bytes | None]]:
        self.held += data
        pieces = self._cut(self._decoder.feed(data))
        return pieces + self.release() if len(self.held) > 2 * _CAPACITY else pieces

    def release(self) -> list[tuple[bytes, bytes | None]]:
        """After a silence, which may have ended a frame."""
        pieces = self._cut(self._decoder.idle())
        if self.held:
            pieces.append((bytes(self.held), None))
        self.clear()
        return pieces

    def _cut(self, events: list[FrameEvent]) -> list[tuple[bytes, bytes | None]]:
        pieces = []
        for event in events:
            pieces.append(
                (bytes(self.held[: event.size]), event.payload if isinstance(event, Frame) else None)
            )
            del self.held[: event.size]
        return pieces


class _Queued(NamedTuple):
    data: bytes
    due: float  # by `time.monotonic`
    is_apart: bool  # a fault has brought it close to the frame before it


class _Traffic:
    """Both directions, with no I/O: bytes go in, and wait in `queues` as the faults have left them."""

    def __init__(self, protocol: WireProtocol, faults: list[MessageFault], is_disposable: bool) -> None:
        self.outcome = Outcome()
        self.splitters = {direction: _Splitter(protocol, direction) for direction in Direction}
        self.queues: dict[Direction, deque[_Queued]] = {direction: deque() for direction in Direction}
        self.spared = 0  # bytes from the host, from the first that is held, which must arrive unchanged
        self._protocol, self._faults, self._is_disposable = protocol, faults, is_disposable
        self._counts: Counter[str] = Counter()
        self._waiting: deque[tuple[bytes, Exchange | None]] = deque(maxlen=_WAITING_KEPT)

    def copy(self, outcome: Outcome) -> Self:
        twin = copy.copy(self)
        twin.outcome, twin._counts, twin._waiting = outcome, self._counts.copy(), self._waiting.copy()
        twin.splitters = {direction: each.copy() for direction, each in self.splitters.items()}
        twin.queues = {direction: each.copy() for direction, each in self.queues.items()}
        return twin

    def forget_bytes(self) -> None:
        self.spared = 0
        self._waiting.clear()
        for direction in Direction:
            self.splitters[direction].clear()
            self.queues[direction].clear()

    def feed(self, direction: Direction, data: bytes) -> None:
        """No data stands for a silence."""
        splitter = self.splitters[direction]
        for wire, payload in splitter.feed(data) if data else splitter.release():
            if payload is None:
                faults = []
            else:
                faults = self._request(payload) if direction is Direction.TO_DEVICE else self._reply(payload)
            if direction is Direction.TO_DEVICE:
                self.spared = max(0, self.spared - len(wire))
            self._queue(direction, wire, payload or b"", faults)

    def _request(self, payload: bytes) -> list[MessageFault]:
        name = self._protocol.request_name(payload)
        if name is None:
            self.outcome.unnamed += bool(payload)
            return []
        self._counts[name] += 1
        self.outcome.requests[name] += 1
        exchange = Exchange(name, self._counts[name])
        if self.outcome.exchanges is not None:
            self.outcome.exchanges[exchange] = False
        faults = self._strike(Direction.TO_DEVICE, exchange)
        kinds = {fault.kind for fault in faults}
        is_heard = not kinds & {"lose", "damage"}
        if is_heard and self._protocol.turn(payload, Direction.TO_DEVICE) is Turn.REQUEST:
            self._waiting.append((payload, exchange))
            if "repeat" in kinds:
                self._waiting.append((payload, None))
        return faults

    def _reply(self, payload: bytes) -> list[MessageFault]:
        for index, (request, exchange) in enumerate(self._waiting):
            if self._protocol.is_answer(request, payload):
                for _ in range(index + 1):  # those before it have gone unanswered
                    self._waiting.popleft()
                if exchange and self.outcome.exchanges is not None:
                    self.outcome.exchanges[exchange] = True
                return self._strike(Direction.TO_HOST, exchange) if exchange else []
        return []

    def _strike(self, direction: Direction, exchange: Exchange) -> list[MessageFault]:
        striking = []
        for fault in self._faults:
            if (fault.direction, fault.name) == (direction, exchange.name) and fault.nth in (
                None,
                exchange.nth,
            ):
                is_spared = self.spared and direction is Direction.TO_DEVICE and fault.kind != "delay"
                if is_spared or (fault.may_harm and not self._is_disposable):
                    self.outcome.held_back.add(fault)
                else:
                    striking.append(fault)
        self.outcome.struck.update(striking)
        self.outcome.untold += striking
        return striking

    def _queue(self, direction: Direction, wire: bytes, payload: bytes, faults: list[MessageFault]) -> None:
        kinds, queue = {fault.kind for fault in faults}, self.queues[direction]
        if "lose" in kinds:
            return
        if "damage" in kinds:
            wire = _damaged(self.splitters[direction].framing, wire, payload)
        now = time.monotonic()
        due = now + sum(fault.seconds for fault in faults if fault.kind == "delay")
        is_behind_a_delay = bool(queue) and queue[-1].due > now
        queue.append(_Queued(wire, max(due, queue[-1].due) if queue else due, is_behind_a_delay))
        if "repeat" in kinds:
            queue.append(queue[-1]._replace(is_apart=True))


def _damaged(framing: Framing, wire: bytes, payload: bytes) -> bytes:
    """One bit is wrong: in the checksum, or if there is none in the payload's last byte."""
    try:
        if framing.checksum_size and DamageKind.CRC in framing.damage_kinds:
            return framing.encode(payload, [Damage(DamageKind.CRC, value=1)])
        return framing.encode(xor_byte(payload, Damage(DamageKind.FLIP, -1, 1)))
    except UsageError:  # the framing cannot carry the changed payload
        return xor_byte(wire, Damage(DamageKind.FLIP, len(wire) // 2, 1))


class MessageFaultLink(LinkWrapper):
    """Raises `UsageError` if a fault names no request of the link's protocol."""

    def __init__(self, inner: Link, faults: Iterable[MessageFault]) -> None:
        super().__init__(inner)
        protocol = protocol_of(inner)
        self._faults = [replace(fault, name=known_name(protocol, fault.name)) for fault in faults]
        if not inner.traits.framed:
            raise UsageError(f"{inner.traits.name} has no frames, so a fault cannot name a message")
        self._traffic = _Traffic(protocol, self._faults, inner.traits.disposable)
        self.outcome = self._traffic.outcome
        self._written_at = 0.0

    def missed(self) -> Iterator[str]:
        """Says of each fault that never struck, why."""
        for fault in self._faults:
            if fault in self.outcome.struck:
                continue
            sent = self.outcome.requests[fault.name]
            if fault in self.outcome.held_back:
                why = "it was held back, since it could have done harm"
            elif sent < (fault.nth or 1):
                why = f"the host sent {fault.name} {count(sent, 'time')}"
            else:
                why = "no reply to that request was read"
            yield f"the fault {fault} never struck: {why}"

    def take_injected(self) -> tuple[str, ...]:
        untold = tuple(map(str, self.outcome.untold))
        self.outcome.untold.clear()
        return self.inner.take_injected() + untold

    def foresee(self, data: bytes) -> bytes:
        twin = self._traffic.copy(Outcome())
        queue, held = twin.queues[Direction.TO_DEVICE], bytes(twin.splitters[Direction.TO_DEVICE].held)
        queue.clear()
        twin.feed(Direction.TO_DEVICE, data)
        twin.feed(Direction.TO_DEVICE, b"")
        # What was held has been foreseen already.
        return self.inner.foresee(b"".join(each.data for each in queue).removeprefix(held))

    def spare(self, size: int) -> None:
        self._traffic.spared = len(self._traffic.splitters[Direction.TO_DEVICE].held) + size
        self.inner.spare(size)

    def write(self, data: bytes, timeout: float) -> int:
        if data:
            self._traffic.feed(Direction.TO_DEVICE, bytes(data))
            self._written_at = time.monotonic()
            self._send_due()
        return len(data)

    def _next_send(self) -> float | None:
        """When bytes from the host next have to go on, if any are here."""
        queue, splitter = (
            self._traffic.queues[Direction.TO_DEVICE],
            self._traffic.splitters[Direction.TO_DEVICE],
        )
        if queue:
            return queue[0].due
        return self._written_at + splitter.silence if splitter.held else None

    def _send_due(self) -> None:
        queue, splitter = (
            self._traffic.queues[Direction.TO_DEVICE],
            self._traffic.splitters[Direction.TO_DEVICE],
        )
        if splitter.held and time.monotonic() >= self._written_at + splitter.silence:
            self._traffic.feed(Direction.TO_DEVICE, b"")
        while queue and queue[0].due <= time.monotonic():
            data, _, is_apart = queue.popleft()
            if is_apart and splitter.framing.idle_gap:
                self.inner.pause(_GAP_MARGIN * splitter.framing.idle_gap)
            self.inner.send(data, _SEND_TIME + len(data) * self.traits.byte_time)

    def pause(self, seconds: float) -> None:
        self._traffic.feed(Direction.TO_DEVICE, b"")
        self._send_due()
        self.inner.pause(seconds)

    def read(self, timeout: float) -> bytes:
        deadline, waited = time.monotonic() + timeout, False
        queue, splitter = self._traffic.queues[Direction.TO_HOST], self._traffic.splitters[Direction.TO_HOST]
        while True:
            self._send_due()
            if queue and queue[0].due <= time.monotonic():
                data = queue.popleft().data
                if queue and queue[0].is_apart:
                    gap = _GAP_MARGIN * splitter.framing.idle_gap
                    queue[0] = queue[0]._replace(due=max(queue[0].due, time.monotonic() + gap))
                return data
            if waited and time.monotonic() >= deadline and not splitter.held:
                return b""
            moments = [each for each in (self._next_send(), queue[0].due if queue else None) if each]
            wake = min([deadline, *moments])
            # Only the device's link can tell a silence, since its time may be virtual.
            was_held = bool(splitter.held)
            data = self.inner.read(splitter.silence if was_held else max(0.0, wake - time.monotonic()))
            waited = True
            if data or was_held:
                self._traffic.feed(Direction.TO_HOST, data)
                if splitter.held and not queue and time.monotonic() > deadline + _SEND_TIME:
                    self._traffic.feed(Direction.TO_HOST, b"")  # it never falls silent
            elif moments:
                sleep_until(wake)
            else:
                return b""

    def reset(self) -> None:
        self.inner.reset()
        self._traffic.forget_bytes()

    def snapshot(self) -> Any:
        return self.inner.snapshot(), self._traffic.copy(self.outcome)

    def restore(self, snapshot: Any) -> None:
        device, traffic = snapshot
        self.inner.restore(device)
        self._traffic = traffic.copy(self.outcome)
