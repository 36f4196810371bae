import argparse
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hypothesis.configuration import set_hypothesis_home_dir

from testbench.checks.check import named
from testbench.checks.limits import Capacity
from testbench.checks.protocol import CheckProtocol
from testbench.checks.rig import DEFAULT_TIMEOUT
from testbench.checks.runner import CheckResult, CheckRunner, Outcome, Settings
from testbench.cli import arguments
from testbench.cli.budget_flags import add_budgets, chosen_budgets, repeated_budgets
from testbench.cli.console import DIM, GREEN, RED, YELLOW, Console
from testbench.cli.html_flag import add_html
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.report.checks import CheckReport
from testbench.report.usage import usage_table
from testbench.targets.options import TargetKind
from testbench.text import command_line, count, printable
from testbench.wire.loader import load_protocol

EXAMPLES = """\
  testbench check
  testbench check /dev/ttyACM0 --baud 921600 --junit results.xml
  testbench check firmware.elf --strict --expect-failure bad-crc --skip 'any-*'"""

_COLOURS = {Outcome.PASSED: GREEN, Outcome.FAILED: RED, Outcome.WARNING: YELLOW, Outcome.NOT_RUN: YELLOW}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--list", action="store_true", help="list the checks, and run none")
    for flag, purpose in [
        ("--only", "run only these checks: names or wildcards, with commas between"),
        ("--skip", "leave these checks out"),
        ("--expect-failure", "known faults: these checks must fail, and then do not count"),
    ]:
        parser.add_argument(
            flag, action="extend", type=arguments.names, default=[], metavar="NAMES", help=purpose
        )
    arguments.add_strictness(parser)
    parser.add_argument("--seed", type=int, help="for the generated cases (default: a new one)")
    parser.add_argument(
        "--update", type=Path, metavar="IMAGE", help="also install this SMP update, under power cuts"
    )
    parser.add_argument("--all-cuts", action="store_true", help="cut the power at every flash operation")
    parser.add_argument("--cut", metavar="NAME", help="make only this power cut, as a failure names it")
    add_budgets(parser)
    arguments.add_timeout(parser, DEFAULT_TIMEOUT)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results as JSON")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write the results as JUnit XML")
    parser.add_argument(
        "--coverage", type=Path, metavar="FILE", help="write which lines of the firmware ran, for lcov"
    )
    add_html(parser)
    arguments.add_target(parser)


def _repeat_command(args: argparse.Namespace, seed: int, result: CheckResult) -> str:
    words = ["testbench", "check", args.target, *arguments.repeated_flags(args, DEFAULT_TIMEOUT)]
    words += repeated_budgets(args)
    if result.check.name == "update":
        words += ["--update", str(args.update)]
    if result.failure and result.failure.cut:
        words += ["--cut", result.failure.cut]
    return command_line([*words, "--only", result.check.name, "--seed", str(seed)])


def _show(console: Console, report: CheckReport, result: CheckResult) -> None:
    outcome = console.paint(f"{result.outcome:8}", _COLOURS.get(result.outcome, DIM))
    if not result.failure:
        console.line(
            f"{outcome} {result.check.name}" + (f": {printable(result.remark)}" if result.remark else "")
        )
        if result.remark:
            console.block([f"tests     {result.check.summary}"])
        return
    console.line(f"{outcome} {result.check.name} (clause {result.check.clause}): {result.check.summary}")
    if result.outcome is not Outcome.EXPECTED_FAILURE:
        console.block(report.details(result))


def _show_not_run(console: Console, report: CheckReport) -> None:
    """One line for each reason, or they would push the failure that stopped them off the screen."""
    names = defaultdict(list)
    for result in report.results:
        if result.outcome is Outcome.NOT_RUN:
            names[result.remark].append(result.check.name)
    for reason, (first, *others) in names.items():
        more = f" and {len(others)} more" if others else ""
        console.line(f"{console.paint(f'{Outcome.NOT_RUN:8}', YELLOW)} {first}{more}: {reason}")


