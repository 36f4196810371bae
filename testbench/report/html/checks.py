"""The page of `testbench check`."""

from collections import Counter

from testbench.checks.limits import Capacity
from testbench.checks.runner import CheckResult, Outcome
from testbench.report.checks import CheckReport
from testbench.report.html.failure import assumptions, case
from testbench.report.html.page import (
    Block,
    Label,
    Meter,
    Note,
    Page,
    Prose,
    Remarked,
    Section,
    Table,
    Tiles,
    Tone,
    clipped,
)
from testbench.report.html.power_cuts import power_cuts
from testbench.report.html.usage import usage_section
from testbench.text import count
from testbench.wire.culprit import culprit_of

_TONES = {
    Outcome.FAILED: Tone.BAD,
    Outcome.NOT_RUN: Tone.UNKNOWN,
    Outcome.WARNING: Tone.WARN,
    Outcome.EXPECTED_FAILURE: Tone.WARN,
    Outcome.SKIPPED: Tone.PLAIN,
    Outcome.PASSED: Tone.GOOD,
}
_INDEXED = 2  # failures that need no index


def _badge(result: CheckResult) -> Label:
    return Label(result.outcome.replace("-", " "), _TONES[result.outcome])


def _name(result: CheckResult) -> Label:
    return Label(result.check.name, anchor=_anchor(result), code=True)


def _anchor(result: CheckResult) -> str:
    return f"check-{result.check.name}" if result.failure else ""


def _verdict(report: CheckReport) -> tuple[Tone, str]:
    counts = Counter(result.outcome for result in report.results)
    total = count(len(report.results) - counts[Outcome.SKIPPED], "check")
    if report.exit_status == 2:
        return Tone.WARN, "No check ran" if report.all_skipped else "No verdict"
    if counts[Outcome.FAILED]:
        rest = f", and {counts[Outcome.NOT_RUN]} did not run" if counts[Outcome.NOT_RUN] else ""
        return Tone.BAD, f"{counts[Outcome.FAILED]} of {total} failed{rest}"
    if not report.passed:
        tone = Tone.BAD if any(result.failure for result in report.results) else Tone.WARN
        return tone, f"{counts[Outcome.NOT_RUN]} of {total} could not run"
    caveats = []
    if tolerated := sum(result.failure is not None for result in report.results):
        caveats.append(count(tolerated, "tolerated fault"))
    if report.never_accepted:
        caveats.append(f"{count(len(report.never_accepted), 'request')} never accepted")
    if report.observed.suspicious:
        caveats.append(count(len(report.observed.suspicious), "warning"))
    if caveats or counts[Outcome.WARNING]:
        return Tone.WARN, f"Passed, with {' and '.join(caveats) or count(counts[Outcome.WARNING], 'warning')}"
    return Tone.GOOD, f"{total} passed"


def _tiles(report: CheckReport) -> Tiles:
    groups: dict[str, list[Label]] = {}
    for result in sorted(report.results, key=lambda result: result.check.clause):
        tile = Label(f"{result.check.name}: {result.outcome}", _TONES[result.outcome], _anchor(result))
        groups.setdefault(
            f"{result.check.clause} · {report.protocol.clauses[result.check.clause].title}", []
        ).append(tile)
    meanings: dict[Tone, list[str]] = {}
    for outcome, tone in _TONES.items():
        if any(result.outcome is outcome for result in report.results):
            meanings.setdefault(tone, []).append(outcome.replace("-", " "))
    return Tiles(list(groups.items()), [Label(" or ".join(words), tone) for tone, words in meanings.items()])


def _failures(report: CheckReport, results: list[CheckResult]) -> list[Block]:
    exact, advertised = report.capacity.exact, report.capacity.advertised
    cases: list[Block] = []
    index = []
    for result in results:
        check, failure = result.check, result.failure
        symptom, happened = (failure.symptom, failure.happened) if failure else (result.remark, "")
        index.append((_name(result), check.clause, symptom, clipped(happened)))
        if failure:
            summary = f"Clause {check.clause}. {check.summary}" + (
                f" ({result.remark})" if result.remark else ""
            )
            # A size that was inferred from wrong replies must not be marked as a second cause of them.
            buffer = advertised if culprit_of(failure.happened) else exact or advertised
            repeat = report.repeat_command(result)
            cases.append(
                case(
                    failure,
                    report.protocol,
                    _anchor(result),
                    _badge(result),
                    check.name,
                    summary,
                    repeat,
                    buffer,
                )
            )
    if len(cases) > _INDEXED or len(cases) < len(results):
        cases.insert(0, Table(["Check", "Clause", "Symptom", "What happened"], index))
    return cases


def _buffer(capacity: Capacity) -> list[Block]:
    if capacity.advertised is None:
        return []
    sizes = {"Largest that was served": capacity.served}
    is_short = capacity.dropped is not None and capacity.dropped <= capacity.advertised - capacity.overhead
    if capacity.dropped and is_short:
        sizes["Smallest that was dropped"] = capacity.dropped
    rows = [(title, Meter(size, capacity.advertised, is_short)) for title, size in sizes.items() if size]
    return [Table(["Payload", "Bytes, against the advertised size"], rows)] if rows else []


def _never_accepted(report: CheckReport) -> list[Block]:
    rows = [(Label(name, code=True), clipped(error)) for name, error in report.never_accepted.items()]
    return [Table(["Request", "What it got"], rows)] if rows else []


def check_page(report: CheckReport) -> Page:
    results = report.results
    failed = [result for result in results if result.outcome is Outcome.FAILED]
    tolerated = [result for result in results if result.failure and result.outcome is not Outcome.FAILED]
    rows = [
        (
            _badge(result),
            _name(result),
            result.check.clause,
            Remarked(Prose(result.check.summary), result.remark),
        )
        for result in results
    ]
    capacity = str(report.capacity)
    sections = [
        Section("Failures", _failures(report, failed)),
        Section("Never accepted", _never_accepted(report), "The code behind these requests was not tested."),
        Section("Tolerated faults", _failures(report, tolerated), "Warnings and expected failures."),
        Section("Power cuts", power_cuts(report.observed.surveys), "To repeat one, give its name to --cut."),
        usage_section(report.observed.usage),
        Section("Receive buffer", _buffer(report.capacity), f"{capacity[:1].upper()}{capacity[1:]}."),
        Section("All checks", [Table(["Outcome", "Check", "Clause", "About"], rows)] if rows else []),
        assumptions(report.assumptions),
    ]
    doubt = [Note(f"Not a pass: {report.doubt}.", Tone.WARN)] if report.doubt and results else []
    notes = doubt + [Note(f"Warning: {each}.", Tone.WARN) for each in report.observed.suspicious]
    return Page("check", report.target, *_verdict(report), report.tally(), [*notes, _tiles(report)], sections)
