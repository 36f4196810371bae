import argparse
import sys
from contextlib import ExitStack

from testbench.checks.rig import DEFAULT_TIMEOUT
from testbench.cli import arguments, gdb_flag
from testbench.cli.console import GREEN, RED, YELLOW, Console
from testbench.errors import UsageError
from testbench.fuzz.findings import finding_files, load_finding
from testbench.fuzz.replay import NotReplayed, replay
from testbench.targets.target import parse_target
from testbench.text import count, printable
from testbench.trace.log import printer
from testbench.trace.taps import LoggingLink

EXAMPLES = """\
  testbench replay fuzz-out/findings --target firmware.elf
  testbench replay crash.json --target /dev/ttyACM0 --reset dtr
  testbench replay crash.json --target firmware.elf --gdb 3333"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a finding, or a folder of them")
    parser.add_argument("--target", help=arguments.OPTIONAL_TARGET_HELP)
    parser.add_argument(
        "--against", metavar="TARGET", help="the second target, for a finding that compares two"
    )
    parser.add_argument("--quiet", action="store_true", help="leave out the decoded traffic")
    gdb_flag.add_gdb(parser)
    arguments.add_unsafe(parser)
    arguments.add_timeout(parser, DEFAULT_TIMEOUT)
    arguments.add_target_options(parser)


def run(args: argparse.Namespace) -> int:
    if not (files := finding_files(args.files)):
        raise UsageError(f"there is no finding to replay in {', '.join(args.files)}")
    target = arguments.chosen_target(args)
    gdb_flag.require_debuggable(args, target)
    if args.gdb is not None and len(files) > 1:
        raise UsageError(f"--gdb takes one finding, not {len(files)}; name one, such as {files[0]}")
    protocol = load_finding(files[0], target.protocol).protocol  # one target speaks one protocol
    findings = {path: load_finding(path, protocol) for path in files}
    console, failing, unknown = Console(), 0, 0
    with ExitStack() as stack:
        link = stack.enter_context(target.speaking(protocol).open())
        at_boot = link.emulator.assumptions() if link.emulator else ()
        for assumption in at_boot:
            console.line(f"assumed: {printable(assumption)}")
        rehearsal = None
        if args.gdb is not None:
            from testbench.emulator.gdb_server.sessions import Rehearsal

            link = rehearsal = Rehearsal(link)
        against = (
            stack.enter_context(parse_target(args.against).speaking(protocol).open())
            if args.against
            else None
        )
        for path, finding in findings.items():
            name = printable(str(path))
            if not args.quiet:
                console.line(f"replaying {name}")
            watched = link if args.quiet else LoggingLink(link, printer(sys.stdout))
            try:
                if finding.mocks and target.lacks_mocks:
                    raise NotReplayed("it was found with mocks, so it needs --mocks FILE.py")
                failure = replay(finding, watched, args.timeout, args.unsafe, against)
            except NotReplayed as reason:
                unknown += 1
                verdict = console.paint("could not be replayed", YELLOW)
                console.line(f"{verdict} {name}: {printable(str(reason))}")
                continue
            failing += failure is not None
            verdict = console.paint("still fails", RED) if failure else console.paint("passes", GREEN)
            console.line(f"{verdict} {name}" + (f": {printable(finding.cause)}" if finding.cause else ""))
            console.block(failure.without_assumptions(at_boot).lines() if failure else [])
            if rehearsal:
                rehearsal.debug(gdb_flag.listen(args.gdb, target, link, stack))
    tally = f"{failing} of {count(len(findings), 'finding')} still there on {printable(args.target)}"
    console.line(tally + (f"; {unknown} could not be replayed" if unknown else ""))
    return 1 if failing else 2 if unknown else 0
