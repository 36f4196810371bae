"""Budgets of stack and time, and the most that each request has used of both."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from testbench.checks.failure import ContractViolation, Failure, Step, Symptom
from testbench.errors import Evidence, Location, Stop, StopKind, UsageError
from testbench.links.base import Link
from testbench.text import count
from testbench.wire.protocol import SERVED

if TYPE_CHECKING:
    from testbench.emulator.machine.meter import Meter, Peak

TIME_CAVEAT = "time is the emulator's, which counts instructions and waits; it is not the chip's"

Subject = tuple[str, str]  # a request's name, and a stack's or "" for its time


def amount_text(stack: str, amount: float) -> str:
    if stack:
        return count(int(amount), "byte")
    return f"{amount:,.3f} s" if amount >= 1 else f"{amount * 1000:.3f} ms"


@dataclass(frozen=True)
class Budgets:
    """What one request may use: bytes of any one stack, and seconds of the emulator's time."""

    max_stack: int | None = None
    max_time: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Budgets:
        """Raises `ValueError` or `TypeError` at anything that `asdict` does not make."""
        budgets = cls(**stored)
        for value, kinds in (budgets.max_stack, (int,)), (budgets.max_time, (int, float)):
            if value is not None and not (type(value) in kinds and 0 < value < 1 << 64):
                raise ValueError(f"{value!r} is no budget")
        return budgets

    def __bool__(self) -> bool:
        return bool(self.max_stack or self.max_time)

    def of(self, stack: str) -> float | None:
        return self.max_stack if stack else self.max_time

    def refuse(self, target: str) -> None:
        """For a target on which nothing can be measured. Raises `UsageError` if there is a budget."""
        if self:
            raise UsageError(
                f"a budget of {'stack' if self.max_stack else 'time'} needs firmware in the built-in"
                f" emulator, and {target} is not: name a firmware file, or leave the budget out"
            )


class Record:
    """The most that a request has used of one stack, or of time, and the input that made it."""

    def __init__(self, request: str, peak: Peak, step: Step) -> None:
        self.request, self.stack, self.amount, self.step = request, peak.stack, peak.amount, step
        self._unwind = peak.unwind

    @cached_property
    def chain(self) -> tuple[Location, ...]:
        """Innermost first: at the stack's deepest point, or late in the request's longest silence."""
        return self._unwind()

    def __getstate__(self) -> dict[str, Any]:
        """Another process has no firmware to unwind with."""
        return {name: getattr(self, name) for name in ("request", "stack", "amount", "step", "chain")}

    def __str__(self) -> str:
        return amount_text(self.stack, self.amount)


@dataclass
class Usage:
    """What the requests of a run have used."""

    budgets: Budgets = field(default_factory=Budgets)
    records: dict[Subject, Record] = field(default_factory=dict)
    has_missed_a_stack: bool = False

    def __or__(self, other: Usage) -> Usage:
        both = sorted([*self.records.values(), *other.records.values()], key=lambda record: record.amount)
        records = {(record.request, record.stack): record for record in both}
        missed = self.has_missed_a_stack or other.has_missed_a_stack
        return Usage(self.budgets or other.budgets, records, missed)

    def is_over(self, record: Record) -> bool:
        budget = self.budgets.of(record.stack)
        return budget is not None and record.amount > budget

    def doubt(self) -> str:
        """Why a run with no excess does not show that the budgets hold. Empty if it does."""
        stacks = {stack for _, stack in self.records}
        if self.budgets.max_stack and self.has_missed_a_stack:
            return "the firmware has more stacks than the emulator can follow, so leave --max-stack out"
        if self.budgets.max_stack and not any(stacks):
            return "no request was measured, so --max-stack was not tested; run more of them"
        if self.budgets.max_time and "" not in stacks:
            return "no request was answered, so --max-time was not tested; run more of them"
        return ""


class RequestMeter:
    """Measures a rig's probes. An excess is kept and not raised, so that no check can mistake it for a fault.

    Attributes:
        is_on: Whether probes are measured.
    """

    def __init__(self, link: Link, usage: Usage, steps: Callable[[int | None], tuple[Step, ...]]) -> None:
        """`steps` gives so many of the latest exchanges, or all of them."""
        self._link, self._usage, self._steps = link, usage, steps
        self._request: str | None = None  # that is being measured
        self._is_answered: bool | None = None
        self._excess: Failure | None = None
        self._raised: list[Subject] = []
        self.is_on = True
        self.hold_to(Budgets())

    def hold_to(self, budgets: Budgets) -> None:
        """Raises `UsageError` if there is a budget, and nothing can be measured."""
        self._usage.budgets = budgets
        self._meter: Meter | None = None
        if emulator := self._link.emulator:
            self._meter = emulator.instruments.meter(budgets.max_stack, budgets.max_time)
        else:
            budgets.refuse(self._link.traits.name)

    def start(self, request: str) -> None:
        if self._meter and self.is_on:
            self._request, self._is_answered = request, None
            self._meter.start(request)

    def stop_timing(self, is_answered: bool) -> None:
        """Before a ping that is sent later, whose reply says nothing of the request's time."""
        if self._meter and self._request is not None and self._is_answered is None:
            self._is_answered = is_answered
            self._meter.stop_timing()

    def stop(self, is_answered: bool) -> None:
        request, self._request = self._request, None
        if request is None or not self._meter:
            return
        usage = self._usage
        for peak in self._meter.stop(is_answered if self._is_answered is None else self._is_answered):
            record, subject = Record(request, peak, *self._steps(1)), (request, peak.stack)
            if subject not in usage.records or usage.records[subject].amount < record.amount:
                usage.records[subject] = record
                self._raised.append(subject)
            if usage.is_over(record) and not self._excess:
                self._excess = self._failure(record)
        usage.has_missed_a_stack |= self._meter.has_missed_a_stack

    def take_raised(self) -> list[Subject]:
        """Those that have a new record since the last call."""
        raised, self._raised = self._raised, []
        return raised

    def take_excess(self) -> Failure | None:
        """The first since the last call."""
        excess, self._excess = self._excess, None
        return excess

    def require_no_excess(self) -> None:
        """Raises `ContractViolation` if there has been one."""
        if excess := self.take_excess():
            raise ContractViolation(excess)

    def switch_off(self) -> None:
        """And forget what has not been taken, so that it cannot pass for a later request's."""
        self.is_on, self._request, self._excess, self._raised = False, None, None, []

    def _failure(self, record: Record) -> Failure:
        budget = amount_text(record.stack, self._usage.budgets.of(record.stack) or 0)
        if record.stack:
            expected, culprit = f"at most {budget} of any stack", f"stack over budget on {record.stack}"
            happened, place = f"it used {record} of the stack {record.stack}", "at its deepest it was"
        else:
            expected, culprit = f"a reply within {budget}", "time over budget"
            happened, place = f"it took {record} ({TIME_CAVEAT})", "late in that time it was"
        stop = Stop(StopKind.OVER_BUDGET, place, record.chain) if record.chain else None
        culprit += f", by {record.request}"
        steps = self._steps(None)
        return Failure(Symptom.OVER_BUDGET, SERVED, expected, happened, steps, Evidence(stop=stop), culprit)
