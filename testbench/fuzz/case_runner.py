"""Holds a case with a device, and leaves the device ready for the next."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from testbench.checks.budgets import Subject
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Failure
from testbench.errors import DeviceError, UsageError
from testbench.fuzz.case import Action, Case, is_timed
from testbench.fuzz.protocol import FuzzProtocol
from testbench.fuzz.race import Race
from testbench.links.base import Link, protocol_of

if TYPE_CHECKING:
    from testbench.emulator.instruments import Instruments


class DeviceLost(DeviceError):
    """The device does not get through its first requests, so no case can run."""


@dataclass
class CaseResult:
    failure: Failure | None = None
    played: int = 0  # actions that were reached
    traffic: int = 0  # bytes both ways, which is what a case costs
    unsent: dict[int, Forbidden] = field(default_factory=dict)  # why, by the action's place in the case
    # Keys of `RequestSender.calls`, by place.
    calls: dict[int, tuple[str, bool]] = field(default_factory=dict)
    new_calls: list[int] = field(default_factory=list)  # places of those that reached new code
    records: dict[Subject, int] = field(default_factory=dict)  # places of the actions that set new ones

    def sent(self, case: Case) -> Case:
        """The part of the case that the device saw; or all of it if that is none, since no case is empty."""
        return tuple(action for at, action in enumerate(case[: self.played]) if at not in self.unsent) or case


class CaseRunner:
    """Raises `DeviceLost` if the device cannot be brought to the start of a case."""

    compares = False  # whether it holds each case with two devices

    def __init__(
        self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()
    ) -> None:
        if not link.traits.framed:
            raise UsageError(f"cases are made of frames, and {link.traits.name} has none")
        protocol = FuzzProtocol.of(protocol_of(link))
        self.rig = protocol.rig(link, timeout, unsafe, may_call)
        self.rig.meter.is_on = False  # but in `play`, where an excess has a case to show for it
        self.grammar = protocol.grammar()
        self.sender = self.grammar.sender(self.rig)
        self.instruments: Instruments | None = link.emulator.instruments if link.emulator else None
        self.fresh = True  # nothing that an earlier case did can matter
        self._bring_up(self.rig.begin)
        self._start = (link.snapshot(), self.rig.bookmark()) if self.instruments else None

    def require(self, name: str) -> None:
        """A function that cases are to call. A misspelt one would make a run that tests nothing."""
        self.prepare()
        self.fresh = False
        self.sender.require(name)

    def _bring_up(self, how: Callable[[], object]) -> None:
        try:
            how()
        except ContractViolation as violation:
            failure = violation.failure
            problem = (
                f"{self.rig.link.traits.name} does not get through its first requests: {failure.happened}"
            )
            raise DeviceLost(problem, failure.evidence) from None

    def prepare(self, afresh: bool = False) -> None:
        rig, restarted = self.rig, True
        if self._start:
            rig.link.restore(self._start[0])
            rig.rewind(self._start[1])
        elif not rig.in_sync or (afresh and not self.fresh):
            rig.in_sync = False
            self._bring_up(rig.recover)
        else:
            restarted = False
        self.fresh |= restarted
        rig.forget_history()
        self.sender.prepare(restarted)

    def perform(self, action: Action) -> Any:
        """Returns the reply, if one came. Raises `Forbidden` if nothing was sent."""
        self.fresh = False
        if action.timing:
            if not (emulator := self.rig.link.emulator):
                raise Forbidden("only the emulator can place its interrupt")
            emulator.preempt(*action.timing)
        return self.sender.perform(action)

    def _step(self, action: Action, at: int, result: CaseResult) -> bool:
        """Play the action at that place in its case. Returns whether the case can go on."""
        try:
            self.perform(action)
        except Forbidden as reason:
            result.unsent[at] = reason
        return True

    def _conclude(self) -> None:
        self.sender.conclude()

    def _blocks(self) -> int:
        return self.instruments.blocks if self.instruments else 0

    def play(self, case: Case, afresh: bool = False) -> CaseResult:
        self.prepare(afresh)
        result, meter = CaseResult(), self.rig.meter
        meter.is_on = not is_timed(case)  # a placed interrupt holds the processor, which is our doing
        try:
            for at, action in enumerate(case):
                result.played += 1
                self.sender.last_call, blocks = None, self._blocks()
                goes_on = self._step(action, at, result)
                result.records |= dict.fromkeys(meter.take_raised(), at)
                meter.require_no_excess()
                if not goes_on:
                    break
                if call := self.sender.last_call:
                    result.calls[at] = call
                    if self._blocks() > blocks:
                        result.new_calls.append(at)
            meter.is_on = False
            self._conclude()
        except ContractViolation as violation:
            placed = self.instruments and is_timed(case) and self.instruments.preemption()
            result.failure = Race.of(violation.failure, placed) if placed else violation.failure
        finally:
            meter.switch_off()
        result.traffic = self.rig.transcript.traffic(self.rig.protocol)
        return result
