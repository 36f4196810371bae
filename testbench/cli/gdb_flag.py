"""`--gdb PORT`, for `replay` and `serve`. The emulator is imported only once it is given."""

import argparse
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from testbench.cli import arguments
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.targets.options import TargetKind
from testbench.targets.target import Target
from testbench.text import command_line, printable

if TYPE_CHECKING:
    from testbench.emulator.gdb_server.server import GdbServer


def add_gdb(parser: argparse.ArgumentParser) -> None:
    purpose = "wait for gdb on 127.0.0.1, and run the firmware under it; 0 picks a free port"
    parser.add_argument("--gdb", type=arguments.tcp_port, metavar="PORT", help=purpose)


def require_debuggable(args: argparse.Namespace, target: Target) -> None:
    """Before the target is opened, which could flash or reset a board."""
    if args.gdb is not None and target.kind is not TargetKind.ELF:
        raise UsageError(f"--gdb needs a firmware file, with no qemu: before it; {target.text} is not one")


def listen(port: int, target: Target, link: Link, stack: ExitStack) -> "GdbServer":
    """Start the server, and say on standard error how to reach it."""
    from testbench.emulator.gdb_server.server import GdbServer
    from testbench.emulator.gdb_server.sessions import emulator_of

    server = stack.enter_context(closing(GdbServer(emulator_of(link).machine, port)))
    symbols = (target.options.get("symbols") or [target.address])[-1]
    command = command_line(["gdb-multiarch", str(symbols), "-ex", f"target extended-remote {server.address}"])
    sys.stdout.flush()
    print(f"testbench: waiting for gdb: {printable(command)}", file=sys.stderr, flush=True)
    return server


def live(args: argparse.Namespace, target: Target, link: Link, stack: ExitStack) -> Link:
    """The link under gdb if that was asked for. Its first use waits for gdb."""
    if args.gdb is None:
        return link
    from testbench.emulator.gdb_server.sessions import LiveLink

    return LiveLink(link, listen(args.gdb, target, link, stack))
