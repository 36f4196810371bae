"""A process's standard input and output as a link."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from testbench.errors import LinkError, Stop, StopKind, UsageError
from testbench.links.base import Link, Traits
from testbench.links.pump import Pump, unread
from testbench.links.transports.asan import asan_stop
from testbench.text import command_line

_GRACE = 0.2  # seconds that a process gets to leave by itself
_ERROR_TAIL = 4096  # bytes of its standard error that are shown
_ERRORS_KEPT = 65536  # enough for a sanitizer's whole report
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


class Process(subprocess.Popen[bytes]):
    """A process in a session of its own, which does not outlive this one. `options` are `Popen`'s.

    Nothing in here runs after SIGKILL, so on POSIX a watchdog waits beside it: a shell that reads a pipe from
    us. The system closes that pipe however we die, and the shell then kills the process and its group.
    """

    def __init__(self, words: Sequence[str | os.PathLike[str]], **options: Any) -> None:
        self._watchdog = None
        if sys.platform != "win32":
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", 'read group || exit; read end; kill -s KILL -- "-$group"'],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        try:
            super().__init__(words, start_new_session=True, **options)
        except BaseException:
            self.disown()
            raise
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.write(b"%d\n" % self.pid)

    def stop(self) -> None:
        """End it if it still runs, after a moment in which it can remove its temporary files."""
        if self.returncode is None:
            if sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                    os.killpg(self.pid, signal.SIGTERM)
                    self.wait(_GRACE)
            self.end()

    def end(self) -> None:
        """Kill it, and whatever it started."""
        if sys.platform == "win32":
            import psutil

            with suppress(psutil.Error):  # there, even a virtual environment's python.exe has a child
                for child in psutil.Process(self.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            self.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.disown()
        self.wait()

    def disown(self) -> None:
        """Let whatever is left of its group live on."""
        if watchdog := self._watchdog:
            self._watchdog = None
            with watchdog:
                watchdog.kill()


@contextmanager
def running_tool(words: Sequence[str | os.PathLike[str]], **options: Any) -> Iterator[Process]:
    """A tool that is ended if it still runs after the block. A daemon that a finished one left is spared."""
    with Process(words, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.stop()
            process.disown()


def output_tail(output: IO[bytes]) -> str:
    """The last of what a process wrote to a file."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _ERROR_TAIL))
    return output.read().decode("utf-8", "replace")


def run_command(words: Sequence[str], purpose: str, timeout: float = _COMMAND_TIMEOUT) -> None:
    """Run a tool to its end. Its output is shown only if it fails."""
    # A file, since a pipe would stay open in any daemon that the tool leaves behind.
    with tempfile.TemporaryFile() as output:
        try:
            with running_tool(words, stdout=output, stderr=output) as process:
                if not process.wait(timeout):
                    return
            problem = f"exited with status {process.returncode}"
        except OSError as error:
            raise LinkError(f"cannot run the {purpose} command {words[0]}: {error.strerror}") from error
        except subprocess.TimeoutExpired:
            problem = f"did not end in {timeout:g} s"
        stop = Stop(
            "exit", f"the {purpose} command {problem}: {command_line(words)}", output=output_tail(output)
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
            self._process = Process(self._command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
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
        self._parent = os.getpid()

    def _keep_errors(self, stderr: IO[bytes]) -> None:
        with suppress(OSError, ValueError):
            while chunk := stderr.read(_ERROR_TAIL):
                self._errors = (self._errors + chunk)[-_ERRORS_KEPT:]

    def read(self, timeout: float) -> bytes:
        return self._pump.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return self._pump.write(data, timeout)

    def drain(self, timeout: float) -> None:
        self._pump.drain(timeout)

    def backlog(self) -> int:
        return self._pump.backlog() + unread(self._pipes[0])

    def diagnose(self) -> Stop | None:
        try:
            status = self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            return None
        self._error_reader.join(_GRACE)
        how = f"exited with status {status}" if status >= 0 else f"was killed: {signal.strsignal(-status)}"
        errors = self._errors.decode("utf-8", "replace")
        return asan_stop(errors) or Stop(StopKind.EXIT, f"the process {how}", output=errors[-_ERROR_TAIL:])

    def reset(self) -> None:
        self._stop(grace=0)
        self._start()

    def close(self) -> None:
        self._stop(_GRACE)

    def _stop(self, grace: float) -> None:
        if not self._running or os.getpid() != self._parent:  # a forked child must not kill it
            return
        self._running = False
        self._pump.close(grace)
        self._pipes[0].close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._process.end()
        self._pump.join()
        self._error_reader.join(_GRACE)
        for pipe in self._pipes:
            pipe.close()
