"""Chooses the moments of a case at which an interrupt is made to come."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation
from testbench.errors import Unsupported
from testbench.fuzz.case import Case, Timing, is_timed
from testbench.fuzz.case_runner import CaseResult, CaseRunner

_SITES = 32  # that are tried in one case
_SHARED_WEIGHT = 6  # how much more often a site is tried again if it is near memory that a handler uses


class _Site(NamedTuple):
    """An instruction before which an interrupt can come."""

    pc: int
    is_tick: int  # and not a byte
    is_shared: int  # it is at or just after a use of memory that a handler uses too


_Moment = tuple[int, int, int]  # the place of an action in its case, and the two numbers of a timing


def untimed(case: Case) -> Case:
    return tuple(replace(action, timing=None) for action in case)


def _timed(case: Case, moment: _Moment) -> Case:
    at, byte, instructions = moment
    return (*case[:at], replace(case[at], timing=Timing(byte, instructions)), *case[at + 1 :])


def play_fairly(runner: CaseRunner, case: Case, afresh: bool = False) -> CaseResult:
    """Like `CaseRunner.play`, but firmware is not blamed for needing the time that a placed interrupt takes.

    A handler with room for one byte is sound if the main loop is always in time. So a failure counts only if
    the firmware passes when the same interrupt comes before any of its code has run: it can take an early
    interrupt, only not at that instruction. Nor does a failure count in which the UART overran.
    """
    result = runner.play(case, afresh)
    if result.failure and runner.instruments and is_timed(case):
        overran = runner.instruments.lost
        [earliest] = ((at, action.timing.byte, 0) for at, action in enumerate(case) if action.timing)
        if overran or runner.play(_timed(case, earliest), afresh).failure:
            result.failure = None
    return result


def _moments(runner: CaseRunner, case: Case) -> dict[_Site, list[_Moment]]:
    """Plays the case with no interrupt placed. There are none if it fails even so."""
    assert runner.instruments
    instruments = runner.instruments
    moments = defaultdict(list)
    runner.prepare()
    for at, action in enumerate(case):
        before = instruments.received
        instruments.log_preemption_points()
        try:
            with suppress(Forbidden):
                runner.perform(action)
        except (ContractViolation, Unsupported):
            return {}
        finally:
            points = instruments.take_preemption_points()
        for pc, received, instructions, is_tick, is_shared in points if action.packet is not None else ():
            if received > before and instructions:
                moments[pc, is_tick, is_shared].append((at, received - before, instructions))
    return {_Site(*site): times for site, times in moments.items()}


def every_placement(runner: CaseRunner, case: Case, pc: int | None = None) -> list[Case]:
    """The case with an interrupt at each instruction, or only at `pc`: at its first run, its last, and at
    the one in the middle."""
    moments = _moments(runner, case)
    sites = sorted((site for site in moments if pc in (None, site.pc)), key=lambda site: not site.is_shared)
    chosen = (moments[site][at] for site in sites for at in (0, -1, len(moments[site]) // 2))
    return [_timed(case, moment) for moment in dict.fromkeys(chosen)]


class Timings:
    """Each instruction gets its turn, those first that use memory which a handler uses too."""

    def __init__(self, runner: CaseRunner, rng: random.Random) -> None:
        self._runner, self._rng = runner, rng
        self._tries: Counter[_Site] = Counter()

    def _is_due(self, site: _Site) -> bool:
        """The receive loop is in every case, and would otherwise take the time of code that few reach."""
        weight = _SHARED_WEIGHT if site.is_shared else 1
        return self._rng.random() * 4 * self._tries[site] ** 2 < weight**2

    def _rank(self, site: _Site) -> tuple[float, ...]:
        return self._tries[site] - site.is_shared, not site.is_shared, self._rng.random()

    def of(self, case: Case) -> list[Case]:
        """The case with an interrupt placed, in some of the ways that have been tried least."""
        moments = _moments(self._runner, case)
        timed = []
        for site in sorted(filter(self._is_due, moments), key=self._rank)[:_SITES]:
            # After a request's last byte, no further interrupt comes to put things right.
            is_turn_of_last = self._tries[site] % 2 == 0
            timed.append(
                _timed(case, moments[site][-1] if is_turn_of_last else self._rng.choice(moments[site]))
            )
            self._tries[site] += 1
        return timed
