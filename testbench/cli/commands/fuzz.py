import argparse
import random
import re
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

from testbench.checks.rig import DEFAULT_TIMEOUT
from testbench.cli import arguments
from testbench.cli.budget_flags import add_budgets, chosen_budgets
from testbench.cli.console import GREEN, RED, YELLOW, Console
from testbench.cli.html_flag import add_html
from testbench.errors import UsageError
from testbench.fuzz.campaign import Campaign, FuzzSettings
from testbench.fuzz.fuzzer import Discovery, Plan
from testbench.fuzz.known import KnownFinding, Status, load_known, replay_known
from testbench.fuzz.protocol import FuzzProtocol
from testbench.fuzz.seeds import load_seeds
from testbench.report import fuzz_files
from testbench.report.fuzz import FuzzReport, progress_line
from testbench.report.usage import usage_table
from testbench.targets.target import parse_target
from testbench.text import command_line, count, printable, printable_lines
from testbench.wire.loader import load_protocol

EXAMPLES = """\
  testbench fuzz firmware.elf --protocol raw --known known-findings
  testbench fuzz /dev/ttyACM0 --cases 5000 --reset dtr --out nightly
  testbench fuzz firmware.elf --seconds 60 --against sim:// --call add
  testbench fuzz kernels.elf --call 'fc(int8[k], int8[n,k], int8[n])' --seeds captures"""

_DEFAULT_SECONDS = 60
_MAX_WORKERS = 256
_PIPE_INTERVAL = 10  # seconds between progress lines where there is no terminal


def _calls(text: str) -> list[str]:
    """Splits at the commas that are not inside a signature."""
    return [call.strip() for call in re.split(r",(?![^(]*\))", text)]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=arguments.seconds, metavar="N", help="how long (default: 60)")
    parser.add_argument("--cases", type=arguments.positive, metavar="N", help="or, how many cases")
    parser.add_argument("--seed", type=int, help="with one worker and --cases, it repeats a run exactly")
    parser.add_argument(
        "--out", type=Path, default=Path("fuzz-out"), metavar="DIR", help="for findings and corpus (fuzz-out)"
    )
    parser.add_argument(
        "--known", type=Path, metavar="DIR", help="accept these findings, and fail only for new ones"
    )
    parser.add_argument("--workers", type=arguments.positive, default=1, metavar="N", help="processes (1)")
    parser.add_argument("--against", metavar="TARGET", help="also find where this target answers otherwise")
    parser.add_argument(
        "--call",
        action="extend",
        type=_calls,
        default=[],
        metavar="FUNCTION",
        help="a function that cases may call, as NAME or 'scale(int8[n], int)'; for SMP, a destructive group",
    )
    parser.add_argument(
        "--seeds",
        action="append",
        type=Path,
        default=[],
        metavar="PATH",
        help="captures to start from; for raw, any files",
    )
    parser.add_argument("--no-guidance", action="store_true", help="measure coverage, but do not steer by it")
    arguments.add_strictness(parser)
    add_budgets(parser)
    arguments.add_timeout(parser, DEFAULT_TIMEOUT)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results as JSON")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write the results as JUnit XML")
    add_html(parser)
    arguments.add_target(parser)


def _settings(args: argparse.Namespace) -> FuzzSettings:
    if args.workers > _MAX_WORKERS:
        raise UsageError(f"--workers is at most {_MAX_WORKERS}")
    if args.out.is_file():
        raise UsageError(f"--out takes a folder, and {args.out} is a file")
    target = arguments.chosen_target(args)
    # A mistake in the protocol or in a signature is reported here, once, and not by each worker.
    protocol = load_protocol(target.protocol)
    grammar = FuzzProtocol.of(protocol).grammar()
    grammar.generator(random.Random(), args.call)
    seeds = load_seeds(args.seeds, protocol, args.call)
    return FuzzSettings(
        target,
        Plan(
            args.out,
            not args.no_guidance,
            args.strict,
            args.call,
            seeds,
            grammar.callee,
            "mocks" in target.options,
            budgets=chosen_budgets(args, target),
        ),
        random.randrange(10**6) if args.seed is None else args.seed,
        args.timeout,
        args.seconds or (None if args.cases else _DEFAULT_SECONDS),
        args.cases,
        args.workers,
        args.unsafe,
        parse_target(args.against, protocol=target.options.get("protocol")) if args.against else None,
    )


def _replay_command(args: argparse.Namespace, discovery: Discovery) -> str:
    path = args.out / "findings" / discovery.finding.file_name
    flags = [flag for flag in arguments.repeated_flags(args, DEFAULT_TIMEOUT) if flag != "--strict"]
    against = ["--against", args.against] if args.against else []
    return command_line(["testbench", "replay", str(path), "--target", args.target, *against, *flags])


