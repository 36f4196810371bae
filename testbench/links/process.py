"""A process's standard input and output as a link."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from testbench.errors import LinkError, Stop, UsageError
from testbench.links.base import Link, Traits
from testbench.links.pump import Pump

_GRACE = 0.2  # seconds that a process gets to leave by itself
_ERROR_TAIL = 4096  # bytes of its standard error that are kept: enough for a sanitizer's report
_COMMAND_TIMEOUT = 600.0  # enough to build and flash; a command that takes longer is waiting for somebody


def split_command(command: str) -> list[str]:
    """A command line as words. No shell ever runs it."""
    try:
        words = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
    except ValueError as error:
        raise UsageError(f"cannot split the command {command!r}: {error}") from error
    if not words:
        raise UsageError("the command is empty")
    if operator := next((word for word in words if word in ("&&", "||", "|")), None):
        raise UsageError(f"no shell runs this command, so {operator} would be an argument; use sh -c '...'")
    return words


def end_process(process: subprocess.Popen[bytes]) -> None:
    """Kill a process that was started in a session of its own, and whatever it started."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def output_tail(output: IO[bytes]) -> str:
    """The last of what a process wrote to a file."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _ERROR_TAIL))
    return output.read().decode("utf-8", "replace")


def run_command(words: Sequence[str], purpose: str, timeout: float = _COMMAND_TIMEOUT) -> None:
    """Run a tool to its end. Its output is shown only if it fails."""
    # A file, since a pipe would stay open in any daemon that the tool leaves behind.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise LinkError(f"cannot run the {purpose} command {words[0]}: {error.strerror}") from error
        try:
            if not process.wait(timeout):
                return
            problem = f"exited with status {process.returncode}"
        except subprocess.TimeoutExpired:
            problem = f"did not end in {timeout:g} s"
        finally:
            if process.returncode is None:
                end_process(process)
        stop = Stop(
            "exit", f"the {purpose} command {problem}: {shlex.join(words)}", output=output_tail(output)
        )
        raise LinkError("\n".join(stop.lines()))


class ProcessLink(Link):
    """Runs `command`. A reset runs it again."""

    def __init__(self, command: Sequence[str], name: str) -> None:
        self.traits = Traits(name, disposable=True, resettable=True)
        self._command = command
        self._start()

    def _start(self) -> None:
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
            )
        except OSError as error:
            raise LinkError(f"cannot run {self._command[0]}: {error.strerror}") from error
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        assert stdin and stdout and stderr  # noqa: PT018

        def transmit(data: bytes) -> None:
            while data:
                data = data[stdin.write(data) :]

        self._pipes = stdin, stdout, stderr
        self._pump = Pump(self.traits.name, lambda: stdout.read(65536) or None, transmit)
        self._errors = b""
        self._error_reader = threading.Thread(target=self._keep_errors, args=[stderr], daemon=True)
        self._error_reader.start()
        self._running = True

    def _keep_errors(self, stderr: IO[bytes]) -> None:
        with suppress(OSError, ValueError):
            while chunk := stderr.read(_ERROR_TAIL):
                self._errors = (self._errors + chunk)[-_ERROR_TAIL:]

    def read(self, timeout: float) -> bytes:
        return self._pump.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return self._pump.write(data, timeout)

    def drain(self, timeout: float) -> None:
        self._pump.drain(timeout)

    def diagnose(self) -> Stop | None:
        try:
            status = self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            return None
        self._error_reader.join(_GRACE)
        how = f"exited with status {status}" if status >= 0 else f"was killed: {signal.strsignal(-status)}"
        return Stop("exit", f"the process {how}", output=self._errors.decode("utf-8", "replace"))

    def reset(self) -> None:
        self._stop(grace=0)
        self._start()

    def close(self) -> None:
        self._stop(_GRACE)

    def _stop(self, grace: float) -> None:
        if not self._running:
            return
        self._running = False
        self._pump.close(grace)
        self._pipes[0].close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        end_process(self._process)
        self._pump.join()
        self._error_reader.join(_GRACE)
        for pipe in self._pipes:
            pipe.close()
