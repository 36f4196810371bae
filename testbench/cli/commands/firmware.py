"""`testbench firmware`: build the C server, list bugs or boards, describe an ELF, or sanitize one."""

import argparse
from pathlib import Path

from testbench.cli import arguments, subcommands
from testbench.firmware import sanitizer
from testbench.firmware.bugs import bugs
from testbench.firmware.build import DEFAULT_HEAP, DEFAULT_RX_BUFFER, OPTIMIZATION_LEVELS, build
from testbench.firmware.toolchain import BOARDS

_BUILD_EXAMPLES = """\
  testbench firmware build --board mps2-an385 --out firmware.elf
  testbench firmware build --board virt-rv32 --out model.elf --rx-buffer 2048 --source kernels.c
  testbench firmware build --board mps2-an385 --out checked.elf --source kernels.c --sanitize"""
_BUGS_EXAMPLES = "  testbench firmware bugs --describe"
_BOARDS_EXAMPLES = """\
  testbench firmware boards
  testbench firmware boards f411"""
_INFO_EXAMPLES = "  testbench firmware info firmware.elf"
_SANITIZER_EXAMPLES = """\
  testbench firmware sanitizer --flags gcc
  testbench firmware sanitizer --source"""
EXAMPLES = "\n".join([_BUILD_EXAMPLES, _BUGS_EXAMPLES, _BOARDS_EXAMPLES, _INFO_EXAMPLES, _SANITIZER_EXAMPLES])

run = subcommands.run


def configure(parser: argparse.ArgumentParser) -> None:
    subcommand = subcommands.Subcommands(parser).add
    _configure_build(subcommand("build", _build, "compile the C server for a board", _BUILD_EXAMPLES))
    listing = subcommand("bugs", _bugs, "list the bugs that --bug can plant, a line each", _BUGS_EXAMPLES)
    listing.add_argument("--describe", action="store_true", help="say what each one is")
    boards = subcommand("boards", _boards, "list or search the boards and parts to emulate", _BOARDS_EXAMPLES)
    boards.add_argument("text", nargs="?", metavar="TEXT", help="a part's number, or some of a name")
    info = subcommand("info", _info, "show an ELF's architecture and use of memory", _INFO_EXAMPLES)
    info.add_argument("file", type=Path, metavar="FILE")
    purpose = "print what your own Make or CMake build needs for the checks of --sanitize"
    parts = subcommand("sanitizer", _sanitizer, purpose, _SANITIZER_EXAMPLES)
    part = parts.add_mutually_exclusive_group(required=True)
    part.add_argument("--flags", choices=sanitizer.FLAGS, help="the flags to compile with, for this compiler")
    part.add_argument("--source", action="store_true", help="the path of the C file to add")


def _configure_build(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--board", required=True, choices=BOARDS, help="the port to build")
    add("--out", required=True, type=Path, metavar="FILE", help="the executable to write")
    for flag, default in ("--rx-buffer", DEFAULT_RX_BUFFER), ("--heap", DEFAULT_HEAP):
        add(
            flag,
            type=arguments.size,
            default=default,
            metavar="N",
            help="its size in bytes (default: %(default)s)",
        )
    add(
        "--source",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a C file whose packed functions join the system library; can be repeated",
    )
    add("--bug", metavar="NAME", help="plant one of the bugs that `testbench firmware bugs` lists")
    add("--sanitize", action="store_true", help="check addresses and undefined behaviour, in the emulator")
    add("-O", "--optimize", choices=OPTIMIZATION_LEVELS, default="s", help="the level (default: s)")
    add("--cc", metavar="COMMAND", help="a compiler that takes GCC's flags (default: the ziglang wheel)")
    add(
        "--cflag",
        action="append",
        default=[],
        metavar="FLAG",
        help="for the compiler and the linker, as in --cflag=-DNAME; can be repeated",
    )


def _build(args: argparse.Namespace) -> int:
    build(
        args.board,
        args.out,
        rx_buffer=args.rx_buffer,
        heap=args.heap,
        sources=args.source,
        bug=args.bug,
        optimize=args.optimize,
        compiler=args.cc,
        cflags=args.cflag,
        sanitize=args.sanitize,
    )
    return 0


def _bugs(args: argparse.Namespace) -> int:
    known = bugs()
    width = max(map(len, known))
    for name, bug in known.items():
        print(f"{name:{width}}  {bug.description}" if args.describe else name)
    return 0


def _sanitizer(args: argparse.Namespace) -> int:
    print(sanitizer.RUNTIME.as_posix() if args.source else " ".join(sanitizer.FLAGS[args.flags]))
    return 0


def _boards(args: argparse.Namespace) -> int:
    from testbench.emulator.boards.listing import list_boards, search_boards

    print(search_boards(args.text) if args.text else list_boards())
    return 0


def _info(args: argparse.Namespace) -> int:
    from testbench.emulator.image.info import describe

    print(describe(args.file))
    return 0
