"""The one way in which a command ends: by returning, by an error, by a signal or by a closed pipe."""

import argparse
import os
import sys
from contextlib import redirect_stdout, suppress
from typing import Any, TextIO

from testbench.cli.outputs import claim_outputs
from testbench.cli.project_defaults import apply_project
from testbench.cli.reports import Reports
from testbench.cli.signals import Signals
from testbench.errors import Error, UsageError
from testbench.text import printable_lines


class _NamedOutput:
    """Standard output, whose errors say that they are its own."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError as error:
            error.filename = "standard output"
            raise

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            error.filename = "standard output"
            raise


def run_to_the_end(args: argparse.Namespace, signals: Signals) -> int:
    """Run the command, write its reports whatever happened, and give the exit status."""
    reports = args.reports = Reports(args.command, _subject(args))
    stopped, quiet = "a bug in testbench; see its traceback", False
    try:
        try:
            apply_project(args)
            reports.subject = _subject(args)
        finally:  # a faulty project file must not leave the reports of an earlier run
            claim_outputs(args, reports)
        with signals.raised():  # only here, so that none cuts the writing of a report
            status, stopped = _run(args), ""
    except Error as error:
        status, stopped = error.exit_status, str(error)
    except BrokenPipeError:  # the reader has left, as `head` does
        status, stopped, quiet = 2, "its output was closed", True
    except OSError as error:
        status, stopped = 2, f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        status, stopped = 2, "this computer ran out of memory"
    except KeyboardInterrupt:
        status, stopped = signals.exit_status, signals.message
    finally:
        problems = reports.finish(signals.message if signals.first else stopped)
    if stopped and signals.first:  # a terminal that hung up fails the next print too
        status, stopped = signals.exit_status, signals.message
    _say_last_words(list(dict.fromkeys(([stopped] if stopped and not quiet else []) + problems)))
    return max(status, 2) if problems else status


def _subject(args: argparse.Namespace) -> str:
    return str(getattr(args, "target", None) or getattr(args, "file", ""))


def _run(args: argparse.Namespace) -> int:
    if sys.stdout is None:
        raise UsageError(f"standard output is closed; to discard it, send it to {os.devnull}")
    with redirect_stdout(_NamedOutput(sys.stdout)):
        status: int = args.run(args)
        sys.stdout.flush()
    return status


def _say_last_words(messages: list[str]) -> None:
    _flush_or_discard(sys.stdout)
    with suppress(OSError):
        for message in messages if sys.stderr else []:
            print(f"testbench: {printable_lines(message)}", file=sys.stderr)
    _flush_or_discard(sys.stderr)


def _flush_or_discard(stream: TextIO | None) -> None:
    """Python flushes at exit, and would complain and change the status if that failed."""
    if stream:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
