import argparse
import os
import sys
from pathlib import Path

from testbench.cli.starter.files import DESCRIPTION, starter_files
from testbench.cli.starter.survey import Survey, survey
from testbench.cli.target_flags import add_some_options
from testbench.errors import UsageError
from testbench.files import write_atomically
from testbench.targets.options import TargetKind
from testbench.targets.project_file import FILE_NAME, find_project_file, shown_path
from testbench.targets.target import parse_target, split_target
from testbench.text import printable, printable_lines

EXAMPLES = """\
  testbench init build/app.elf
  testbench init app.hex --board stm32f103cb --protocol modbus:17
  testbench init app.bin@0x08002000 --uart USART2 --mocks mocks.py"""

_OPTIONS = "board", "uart", "protocol", "mocks", "load", "symbols"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("firmware", metavar="FIRMWARE", help="an ELF, HEX, S-record, UF2 or binary file")
    add_some_options(parser, _OPTIONS)


def _show(found: Survey, is_protocol_given: bool) -> None:
    print(f"board     {printable(found.board)}" + (f" ({found.guess})" if found.guess else ""))
    if found.problem:
        return
    print(f"port      {printable(found.uart)}")
    if found.protocol:
        print(f"protocol  {found.protocol}, whose ping it answers")
    elif not is_protocol_given:
        print("protocol  unknown: it answers the ping of no built-in one")


def _next_steps(is_described: bool) -> list[str]:
    if is_described:
        return ["testbench check", "pytest", "testbench fuzz --seconds 60"]
    return [
        "pytest",
        "testbench fuzz --seconds 60    # with raw bytes, which need no description",
        f"# fill in {DESCRIPTION}, and name it as the protocol in {FILE_NAME}",
        "testbench call ping --log",
        "testbench check",
    ]


def run(args: argparse.Namespace) -> int:
    here = Path.cwd()
    if (existing := find_project_file(here)) and existing.path.parent == here:
        raise UsageError(
            f"{existing.table.file} has this project's settings already; init overwrites nothing"
        )
    kind, firmware, query = split_target(args.firmware)
    if kind is not TargetKind.ELF or query:
        raise UsageError(f"init takes a firmware file, with any options as flags; {args.firmware} is not one")
    given = {name: value for name in _OPTIONS if (value := getattr(args, f"target_{name}"))}
    found = survey(parse_target(firmware, **given))
    if Path(firmware).is_relative_to(here):  # so that the project works in another checkout
        firmware = shown_path(Path(firmware), here)
    files = starter_files(Path(firmware).as_posix(), given, found)
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise UsageError(f"init overwrites nothing, and wrote nothing: move {' and '.join(taken)} away first")
    _show(found, "protocol" in given)
    for path, text in files.items():
        write_atomically(path, text)
        print(f"wrote     {path}")
    if found.problem:
        advice = f"Fill in the board, the uart or the mocks in {FILE_NAME}, and try them with `pytest`"
        sys.stdout.flush()
        print(f"testbench: {printable_lines(found.problem)}\n{advice}", file=sys.stderr)
        return 2
    print("\nnext:")
    for step in _next_steps((given.get("protocol") or found.protocol) not in ("", "raw")):
        print(f"  {step}")
    return 0
