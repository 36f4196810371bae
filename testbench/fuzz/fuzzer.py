"""One worker's search: choose a case, play it, and keep what is new or what failed."""

import random
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from testbench.checks.budgets import Budgets
from testbench.checks.failure import Failure, Symptom
from testbench.emulator.instruments import NEW_COUNT, NEW_EDGE, REACHED
from testbench.errors import Unsupported, UsageError
from testbench.fuzz.case import Case, is_timed
from testbench.fuzz.case_runner import CaseResult, CaseRunner
from testbench.fuzz.cause import Identity, cause, identity, is_located, likeness, site
from testbench.fuzz.corpus import Corpus
from testbench.fuzz.findings import Finding, load_finding
from testbench.fuzz.grammar import Grammar, Seeds
from testbench.fuzz.guided.records import RecordHolders
from testbench.fuzz.guided.search import Activity, GuidedSearch
from testbench.fuzz.guided.snapshot_chain import Candidate
from testbench.fuzz.guided.timing import every_placement, play_fairly, untimed
from testbench.fuzz.mutate import Mutator
from testbench.fuzz.race import Race
from testbench.fuzz.shrink import shrink
from testbench.fuzz.tuning import TUNING

_LARGE = 4096  # bytes of traffic from which a case counts as large
# In an emulator large cases get a head start, since a buffer's edge is the likeliest place for a bug: one
# in so many conversations, or in more where calls are what the user came for, up to so much traffic.
_EARLY_PERIOD, _EARLY_PERIOD_WITH_CALLS, _EARLY_TRAFFIC = 8, 64, 2 << 20
_LOOKS = 3  # failures of one likeness that are shrunk, to see whether they have different causes
_SHRINK_TRAFFIC = 1 << 20
_SHRINK_TRIES = 400
_HISTORY = 64  # cases that are tried together when a failure does not repeat by itself


@dataclass(frozen=True)
class Plan:
    out: Path
    guided: bool = True
    strict: bool = False
    may_call: Sequence[str] = ()  # names, or signatures
    seeds: Seeds = field(default_factory=Seeds)
    callee: str = Grammar.callee
    mocks: bool = False  # whether the target has any
    accepted: frozenset[Identity] = frozenset()  # failures that are no findings, since they are known
    budgets: Budgets = field(default_factory=Budgets)

    @property
    def findings(self) -> Path:
        return self.out / "findings"

    @property
    def corpus(self) -> Path:
        return self.out / "corpus"


@dataclass(frozen=True)
class Discovery:
    finding: Finding
    failure: Failure
    cases: int  # that had been run when it first showed


