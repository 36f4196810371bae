import argparse
import sys
from pathlib import Path

from testbench.cli import arguments
from testbench.cli.html_flag import add_html
from testbench.errors import UsageError
from testbench.links.channel import DEFAULT_TIMEOUT
from testbench.text import count, printable, printable_lines
from testbench.workers.job import EpochResult
from testbench.workers.load import Load
from testbench.workers.soak import SoakResult, WorkerReport, soak

EXAMPLES = """\
  testbench soak sim:// --epochs 3 --seconds 1
  testbench soak /dev/ttyACM0 /dev/ttyACM1 --epochs 720 --json soak.json
  testbench soak firmware.elf --epochs 10 --call read_sensor
  testbench soak /dev/ttyUSB0 --protocol app.toml"""

_MAX_SIZE = 64 << 20
_HEADINGS = "epoch,worker,min us,max us,mean us,median us,p99 us,count,kB/s,errors,elapsed s".split(",")  # noqa: SIM905


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help=f"{arguments.TARGET_HELP} (default: the project's)"
    )
    parser.add_argument("--epochs", type=arguments.positive, default=10, metavar="N", help="(default: 10)")
    parser.add_argument("--seconds", type=arguments.seconds, default=5.0, help="of each epoch (default: 5)")
    parser.add_argument(
        "--size",
        type=arguments.positive,
        metavar="BYTES",
        help="of the tensor or the echo (default: 1k, or as much as fits)",
    )
    parser.add_argument(
        "--call", metavar="NAME", help="time this function or request, with no arguments or plain ones"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the result, anew after each epoch")
    add_html(parser)
    arguments.add_timeout(parser, DEFAULT_TIMEOUT)
    arguments.add_target_options(parser)


def _line(cells: list[str], last: str) -> str:
    columns = (cell.rjust(max(len(heading), 7)) for cell, heading in zip(cells, _HEADINGS, strict=True))
    return f"{' '.join(columns)}  {printable(last)}"


def _row(epoch: int, worker: int, target: str, row: EpochResult) -> str:
    numbers = epoch, worker, row.min_us, row.max_us, row.mean_us, row.median_us, row.p99_us, row.count
    cells = ["-" if number is None else str(number) for number in numbers]
    return _line(
        [*cells, f"{row.throughput / 1e3:.1f}", str(row.errors), f"{row.elapsed_us / 1e6:.3f}"], target
    )


def _print_epoch(epoch: int, result: SoakResult) -> None:
    if epoch == 1:
        print(_line(_HEADINGS, "target"))
    for number, report in enumerate(result.workers, 1):
        if len(report.epochs) == epoch:
            print(_row(epoch, number, report.target, report.epochs[-1]))
            if text := report.epochs[-1].first_error:
                print(f"        first error: {printable_lines(text)}")
        if report.failure and report.failure.epoch == epoch:
            print(f"{epoch:7} {number:7} out of the run: {printable_lines(report.failure.text)}")
    sys.stdout.flush()


def _latency(report: WorkerReport) -> str:
    if not (drift := report.drift):
        return "too few epochs to judge"
    verdict = "drifted" if drift.drifted else "no drift"
    doubt = ", which a change in this computer's load can also cause" if drift.drifted else ""
    return f"{verdict}: the median went from {drift.early_us:,.0f} to {drift.late_us:,.0f} us{doubt}"


def _memory(report: WorkerReport) -> str:
    if not (trend := report.memory):
        return "too few epochs to judge" if len(report.epochs) < 2 else "not measured on this target"
    free = report.epochs[-1].free_bytes
    basis = "judged by block addresses" if free is None else f"the largest free block is {free:,} bytes"
    if not trend.lost_bytes:
        return f"did not shrink; {basis}"
    course = "and was still shrinking" if trend.leaking else "then held"
    return f"shrank by {count(trend.lost_bytes, 'byte')}, {course}; {basis}"


def run(args: argparse.Namespace) -> int:
    result = SoakResult([WorkerReport(text) for text in args.targets])
    args.reports.add("json", lambda run: result.to_json(**run.to_json()))
    if args.html:
        from testbench.report.html.soak import soak_page

        args.reports.add_page(lambda: soak_page(result))
    if args.size and args.size > _MAX_SIZE:
        raise UsageError(f"--size is {args.size:,} bytes; the limit is {_MAX_SIZE:,}")
    targets = [arguments.chosen_target(args, text) for text in args.targets]

    def on_epoch(epoch: int) -> None:
        args.reports.checkpoint()
        _print_epoch(epoch, result)

    loads = [Load(target, args.seconds, args.size, args.call, args.timeout) for target in targets]
    args.reports.checkpoint()
    soak(loads, args.epochs, result, on_epoch)
    for number, report in enumerate(result.workers, 1):
        if report.epochs:
            totals = f"{count(len(report.epochs), 'epoch')}, {count(report.errors, 'error')}"
            totals += f" ({count(report.timeouts, 'timeout')})" if report.timeouts else ""
            totals += ", then it dropped out" if report.failure else ""
            print(f"\nworker {number}, {printable(report.target)}: {totals}")
            print(f"  latency: {_latency(report)}\n  free memory: {_memory(report)}", flush=True)
        if report.failure:
            print(f"testbench: worker {number}, {printable_lines(str(report.failure))}", file=sys.stderr)
    if result.interrupted:
        raise KeyboardInterrupt
    return result.exit_status
