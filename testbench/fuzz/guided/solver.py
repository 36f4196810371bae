"""Gets past comparisons that chance would not.

Theory of operation. Firmware mostly compares the bytes of a request as they came, so nothing is solved
symbolically: the solver looks for one side of a comparison in the input, and puts the other side there.

1. Trace. The request runs from its snapshot, and the emulator logs both sides of each comparison.
2. Choose (`_open`). The unequal ones are left, less those that the last step has already seen and those that
   look like a checksum's loop. Rare code comes first.
3. Find (`_goals`). `Places` says where the one side may stand, in this request or in one of the `EARLIER`.
4. Try (`_try`). A batch puts the other side at each place, until the emulator sees the `Goal`: the same
   instruction, caller and history, now equal. Checksums inside the body are mended first.
5. Go deeper (`_follow`). The body that passed is traced in turn, depth first, with or without new coverage,
   and the bytes that it has fixed stay fixed. So it walks along a `strcmp` byte by byte, and through both
   halves of a 64-bit key.

It judges nothing. A body that reaches new code, stops the firmware or ends a long chain becomes a candidate.

Three limits keep it finite: a goal has `_TRIES`, a site pays for each try from an allowance, and a case has
its time. A chain that the time cuts short is kept, and the next call for that case goes on with it.
"""

import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from testbench.emulator.instruments import CONSTANT, DIFFERENCE, RANGE, REACHED, SUM, Comparison, Goal
from testbench.fuzz.case import Case
from testbench.fuzz.grammar import Grammar
from testbench.fuzz.guided.checksums import Checksums
from testbench.fuzz.guided.places import Place, Places, with_plain_other_half
from testbench.fuzz.guided.snapshot_chain import SnapshotChain

_WORD = 0xFFFFFFFF
_ARITHMETIC = DIFFERENCE | SUM
_TRIES = 3  # requests in which one goal is tried
_PLACES = 32  # that are tried in one request
_TRACES = 100  # for one request and all that come of it
EARLIER = 4  # requests before the traced one, in which its values are looked for
_CHURN = 3  # values on each side
_LARGEST_TABLE = 256  # entries of a switch
_NEAR = 32  # bytes of code within which the parts of one wide comparison lie
_KEPT = 8  # requests for one instruction that join the corpus for a comparison alone
_REPEATS = 4  # times in a row that one constant is passed, as in a loop that skips spaces
_CHAIN = 4  # bytes that comparisons have fixed, from which a request may hold a password or a key
_OVERTIME = 3  # times its time that a case may take, to follow up the comparisons that it has passed

# A checksum offers goals without end. So each site has an allowance, from which every try is paid, and which
# grows a little with each case. To pass a real branch is cheap, since a table of commands has many. A search
# that finds no place is paid for too, which silences the busy sites that have nothing to do with the input.
_ALLOWANCE, _ALLOWANCE_PER_CASE = 4, 0.05
_PASSED_BRANCH, _FAILED_BRANCH, _ARITHMETIC_TRY, _NO_PLACE = 0.05, 1, 1, 0.02


class _Step(NamedTuple):
    """A body for the request at `at`, and the comparisons that it has been made to pass."""

    at: int
    body: bytes
    fixed: frozenset[int] = frozenset()
    place: Place | None = None  # of the last of them
    goal: Goal = Goal(-_NEAR - 1, 0, 0, 0)
    kind: int = 0
    before: frozenset[Comparison] = frozenset()  # the trace of the body that it was made from
    # Each comparison's instruction and value, and the bytes that it fixed.
    chain: tuple[tuple[int, int, int], ...] = ()

    @property
    def secret_size(self) -> int:
        """The bytes that the chain has fixed, but for repeats, such as those of a receiver's escape."""
        return sum(size for _, _, size in set(self.chain))

    def is_other_half(self, comparison: Comparison) -> bool:
        """Where halves are compared with no branch between them, each must be passed again with the other."""
        return 0 < abs(comparison.pc - self.goal.pc) <= _NEAR and bool(
            (comparison.kind | self.kind) & _ARITHMETIC
        )


@dataclass
class _Record:
    """What has been tried. A comparison that was passed before a login may lead further after it."""

    passed: set[tuple[int, ...]] = field(default_factory=set)
    tries: Counter[tuple[int, ...]] = field(default_factory=Counter)
    spent: dict[tuple[int, ...], float] = field(default_factory=lambda: defaultdict(float))


def _sides(left: int, right: int, kind: int) -> tuple[tuple[int, int], ...]:
    """Each value that may be the input's, with the one that it must become."""
    if kind & CONSTANT:
        return ((left, right),)
    return (left, right), (-right & _WORD, -left & _WORD) if kind & SUM else (right, left)


