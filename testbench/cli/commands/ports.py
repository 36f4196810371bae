import argparse
import json
import sys
from dataclasses import asdict

from testbench.links.transports.ports import find_ports
from testbench.text import printable

EXAMPLES = """\
  testbench ports
  testbench ports --json"""

_HEADINGS = ("PORT", "USB ID", "SERIAL NUMBER", "TARGET", "DESCRIPTION")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(args: argparse.Namespace) -> int:
    ports = find_ports()
    if args.json:
        print(json.dumps({"version": 1, "ports": [asdict(port) for port in ports]}, indent=2))
    elif not ports:
        print("no serial ports: check the cable, which must carry data, and the driver", file=sys.stderr)
    else:
        cells = [
            (port.device, port.usb_id, port.serial_number, port.target, port.description) for port in ports
        ]
        rows = [[printable(cell or "-") for cell in row] for row in (_HEADINGS, *cells)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
