"""Makes a failing case as small and as plain as it will go."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from testbench.checks import requests
from testbench.checks.model import ABSENT
from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case, Fill, stretched
from testbench.protocol.classic import CLASSIC
from testbench.protocol.damage import Harm
from testbench.protocol.fields import MalformedPacket
from testbench.protocol.packets import Call, CopyFrom, CopyTo, Packet, Syscall, allocation_size

_PLAINEST = CLASSIC.encode(requests.lookup(ABSENT))
_MODEST_SIZES = 128, 256, 1024


def _weight(case: Case) -> tuple[int, ...]:
    return (
        len(case),
        sum(action.stretch is not None for action in case),
        sum(action.packet not in (None, _PLAINEST) for action in case),
        sum(len(a.damages) + (a.fill is not Fill.PLAIN) + bool(a.split) for a in case),
        sum(action.packet is not None for action in case),
        sum(damage.harm not in (Harm.CRC, Harm.CUT) for action in case for damage in action.damages),
        sum(len(a.packet or b"") + sum(len(damage.data) for damage in a.damages) for a in case),
        sum(abs(a.stretch or 0) + sum(abs(damage.value) for damage in a.damages) for a in case),
        sum(sum(action.packet or b"") for action in case),
    )


def _shorter(items: Any) -> Iterator[Any]:
    for size in sorted({0, len(items) // 2, len(items) * 3 // 4, len(items) - 1} - {-1, len(items)}):
        yield items[:size]


def _plainer_packets(packet: Packet) -> Iterator[Packet]:
    if (size := allocation_size(packet)) is not None:  # type: ignore[arg-type]
        yield from (requests.allocation(each) for each in (16, size // 2, size))
    match packet:
        case CopyTo(tensor, data):
            for offset in 0, tensor.offset:
                yield from (requests.upload(tensor.address, part, offset) for part in (*_shorter(data), data))
        case CopyFrom(tensor, size):
            yield from (
                requests.download(tensor.address, each) for each in (1, size // 2, size * 7 // 8, size)
            )
        case Call(_, args) | Syscall(_, args):
            yield from (replace(packet, args=fewer) for fewer in _shorter(args))
            for at, arg in enumerate(args):
                simpler = [None, *(_shorter(arg) if isinstance(arg, str | bytes) else ())]
                yield from (replace(packet, args=(*args[:at], new, *args[at + 1 :])) for new in simpler)
                yield replace(packet, args=args[:at] + args[at + 1 :])


def _grown(action: Action) -> Iterator[bytes]:
    """A bug that a full buffer shows may only need a request that is long."""
    for size in _MODEST_SIZES:
        with suppress(UsageError):
            yield stretched(action.packet or b"", size, Fill.PLAIN, b"")


def _plainer(action: Action) -> Iterator[Action]:
    if action.packet is None:
        return
    yield Action(action.packet, action.binds)
    yield Action()  # many a stray session message only amounts to a handshake
    yield replace(action, packet=_PLAINEST, binds="")
    yield replace(action, split=0)
    yield replace(action, fill=Fill.PLAIN)
    if action.stretch is not None:
        yield from (replace(action, stretch=stretch) for stretch in (None, 0, 1))
        yield from (replace(action, packet=packet, stretch=None) for packet in _grown(action))
    for at, damage in enumerate(action.damages):
        before, after = action.damages[:at], action.damages[at + 1 :]
        yield replace(action, damages=before + after)
        for plainer in replace(damage, value=1), replace(damage, data=damage.data[:1]):
            yield replace(action, damages=(*before, plainer, *after))
    try:
        packet = CLASSIC.decode(action.packet)
    except MalformedPacket as error:
        if error.salvaged:
            yield replace(action, packet=CLASSIC.encode(error.salvaged))
        yield from (replace(action, packet=requests.with_length(part)) for part in _shorter(action.packet))
        return
    for plainer_packet in _plainer_packets(packet):
        with suppress(UsageError):
            yield replace(action, packet=CLASSIC.encode(plainer_packet))


def _candidates(case: Case) -> Iterator[Case]:
    span = len(case) // 2
    while span:
        yield from (case[:at] + case[at + span :] for at in reversed(range(0, len(case), span)))
        span //= 2
    for at in reversed(range(len(case))):
        yield from ((*case[:at], action, *case[at + 1 :]) for action in _plainer(case[at]))


def shrink(case: Case, still_fails: Callable[[Case], bool], may_go_on: Callable[[], bool]) -> Case:
    """A candidate is tried only if it weighs less, and only once, so this ends."""
    tried = {case}
    while True:
        for candidate in _candidates(case):
            if candidate not in tried and _weight(candidate) < _weight(case):
                if not may_go_on():
                    return case
                tried.add(candidate)
                if still_fails(candidate):
                    case = candidate
                    break
        else:
            return case
