"""The report of `testbench fuzz` as JSON and as JUnit XML."""

import json
from xml.etree import ElementTree

from testbench.fuzz.known import Status
from testbench.report.fuzz import FuzzReport, progress_line
from testbench.report.run import Run
from testbench.report.usage import usage_json
from testbench.text import printable

JSON_VERSION = 1


def _doubt(report: FuzzReport, run: Run) -> str:
    """Why the search is no pass, whatever it has found. Empty if it ran to its end and tested something."""
    failures = report.campaign.failures
    if failures:
        return str(failures[0])
    if not report.campaign.progress.done:
        return run.stopped or "the search stopped early"
    return report.doubt()


def to_json(report: FuzzReport, run: Run) -> str:
    settings, progress = report.campaign.settings, report.campaign.progress
    new = [
        {
            "status": "new",
            "cause": cause,
            "clause": discovery.finding.clause,
            "file": str(settings.plan.findings / discovery.finding.file_name),
            "failure": discovery.failure.to_json(),
            "repeat": report.replay_command(discovery),
        }
        for cause, discovery in progress.discoveries.items()
    ]
    known = [
        {
            "status": each.status,
            "cause": each.finding.cause,
            "clause": each.finding.clause,
            "file": str(each.path),
            "remark": each.remark,
        }
        for each in report.known
    ]
    doubt = _doubt(report, run)
    document = {
        "version": JSON_VERSION,
        "target": settings.target.text,
        **run.to_json(),
        "seed": settings.seed,
        "passed": not (new or doubt),
        "doubt": doubt or None,
        "cases": progress.cases,
        "short_cases": progress.short_cases,
        "seconds": round(progress.seconds, 3),
        "assumptions": progress.assumptions,
        "warnings": report.remarks(),
        "usage": usage_json(progress.observed.usage),
        "findings": new + known,
    }
    return json.dumps(document, indent=1) + "\n"


def to_junit(report: FuzzReport, run: Run) -> bytes:
    progress = report.campaign.progress
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(report.campaign.settings.target.text))
    suite.set("timestamp", run.started.strftime("%Y-%m-%dT%H:%M:%S"))  # the schema allows no zone

    def add(group: str, name: str, tag: str, lines: list[str]) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=printable(name))
        child = ElementTree.SubElement(case, tag)
        child.text = "\n".join(map(printable, lines))
        if tag != "system-out":
            child.set("message", printable(lines[0]))

    if doubt := _doubt(report, run):
        add("fuzz", "search", "error", [doubt])
    else:
        add("fuzz", "search", "system-out", [progress_line(progress, report.noun), *report.remarks()])
    for cause, discovery in progress.discoveries.items():
        add("fuzz.new", cause, "failure", [f"new: {report.title(discovery)}", *report.details(discovery)])
    for each in report.known:
        tag = "system-out" if each.status is Status.GONE else "skipped"
        add("fuzz.known", each.path.name, tag, [f"{each.status}: {each.finding.cause}; {each.remark}"])
    suite.set("tests", str(len(suite)))
    for attribute, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
