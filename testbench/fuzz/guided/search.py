"""The searches that an emulator allows beside conversations, and each one's share of the time.

Theory of operation. The fuzzer asks `activity` whose turn it is, and then does one piece of that work.

    Activity        One piece                                            Gives
    CONVERSATIONS   a generated or mutated case, through the rig         a result
    SHORT_CASES     a batch of bodies for one request, from a snapshot   candidates
    COMPARISONS     one case, traced and changed by the solver           candidates
    SEQUENCES       a batch of requests after a sequence (starts.py)     candidates
    TIMINGS         a case with an interrupt placed, through the rig     a result

Only the rig judges. A candidate is a short case that stopped the firmware, reached new code or passed a
comparison, and the fuzzer plays it as a conversation before anything else. If that confirms a new edge or a
passed comparison, the case comes back through `add`, is trimmed, and joins three queues: to be solved, to
be a start for other requests, and to have interrupts placed in it. So each activity feeds all the others.

The activities take turns by deficit round robin. Each round credits an activity with its share, and it runs
until the credit is spent; an overdraft is carried into later rounds. Work is reckoned from counts of
requests, instructions and comparisons, never from a clock, so a seed repeats a run on any machine.

The queue of the solver is ordered by cost, since a case is run again for every try. One that is not solved
in its time goes back at a higher cost, with twice the time.
"""

import random
from collections import Counter, deque
from enum import Enum
from heapq import heappop, heappush
from itertools import count, islice
from typing import NamedTuple

from testbench.emulator.instruments import NEW_EDGE
from testbench.fuzz.case import Case
from testbench.fuzz.case_runner import CaseResult, CaseRunner
from testbench.fuzz.corpus import Corpus
from testbench.fuzz.grammar import MAX_ACTIONS, Generator
from testbench.fuzz.guided.places import with_largest_lengths
from testbench.fuzz.guided.snapshot_chain import Candidate, SnapshotChain, Tally, plain
from testbench.fuzz.guided.solver import EARLIER, ComparisonSolver
from testbench.fuzz.guided.starts import Starts
from testbench.fuzz.guided.timing import Timings
from testbench.fuzz.guided.trimming import Trimmer
from testbench.fuzz.tuning import TUNING


class Activity(Enum):
    CONVERSATIONS, SHORT_CASES, COMPARISONS, SEQUENCES, TIMINGS = range(5)


_SHARES = {
    Activity.CONVERSATIONS: TUNING.conversation_share,
    Activity.SHORT_CASES: TUNING.short_case_share,
    Activity.COMPARISONS: TUNING.comparison_share,
    Activity.SEQUENCES: TUNING.sequence_share,
    Activity.TIMINGS: TUNING.timing_share,
}
# With no reply to judge, a conversation sees little that a short case does not.
_RAW_SHARES = _SHARES | {
    Activity.CONVERSATIONS: TUNING.short_case_share,
    Activity.SHORT_CASES: TUNING.conversation_share,
    Activity.TIMINGS: TUNING.short_case_share,
}
_WATCHED = Activity.COMPARISONS, Activity.SEQUENCES, Activity.TIMINGS
_BATCH, _BATCH_INSTRUCTIONS = 256, 3_000_000  # at most, for the short cases from one chain of snapshots
_GUESS_INSTRUCTIONS = 20_000_000  # at most, for the grammar's guesses at one new case
_GUESS_PERIOD = 16  # new cases, after which that is a half, then a third, and so on
_LENGTHS = 16  # of those, at most, have a length at its largest
_FOLLOW_UPS = 3  # runs of other requests that are solved after a case which may have stored a value
_CALL_PRIORITY = 32  # a case that ends in one of the user's functions counts as up to so much cheaper
_STORED_WEIGHT = 4  # and one that has reached no new code as so much dearer
_FIRST_CALLS = 3  # of each function, which are solved whether or not they reach new code
_DESCRIBED_TURNS = 4  # for a described sequence, whose last request may read all the earlier ones
_ROUND = 300  # cases that are solved a second time before the solver starts afresh
_RAW_ROUND = 50  # where a try may have failed only because the frame was misread

