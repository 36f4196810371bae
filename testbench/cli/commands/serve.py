import argparse
import sys
from contextlib import ExitStack, closing, redirect_stdout, suppress
from functools import partial
from pathlib import Path

from testbench.cli import arguments, gdb_flag
from testbench.errors import LinkClosed, UsageError
from testbench.links.base import Link, protocol_of
from testbench.links.protocol import LinkProtocol
from testbench.protocols.minrpc.serve.bridge import MAX_PACKET, bridge
from testbench.protocols.minrpc.serve.proxy import Upstream, proxy
from testbench.protocols.minrpc.serve.tvm_client import serve_clients
from testbench.protocols.minrpc.wire.bare import DIALECTS
from testbench.protocols.minrpc.wire.packets import LENGTH_SIZE
from testbench.serve.ports import Acceptor, PtyPort, StdioPort, TcpPort
from testbench.serve.relay import relay
from testbench.serve.restarting import RestartingLink
from testbench.targets.options import TargetKind
from testbench.targets.target import Target, parse_target
from testbench.text import printable_lines
from testbench.trace.taps import watch
from testbench.wire.loader import load_protocol

EXAMPLES = """\
  testbench serve --pty --log                    # be the MCU on a serial port, and log its traffic
  testbench serve /dev/ttyACM0 --pty --log       # stand between a host program and a board
  testbench serve firmware.elf --tcp 4000 --record capture.jsonl
  testbench serve /dev/ttyACM0 --tvm 9090        # let tvm.rpc.connect drive a board
  testbench serve tvm://127.0.0.1:9090 --tvm 9091 --log    # log what a TVM client and server say"""

_REPLY_TIME = 30.0  # seconds; a TVM client cannot say that one call will be long


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_argument_group("where to serve").add_mutually_exclusive_group(required=True)
    where.add_argument("--stdio", action="store_true", help="standard input and output")
    where.add_argument("--pty", action="store_true", help="a new pseudo-terminal; its path is printed first")
    where.add_argument("--port", metavar="DEVICE", help="a serial port, at --baud")
    where.add_argument(
        "--tcp", type=arguments.tcp_port, metavar="PORT", help="the same bytes over TCP; 0 picks a free port"
    )
    where.add_argument(
        "--tvm",
        type=arguments.tcp_port,
        metavar="PORT",
        help="as a TVM RPC server, for tvm.rpc.connect; 0 likewise",
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="the address to listen on (default: 127.0.0.1). Whoever can reach it controls the target",
    )
    parser.add_argument("--log", action="store_true", help="show the decoded traffic on standard error")
    parser.add_argument("--record", type=Path, metavar="FILE", help="keep the traffic as a capture")
    gdb_flag.add_gdb(parser)
    arguments.add_timeout(parser, _REPLY_TIME)
    arguments.add_target(parser)


def _report(text: str) -> None:
    with suppress(OSError):
        print(f"testbench: {printable_lines(text)}", file=sys.stderr, flush=True)


def _target(args: argparse.Namespace) -> Target:
    """An option for the port's side reaches the target only if that is of the same kind."""
    options, kind = arguments.target_options(args), parse_target(args.target).kind
    if args.port and kind is not TargetKind.SERIAL:
        options.pop("baud", None)
    if args.tvm is not None and kind is not TargetKind.TVM:
        options.pop("dialect", None)
    target = parse_target(args.target, **options)
    gdb_flag.require_debuggable(args, target)
    return target


def _open_port(args: argparse.Namespace) -> Link:
    if args.stdio:
        if sys.stdin is None:
            raise UsageError("standard input is closed, so --stdio has no host to serve")
        return StdioPort()
    if args.pty:
        return PtyPort()
    if args.port:
        return parse_target(args.port, baud=args.target_baud).open()
    return TcpPort(args.host, args.tcp)


def _serve_tvm(args: argparse.Namespace, stack: ExitStack) -> None:
    target = _target(args)
    if args.target_dialect not in (None, *DIALECTS):
        raise UsageError(f"dialect={args.target_dialect}: expected one of {', '.join(DIALECTS)}")
    if load_protocol(target.protocol) is not load_protocol():
        raise UsageError("--tvm is for minRPC devices; serve another protocol with --tcp PORT")
    acceptor = stack.enter_context(closing(Acceptor(args.host, args.tvm)))
    if target.kind is TargetKind.TVM:
        upstream = Upstream(target.address, target.options.get("key"), target.options.get("dialect"))
        watched = stack.enter_context(watch(upstream, args.log, args.record))
        capacity, attend = 0, partial(proxy, upstream=upstream, watched=watched)
    else:
        device = gdb_flag.live(args, target, stack.enter_context(target.open()), stack)
        link = stack.enter_context(watch(device, args.log, args.record))
        capacity = MAX_PACKET + LENGTH_SIZE
        attend = partial(bridge, link=link, dialect=args.target_dialect, timeout=args.timeout, report=_report)
    print(f"tvm://{acceptor.address}", flush=True)
    if args.gdb is not None:  # which would give up if it had to wait for the first client
        device.reset()
    serve_clients(acceptor, capacity, attend, _report)


def _serve_frames(args: argparse.Namespace, stack: ExitStack) -> None:
    target = _target(args)
    if target.kind is TargetKind.TVM:
        raise UsageError("a tvm:// target has no frames to put on a serial line; serve it with --tvm PORT")
    if args.stdio:  # what a user's functions print must not land among the frames
        stack.enter_context(redirect_stdout(sys.stderr))
    port = stack.enter_context(closing(_open_port(args)))
    link = gdb_flag.live(args, target, stack.enter_context(target.open()), stack)
    served = LinkProtocol.of(protocol_of(link)).served(link)
    device = stack.enter_context(watch(served, args.log, args.record))
    if not args.stdio:
        print(port.traits.name, flush=True)
    relay(port, RestartingLink(device, _report), _report)
    if not args.stdio:
        raise LinkClosed(f"the port {port.traits.name} has gone")


def run(args: argparse.Namespace) -> int:
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with suppress(KeyboardInterrupt):  # which is how a server is meant to end
            (_serve_frames if args.tvm is None else _serve_tvm)(args, stack)
        try:
            stack.close()
        except UsageError as error:  # a fault never struck; if raised, that would read as "interrupted"
            _report(str(error))
            return error.exit_status
    return 0
