"""Makes a failing case as small and as plain as it will go."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case, Fill
from testbench.fuzz.grammar import Grammar
from testbench.wire.damage import DamageKind

_MODEST_SIZES = 128, 256, 1024


def _weight(grammar: Grammar, case: Case) -> tuple[int, ...]:
    return (
        len(case),
        sum(action.stretch is not None for action in case),
        sum(action.packet not in (None, grammar.plainest) for action in case),
        sum(len(a.damages) + (a.fill is not Fill.PLAIN) + bool(a.split) for a in case),
        sum(action.packet is not None for action in case),
        sum(
            damage.harm not in (DamageKind.CRC, DamageKind.HEADER_CRC, DamageKind.CUT)
            for action in case
            for damage in action.damages
        ),
        sum(len(a.packet or b"") + sum(len(damage.data) for damage in a.damages) for a in case),
        sum(abs(a.stretch or 0) + sum(abs(damage.value) for damage in a.damages) for a in case),
        sum(sum(action.packet or b"") for action in case),
    )


def _grown(grammar: Grammar, action: Action) -> Iterator[bytes]:
    """A bug that a full buffer shows may only need a request that is long."""
    for size in _MODEST_SIZES:
        with suppress(UsageError):
            yield grammar.stretched(action.packet or b"", size, Fill.PLAIN, b"")


def _plainer(grammar: Grammar, action: Action) -> Iterator[Action]:
    if action.packet is None:
        return
    yield Action(action.packet, action.binds)
    yield Action()  # many a stray session message only amounts to a handshake
    yield replace(action, packet=grammar.plainest, binds="")
    yield replace(action, split=0)
    yield replace(action, fill=Fill.PLAIN)
    if action.stretch is not None:
        yield from (replace(action, stretch=stretch) for stretch in (None, 0, 1))
        yield from (replace(action, packet=packet, stretch=None) for packet in _grown(grammar, action))
    for at, damage in enumerate(action.damages):
        before, after = action.damages[:at], action.damages[at + 1 :]
        yield replace(action, damages=before + after)
        for plainer in replace(damage, value=1), replace(damage, data=damage.data[:1]):
            yield replace(action, damages=(*before, plainer, *after))
    yield from (replace(action, packet=simpler) for simpler in grammar.simpler(action.packet))


def _candidates(grammar: Grammar, case: Case) -> Iterator[Case]:
    span = len(case) // 2
    while span:
        yield from (case[:at] + case[at + span :] for at in reversed(range(0, len(case), span)))
        span //= 2
    for at in reversed(range(len(case))):
        yield from ((*case[:at], action, *case[at + 1 :]) for action in _plainer(grammar, case[at]))


def shrink(
    grammar: Grammar, case: Case, still_fails: Callable[[Case], bool], may_go_on: Callable[[], bool]
) -> Case:
    """A candidate is tried only if it weighs less, and only once, so this ends."""
    tried = {case}
    while True:
        for candidate in _candidates(grammar, case):
            if candidate not in tried and _weight(grammar, candidate) < _weight(grammar, case):
                if not may_go_on():
                    return case
                tried.add(candidate)
                if still_fails(candidate):
                    case = candidate
                    break
        else:
            return case