class Fuzzer:
    """No choice depends on a clock, so a seed repeats a run.

    Attributes:
        cases: The conversations that have been judged, without those that repeat a short case.
    """

    def __init__(self, runner: CaseRunner, plan: Plan, seed: str) -> None:
        self.runner = runner
        self.cases = 0
        self.discoveries: dict[str, Discovery] = {}  # by cause
        self.warnings: Counter[str] = Counter()  # violations of an advisory clause
        self.unrepeated = 0
        self.unsupported: Counter[str] = Counter()  # cases that the emulator could not follow, by the reason
        self._plan = plan
        self._guided = plan.guided and runner.instruments is not None
        self._seed = seed
        self._rng = random.Random(seed)
        self._protocol, self._grammar = runner.rig.protocol, runner.grammar
        self.corpus = Corpus(runner.grammar, plan.may_call, self._rng)
        self._generator = runner.grammar.generator(self._rng, [*plan.may_call, *plan.seeds.signatures])
        self._mutator = Mutator(self._rng, self._generator, runner.grammar.damage_kinds)
        runner.rig.meter.hold_to(plan.budgets)
        self._holders = RecordHolders(runner.rig.observed.usage, self._generator, seed)
        self._seen_files: set[str] = set()
        self._stored: set[Case] = set()
        self._inherited: deque[Case] = deque()
        self._seeds = deque(plan.seeds.cases)
        self._history: deque[Case] = deque(maxlen=_HISTORY)
        self._looks: Counter[tuple[str, ...]] = Counter()
        self._traffic = self._large_traffic = 0
        self._has_large_buffer = runner.rig.capacity.promised >= _LARGE
        self._candidates: deque[Candidate] = deque()
        self._forget_edges()
        self._search = None
        if runner.instruments and self._guided and not runner.compares:
            self._search = GuidedSearch(runner, self._generator, self._rng, self.corpus)

    @property
    def short_cases(self) -> int:
        return self._search.tally.cases if self._search else 0

    @property
    def corpus_files(self) -> int:
        return len(self._seen_files)

    def inherit(self) -> None:
        """Queue the corpus files of an earlier run, or of other workers."""
        if self._guided:
            for path in sorted(self._plan.corpus.glob("*.json")):
                if path.name not in self._seen_files:
                    self._seen_files.add(path.name)
                    try:
                        case = load_finding(path, self._protocol).case
                    except UsageError as error:
                        raise UsageError(f"{error}; remove it, or start afresh with --out DIR") from None
                    if case not in self._stored:
                        self._stored.add(case)
                        self._inherited.append(case)

    def _forget_edges(self) -> None:
        """What has run since the last case is not the next one's."""
        if self.runner.instruments:
            self.runner.instruments.forget_edges()

    def _choose(self) -> Case:
        if self._guided and (challenger := self._holders.challenger()):
            return challenger
        rng, mutator = self._rng, self._mutator
        period = _EARLY_PERIOD_WITH_CALLS if self._plan.may_call else _EARLY_PERIOD
        head_start = _EARLY_TRAFFIC if self.runner.instruments and self.cases % period == period - 1 else 0
        allowed = TUNING.large_traffic_share * self._traffic + (head_start if self._has_large_buffer else 0)
        if self._large_traffic + self.runner.rig.capacity.promised < allowed:
            case = self._generator.large_case()
            return mutator.mutated(case) if rng.random() < TUNING.mutate_large else case
        if self.corpus and rng.random() < TUNING.from_corpus:
            case = self.corpus.choose()
            if self.corpus.calls(case) and rng.random() < TUNING.other_last_value:
                return mutator.with_other_last_value(case)
            if rng.random() < TUNING.rearrange:
                case = mutator.rearranged(case, self.corpus.cases)
            else:
                case = mutator.mutated(case)
        else:
            case = self._generator.case()
        for _ in range(rng.choice(TUNING.further_mutations)):
            case = mutator.mutated(case)
        return case

    def step(self, may_go_on: Callable[[], bool]) -> None:
        """Run one conversation, or some short cases. `may_go_on` is asked between the tries of shrinking."""
        search = self._search
        if self._inherited:
            self._hold(self._inherited.popleft(), may_go_on, is_new=False)
        elif self._seeds:  # without guidance, nothing says which of them matter
            self._hold(self._seeds.popleft(), may_go_on, 0 if self._guided else NEW_EDGE)
        elif self._candidates:
            candidate = self._candidates.popleft()
            self._hold(candidate.case, may_go_on, candidate.outcome, is_new=False)
        elif not search or (activity := search.activity()) is Activity.CONVERSATIONS:
            self._hold(self._choose(), may_go_on)
        elif activity is Activity.SHORT_CASES:
            self._candidates += search.short_cases()
        elif activity is Activity.COMPARISONS:
            self._candidates += search.comparisons()
        elif activity is Activity.SEQUENCES:
            self._candidates += search.sequences()
        else:
            if case := search.timed_case():
                self._hold(case, may_go_on)
            self._forget_edges()

    def _hold(self, case: Case, may_go_on: Callable[[], bool], outcome: int = 0, is_new: bool = True) -> None:
        """Hold a conversation, and keep what comes of it. `outcome` is what it has done as a short case."""
        instruments = self.runner.instruments
        self.cases += is_new
        try:
            result = play_fairly(self.runner, case)
        except Unsupported as limit:  # the next case starts from a snapshot
            self.unsupported["; ".join(map(str.strip, str(limit).splitlines()[:2]))] += is_new
            result = CaseResult()
        if self._search:
            self._search.note_conversation()
            self._candidates += self._search.new_calls(case, result) if is_new else ()
        self._traffic += result.traffic
        large = result.traffic >= _LARGE or any(action.stretch is not None for action in case)
        if large:
            self._large_traffic += result.traffic
        if result.failure:
            self._examine(result.sent(case), result.failure, may_go_on)
            self._history.clear()
        elif not instruments:
            self._history.append(case)
        if result.failure or not result.played or is_timed(case):
            self._forget_edges()
            return
        for holder in self._holders.add(case, result) if self._guided and not large else ():
            self._store(holder)
        if len(case) - 1 in result.unsent:  # a short case may be one that no conversation can hold
            outcome = 0
        if instruments and self._guided:
            outcome |= instruments.novelty()
        if outcome & (NEW_COUNT | NEW_EDGE | REACHED):
            if self._guided:
                self._store(case)
            if not large:
                self.corpus.add(case)
            if self._search and outcome & (NEW_EDGE | REACHED) and not large:
                self._search.add(case, bool(outcome & NEW_EDGE), result.calls.get(len(case) - 1))

    def _store(self, case: Case) -> None:
        if case not in self._stored:
            self._stored.add(case)
            self._seen_files.add(Finding(case, protocol=self._protocol).write(self._plan.corpus).name)

    def _is_known(self, failure: Failure) -> bool:
        return identity(failure, self._grammar.setting) in self._plan.accepted

    def _counts(self, failure: Failure | None) -> bool:
        return failure is not None and (self._plan.strict or not self._protocol.is_advisory(failure.clause))

    def _examine(self, case: Case, failure: Failure, may_go_on: Callable[[], bool]) -> None:
        if not self._counts(failure):
            self.warnings[failure.steps[-1].topic] += 1
            return
        # The cause of any other failure is told only by its shrunk case.
        if is_located(failure) and self._is_known(failure):
            self._mutator.avoid(case[-1])
            return
        like = likeness(failure, self._grammar.setting)
        self._looks[like] += 1
        if self._looks[like] > _LOOKS or (
            like == (cause(failure, self._grammar.setting),) and like[0] in self.discoveries
        ):
            self._mutator.avoid(case[-1])
            return

        # It is on disk before anything more is tried, since the next step may be the last.
        first = self._finding(case, failure, confirmed=False)
        draft = replace(first, cause=f"unshrunk {self._seed} {first.cause}").write(self._plan.findings)
        best = Discovery(first, failure, self.cases)
        tries = traffic = 0

        def fails(candidate: Case) -> bool:
            nonlocal best, tries, traffic
            try:
                result = play_fairly(self.runner, candidate, afresh=True)
            except Unsupported:
                result = CaseResult()
            tries, traffic = tries + 1, traffic + result.traffic
            again = result.failure
            if again is None or not self._counts(again) or site(again) != site(failure):
                return False
            if is_located(again) and self._is_known(again):  # a new bug must not shrink into a known one
                return False
            finding = self._finding(result.sent(candidate), again, confirmed=True)
            best = replace(best, finding=finding, failure=again)
            return True

        def still_fails(candidate: Case) -> bool:
            if not isinstance(failure, Race):
                return fails(candidate)
            # Other bytes take other instructions, so the interrupt is placed anew, at the same one.
            return any(map(fails, every_placement(self.runner, candidate, failure.preemption.address)))

        try:
            with_history = tuple(action for earlier in self._history for action in earlier) + case
            if fails(case) or (with_history != case and fails(with_history)):
                shrink(
                    self._grammar,
                    untimed(best.finding.case),
                    still_fails,
                    lambda: tries < _SHRINK_TRIES and traffic < _SHRINK_TRAFFIC and may_go_on(),
                )
                self._keep(best)
            else:
                self.unrepeated += 1
        except BaseException:  # Ctrl-C, or a board that does not come back
            self._keep(best)
            raise
        finally:
            draft.unlink(missing_ok=True)

    def _finding(self, case: Case, failure: Failure, confirmed: bool) -> Finding:
        plan = self._plan
        report = tuple(failure.lines(registers=False))
        buffer = self.runner.rig.capacity.promised
        return Finding(
            case,
            cause(failure, self._grammar.setting),
            failure.clause,
            tuple(plan.may_call),
            self.runner.compares,
            confirmed,
            report,
            buffer,
            self._protocol,
            plan.mocks,
            plan.budgets if failure.symptom is Symptom.OVER_BUDGET else Budgets(),
        )

    def _keep(self, discovery: Discovery) -> None:
        if self._is_known(discovery.failure):
            return
        folder, earlier = self._plan.findings, self.discoveries.get(discovery.finding.cause)
        if earlier is None or discovery.failure.size < earlier.failure.size:
            path = discovery.finding.write(folder)
            self.discoveries[discovery.finding.cause] = replace(discovery, cases=(earlier or discovery).cases)
            if earlier and earlier.finding.file_name != path.name:
                (folder / earlier.finding.file_name).unlink(missing_ok=True)
