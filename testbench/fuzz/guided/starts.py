"""Sequences that are worth starting from, for bugs that need earlier requests.

Theory of operation. A *start* is a sequence that has reached new code or passed a comparison, such as a
login. A *sequel* is any request that has reached new code, after whatever start. What a start has unlocked or
stored shows only in a later request, so every sequel is tried after every start, from a snapshot at its end.
A pair that reaches new code is a start in turn, and so the sequences grow by one request at a time.

A stored value leads to no new code until it is right. So some sequels are traced too. If one compares a value
that it never has before, and that value stands in the start's last request, the pair goes to the solver.
"""

import random
from dataclasses import dataclass

from testbench.emulator.instruments import Comparison
from testbench.fuzz.case import Action, Case
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.grammar import MAX_ACTIONS, Generator
from testbench.fuzz.guided.places import numbers
from testbench.fuzz.guided.snapshot_chain import SnapshotChain, Tally, plain

_SEQUELS = 64  # that are tried after one start in one turn
_VALUES = 16  # new ones at one comparison, after which it is taken for a counter's or a checksum's


@dataclass
class _Start:
    case: Case
    tried: int = 0  # of the sequels, which only grow at their end


class Starts:
    def __init__(self, runner: CaseRunner, generator: Generator, rng: random.Random, tally: Tally) -> None:
        self._runner, self._generator, self._rng, self._tally = runner, generator, rng, tally
        self._starts: dict[Case, _Start] = {}
        self._sequels: list[bytes] = []
        self._is_traced: dict[bytes, bool | None] = {}  # None until its first trace
        self._operands: dict[int, set[tuple[int, int]]] = {}  # of each comparison in those traces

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
            if action.packet and action.packet not in self._is_traced:
                self._is_traced[action.packet] = None
                self._sequels.append(action.packet)

    def _choose(self) -> _Start:
        """One that lags furthest behind the sequels; or any, once none does."""
        starts = list(self._starts.values())
        start = min(starts, key=lambda each: each.tried)
        return start if start.tried < len(self._sequels) else self._rng.choice(starts)

    def follow(self) -> list[Case]:
        """One batch after one start. Returns the cases in which a sequel compares what the start has stored."""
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

    def _reads_back(self, snapshots: SnapshotChain, sequel: bytes) -> bool:
        """Only a sequel with a comparison of its own is traced more than once."""
        if self._is_traced[sequel] is False:
            return False
        last, known = len(snapshots.bodies) - 1, len(self._operands)
        stored = self._runner.grammar.searchable(snapshots.bodies[last - 1])
        found = [self._is_stored(each, stored, sequel) for each in snapshots.trace(last, last, sequel)]
        self._is_traced[sequel] = self._is_traced[sequel] or len(self._operands) > known
        return any(found)

    def _is_stored(self, comparison: Comparison, stored: bytes, sequel: bytes) -> bool:
        left, right = comparison.left, comparison.right
        seen = self._operands.setdefault(comparison.pc, set())
        if left == right or len(seen) >= _VALUES or (left, right) in seen:
            return False
        sides = (left, right), (right, left)
        if not any(any(numbers(stored, *side)) and not any(numbers(sequel, *side)) for side in sides):
            return False
        seen.add((left, right))
        return True
