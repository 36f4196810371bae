import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from testbench.cli import arguments
from testbench.connection import connect
from testbench.links.base import protocol_of
from testbench.links.channel import DEFAULT_TIMEOUT, device_log
from testbench.links.protocol import LinkProtocol

EXAMPLES = """\
  testbench call sim:// echo hello
  testbench call /dev/ttyACM0 tvm.rpc.server.GetCRTMaxPacketSize --log
  testbench call firmware.elf add '[1, 2]' '[10, 20]' '[0, 0]'
  testbench call /dev/ttyACM0 set_speed motor=1 rpm=900 --protocol motor.toml"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help=arguments.TARGET_HELP)
    parser.add_argument(
        "name", metavar="NAME", help="a request, a global, or a function of the system library"
    ).required = False  # the words move up by one if the project's file gives the target
    parser.add_argument(
        "values",
        nargs="*",
        default=[],
        metavar="ARG",
        help="FIELD=VALUE, with bytes in hex, an array as 1,2,3 and a structure as JSON; or for minRPC "
        "a number, true, false, null, b'bytes', a [list] as a float32 tensor, int8:[list] as another, "
        "or else a string; tensors are printed after the call",
    )
    parser.add_argument(
        "--setup", action="store_true", help="first send the description's setup, and what the request needs"
    )
    parser.add_argument("--log", action="store_true", help="show the decoded traffic")
    parser.add_argument("--record", type=Path, metavar="FILE", help="keep the traffic as a capture")
    arguments.add_timeout(parser, DEFAULT_TIMEOUT)
    arguments.add_target_options(parser)


@contextmanager
def _showing_device_log() -> Iterator[None]:
    handler, level = logging.StreamHandler(sys.stderr), device_log.level
    handler.setFormatter(logging.Formatter("device log: %(message)s"))
    device_log.addHandler(handler)
    device_log.setLevel(logging.INFO)
    try:
        yield
    finally:
        device_log.removeHandler(handler)
        device_log.setLevel(level)


def run(args: argparse.Namespace) -> int:
    target = arguments.chosen_target(args)
    with (
        nullcontext() if args.log else _showing_device_log(),  # the decoded traffic has its lines already
        connect(target, timeout=args.timeout, log=args.log, record=args.record) as device,
    ):
        protocol = LinkProtocol.of(protocol_of(device.link))
        if args.setup:
            protocol.send_setup(device, args.name)
        for line in protocol.call(device, args.name, args.values):
            print(line)
    return 0