# Work is reckoned, in about microseconds, and not measured, so that a seed repeats a run.
_TURN = 40_000  # for each share. A change of activity may have the emulator translate its code again
_REQUEST, _SHORT_CASE, _COMPARISON, _SEARCH, _START = 250, 15, 3, 12, 0.6
_INSTRUCTION, _WATCHED_INSTRUCTION = 0.007, 0.015


class _Unsolved(NamedTuple):
    cost: int
    number: int  # which puts the newer of two first, and keeps cases from being compared
    turns: int  # that it may take
    case: Case
    start: Case  # the part of it that its last request is known to depend on


class GuidedSearch:
    """Attributes:
    tally: Its `cases` are the short ones so far.
    """

    def __init__(self, runner: CaseRunner, generator: Generator, rng: random.Random, corpus: Corpus) -> None:
        assert runner.instruments
        self.tally = Tally()
        self._runner, self._generator, self._rng, self._corpus = runner, generator, rng, corpus
        self._instruments = runner.instruments
        self._solver = ComparisonSolver(runner.grammar, rng)
        self._unsolved: list[_Unsolved] = []
        # They are solved first, and as they are: trimming would drop an upload from before the request that
        # reads it, until its data is right.
        self._described = generator.described_sequences()
        self._numbers = count()
        self._calls: Counter[tuple[str, bool] | None] = Counter()  # in which the new cases have ended
        self._new: list[Case] = []
        self._starts = Starts(runner, generator, rng, self.tally)
        self._untimed: deque[Case] = deque()
        self._storing: list[Case] = []
        self._solved_again = 0
        self._trimmer = Trimmer(runner, self.tally)
        self._untrimmed: deque[tuple[Case, bool]] = deque()
        self._trimmed: set[Case] = set()
        self._timings = Timings(runner, rng)
        self._timed: deque[Case] = deque()
        self._activity = Activity.CONVERSATIONS
        self._credit = dict.fromkeys(Activity, 0.0)
        self._shares = _RAW_SHARES if runner.grammar.is_raw else _SHARES
        self._credit[self._activity] = _TURN * self._shares[self._activity]
        self._charged = self._work()
        runner.prepare()
        self._booted, self._exceptions = self._instruments.instructions, self._instruments.exceptions
        self._takes_interrupts = False

    def note_conversation(self) -> None:
        self.tally.requests += len(self._runner.rig.transcript.exchanges) + 1
        self._takes_interrupts |= self._instruments.exceptions > self._exceptions

    def new_calls(self, case: Case, result: CaseResult) -> list[Candidate]:
        """The case up to each call that did something new. What follows may be long, or meet another bug."""
        ends = {
            call: at + 1
            for at, call in reversed(result.calls.items())
            if at in result.new_calls or self._calls[call] < _FIRST_CALLS
        }
        return [Candidate(plain(case[:end]), NEW_EDGE) for end in ends.values()]

    def add(self, case: Case, has_new_edge: bool, call: tuple[str, bool] | None) -> None:
        """A case that has just been played, behind which there may be new comparisons.

        If it has passed one with no new edge, it has probably stored something for a later request.
        `call` is the function that its last request ran, and whether that accepted it. Each function's first
        result is solved at once, and its later ones ever later, so that no function holds up the rest.
        """
        # A case with calls keeps its length, since what its requests upload shows in no trace.
        if self._runner.grammar.has_known_constants:
            call = call if case == plain(case) else None  # without its damage, it may not get as far
            weight = min(self._calls[call] + (not call[1]), _CALL_PRIORITY) if call else _CALL_PRIORITY
            self._calls[call] += 1
            self._queue(case, has_new_edge, (self._instruments.instructions - self._booted) * weight)
        else:
            self._calls[call] += 1
            self._untrimmed.append((case, has_new_edge))

    def _queue(self, case: Case, has_new_edge: bool, cost: int, start: Case = ()) -> None:
        self._new.append(case)
        if not has_new_edge:
            self._storing += [case] * _FOLLOW_UPS
        heappush(self._unsolved, _Unsolved(cost, -next(self._numbers), 1, case, start))
        self._starts.add(case, has_new_edge)
        self._untimed.append(case)

    def _trim(self, found: Case, has_new_edge: bool) -> None:
        for case in self._trimmer.trimmed(found):
            if case in self._trimmed:
                continue
            self._trimmed.add(case)
            if case != found:
                self._corpus.add(case)
            snapshots = SnapshotChain(self._runner, case, self.tally)
            # Only the last request counts, so that a sequence does not wait behind all the single ones.
            weight = 1 if has_new_edge else _STORED_WEIGHT
            self._queue(
                case,
                has_new_edge,
                sum(snapshots.instructions[-1:]) * weight,
                case[:-1] if has_new_edge else (),
            )
            if has_new_edge and snapshots.bodies:
                self._guess(snapshots)

    def _guess(self, snapshots: SnapshotChain) -> None:
        """Ever fewer, since firmware that yields many new cases is not held up by a checksum."""
        last, guesses = len(snapshots.bodies) - 1, self._runner.grammar.guesses(snapshots.bodies[-1])
        instructions = _GUESS_INSTRUCTIONS // (1 + len(self._trimmed) // _GUESS_PERIOD)
        snapshots.run(last, last, [*islice(guesses, instructions // (1 + snapshots.instructions[last]))])

    def _work(self) -> tuple[float, int]:
        """So far: all but the firmware's instructions, and their number.

        A repeated short case counts as if it had run. Otherwise its activity alone would get the time that
        is saved, and would get most when it has least that is new to try.
        """
        tally, (instructions, starts) = self.tally, self._instruments.work
        cases, instructions = tally.cases + tally.repeated_cases, instructions + tally.repeated_instructions
        work = _REQUEST * tally.requests + _SHORT_CASE * cases + _COMPARISON * tally.comparisons
        return work + _SEARCH * self._solver.searches + _START * starts, instructions

    def _work_since(self, start: tuple[float, int]) -> float:
        work, instructions = (new - old for new, old in zip(self._work(), start, strict=True))
        return work + instructions * (_WATCHED_INSTRUCTION if self._activity in _WATCHED else _INSTRUCTION)

    def _has_unknown_code(self) -> bool:
        return not self._runner.grammar.has_known_constants or bool(self._runner.sender.calls)

    def _share(self, activity: Activity) -> float:
        share: float = self._shares[activity]
        has_queue = self._described or self._untrimmed or self._unsolved or self._storing
        match activity:
            case Activity.CONVERSATIONS:
                return share
            case Activity.TIMINGS:
                return share if self._takes_interrupts else 0
            case Activity.SEQUENCES if not self._starts:
                return 0
            case Activity.SEQUENCES if not (self._starts.has_untried and self._has_unknown_code()):
                share = TUNING.routine_sequence_share
            case Activity.COMPARISONS if not (has_queue and self._has_unknown_code()):
                share /= TUNING.routine_divisor
        return share if self._corpus else 0

    def activity(self) -> Activity:
        """Whose turn it is. One that has overdrawn its credit waits until later rounds have made it up."""
        self._credit[self._activity] -= self._work_since(self._charged)
        self._charged = self._work()
        while self._credit[self._activity] <= 0:
            self._activity = activity = Activity((self._activity.value + 1) % len(Activity))
            self._credit[activity] += _TURN * self._share(activity)
        self._instruments.watch(self._activity in _WATCHED)
        return self._activity

    def timed_case(self) -> Case | None:
        """None if the case that was looked at has no moment for an interrupt."""
        if not self._timed:
            rng = self._rng
            if self._untimed and rng.random() < TUNING.time_new_case:
                case = self._untimed.popleft()
            elif self._corpus and rng.random() < TUNING.time_corpus_case:
                case = self._corpus.choose()
            else:
                case = self._generator.case()
            self._timed += self._timings.of(plain(case)[:MAX_ACTIONS])
            self.note_conversation()
        return self._timed.popleft() if self._timed else None

    def short_cases(self) -> list[Candidate]:
        """One batch: a request of the corpus, mutated."""
        self._mutate(self._corpus.choose())
        return self._candidates()

    def sequences(self) -> list[Candidate]:
        """One batch: requests after a sequence that may have unlocked or stored something."""
        for case in self._starts.follow():
            heappush(self._unsolved, _Unsolved(0, -next(self._numbers), 1, case, case[:-1]))
        return self._candidates()

    def _mutate(self, case: Case) -> None:
        rng, generator, checksums = self._rng, self._generator, self._solver.checksums
        snapshots = SnapshotChain(self._runner, case, self.tally)
        if not snapshots.bodies:
            return
        at = max(rng.choices(range(len(snapshots.bodies)), k=2))
        last = len(snapshots.bodies) - 1 if rng.random() < TUNING.keep_later_requests else at
        body = original = snapshots.bodies[at]
        bodies = list(islice(with_largest_lengths(body, self._runner.grammar.strings(body)), _LENGTHS))
        instructions = sum(snapshots.instructions[at : last + 1])
        for _ in range(min(_BATCH, 1 + _BATCH_INSTRUCTIONS // (1 + instructions))):
            chance = rng.random()
            mutate = generator.with_other_value if chance < TUNING.other_value else generator.with_other_bytes
            bodies.append(body := mutate(body if chance > 1 - TUNING.stack_mutations else original))
        if checksums and rng.random() < TUNING.mend_checksums:
            self._instruments.watch(True)
            if checksums.are_passed(snapshots.trace(at, last, original)):
                bodies = [checksums.mended(snapshots, at, last, body) for body in bodies]
        snapshots.run(at, last, bodies)

    def comparisons(self) -> list[Candidate]:
        """One case solved: the cheapest that has not been, or else any, with more requests after it."""
        rng = self._rng
        if self._described:
            case = self._described.pop()
            self._solve(SnapshotChain(self._runner, case, self.tally), False, _DESCRIBED_TURNS, case[:-1])
        elif self._untrimmed:
            self._trim(*self._untrimmed.popleft())
        elif self._storing and (not self._unsolved or rng.random() < TUNING.solve_after_store):
            case = self._continued(self._storing.pop(rng.randrange(len(self._storing))))
            self._solve(SnapshotChain(self._runner, case, self.tally), False, 1)
        elif self._unsolved and rng.random() < TUNING.solve_unsolved:
            entry = heappop(self._unsolved)
            snapshots = SnapshotChain(self._runner, entry.case, self.tally)
            if not self._solve(snapshots, False, entry.turns, entry.start):
                growth = 2 if self._solver.is_amid_a_chain(snapshots) else 4
                cost = growth * max(entry.cost, self._instruments.instructions - self._booted)
                heappush(self._unsolved, entry._replace(cost=cost, turns=2 * entry.turns))
        else:
            self._solved_again += 1
            if self._solved_again % (_RAW_ROUND if self._runner.grammar.is_raw else _ROUND) == 0:
                self._solver.forget()
            takes_new = self._new and rng.random() < TUNING.solve_new_again
            case = rng.choice(self._new) if takes_new else self._corpus.choose()
            thorough = rng.random() < TUNING.solve_thoroughly
            case = case if thorough else self._continued(case)
            self._solve(SnapshotChain(self._runner, case, self.tally), thorough, 2)
        return self._candidates()

    def _continued(self, case: Case) -> Case:
        """The end of the case is kept near enough to the requests after it for the solver to look there."""
        more: Case = ()
        while len(more) < EARLIER:
            more += self._generator.case()
        return (*case, *more)[:MAX_ACTIONS]

    def _solve(self, snapshots: SnapshotChain, thorough: bool, turns: int, start: Case = ()) -> bool:
        began = self._work()
        return self._solver.solve(
            snapshots, thorough, lambda: self._work_since(began) / (turns * _TURN), start
        )

    def _candidates(self) -> list[Candidate]:
        candidates, self.tally.candidates = self.tally.candidates, []
        return candidates
