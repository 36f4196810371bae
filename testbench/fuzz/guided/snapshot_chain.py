"""Short cases: other bodies in the place of one request of a case, run in batches by the emulator.

Nothing is judged here. What stops the firmware or reaches new code becomes a candidate, which the fuzzer
plays as a conversation like any other.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation
from testbench.emulator.instruments import NEW_STOP, REACHED, Batch, Goal, Trace
from testbench.errors import Unsupported
from testbench.fuzz.case import Action, Case
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.guided.repeats import Repeats

_LEAST_LIMIT = 300_000  # instructions after which a short case is taken for a hang
_LIMIT_FACTOR = 10  # and this many times those of the case that it comes from

# The blocks that have run, and each comparison with the side that was larger.
Behaviour = set[tuple[int, ...]]


class Candidate(NamedTuple):
    case: Case
    outcome: int


@dataclass
class Tally:
    """What short cases have found, and the work that it took."""

    candidates: list[Candidate] = field(default_factory=list)
    cases: int = 0
    comparisons: int = 0
    requests: int = 0  # that were played to take snapshots
    repeats: Repeats = field(default_factory=Repeats)
    repeated_cases: int = 0  # that were not run, since `repeats` knew what they do
    repeated_instructions: int = 0  # about what those would have taken


def plain(case: Case) -> Case:
    """Its requests, in sound frames of their own size."""
    return tuple(Action(action.packet, action.binds) for action in case if action.packet is not None)


class SnapshotChain:
    """The plain requests of a case, played once, with a snapshot before each.

    The runner must play nothing else while this is in use, since it fills in the placeholders.

    Attributes:
        case: The requests that were sent and served, which are the ones that can be replaced.
        bodies: Of those.
        instructions: That the firmware has run for each of them.
    """

    def __init__(self, runner: CaseRunner, case: Case, tally: Tally) -> None:
        assert runner.instruments
        self._runner, self._instruments, self._tally = runner, runner.instruments, tally
        rig, instruments = runner.rig, runner.instruments
        self._room = rig.capacity.promised - rig.protocol.header_size
        self.case: Case = ()
        self._starts, self._frames = [], []
        self.instructions: list[int] = []
        runner.prepare()
        began = instruments.instructions
        try:
            for action in plain(case):
                with suppress(Forbidden):
                    start, frame = instruments.save(), rig.frame(runner.sender.body(action))
                    before = instruments.instructions
                    runner.perform(action)
                    self.instructions.append(instruments.instructions - before)
                    self.case += (action,)
                    self._starts.append(start)
                    self._frames.append(frame)
        except (ContractViolation, Unsupported):
            tally.candidates.append(Candidate((*self.case, action), NEW_STOP))
            self._instruments.forget_edges()
        else:
            if outcome := self._instruments.novelty():
                tally.candidates.append(Candidate(self.case, outcome))
        tally.requests += len(rig.transcript.exchanges) + 1
        self.bodies = [action.packet or b"" for action in self.case]
        self._limit = _LEAST_LIMIT + _LIMIT_FACTOR * (instruments.instructions - began)
        self._ping = rig.frame(rig.ping(unlike=()))

    def _batch(self, at: int, last: int) -> Batch:
        steps = [*self._frames[at + 1 : last + 1], self._ping]
        return Batch(self._starts[at], steps, self._limit, self._runner.rig.protocol.framing.idle_gap)

    def _framed(self, at: int, bodies: Sequence[bytes]) -> tuple[list[int], list[bytes]]:
        """The indexes of the bodies that can be sent, and their frames."""
        frame, resolve = partial(self._runner.rig.in_place_of, self._frames[at]), self._runner.sender.resolve
        indexes, frames = [], []
        for index, body in enumerate(bodies):
            if len(body) <= self._room:
                try:
                    frames.append(frame(resolve(body)))
                except Forbidden:
                    continue
                indexes.append(index)
        return indexes, frames

    def add_candidate(self, at: int, last: int, body: bytes, outcome: int) -> None:
        case = self.case
        changed = (*case[:at], replace(case[at], packet=body), *case[at + 1 : last + 1])
        self._tally.candidates.append(Candidate(changed, outcome))

    def run(self, at: int, last: int, bodies: Sequence[bytes], *goal: Goal) -> tuple[int, int] | None:
        """Try each body at `at`, followed by the requests up to `last` and a ping.

        With a goal, returns the index and the outcome of the first body that reaches it, and tries no more.
        """
        indexes, frames = self._framed(at, bodies)
        setting = self._setting(at, last), goal
        earlier = self._tally.repeats.outcomes(setting)
        if reaching := [count for count, frame in enumerate(frames, 1) if earlier.get(frame)]:
            frames = frames[: reaching[0]]
        fresh = [frame for frame in dict.fromkeys(frames) if frame not in earlier]
        results = self._instruments.run(self._batch(at, last), fresh, *goal) if fresh else b""
        self._tally.cases += len(results)
        outcomes = dict(zip(fresh, results, strict=False))
        # Nothing is new a second time, so only the goal is left of an outcome.
        self._tally.repeats.add_outcomes(setting, {frame: outcomes[frame] & REACHED for frame in outcomes})
        for index, frame in zip(indexes, frames, strict=False):
            if (outcome := outcomes.pop(frame, None)) is None:
                outcome = earlier.get(frame, 0)
                self._count_repeat(at, last)
            if outcome & ~REACHED:
                self.add_candidate(at, last, bodies[index], outcome)
            if outcome & REACHED:
                return index, outcome
        return None

    def _setting(self, at: int, last: int) -> Hashable:
        return self.case[:at], tuple(self._frames[at + 1 : last + 1])

    def _count_repeat(self, at: int, last: int) -> None:
        self._tally.repeated_cases += 1
        self._tally.repeated_instructions += sum(self.instructions[at : last + 1])

    def trace(self, at: int, last: int, body: bytes, afresh: bool = False) -> Trace:
        """What the firmware compares while it serves the request at `last`, with that body at `at`.

        Unless it is to run `afresh`, an earlier trace may be given again.
        """
        _, frames = self._framed(at, [body])
        if not frames:
            return Trace()
        setting, repeats = self._setting(at, last), self._tally.repeats
        if afresh or (comparisons := repeats.trace(setting, frames[0])) is None:
            outcome, comparisons = self._instruments.trace(self._batch(at, last), frames[0])
            self._tally.cases += 1
            repeats.add_trace(setting, frames[0], comparisons)
            if outcome:
                self.add_candidate(at, last, body, outcome)
        else:
            self._count_repeat(at, last)
        self._tally.comparisons += len(comparisons)
        return comparisons

    def behaviour(self, at: int, body: bytes) -> Behaviour:
        """Of the firmware while it serves that body, in the place of the request at `at`."""
        before = self._instruments.block_counts()
        traced = self.trace(at, at, body, afresh=True)
        outcomes = {(pc, (left > right) - (left < right)) for pc, left, right in traced.operands()}
        return outcomes | {block for block, _ in self._instruments.block_counts().items() - before.items()}