def _replay_known(folder: Path, campaign: Campaign, console: Console) -> list[KnownFinding]:
    settings = campaign.settings
    findings = load_known(folder, load_protocol(settings.target.protocol))
    if folder.resolve() in (settings.plan.out.resolve(), settings.plan.findings.resolve()):
        warning = "new findings go into the folder of --known, so the next run will accept them"
        console.line(f"{console.paint('warning', YELLOW)} {warning}")
    known = list(replay_known(findings, settings))
    accepted = frozenset(each.fails_as for each in known if each.fails_as and each.status is Status.KNOWN)
    campaign.accept(accepted)
    for each in known:
        if each.instead and each.fails_as not in accepted:
            campaign.add(each.instead)
    return known


def _follow(campaign: Campaign, console: Console) -> None:
    announced: set[str] = set()
    next_line = _PIPE_INTERVAL
    with closing(campaign.epochs()) as epochs:
        for progress in epochs:
            for cause in sorted(progress.discoveries.keys() - announced):
                announced.add(cause)
                console.line(
                    f"{console.paint('found', RED)} at {progress.found_at[cause]:.1f} s: {printable(cause)}"
                )
            console.status(progress_line(progress))
            if not console.live and progress.seconds >= next_line and not progress.done:
                next_line += _PIPE_INTERVAL
                console.line(progress_line(progress))


def run(args: argparse.Namespace) -> int:
    settings, console = _settings(args), Console()
    campaign = Campaign(settings)
    known: list[KnownFinding] = []

    @cache
    def final_report() -> FuzzReport:
        return FuzzReport.of(campaign, lambda discovery: _replay_command(args, discovery), known)

    args.reports.add("json", lambda run: fuzz_files.to_json(final_report(), run))
    args.reports.add("junit", lambda run: fuzz_files.to_junit(final_report(), run))
    lcov = args.out / "coverage.lcov"
    args.reports.claim("lcov", lcov)
    args.reports.add("lcov", lambda _: summary.lcov() if (summary := final_report().coverage) else None)
    if args.html:
        from testbench.report.html.fuzz import fuzz_page

        args.reports.add_page(lambda: fuzz_page(final_report()))
    console.line(
        f"fuzzing {printable(args.target)} with seed {settings.seed}, into {printable(str(args.out))}"
    )
    if args.seeds:
        console.line(f"starting from {count(len(settings.plan.seeds.cases), 'case')} of the seeds")
    if args.known:
        known += _replay_known(args.known, campaign, console)
    interrupted = False
    try:
        _follow(campaign, console)
    except KeyboardInterrupt:
        interrupted = True

    report = final_report()
    progress = campaign.progress
    if report.coverage:
        console.line()
        for line in report.coverage_table():
            console.line(line)
        console.line(f"by line: {printable(str(lcov))}")
    for table in filter(None, (report.calls.table(), usage_table(progress.observed.usage))):
        for line in "", *table:
            console.line(line)
    for discovery in progress.discoveries.values():
        console.line()
        console.line(f"{console.paint(report.noun, RED)} {printable(report.title(discovery))}")
        console.block(report.details(discovery))
    console.line()
    for each in known:
        status = console.paint(each.status, GREEN if each.status is Status.GONE else YELLOW)
        console.line(f"{status} {printable(f'{each.path}: {each.finding.cause}; {each.remark}')}")
    for assumption in progress.assumptions:
        console.line(f"assumed: {printable(assumption)}")
    if progress.observed.resync:
        console.line(progress.observed.resync)
    for remark in report.remarks():
        console.line(f"{console.paint('warning', YELLOW)} {printable(remark)}")
    caveat = report.calls.caveat()
    color = RED if progress.discoveries else YELLOW if report.doubt() or caveat else GREEN
    console.line(console.paint(progress_line(progress, report.noun) + report.known_tally() + caveat, color))
    if campaign.failures:
        problems = (
            failure.text if failure.kind == "error" else str(failure) for failure in campaign.failures
        )
        for problem in dict.fromkeys(problems):
            print(f"testbench: {printable_lines(problem)}", file=sys.stderr)
    if progress.discoveries:
        return 1
    if interrupted:
        raise KeyboardInterrupt
    if campaign.failures:
        return max(failure.exit_status for failure in campaign.failures)
    if doubt := report.doubt():
        print(f"testbench: {printable(doubt)}", file=sys.stderr)
        return 2
    return 0