@contextmanager
def _reporting_coverage(args: argparse.Namespace, link: Link) -> Iterator[None]:
    """The counts are taken once, however the checks end, while the link is still open."""
    if not args.coverage:
        yield
        return
    from testbench.emulator.line_coverage import line_coverage, require_lines

    require_lines(link)
    try:
        yield
    finally:
        counts = line_coverage(link)
        args.reports.add("coverage", lambda _: counts.text())
    print(f"coverage: {counts.tally()}")


def run(args: argparse.Namespace) -> int:
    seed = random.randrange(10**6) if args.seed is None else args.seed
    report = CheckReport(args.target, seed, Capacity(), [], lambda r: _repeat_command(args, seed, r))
    args.reports.add("json", lambda run: report.to_json(run))
    args.reports.add("junit", lambda run: report.to_junit(run))
    if args.html:
        from testbench.report.html.checks import check_page

        args.reports.add_page(lambda: check_page(report))

    target = arguments.chosen_target(args)
    for flag, given in ("--coverage", args.coverage), ("--update", args.update):
        if given and target.kind is not TargetKind.ELF:
            raise UsageError(
                f"{flag} needs a firmware file, with no qemu: before it; {target.text} is not one"
            )
    protocol = load_protocol(target.protocol)
    report = replace(report, protocol=protocol)
    catalog = list(CheckProtocol.of(protocol).checks())
    if args.update:
        catalog.append(CheckProtocol.of(protocol).update_check(args.update))
    chosen, skipped, expected = (
        named(catalog, each) for each in (args.only or ["*"], args.skip, args.expect_failure)
    )
    checks = [check for check in catalog if check.name in chosen]
    wanted = [check for check in checks if check.name not in skipped]
    if args.list:
        for check in wanted:
            print(f"{check.name:25} clause {check.clause}  {check.summary}")
        return 0
    if not wanted:
        raise UsageError("--skip leaves no check to run")

    budgets = chosen_budgets(args, target)
    report.results.extend(
        CheckResult(check, Outcome.SKIPPED, "--skip names it")
        if check.name in skipped
        else CheckResult(check, Outcome.NOT_RUN, "the run stopped before this check had ended")
        for check in checks
    )
    args.reports.checkpoint()
    console = Console()
    with (
        target.speaking(protocol).open() as link,
        tempfile.TemporaryDirectory() as scratch,
        _reporting_coverage(args, link),
    ):
        set_hypothesis_home_dir(scratch)  # or it leaves a cache in the user's folder
        settings = Settings(
            args.strict, args.unsafe, seed, args.timeout, expected, args.all_cuts, args.cut, budgets
        )
        runner = CheckRunner(link, settings)
        at_boot = link.emulator.assumptions() if link.emulator else ()
        report = replace(report, capacity=runner.capacity, observed=runner.observed, assumptions=at_boot)
        seconds = runner.expected_seconds(wanted)
        plan = f"; expect about {seconds:.0f} s at this line's speed" if seconds >= 1 else ""
        console.line(f"{printable(args.target)}: {count(len(wanted), 'check')}{plan}")
        for index, check in enumerate(checks):
            console.status(f"[{index + 1}/{len(checks)}] {check.name}")
            if check.name not in skipped:
                result = runner.run(check)
                failure = result.failure and result.failure.without_assumptions(at_boot)
                report.results[index] = replace(result, failure=failure)
                if link.emulator:
                    report = replace(report, assumptions=link.emulator.assumptions(ever=True))
                args.reports.checkpoint()
            if report.results[index].outcome is not Outcome.NOT_RUN:
                _show(console, report, report.results[index])
        _show_not_run(console, report)

    console.line()
    for line in usage_table(report.observed.usage):
        console.line(line)
    for note in report.notes():
        console.line(printable(note))
    if report.capacity.advertised:
        console.line(f"receive buffer: {report.capacity}")
    console.line(console.paint(report.tally(), GREEN if report.passed else RED))
    if report.exit_status == 2:
        print(f"testbench: {printable(report.doubt)}", file=sys.stderr)
    return report.exit_status
