"""Sequences that are worth starting from, for bugs that need earlier requests.

Theory of operation. A *start* is a sequence that has reached new code or passed a comparison, such as a
login. A *sequel* is any request that has reached new code, after whatever start. What a start has unlocked or
stored shows only in a later request, so every sequel is tried after every start, from a snapshot at its end.
A pair that reaches new code is a start in turn, and so the sequences grow by one request at a time.

A stored value leads to no new code until it is right. So some sequels are traced too. If one compares a value
that it does not by itself, and that value stands in the start's last request, the pair goes to the solver.
"""

import random
from collections import Counter
from dataclasses import dataclass

from testbench.emulator.instruments import Operands
from testbench.fuzz.case import Action, Case
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.grammar import MAX_ACTIONS, Generator
from testbench.fuzz.guided.places import numbers
from testbench.fuzz.guided.snapshot_chain import SnapshotChain, Tally, plain

_SEQUELS = 64  # that are tried after one start in one turn
_VALUES = 3  # that are passed on for one comparison, since a counter may match a request's byte by chance


@dataclass
class _Start:
    case: Case
    tried: int = 0  # of the sequels, which only grow at their end


class Starts:
    def __init__(self, runner: CaseRunner, generator: Generator, rng: random.Random, tally: Tally) -> None:
        self._runner, self._generator, self._rng, self._tally = runner, generator, rng, tally
        self._starts: dict[Case, _Start] = {}
        self._sequels: list[bytes] = []
        self._has_start: dict[bytes, bool] = {}  # whether each sequel was found after other requests
        self._usual: dict[bytes, set[Operands]] = {}  # of the traced sequels, with no start before them
        self._sites: set[int] = set()  # that those compare at
        self._examined = 0  # sequels, for whether they are to be traced
        # The stored values, by their site and whether they are wide.
        self._values: Counter[tuple[int, bool]] = Counter()

    def __bool__(self) -> bool:
        return bool(self._starts and self._sequels)

    @property
    def has_untried(self) -> bool:
        return any(start.tried < len(self._sequels) for start in self._starts.values())

    def add(self, case: Case, has_new_edge: bool) -> None:
        case = plain(case)
        if 0 < len(case) < MAX_ACTIONS and case not in self._starts:
            self._starts[case] = _Start(case)
        for action in case if has_new_edge else ():
            if action.packet and action.packet not in self._has_start:
                self._has_start[action.packet] = action is not case[0]
                self._sequels.append(action.packet)

    def _choose(self) -> _Start:
        """One that lags furthest behind the sequels; or any, once none does."""
        starts = list(self._starts.values())
        start = min(starts, key=lambda each: each.tried)
        return start if start.tried < len(self._sequels) else self._rng.choice(starts)

    def follow(self) -> list[Case]:
        """One batch after one start. Returns the cases in which a sequel compares what it has stored."""
        self._examine_sequels()
        start, rng = self._choose(), self._rng
        snapshots = SnapshotChain(
            self._runner, (*start.case, Action(self._runner.grammar.plainest)), self._tally
        )
        untried = self._sequels[start.tried : start.tried + _SEQUELS]
        start.tried += len(untried)
        if (last := len(snapshots.bodies) - 1) < 1:
            return []
        if not untried:  # no sequel may have the values that this start needs
            mutate = rng.choice([self._generator.with_other_value, self._generator.with_other_bytes])
            snapshots.run(last, last, [*map(mutate, rng.choices(self._sequels, k=_SEQUELS))])
            return []
        snapshots.run(last, last, untried)
        return [(*start.case, Action(body)) for body in untried if self._reads_back(snapshots, body)]

    def _examine_sequels(self) -> None:
        """Only one that needs a start, or has a comparison that no earlier one has, is worth its traces."""
        if self._examined == len(self._sequels):
            return
        snapshots = SnapshotChain(self._runner, (Action(self._runner.grammar.plainest),), self._tally)
        for sequel in self._sequels[self._examined :] if snapshots.bodies else ():
            operands = snapshots.trace(0, 0, sequel).operands()
            new = {pc for pc, _, _ in operands} - self._sites
            if new or self._has_start[sequel]:
                self._sites |= new
                self._usual[sequel] = operands
        self._examined = len(self._sequels)

    def _reads_back(self, snapshots: SnapshotChain, sequel: bytes) -> bool:
        if sequel not in self._usual:
            return False
        last = len(snapshots.bodies) - 1
        stored = self._runner.grammar.searchable(snapshots.bodies[last - 1])
        for pc, left, right in sorted(snapshots.trace(last, last, sequel).operands() - self._usual[sequel]):
            if left == right:
                continue
            for have, wanted in (left, right), (right, left):
                site = pc, have > 0xFF
                if self._values[site] < _VALUES and any(numbers(stored, have, wanted)):
                    self._values[site] += 1
                    return True
        return False
