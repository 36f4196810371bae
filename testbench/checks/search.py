"""Lets Hypothesis generate and shrink the cases of a property, on a device that can fail for good."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st

from testbench.checks.check import Effort
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Failure
from testbench.checks.rig import Rig

_SHRINK_SECONDS = 8  # each try can cost a timeout and a reset
_STEPS = 12  # of a state machine


class _Enough(BaseException):
    """Stops Hypothesis, which would take an `Exception` for one more failure."""


class PropertySearch:
    """Runs a property on a device that may need bringing back, and keeps the smallest failure."""

    def __init__(self, rig: Rig, effort: Effort) -> None:
        self.rig = rig
        self._seed = hypothesis.seed(effort.seed)
        self._smallest: Failure | None = None
        self._deadline = float("inf")
        self._settings = hypothesis.settings(
            hypothesis.settings.get_profile("default"),  # not whatever a user's suite has loaded
            max_examples=effort.examples,
            stateful_step_count=_STEPS,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
        )

    def prepare(self) -> None:
        if time.monotonic() > self._deadline:
            raise _Enough
        try:
            if not self.rig.in_sync:
                self.rig.recover()
            self.rig.release()
        except ContractViolation as violation:
            self._smallest = self._smallest or violation.failure
            raise _Enough from None
        self.rig.forget_history()

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with suppress(Forbidden):
                yield
        except ContractViolation as violation:
            self._deadline = min(self._deadline, time.monotonic() + _SHRINK_SECONDS)
            if self._smallest is None or violation.failure.size <= self._smallest.size:
                self._smallest = violation.failure
            raise

    def _run(self, search: Callable[[], object]) -> None:
        try:
            search()
        except (_Enough, ContractViolation, hypothesis.errors.Flaky):  # real devices do not always fail alike
            if self._smallest is None:
                raise
            raise ContractViolation(self._smallest) from None

    def for_all(self, example: Callable[..., None], *arguments: st.SearchStrategy[Any]) -> None:
        @self._seed
        @self._settings
        @hypothesis.given(st.tuples(*arguments))
        def test(drawn: tuple[Any, ...]) -> None:
            self.prepare()
            with self.watching():
                example(*drawn)
                self.rig.verify()

        self._run(test)

    def explore(self, machine: type[stateful.RuleBasedStateMachine]) -> None:
        self._run(lambda: stateful.run_state_machine_as_test(self._seed(machine), settings=self._settings))
