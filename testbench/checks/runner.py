"""Runs checks one after another, so that one failure does not spoil the rest."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from testbench.checks.budgets import Budgets
from testbench.checks.check import Check, Effort
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Failure, Skip, Suspicion
from testbench.checks.limits import Capacity
from testbench.checks.observed import Observed
from testbench.checks.protocol import CheckProtocol
from testbench.checks.rig import DEFAULT_TIMEOUT
from testbench.links.base import Link, protocol_of
from testbench.links.power_cuts import Plan

_EXAMPLES = 60  # of each property
_PROPERTY_SECONDS = 15  # of wire time for each, on a slow line


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    EXPECTED_FAILURE = "expected-failure"
    WARNING = "warning"
    SKIPPED = "skipped"
    NOT_RUN = "not-run"


@dataclass(frozen=True)
class Settings:
    strict: bool = False
    unsafe: bool = False
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    expect_failure: Collection[str] = ()
    all_cuts: bool = False
    cut: str | None = None  # the one power cut to make
    budgets: Budgets = field(default_factory=Budgets)


@dataclass(frozen=True)
class CheckResult:
    """Attributes:
    refused: The requests that the check sent and that were never accepted, each with the device's error.
    withheld: Whether it was skipped since its probes could have done harm.
    """

    check: Check
    outcome: Outcome
    remark: str = ""
    failure: Failure | None = None
    seconds: float = 0.0
    refused: Mapping[str, str] = field(default_factory=dict)
    withheld: bool = False

    def lines(self) -> list[str]:
        return ([self.remark] if self.remark else []) + (self.failure.lines() if self.failure else [])


class CheckRunner:
    """It starts its own session on the link, and may reset the device. The caller closes the link."""

    def __init__(self, link: Link, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._protocol = CheckProtocol.of(protocol_of(link))
        self._rig = self._protocol.rig(link, self.settings.timeout, self.settings.unsafe)
        self._rig.meter.hold_to(self.settings.budgets)
        self._begun = False
        self._used = False
        self._unreachable: Failure | None = None  # at the very start, and not yet reported
        self._connecting = 0.0  # seconds
        self._lost = ""  # why no more checks can run

    @property
    def capacity(self) -> Capacity:
        return self._rig.capacity

    @property
    def observed(self) -> Observed:
        return self._rig.observed

    def connect(self) -> None:
        if not self._begun:
            self._begun = True
            start = time.monotonic()
            try:
                self._rig.begin()
            except ContractViolation as violation:
                self._unreachable = violation.failure
            self._connecting = time.monotonic() - start

    def expected_seconds(self, checks: Sequence[Check]) -> float:
        """The time that the checks' bytes will take on the wire."""
        self.connect()
        traffic = sum(
            check.buffers * self.capacity.promised
            + check.traffic * (self._effort(check).examples if check.generated else 1)
            for check in checks
            if not self._withheld(check)
        )
        return 0 if self._unreachable else traffic * self._rig.link.traits.byte_time

    def _effort(self, check: Check) -> Effort:
        seconds_each = check.traffic * self._rig.link.traits.byte_time
        affordable = int(_PROPERTY_SECONDS / seconds_each) if seconds_each else _EXAMPLES
        settings = self.settings
        cuts = Plan(every=settings.all_cuts, only=settings.cut, seed=settings.seed)
        return Effort(settings.seed, max(3, min(_EXAMPLES, affordable)), cuts)

    def _withheld(self, check: Check) -> bool:
        return self._protocol.clauses[check.clause].unsafe and not self._rig.unsafe

    def run(self, check: Check) -> CheckResult:
        start = time.monotonic()
        self.connect()
        if self._unreachable:
            failure, self._unreachable = self._unreachable, None
            self._lost = "the device did not get through its first requests"
            return CheckResult(
                check, Outcome.FAILED, "before the check could start", failure, self._connecting
            )
        if self._withheld(check):
            return CheckResult(check, Outcome.SKIPPED, "it could harm real hardware; --unsafe runs it")
        if not self._ready():
            return CheckResult(check, Outcome.NOT_RUN, self._lost)
        return replace(self._held_to_budgets(self._judge(check)), seconds=time.monotonic() - start)

    def _held_to_budgets(self, result: CheckResult) -> CheckResult:
        """An excess fails any check, even one whose own faults are only warnings or are expected."""
        excess = self._rig.meter.take_excess()
        if not excess or (result.failure and result.outcome is Outcome.FAILED):
            return result
        is_expected = result.check.name in self.settings.expect_failure and not result.failure
        outcome = Outcome.EXPECTED_FAILURE if is_expected else Outcome.FAILED
        return CheckResult(result.check, outcome, failure=replace(excess, clause=result.check.clause))

    def _ready(self) -> bool:
        rig = self._rig
        # A disposable device starts each check afresh, so that a check alone does what it did among the rest.
        if not self._lost and (not rig.in_sync or (self._used and rig.link.traits.disposable)):
            try:
                rig.recover()
            except ContractViolation:
                resettable = rig.link.traits.resettable
                self._lost = "the device " + (
                    "did not come back from a reset" if resettable else "needs a reset; see --reset-command"
                )
        self._used = True
        return not self._lost

    def _judge(self, check: Check) -> CheckResult:
        rig, expected = self._rig, check.name in self.settings.expect_failure
        rig.forget_history()
        try:
            try:
                result = CheckResult(check, Outcome.PASSED, str(check.run(rig, self._effort(check)) or ""))
            except (Skip, Forbidden) as reason:
                withheld = isinstance(reason, Forbidden)
                result = CheckResult(check, Outcome.SKIPPED, str(reason), withheld=withheld)
            refused = rig.never_accepted()
            rig.verify()  # even a check that was skipped may have done harm
            rig.release()
        except ContractViolation as violation:
            rig.forget_untried_refusals()
            if violation.failure.evidence.line and not expected:  # later checks would fail of the same cause
                self._lost = "the line changes bytes, so it cannot show what the device does"
            is_advisory = self._protocol.is_advisory(check.clause) or isinstance(violation, Suspicion)
            lenient = is_advisory and not self.settings.strict
            outcome = Outcome.EXPECTED_FAILURE if expected else Outcome.WARNING if lenient else Outcome.FAILED
            return CheckResult(
                check, outcome, violation.remark, replace(violation.failure, clause=check.clause)
            )
        if refused:
            remark = "; ".join(filter(None, [f"never accepted: {', '.join(refused)}", result.remark]))
            outcome = Outcome.FAILED if self.settings.strict else Outcome.WARNING
            if result.outcome is Outcome.SKIPPED:
                outcome = Outcome.SKIPPED
            elif expected:
                outcome = Outcome.EXPECTED_FAILURE
            return replace(result, outcome=outcome, remark=remark, refused=refused)
        if result.outcome is Outcome.SKIPPED:
            return result
        if expected and check.generated:  # another seed may well meet the fault again
            return CheckResult(check, Outcome.PASSED, "these examples did not meet its expected failure")
        if expected:
            remark = "it passes now: take it out of --expect-failure, or of the project file's expect_failure"
            return CheckResult(check, Outcome.FAILED, remark)
        return result
