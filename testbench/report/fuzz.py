"""The report of `testbench fuzz`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Self

from testbench.checks.failure import Failure
from testbench.fuzz.campaign import Campaign, Progress
from testbench.fuzz.fuzzer import Discovery
from testbench.fuzz.known import KnownFinding, Status
from testbench.report.calls import CallSummary
from testbench.text import count, printable

if TYPE_CHECKING:
    from testbench.emulator.coverage.coverage import FunctionCoverage, Summary

_ROWS = 15


def progress_line(progress: Progress, noun: str = "finding") -> str:
    parts = [count(progress.cases, "case") + f" in {progress.seconds:.0f} s"]
    parts.append(f"{progress.cases / (progress.seconds or 1):,.0f} a second")
    if progress.short_cases:
        parts.append(count(progress.short_cases, "short case"))
    if progress.coverage:
        parts += [f"coverage {count(len(progress.coverage), 'block')}", f"corpus {progress.corpus:,}"]
    return ", ".join([*parts, count(len(progress.discoveries), noun)])


@dataclass(frozen=True)
class FuzzReport:
    campaign: Campaign
    coverage: "Summary | None"  # None unless the target is an emulated ELF with DWARF
    replay_command: Callable[[Discovery], str]
    functions: "Sequence[FunctionCoverage]" = ()  # those of `coverage` that a request can reach
    known: Sequence[KnownFinding] = ()

    @classmethod
    def of(
        cls,
        campaign: Campaign,
        replay_command: Callable[[Discovery], str],
        known: Sequence[KnownFinding] = (),
    ) -> Self:
        summary, functions, progress = None, [], campaign.progress
        if progress.coverage:
            from testbench.emulator.coverage.coverage import summarize
            from testbench.emulator.coverage.reach import reachable
            from testbench.emulator.image.image import load_image

            target = campaign.settings.target
            given = [target.options.get(name, ()) for name in ("load", "symbols")]
            image = load_image(Path(target.address), target.options.get("board"), *given)
            summary = summarize(image.program, progress.coverage)
            names = reachable(image.program, progress.boot, progress.coverage)
            functions = [row for row in summary.functions if (row.file, row.name) in names]
        return cls(
            campaign, summary if summary and summary.functions else None, replay_command, functions, known
        )

    @property
    def noun(self) -> str:
        """For what the search has found."""
        return "new finding" if self.known else "finding"

    def known_tally(self) -> str:
        """Such as `, 2 known, 1 gone`, to follow the number of new findings."""
        counts = Counter(each.status for each in self.known)
        return "".join(f", {counts[status]:,} {status}" for status in Status if counts[status])

    @property
    def calls(self) -> CallSummary:
        return CallSummary(self.campaign.settings.plan, self.campaign.progress.calls)

    def title(self, discovery: Discovery) -> str:
        finding = discovery.finding
        doubt = "" if finding.confirmed else "; it could not be run a second time"
        return f"{finding.cause} (clause {finding.clause}, after {count(discovery.cases, 'case')}{doubt})"

    def failure(self, discovery: Discovery) -> Failure:
        """Without the boot's assumptions, which a report lists once."""
        return discovery.failure.without_assumptions(self.campaign.progress.boot_assumptions)

    def details(self, discovery: Discovery) -> list[str]:
        return [*self.failure(discovery).lines(), f"repeat    {printable(self.replay_command(discovery))}"]

    def remarks(self) -> list[str]:
        progress = self.campaign.progress
        remarks = [
            f"{topic} was not refused, {count(times, 'time')}; --strict makes that a finding"
            for topic, times in sorted(progress.warnings.items())
        ]
        if progress.unrepeated:
            remarks.append(f"{count(progress.unrepeated, 'failure')} did not repeat; is the line sound?")
        for reason, times in progress.unsupported.items():
            remarks.append(f"{count(times, 'case')} had no verdict: {reason}")
        remarks += progress.observed.warnings()
        return remarks + (self.calls.warnings() if progress.cases else [])

    def doubt(self) -> str:
        """Why a campaign with no finding is no pass. Empty if it is one."""
        progress = self.campaign.progress
        if progress.unrepeated:
            return "a failure did not repeat, so the device is neither cleared nor blamed; check the line"
        if 0 < progress.cases <= progress.unsupported.total():
            return "the emulator could not follow any of the cases"
        if doubt := progress.doubt or progress.observed.doubt():
            return doubt
        if self.campaign.settings.plan.strict and (refused := progress.observed.never_accepted):
            return f"--strict does not pass, since the device never accepted {', '.join(refused)}"
        return self.calls.doubt() if progress.cases else "no case ran; give it more --seconds"

    def coverage_table(self) -> list[str]:
        """The functions with the most lines that never ran."""
        functions = self.functions
        hit, lines = sum(row.lines_hit for row in functions), sum(row.lines for row in functions)
        entered = sum(row.lines_hit > 0 for row in functions)
        table = [
            f"coverage: {hit:,} of {count(lines, 'line')}, {entered:,} of {count(len(functions), 'function')}"
        ]
        if others := len(self.coverage.functions if self.coverage else ()) - len(functions):
            table[0] += f" that requests can reach; not counted: {count(others, 'other function')}"
        gaps = sorted(
            (row for row in functions if row.lines_hit < row.lines), key=lambda r: r.lines_hit - r.lines
        )
        for row in gaps[:_ROWS]:
            where = f"{row.name} ({PurePath(row.file).name}:{row.first_line})"
            table.append(f"  {row.lines_hit:4} of {row.lines:<4} {printable(where)}")
        return table + (
            [f"  and {count(len(gaps) - _ROWS, 'more function')} with gaps"] if len(gaps) > _ROWS else []
        )
