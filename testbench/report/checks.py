"""The report of `testbench check`."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from testbench.checks.limits import Capacity
from testbench.checks.observed import Observed
from testbench.checks.runner import CheckResult, Outcome
from testbench.report.run import Run
from testbench.report.usage import usage_json
from testbench.text import printable
from testbench.wire.loader import load_protocol
from testbench.wire.protocol import WireProtocol

JSON_VERSION = 1


@dataclass(frozen=True)
class CheckReport:
    target: str
    seed: int
    capacity: Capacity
    results: list[CheckResult]
    repeat_command: Callable[[CheckResult], str]
    protocol: WireProtocol = field(default_factory=load_protocol)
    observed: Observed = field(default_factory=Observed)
    assumptions: tuple[str, ...] = ()  # an emulator's

    @property
    def exit_status(self) -> int:
        bad = [result for result in self.results if result.outcome in (Outcome.FAILED, Outcome.NOT_RUN)]
        # A refusal fails a strict run, but it is no evidence against the device.
        if self.doubt and all(result.refused for result in bad):
            return 2
        return 1 if bad else 0

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def never_accepted(self) -> dict[str, str]:
        return self.observed.never_accepted

    @property
    def doubt(self) -> str:
        """Why a run with no failure would be no pass. Empty if it would be one."""
        if refusal := self.observed.doubt():
            return refusal
        if self.all_skipped:
            return "every check was skipped, so nothing is known of the device; each line says why"
        for number, clause in self.protocol.clauses.items():
            results = [result for result in self.results if result.check.clause == number]
            withheld = [result for result in results if result.withheld]
            if withheld and all(result.outcome is Outcome.SKIPPED for result in results):
                names = ",".join(result.check.name for result in withheld)
                return (
                    f"clause {number} ({clause.title}) was not tested, since {withheld[0].remark}."
                    f" To go without it, give --skip {names}"
                )
        return ""

    @property
    def all_skipped(self) -> bool:
        return all(result.outcome is Outcome.SKIPPED for result in self.results)

    def tally(self) -> str:
        counts = Counter(result.outcome for result in self.results)
        parts = [f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome]]
        seconds = sum(result.seconds for result in self.results)
        return f"{', '.join(parts) or 'no checks'} in {seconds:.1f} s (seed {self.seed})"

    def notes(self) -> list[str]:
        """What holds for the whole run, and is told once."""
        assumed = [f"assumed: {assumption}" for assumption in self.assumptions]
        return assumed + [f"warning: {warning}" for warning in self.observed.warnings()]

    def details(self, result: CheckResult) -> list[str]:
        repeat = [f"repeat    {printable(self.repeat_command(result))}"] if result.failure else []
        return result.lines() + repeat

    def to_json(self, run: Run) -> str:
        capacity = self.capacity
        document = {
            "version": JSON_VERSION,
            "target": self.target,
            **run.to_json(),
            "seed": self.seed,
            "passed": self.passed and not run.stopped,
            "doubt": self.doubt or None,
            "never_accepted": self.never_accepted,
            "resync": self.observed.resync and self.observed.resync.name.lower(),
            "assumptions": self.assumptions,
            "power_cuts": [
                {
                    "action": survey.title,
                    "operations": len(survey.operations),
                    "cuts": [
                        {"name": cut.name, "found": found, "failed": failed}
                        for cut, found, failed in survey.outcomes
                    ],
                }
                for survey in self.observed.surveys
            ],
            "suspicious": self.observed.suspicious,
            "usage": usage_json(self.observed.usage),
            "buffer": {
                "advertised": capacity.advertised,
                "real": capacity.exact,
                "at_least": capacity.served,
            },
            "checks": [self._entry(result) for result in self.results],
        }
        return json.dumps(document, indent=1) + "\n"

    def _entry(self, result: CheckResult) -> dict[str, Any]:
        check = result.check
        entry: dict[str, Any] = {
            "name": check.name,
            "outcome": result.outcome,
            "clause": check.clause,
            "summary": check.summary,
            "remark": result.remark,
            "never_accepted": result.refused,
            "seconds": round(result.seconds, 3),
        }
        if result.failure:
            entry |= {"failure": result.failure.to_json(), "repeat": self.repeat_command(result)}
        return entry

    def to_junit(self, run: Run) -> bytes:
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(root, "testsuite", name=printable(self.target))
        suite.set("timestamp", run.started.strftime("%Y-%m-%dT%H:%M:%S"))  # the schema allows no zone
        tags = {
            Outcome.FAILED: "failure",
            Outcome.NOT_RUN: "error",
            Outcome.SKIPPED: "skipped",
            Outcome.EXPECTED_FAILURE: "skipped",
        }
        for result in self.results:
            check, failure = result.check, result.failure
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=f"clause{check.clause}",
                name=check.name,
                time=f"{result.seconds:.3f}",
            )
            if result.outcome is not Outcome.PASSED or result.remark:
                tag = tags.get(result.outcome, "system-out")
                reason = f"{failure.symptom}: {failure.happened}" if failure else result.remark
                child = ElementTree.SubElement(case, tag)
                child.text = "\n".join(
                    map(printable, [f"{result.outcome}: {check.summary}", *self.details(result)])
                )
                if tag != "system-out":
                    child.set("message", printable(f"{result.outcome}: {reason}"))
        if self.exit_status == 2 or (self.passed and run.stopped):  # a CI system would show that as green
            why = run.stopped or self.doubt
            case = ElementTree.SubElement(suite, "testcase", classname="testbench", name="check")
            ElementTree.SubElement(case, "error", message=printable(f"{Outcome.NOT_RUN}: {why}"))
        suite.set("tests", str(len(suite)))
        if notes := self.notes():
            ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, notes))
        if run.stopped:
            ElementTree.SubElement(suite, "system-err").text = printable(f"stopped early: {run.stopped}")
        for attribute, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
