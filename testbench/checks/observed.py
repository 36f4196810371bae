"""What a rig has seen of a device that is no fault, but that says how much a pass covers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from testbench.checks.budgets import Usage
from testbench.links.power_cuts import Operation, PowerCut


class Resync(StrEnum):
    """The two sound ways to find the next frame where no delimiter marks it."""

    SKIPS = "the device skips all of a frame that is too large"
    HUNTS = "the device gives up a frame that is too large, and looks for the next start inside it"


class CutOutcome(NamedTuple):
    cut: PowerCut
    found: str
    failed: bool


@dataclass
class CutSurvey:
    """The power cuts of one action, which `title` names."""

    title: str
    operations: Sequence[Operation]
    outcomes: list[CutOutcome] = field(default_factory=list)

    def by_kind(self) -> tuple[list[CutOutcome], list[CutOutcome], list[CutOutcome]]:
        """The clean first cuts, the second cuts, and the torn ones."""
        clean = [each for each in self.outcomes if not each.cut.torn]
        second = [each for each in clean if each.cut.recovery]
        torn = [each for each in self.outcomes if each.cut.torn]
        return [each for each in clean if not each.cut.recovery], second, torn


@dataclass
class Observed:
    """Attributes:
    accepted: The requests, but for the ping, that the device has carried out.
    refused: Those that it has refused though they were valid, each with its first error.
    resync: How it resynchronises, once that has shown.
    suspicious: What an emulator has seen that the chip allows, but that is probably a mistake.
    surveys: The power cuts that checks have made.
    withheld: The requests that are not sent, since they write to a device that is not disposable.
    usage: The deepest stack and the longest time of each request, in an emulator.
    """

    accepted: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)
    resync: Resync | None = None
    suspicious: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    surveys: list[CutSurvey] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def __or__(self, other: "Observed") -> "Observed":
        resync = Resync.HUNTS if other.resync is Resync.HUNTS else self.resync or other.resync
        suspicious = tuple(dict.fromkeys(self.suspicious + other.suspicious))
        accepted, refused = self.accepted | other.accepted, other.refused | self.refused
        withheld = self.withheld or other.withheld
        return Observed(accepted, refused, resync, suspicious, withheld, usage=self.usage | other.usage)

    @property
    def never_accepted(self) -> dict[str, str]:
        return {name: error for name, error in self.refused.items() if name not in self.accepted}

    def warnings(self) -> list[str]:
        refusals = (
            f"never accepted: {name}, which got {error}" for name, error in self.never_accepted.items()
        )
        unsent = f"not sent, since they write: {', '.join(self.withheld)}; --unsafe sends them"
        return [*refusals, *([unsent] if self.withheld else []), *self.suspicious]

    def doubt(self) -> str:
        """Why a run with no failure is no pass. Empty if it is one."""
        if self.accepted or not self.refused:
            return self.usage.doubt()
        return (
            "the device refused every request but the ping, so little of it was tested."
            " Unlock it first if it needs a login, or correct the description"
        )
