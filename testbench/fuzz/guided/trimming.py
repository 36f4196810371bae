"""Cuts a new case down to what it needs, before it is solved or used as a start.

Chance finds new code amid other requests, which every later try would have to run again. So each request is
traced, and one that does something new is kept with only the earlier ones without which it does not.

Raw bytes are cut too. Only without the bytes around it does a frame have a start, at which a length can be
looked for, and an end, at which a checksum can.
"""

from collections import Counter
from collections.abc import Callable

from testbench.fuzz.case import Action, Case
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.guided.snapshot_chain import Behaviour, SnapshotChain, Tally

_LONGEST_HEAD = 4  # bytes of a frame that are looked for at the end of the burst before it


def _most(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest number below `limit` for which it holds, if it does for all smaller ones and for 0."""
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


class Trimmer:
    def __init__(self, runner: CaseRunner, tally: Tally) -> None:
        self._runner, self._tally = runner, tally
        self._seen: Counter[tuple[int, ...]] = Counter()

    def trimmed(self, case: Case) -> list[Case]:
        """A case that ends in each request which does something new; or else one for the last request."""
        snapshots = self._chain(case)
        needs: dict[int, Behaviour] = {}
        for at, body in enumerate(snapshots.bodies):
            whole = snapshots.behaviour(at, body)
            if new := whole - self._seen.keys():
                needs[at] = new
            elif not needs and at == len(snapshots.bodies) - 1:
                # Only its rarest part, since a tick or a ring's wrap comes and goes with any earlier request.
                least = min((self._seen[each] for each in whole), default=0)
                needs[at] = {each for each in whole if self._seen[each] == least}
            self._seen.update(whole)
        cases = [
            (self._with_fewer_requests(snapshots.case[: at + 1], needed), needed)
            for at, needed in needs.items()
        ]
        return [self._with_fewer_bytes(*each) if self._runner.grammar.is_raw else each[0] for each in cases]

    def _chain(self, case: Case) -> SnapshotChain:
        return SnapshotChain(self._runner, case, self._tally)

    def _does(self, case: Case, needed: Behaviour) -> bool:
        snapshots = self._chain(case)
        return snapshots.case == case and needed <= snapshots.behaviour(len(case) - 1, snapshots.bodies[-1])

    def _with_fewer_requests(self, case: Case, needed: Behaviour) -> Case:
        if len(case) == 1 or self._does(case[-1:], needed):
            return case[-1:]
        for at in reversed(range(len(case) - 1)):
            if len(case) > 2 and self._does(fewer := case[:at] + case[at + 1 :], needed):
                case = fewer
        return case

    def _joined(self, case: Case, needed: Behaviour) -> Case:
        """A frame may have started in the burst before."""
        if len(case) == 1:
            return case
        before, last = (action.packet or b"" for action in case[-2:])
        sizes = range(1, min(len(before), _LONGEST_HEAD) + 1)
        joined = ((*case[:-2], Action(before[-size:] + last)) for size in sizes)
        return next((each for each in joined if self._does(each, needed)), case)

    def _with_fewer_bytes(self, case: Case, needed: Behaviour) -> Case:
        snapshots = self._chain(case := self._joined(case, needed))
        if snapshots.case != case:
            return case
        last, body = len(case) - 1, snapshots.bodies[-1]

        def kept(part: bytes) -> int:
            return len(needed & snapshots.behaviour(last, part))

        body = body[: len(body) - _most(len(body), lambda cut: kept(body[:-cut]) == len(needed))]
        body = body[_most(len(body), lambda cut: kept(body[cut:]) == len(needed)) :]
        readings = {each: kept(each) for each in self._runner.grammar.clearer(body)}
        if len(set(readings.values())) > 1:
            body = max(readings, key=readings.__getitem__)
        return (*case[:last], Action(body))
