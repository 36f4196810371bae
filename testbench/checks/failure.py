"""A violation of the contract, as every report shows it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any, Self

from testbench.errors import Evidence
from testbench.text import short_hex

_STEPS_SHOWN = 6


class Symptom(StrEnum):
    WRONG_REPLY = "wrong reply"
    LOST_REQUEST = "lost request"
    NEEDS_HANDSHAKE = "needs a new handshake"
    NEEDS_RESET = "needs a reset"
    DIED = "died"
    OVER_BUDGET = "over budget"
    DIFFERS = "differs"  # from another target


@dataclass(frozen=True)
class Step:
    """One write to the device, and what came back."""

    topic: str  # the kind of input
    sent: bytes
    intact: bytes  # the same, without the damage that was done on purpose
    said: tuple[str, ...]  # what a sound receiver reads in `sent`
    replies: tuple[str, ...]
    received: bytes  # the replies, as frames


@dataclass(frozen=True)
class Failure:
    symptom: Symptom
    clause: int
    expected: str
    happened: str
    steps: tuple[Step, ...]  # the last is where it showed
    evidence: Evidence
    culprit: str = ""  # the bug and its function, where the host could tell without the firmware stopping
    cut: str = ""  # the name of the power cut that came before it

    @property
    def size(self) -> tuple[int, int]:
        return len(self.steps), sum(len(step.sent) for step in self.steps)

    def without_assumptions(self, told: Collection[str]) -> Self:
        """For a report that tells those of the emulator's assumptions once, such as the boot's."""
        assumed = tuple(each for each in self.evidence.assumed if each not in told)
        return replace(self, evidence=replace(self.evidence, assumed=assumed))

    def lines(self, registers: bool = True) -> list[str]:
        lines = []
        if len(self.steps) > _STEPS_SHOWN:
            lines.append(f"earlier   {len(self.steps) - _STEPS_SHOWN:,} more exchanges")
        for step in self.steps[-_STEPS_SHOWN:-1]:
            lines.append(f"earlier   {'; then '.join(step.said)} -> {'; '.join(step.replies) or 'no reply'}")
        for step in self.steps[-1:]:
            lines += [f"{'then' if index else 'sent':10}{said}" for index, said in enumerate(step.said)]
            lines.append(f"bytes     {short_hex(step.sent, 160)}")
        lines += [f"expected  {self.expected}", f"happened  {self.symptom}: {self.happened}"]
        evidence = self.evidence
        if evidence.stop and not registers:
            evidence = replace(evidence, stop=replace(evidence.stop, registers={}))
        return lines + [f"          {line}" for line in evidence.lines()]

    def to_json(self) -> dict[str, Any]:
        evidence = self.evidence
        return {
            "symptom": self.symptom,
            "clause": self.clause,
            "owed": self.expected,
            "happened": self.happened,
            "steps": [
                {"sent": s.sent.hex(), "said": s.said, "replies": s.replies, "received": s.received.hex()}
                for s in self.steps
            ],
            "partial_frame": evidence.partial,
            "dropped_frames": evidence.dropped,
            "noise": evidence.noise.hex(),
            "logs": evidence.logs,
            **({"power_cut": {"name": self.cut, "place": evidence.power_cut}} if self.cut else {}),
            "stop": evidence.stop and asdict(evidence.stop),
        }


class ContractViolation(Exception):
    def __init__(self, failure: Failure, remark: str = "") -> None:
        super().__init__(f"{failure.symptom}: {failure.happened}")
        self.failure, self.remark = failure, remark


class Suspicion(ContractViolation):
    """A violation that rests on a guess of ours, and so is a warning unless the run is strict."""


class Skip(Exception):
    """The device lacks something that a check needs."""
