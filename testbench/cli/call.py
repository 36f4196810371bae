import argparse
import ast
import logging
import sys
from pathlib import Path
from typing import Any

from testbench.cli import arguments
from testbench.client.channel import DEFAULT_TIMEOUT, device_log
from testbench.client.connect import connect
from testbench.client.device import Device
from testbench.client.remote import Function, Tensor
from testbench.errors import NotFound, UsageError
from testbench.text import printable

EXAMPLES = """\
  testbench call sim:// echo hello
  testbench call /dev/ttyACM0 tvm.rpc.server.GetCRTMaxPacketSize --log
  testbench call firmware.elf add '[1, 2]' '[10, 20]' '[0, 0]'"""

_WORDS = {"true": True, "false": False, "null": None, "nan": float("nan"), "inf": float("inf")}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help=arguments.TARGET_HELP)
    parser.add_argument("name", metavar="NAME", help="a global, or a function of the system library")
    parser.add_argument(
        "values",
        nargs="*",
        metavar="ARG",
        help="a number, true, false, null, b'bytes', a [list] as a float32 tensor, int8:[list] as another, "
        "or else a string; tensors are printed after the call",
    )
    parser.add_argument("--log", action="store_true", help="show the decoded traffic")
    parser.add_argument("--record", type=Path, metavar="FILE", help="keep the traffic as a capture")
    arguments.add_timeout(parser, DEFAULT_TIMEOUT)
    arguments.add_target_options(parser)


def _argument(device: Device, text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    dtype, typed, rest = text.partition(":[")
    try:
        value = ast.literal_eval("[" + rest if typed else text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return text
    if not isinstance(value, list):
        return value if isinstance(value, int | float | str | bytes | None) else text
    try:
        return device.array(value, dtype if typed else "float32")
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{text} is not a tensor: {error}") from error


def _find(device: Device, name: str) -> Function:
    try:
        return device.function(name)
    except NotFound:
        return device.system_lib()[name]


def _show(value: Any) -> str:
    return str(value.numpy()) if isinstance(value, Tensor) else printable(str(value))


def run(args: argparse.Namespace) -> int:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("device log: %(message)s"))
    if not args.log:  # the decoded traffic has them already
        device_log.addHandler(handler)
        device_log.setLevel(logging.INFO)
    target = arguments.chosen_target(args)
    with connect(target, timeout=args.timeout, log=args.log, record=args.record) as device:
        function = _find(device, args.name)
        values = [_argument(device, text) for text in args.values]
        if (result := function(*values)) is not None:
            print(_show(result))
        for position, value in enumerate(values, 1):
            if isinstance(value, Tensor):
                print(f"argument {position}: {_show(value)}")
    return 0
