import argparse
import sys
from pathlib import Path

from testbench.cli.arguments import argument_type
from testbench.cli.html_flag import add_html
from testbench.cli.project_defaults import add_no_project
from testbench.errors import UsageError
from testbench.protocols.minrpc.trace.tvm_lines import tvm_line
from testbench.protocols.minrpc.wire.bare import DIALECTS
from testbench.text import count
from testbench.trace.events import Event
from testbench.trace.lines import json_line, text_line
from testbench.trace.pcapng import PcapngWriter
from testbench.trace.playback import play
from testbench.trace.uart.files import open_files
from testbench.trace.uart.senders import Sender
from testbench.trace.verdict import CaptureVerdict
from testbench.wire.loader import load_protocol

EXAMPLES = """\
  testbench decode capture.jsonl --protocol app.toml --html capture.html
  testbench decode saleae-tx.csv saleae-rx.csv --pcapng capture.pcapng
  testbench decode microtvm-debug.log --format tvm
  testbench decode capture.jsonl --format json | jq 'select(.event == "violation")'"""

_FORMATS = {"text": text_line, "json": json_line, "tvm": tvm_line}


@argument_type
def _numbers(text: str) -> range:
    first, dots, last = text.replace(",", "").replace("#", "").partition("..")
    if not (dots and first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
        raise ValueError("expected the numbers of two events, such as 19990..20010")
    return range(int(first), int(last) + 1)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a capture from --record, microTVM's hex debug log, a Saleae or sigrok export, or raw bytes",
    )
    parser.add_argument(
        "other", nargs="?", type=Path, metavar="FILE", help="the other direction's export or bytes"
    )
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="text",
        help="text to read (the default), json with an event a line, or tvm for TVM's own log lines",
    )
    parser.add_argument(
        "--protocol",
        metavar="PROTOCOL",
        help="a name, FILE.toml or FILE.py:Class (default: the one that the capture names, or else minrpc)",
    )
    parser.add_argument("--dialect", choices=DIALECTS, help="of a TCP connection's packets (found by itself)")
    add_no_project(parser)
    add_html(parser)
    parser.add_argument(
        "--html-events", type=_numbers, metavar="FIRST..LAST", help="show these events on the page, by number"
    )
    parser.add_argument(
        "--html-match", metavar="TEXT", help="show the events that hold this text on the page"
    )
    parser.add_argument("--pcapng", type=Path, metavar="FILE", help="write the frames for Wireshark")
    group = parser.add_argument_group("exports and raw bytes, where the messages do not show who sent them")
    for sender, who in zip(Sender, ["the host", "the device", "both ends, as on RS-485"], strict=True):
        group.add_argument(sender.flag, metavar="SIGNAL", help=f"the analyser or file of {who}")
    group.add_argument("--complete", action="store_true", help="nothing was sent after the capture's end")


def run(args: argparse.Namespace) -> int:
    line_of = _FORMATS[args.format]
    paths = [args.file, args.other] if args.other else [args.file]
    named = {sender: name for sender in Sender if (name := getattr(args, f"from_{sender}")) is not None}
    given = load_protocol(args.protocol) if args.protocol else None
    protocol, chunks = open_files(paths, given, named, args.complete)
    if protocol is not load_protocol() and (args.format == "tvm" or args.dialect):
        flag = "--dialect" if args.dialect else "--format tvm"
        raise UsageError(f"{flag} is for minRPC, and this capture is read as {protocol.name}")
    if not args.html and (args.html_events or args.html_match is not None):
        raise UsageError("--html-events and --html-match choose what a page shows; add --html FILE")
    source, verdict, whole = " and ".join(map(str, paths)), CaptureVerdict(protocol.has_replies), True
    sinks = [verdict.hear]
    if args.html:
        from testbench.report.html.decode import CapturePage
        from testbench.report.html.selection import Selection

        page = CapturePage(source, protocol, Selection(args.html_events, args.html_match))
        chunks = page.tap(chunks)
        args.reports.add_page(lambda: page.page(whole))
        sinks.append(page.hear)
    if args.pcapng:
        packets = PcapngWriter(source, protocol.name)
        chunks = packets.tap(chunks)
        args.reports.add("pcapng", lambda run: packets.content(run.stopped))
        sinks.append(packets.hear)

    def show(event: Event) -> None:
        if line := line_of(event):
            sys.stdout.write(line + "\n")
        for sink in sinks:
            sink(event)

    whole = play(chunks, show, args.dialect, protocol)
    sys.stdout.flush()
    if not whole:
        print("the capture is cut in its last line, and was read up to there", file=sys.stderr)
    if violations := verdict.violations:
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in violations.items())
        print(f"{count(violations.total(), 'violation')}: {kinds}", file=sys.stderr)
        return 1
    if not verdict.has_exchange:
        advice = "if it is all of the traffic, `testbench check` on that device says why"
        raise UsageError(
            f"{source}: no request has a whole reply, so there is nothing to judge; {verdict.doubt or advice}"
        )
    if verdict.doubt:
        raise UsageError(f"{source}: no violation is proven, but {verdict.doubt}")
    return 0