def _without_churn(traced: list[Comparison]) -> list[Comparison]:
    """Leaves out the sites at which both sides keep changing, as they do in a checksum or a parser's cursor.

    The search of a table holds one side still, and `memcmp` goes on only while the two are equal.
    """
    lefts, rights = defaultdict(set), defaultdict(set)
    for each in traced:
        if not each.streak:
            site = each.pc, each.caller
            lefts[site].add(each.left)
            rights[site].add(each.right)
    churning = {site for site in lefts if min(len(lefts[site]), len(rights[site])) >= _CHURN}
    return [each for each in traced if (each.pc, each.caller) not in churning]


def _offset(place: Place, difference: int, value: int) -> bytes:
    return place.write(value + difference)


class ComparisonSolver:
    """Attributes:
    searches: How often it has looked for a value in a body, which is most of its own work.
    """

    def __init__(self, grammar: Grammar, rng: random.Random) -> None:
        self.searches = 0
        self.checksums = Checksums(grammar)
        self._thorough = False
        self._grammar, self._rng = grammar, rng
        self._kept: dict[int, set[int]] = {}
        self._traces: Counter[int] = Counter()  # in which each instruction has compared something
        self.forget()

    def forget(self) -> None:
        """What could not be solved in one request may be in another."""
        self._records: dict[Case, _Record] = defaultdict(_Record)  # by the start
        self._record = self._records[()]
        self._unfinished: dict[tuple[bytes, ...], list[_Step]] = {}  # by the requests up to the traced one
        self._allowance: float = _ALLOWANCE
        self.checksums.forget_tests()

    def is_amid_a_chain(self, snapshots: SnapshotChain) -> bool:
        """Whether its time ran out while comparisons of the last request were still being passed."""
        return tuple(snapshots.bodies) in self._unfinished

    def solve(
        self, snapshots: SnapshotChain, thorough: bool, used: Callable[[], float], start: Case = ()
    ) -> bool:
        """The last request first. What is found goes into the tally's candidates.

        Unless it is to be `thorough`, it skips the comparisons that seldom decide anything. `used` gives
        the part of its time that is gone. Returns whether that was enough; if not, another call goes on.
        `start` has the requests that the last one is known to depend on, after which all is tried anew.
        """
        self._thorough, self._record = thorough, self._records[start]
        self._allowance += _ALLOWANCE_PER_CASE
        sources = [self._source(_Step(at, body)) for at, body in enumerate(snapshots.bodies)]
        for last in reversed(range(len(sources))):
            earlier = sources[max(0, last - EARLIER) : last + 1][::-1]
            key = tuple(snapshots.bodies[: last + 1])
            pending = self._unfinished.pop(key, None)
            pending = pending or list(self._deeper(snapshots, last, earlier, lambda: used() > 1))[::-1]
            for _ in range(_TRACES):
                if not pending or used() > _OVERTIME:
                    break
                pending += self._follow(snapshots, last, pending.pop())
            if used() > 1:
                # The comparisons on the way to these count as passed, so no fresh start would lead to them.
                if pending:
                    self._unfinished[key] = pending
                return False
        return True

    def _source(self, step: _Step) -> tuple[_Step, Places]:
        follow = step.place.span.stop if step.place else -1
        body, strings = self._grammar.searchable(step.body), self._grammar.strings(step.body)
        return step, Places(body, strings, step.fixed, follow, self._thorough)

    def _follow(self, snapshots: SnapshotChain, last: int, step: _Step) -> list[_Step]:
        """The end of a long chain is kept even with no new edge: it may have set a flag without a branch."""
        _, places = source = self._source(step)
        deeper = list(self._deeper(snapshots, last, [source], lambda: False))[::-1]
        is_end = step.secret_size >= _CHAIN and not any(each.fixed > step.fixed for each in deeper)
        if is_end and self._is_kept(step.goal.pc, zlib.crc32(step.body)):
            for body in step.body, *places.ended():
                snapshots.add_candidate(step.at, last, body, REACHED)
        return deeper

    def _is_kept(self, pc: int, value: int) -> bool:
        kept = self._kept.setdefault(pc, set())
        is_new = value not in kept and len(kept) < _KEPT
        if is_new:
            kept.add(value)
        return is_new

    def _open(self, step: _Step, traced: list[Comparison]) -> list[Comparison]:
        """Those that are left to pass. Rare code comes first, then late code, which is past the parser."""
        self._record.passed.update(
            (each.pc, each.caller, each.history, each.left) for each in traced if each.left == each.right
        )
        self._traces.update({each.pc for each in traced})
        repeats = Counter((pc, value) for pc, value, _ in step.chain)
        unequal = [
            each
            for each in (traced if self._thorough else _without_churn(traced))
            if each.left != each.right
            and (each not in step.before or step.is_other_half(each))
            and not (each.kind & CONSTANT and each.streak >= _REPEATS)
            and repeats.get((each.pc, each.right), 0) + repeats.get((each.pc, each.left), 0)
            < _REPEATS + each.streak
        ]
        order = {pc: index for index, pc in enumerate(dict.fromkeys(each.pc for each in unequal))}
        return sorted(unequal, key=lambda each: (self._traces[each.pc], -order[each.pc]))

    def _deeper(
        self,
        snapshots: SnapshotChain,
        last: int,
        sources: list[tuple[_Step, Places]],
        is_over: Callable[[], bool],
    ) -> Iterator[_Step]:
        """Trace the request at `last` with the first source's body, and pass what any of them can."""
        step = sources[0][0]
        traced = list(snapshots.trace(step.at, last, step.body))
        before, has_checksum = frozenset(traced), self.checksums.are_passed(traced)
        for comparison in self._open(step, traced):
            if self._is_passed(comparison) and not step.is_other_half(comparison):
                continue  # as most are, once a parser has been explored
            pc, caller, _, _, _, kind, streak = comparison
            for source, places in sources:
                site = pc, caller, streak, source.at == last, bool(step.place)
                if self._record.spent[site] >= self._allowance:
                    continue
                mend = partial(self._mended, snapshots, source, last, has_checksum)
                price = 0.0
                for goal, found in self._goals(step, places, comparison, is_own=source.at == last):
                    price = max(price, _FAILED_BRANCH if found else _NO_PLACE)
                    if found and (
                        passed := self._try(snapshots, source.at, last, goal, found, comparison, mend)
                    ):
                        place, body = passed
                        self._record.passed.add(goal)
                        price = _ARITHMETIC_TRY if kind & _ARITHMETIC else _PASSED_BRANCH
                        chain = *source.chain, (pc, goal.value, len(place.span))
                        fixed = source.fixed.union(place.span)
                        yield _Step(source.at, body, fixed, place, goal, kind, before, chain)
                        break
                self._record.spent[site] += price
                if price and is_over():
                    return

    def _mended(
        self, snapshots: SnapshotChain, source: _Step, last: int, has_checksum: bool, changed: bytes
    ) -> bytes:
        body = self._grammar.mended(source.body, changed)
        return self.checksums.mended(snapshots, source.at, last, body) if has_checksum else body

    def _is_passed(self, comparison: Comparison) -> bool:
        pc, caller, history, left, right, kind, _ = comparison
        passed = self._record.passed
        if (pc, caller, history, right) not in passed:
            return False
        return (pc, caller, history, _sides(left, right, kind)[-1][1]) in passed

    def _goals(
        self, step: _Step, places: Places, comparison: Comparison, is_own: bool
    ) -> Iterator[tuple[Goal, list[Place]]]:
        """Each way to pass a comparison that is still worth a try, with the places to try."""
        pc, caller, history, left, right, kind, _ = comparison
        for have, wanted in _sides(left, right, kind):
            goal = Goal(pc, caller, history, wanted)
            is_done = goal in self._record.passed or self._record.tries[*goal, is_own] >= _TRIES
            if is_done and not step.is_other_half(comparison):
                continue
            self.searches += 1
            # A small number could have come from almost anywhere in an earlier request.
            found = places.find(have, wanted, self._rng, not is_own and have <= 0xFF)[:_PLACES]
            if kind & RANGE and step.place and 0 < pc - step.goal.pc <= _NEAR:
                # A switch takes its lowest case from the value, and checks the range of what is left.
                found.insert(0, Place(partial(_offset, step.place, step.goal.value - have), step.place.span))
            self._record.tries[*goal, is_own] += bool(found)
            yield goal, found

    def _try(
        self,
        snapshots: SnapshotChain,
        at: int,
        last: int,
        goal: Goal,
        places: list[Place],
        comparison: Comparison,
        mend: Callable[[bytes], bytes],
    ) -> tuple[Place, bytes] | None:
        """The place that reaches the goal, if one does, and the body with its value there."""
        kind, streak = comparison.kind, comparison.streak
        bodies = [mend(place.write(goal.value)) for place in places]
        if not (reached := snapshots.run(at, last, bodies, goal)):
            return None
        index, outcome = reached
        place, body = places[index], bodies[index]
        if not streak and (goal.value > 0xFF or not kind & _ARITHMETIC):
            self.checksums.test(snapshots, at, last, body, place.span, goal, kind)
        if kind & _ARITHMETIC and not streak and (halves := [*with_plain_other_half(body, place.span)]):
            snapshots.run(at, last, [*map(mend, halves)])
        if kind & _ARITHMETIC or streak:
            return place, body
        # Either side of a limit, and every entry of a table.
        below = goal.value if kind & RANGE and goal.value <= _LARGEST_TABLE and place.span else 1
        snapshots.run(at, last, [mend(place.write(goal.value + step)) for step in (1, *range(-below, 0))])
        # With a conditional move there is no new edge, but a later request may act on what this one stored.
        if outcome == REACHED and goal.value > 1 and not kind & RANGE and self._is_kept(goal.pc, goal.value):
            snapshots.add_candidate(at, last, body, outcome)
        # The largest value that a limit lets through may be stored too, as an index that is one too large.
        if (
            kind & RANGE
            and kind & CONSTANT
            and place.span
            and goal.value > 1
            and self._is_kept(goal.pc, goal.value)
        ):
            for value in goal.value, goal.value - 1:
                snapshots.add_candidate(at, last, mend(place.write(value)), REACHED)
        return place, body
