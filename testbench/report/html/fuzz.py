"""The page of `testbench fuzz`."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import PureWindowsPath

from testbench.emulator.coverage.coverage import FunctionCoverage
from testbench.fuzz.known import Status
from testbench.report.fuzz import FuzzReport
from testbench.report.html.chart import Pin, Series, chart
from testbench.report.html.failure import assumptions, case
from testbench.report.html.page import (
    Block,
    Label,
    Meter,
    Missed,
    Note,
    Page,
    Section,
    Stat,
    Stats,
    Table,
    Tone,
    clipped,
)
from testbench.report.html.source import excerpt
from testbench.report.html.usage import usage_section
from testbench.text import count

_FINDINGS = 100  # that are shown in full
_FUNCTIONS = 500
_FUNCTIONS_IN_VIEW = 10
_WITH_SOURCE = 100  # functions of each table
_OPENED = 3  # functions that ran, whose source shows without a click
_MISSED_LINES = 60  # of one function, whose source is shown
_SOURCE_AROUND = 2


def _findings(report: FuzzReport) -> tuple[list[Block], list[Pin]]:
    progress = report.campaign.progress
    causes = sorted(progress.discoveries, key=progress.found_at.__getitem__)
    blocks: list[Block] = []
    pins, index = [], []
    for number, cause in enumerate(causes[:_FINDINGS], 1):
        discovery, anchor, when = progress.discoveries[cause], f"finding-{number}", progress.found_at[cause]
        finding, badge = discovery.finding, Label(f"{report.noun} {number}", Tone.BAD)
        summary = f"Clause {finding.clause}. Found after {count(discovery.cases, 'case')}, at {when:.1f} s."
        summary += "" if finding.confirmed else " It could not be run a second time."
        repeat = report.replay_command(discovery)
        failure = report.failure(discovery)
        blocks.append(case(failure, finding.protocol, anchor, badge, cause, summary, repeat, progress.buffer))
        pins.append(Pin(when, cause, anchor))
        index.append((Label(cause, anchor=anchor), finding.clause, failure.symptom, discovery.cases))
    if len(causes) > 1:
        blocks.insert(0, Table(["Cause", "Clause", "Symptom", "After cases"], index))
    if len(causes) > _FINDINGS:
        blocks.append(Note(f"{count(len(causes) - _FINDINGS, 'more finding')} in the campaign's folder"))
    return blocks, pins


def _known(report: FuzzReport) -> list[Block]:
    rows = [
        (
            Label(each.status, Tone.GOOD if each.status is Status.GONE else Tone.WARN),
            each.finding.cause,
            Label(each.path.name, code=True),
            each.remark,
        )
        for each in report.known
    ]
    return [Table(["Status", "Cause", "File", "When it was replayed"], rows)] if rows else []


def _coverage(report: FuzzReport, pins: list[Pin]) -> list[Block]:
    campaign = report.campaign
    if not campaign.history:
        return []
    points = [(0.0, 0), *((seconds, blocks) for seconds, _, blocks in campaign.history)]
    points.append((campaign.progress.seconds, points[-1][1]))
    series = Series("blocks of code that have run", points, "steps")
    blocks: list[Block] = [chart("Coverage over time", "seconds", [series], pins=pins, pin_name="finding")]
    functions = sorted(report.functions, key=lambda f: (f.lines_hit > 0, f.lines_hit - f.lines))
    never = [function for function in functions if not function.lines_hit]
    if never:
        blocks.append(Note(f"{len(never):,} of {count(len(functions), 'function')} never ran.", Tone.WARN))
    blocks += _functions(never, "Function that never ran")
    if ran := functions[len(never) :]:
        blocks.append(Note(f"{len(ran):,} ran. Those with the most lines that did not are listed first."))
    return blocks + _functions(ran, "Function that ran")


def _runs(numbers: Sequence[int]) -> str:
    """Such as `3, 7-9`."""
    # Within a run of neighbours, a number less its rank is constant.
    groups = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _missed(function: FunctionCoverage, rank: int) -> Missed:
    missed = function.missed
    numbers = clipped(f"{'line' if len(missed) == 1 else 'lines'} {_runs(missed)}")
    source = excerpt(function.file, missed[:_MISSED_LINES], _SOURCE_AROUND) if rank < _WITH_SOURCE else []
    if source and len(missed) > _MISSED_LINES:
        numbers += f"; the first {_MISSED_LINES} are shown"
    return Missed(numbers, source, opened=function.lines_hit > 0 and rank < _OPENED)


def _functions(functions: Sequence[FunctionCoverage], heading: str) -> list[Block]:
    blocks: list[Block] = []
    rows = []
    for rank, function in enumerate(functions[:_FUNCTIONS]):
        place = f"{PureWindowsPath(function.file).name}:{function.first_line}"
        row = Label(function.name, code=True), place, Meter(function.lines_hit, function.lines)
        rows.append((*row, _missed(function, rank)) if function.missed else row)
    headings = [heading, "File", "Lines that ran"]
    if rows:
        blocks.append(Table(headings, rows[:_FUNCTIONS_IN_VIEW]))
    if rest := rows[_FUNCTIONS_IN_VIEW:]:
        blocks.append(Table(headings, rest, f"The next {len(rest):,} of {count(len(functions), 'function')}"))
    return blocks


def _calls(report: FuzzReport) -> list[Block]:
    rows = [(Label(name, code=True), Meter(accepted, made)) for name, accepted, made in report.calls.rows()]
    return [Table([report.calls.plan.callee.capitalize(), "Calls that it accepted"], rows)] if rows else []


def _stats(report: FuzzReport) -> Stats:
    progress = report.campaign.progress
    stats = [
        Stat("Cases", f"{progress.cases:,}", f"{progress.cases / (progress.seconds or 1):,.0f} a second")
    ]
    if progress.short_cases:
        stats.append(Stat("Short cases", f"{progress.short_cases:,}", "in batches"))
    if progress.coverage:
        stats.append(Stat("Blocks", f"{len(progress.coverage):,}", f"corpus of {progress.corpus:,}"))
    if report.functions:
        hit = sum(function.lines_hit for function in report.functions)
        lines = sum(function.lines for function in report.functions)
        stats.append(Stat("Lines", f"{100 * hit // lines}%", f"{hit:,} of {lines:,} within reach ran"))
    return Stats(stats)


def fuzz_page(report: FuzzReport) -> Page:
    campaign = report.campaign
    settings, progress = campaign.settings, campaign.progress
    if progress.discoveries:
        tone, verdict = Tone.BAD, count(len(progress.discoveries), report.noun)
    elif campaign.failures or not progress.done:
        status = max((failure.exit_status for failure in campaign.failures), default=2)
        tone, verdict = Tone.of_trouble(status), f"Stopped early, with no {report.noun}s"
    elif report.doubt():
        tone, verdict = Tone.WARN, f"No {report.noun}s, and no pass"
    elif caveat := report.calls.caveat():
        tone, verdict = Tone.WARN, f"No {report.noun}s{caveat}"
    elif refused := progress.observed.never_accepted:
        tone, verdict = Tone.WARN, f"No {report.noun}s, with {count(len(refused), 'request')} never accepted"
    else:
        tone, verdict = Tone.GOOD, f"No {report.noun}s"
    verdict += report.known_tally()
    summary = f"{count(progress.cases, 'case')} in {progress.seconds:,.1f} s"
    summary += f" against {settings.against.text}" if settings.against else ""
    summary += f" (seed {settings.seed})"
    notes = [Note(str(failure), Tone.of_trouble(failure.exit_status)) for failure in campaign.failures]
    notes += [Note(remark, Tone.WARN) for remark in report.remarks()]
    if progress.done and not (progress.discoveries or campaign.failures) and (doubt := report.doubt()):
        notes.insert(0, Note(f"Not a pass: {doubt}.", Tone.WARN))
    if resync := progress.observed.resync:
        notes.append(Note(resync))
    findings, pins = _findings(report)
    sections = [
        Section("Findings", findings),
        Section("Known findings", _known(report)),
        Section("Calls", _calls(report)),
        usage_section(progress.observed.usage),
        Section("Coverage", _coverage(report, pins)),
        assumptions(progress.assumptions),
    ]
    return Page("fuzz", settings.target.text, tone, verdict, summary, [_stats(report), *notes], sections)
