"""Picks a command, and runs it.

A command is a module of `commands` with `EXAMPLES`, `configure(parser)` and `run(args) -> int`. Only the
chosen one is imported, which keeps `--help` quick.
"""

import argparse
import importlib
import io
import sys

from testbench.cli.help_format import HelpFormatter
from testbench.cli.signals import Signals

COMMANDS = {
    "init": "start a project for firmware: its settings, a description and a test",
    "check": "test how a device handles good, bad and damaged requests",
    "fuzz": "search a device for bugs, and write a reproducer for each",
    "replay": "run the fuzzer's findings again",
    "soak": "hold devices under load, and watch latency and memory",
    "call": "send one request, or call one function, on a device",
    "serve": "put the simulator, or any target, on a port for a host program",
    "decode": "say what a capture holds, and what was wrong with it",
    "protocols": "list the built-in protocols, or print one to start from",
    "ports": "list the serial ports",
    "firmware": "build the C server, or describe an ELF",
    "vm": "disassemble, verify and run Relay VM executables",
    "dump": "show and compare tensor dumps",
}

_EPILOG = """\
examples:
  testbench check                 the simulated MCU
  testbench check /dev/ttyACM0    a board
  testbench check firmware.elf    the same firmware, emulated
  testbench check app.elf --board stm32f4 --protocol app.toml

exit status: 0 passed, 1 the device or file is at fault, 2 could not tell"""


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="testbench",
        description="Check, log and fuzz a microcontroller's serial protocol.",
        epilog=_EPILOG,
        formatter_class=HelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, formatter_class=HelpFormatter)
        if argv[:1] == [name]:
            module = importlib.import_module(f"testbench.cli.commands.{name}")
            command.epilog = f"examples:\n{module.EXAMPLES}"
            command.set_defaults(command=name, run=module.run)
            module.configure(command)
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"testbench {version('testbench')}")
        parser.exit()
    if "run" not in args:
        parser.error("name a command; --help lists them")
    return args


def main(argv: list[str] | None = None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signals = Signals()
    with signals.caught():  # already, since a command is slow to import
        args = _parse(sys.argv[1:] if argv is None else argv)

        from testbench.cli.ending import run_to_the_end

        return run_to_the_end(args, signals)
