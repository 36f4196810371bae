"""The target options as flags. `--help` shows the common ones, and `--help-targets` shows them all."""

import argparse
from collections.abc import Iterable
from typing import Any

from testbench.cli.help_format import HelpFormatter
from testbench.cli.project_defaults import add_no_project
from testbench.targets.options import OPTIONS, Option, TargetKind

_COMMON = ("protocol", "board", "baud", "mocks")

_TARGETS = """\
A target names the device under test:
  sim://             the simulated MCU
  FILE.elf           firmware in the built-in emulator; also .hex, .srec, .uf2, .bin
  qemu:FILE.elf      firmware in QEMU
  /dev/ttyACM0       a serial port; also COM3, usb:SERIAL or a pyserial URL
  exec:COMMAND       a program's standard input and output
  replay:FILE        a capture that stands in for the device
  project:DIR        a microTVM project
  tvm://HOST:PORT    a TVM RPC server

Each option can also follow the target, as in 'sim://?rx_buffer=512&heap=64k'.
Defaults are in parentheses."""

# An option that several kinds take is listed once, under the first of them.
_HEADINGS = {
    "for any target": set(TargetKind),
    "for a serial port": {TargetKind.SERIAL},
    "for firmware in an emulator": {TargetKind.ELF},
    "for the simulated MCU": {TargetKind.SIM},
    "for other targets": set(),
}


def add_target_options(parser: argparse.ArgumentParser) -> None:
    add_no_project(parser)
    group = parser.add_argument_group("target options")
    for name, option in OPTIONS.items():
        _add_flag(group, name, option, option.help if name in _COMMON else argparse.SUPPRESS)
    group.add_argument(
        "--help-targets",
        action=_HelpTargets,
        nargs=0,
        help="list every kind of target, and all their options",
    )


def add_some_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    group = parser.add_argument_group("target options")
    for name in names:
        _add_flag(group, name, OPTIONS[name], OPTIONS[name].help)


def _add_flag(group: argparse._ArgumentGroup, name: str, option: Option, purpose: str) -> None:
    group.add_argument(
        "--" + name.replace("_", "-"),
        action="append" if option.repeatable else "store",
        dest=f"target_{name}",
        metavar=option.metavar,
        help=purpose,
    )


class _HelpTargets(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        page = argparse.ArgumentParser(
            usage=argparse.SUPPRESS, description=_TARGETS, formatter_class=HelpFormatter, add_help=False
        )
        groups = {heading: page.add_argument_group(heading) for heading in _HEADINGS}
        for name, option in OPTIONS.items():
            heading = next(heading for heading, kinds in _HEADINGS.items() if kinds <= option.kinds)
            _add_flag(groups[heading], name, option, option.help)
        page.print_help()
        parser.exit()
