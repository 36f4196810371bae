"""A client of a microTVM project's API server: JSON-RPC 2.0 over two pipes, an object a line."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from testbench.errors import Evidence, LinkClosed, LinkError, Stop, StopKind
from testbench.links.deadline import Deadline
from testbench.links.pump import Pump
from testbench.links.transports.process import Process, output_tail

SERVER = "microtvm_api_server.py"
LAUNCHER = "launch_microtvm_api_server.sh"

_MAX_LINE = 16 << 20  # far above any read that is asked for
_GRACE = 1.0  # seconds that the server gets to leave by itself

Response = dict[str, Any]


def error_text(response: Response) -> str:
    """The message of a failed call, then the server's traceback. Empty if the call succeeded."""
    match response.get("error"):
        case None:
            return ""
        case {"message": message, "data": {"traceback": traceback}}:
            return f"{message}\n{traceback}"
        case error:
            return str(error)


class ProjectServer:
    """The server answers in order, one call at a time."""

    def __init__(self, folder: Path) -> None:
        self.name = f"the API server of {folder}"
        script, launcher = folder.resolve() / SERVER, folder.resolve() / LAUNCHER
        if not script.is_file():
            raise LinkError(f"{folder} is not a microTVM project: it has no {SERVER}")
        if sys.platform == "win32":
            raise LinkError("the Project API needs inherited pipes, which Windows lacks")
        program = str(launcher) if launcher.is_file() else sys.executable
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        (its_read, our_write), (our_read, its_write) = os.pipe(), os.pipe()
        self._requests, self._responses = os.fdopen(our_write, "wb", 0), os.fdopen(our_read, "rb", 0)
        try:
            self._process = Process(
                [program, script, "--read-fd", str(its_read), "--write-fd", str(its_write)],
                cwd=folder,
                pass_fds=(its_read, its_write),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
            )
        except OSError as error:
            self._close_files()
            raise LinkError(f"cannot run {program}: {error.strerror}") from error
        finally:
            os.close(its_read)
            os.close(its_write)
        self._ids = itertools.count(1)
        self._unread = bytearray()
        self._hung_up = False
        self._pump = Pump(self.name, self._receive, self._transmit)

    def _receive(self) -> bytes | None:
        data = self._responses.read(65536)
        self._hung_up = not data
        return data or None

    def _transmit(self, data: bytes) -> None:
        while data:
            data = data[self._requests.write(data) :]

    def post(self, method: str, **params: Any) -> int:
        """Start a call, and give its id."""
        call = next(self._ids)
        line = json.dumps({"jsonrpc": "2.0", "id": call, "method": method, "params": params}).encode() + b"\n"
        while line:
            if not (taken := self._pump.write(line, 5 * _GRACE)):
                raise LinkClosed(f"{self.name} has stopped reading", Evidence(stop=self.diagnose()))
            line = line[taken:]
        return call

    def next_response(self, deadline: Deadline) -> Response | None:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > _MAX_LINE:
                raise LinkError(f"{self.name} sent a line of over {_MAX_LINE:,} bytes")
            if not (chunk := deadline.read(self._pump)):
                return None
            self._unread += chunk
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        with suppress(ValueError, RecursionError):
            if isinstance(response := json.loads(line), dict):
                return response
        raise LinkError(f"{self.name} sent {line[:80]!r}, which is not JSON-RPC")

    def call(self, method: str, timeout: float, **params: Any) -> Any:
        """The result of a call that must succeed. Responses to earlier calls are dropped."""
        deadline = Deadline(timeout)
        try:
            call = self.post(method, **params)
            while (response := self.next_response(deadline)) and response.get("id") not in (call, None):
                pass
        except LinkClosed:
            raise self._failure(f"ended during {method}") from None
        if response is None:
            raise self._failure(f"did not answer {method} in {timeout:g} s")
        if error := error_text(response):
            raise self._failure(f"failed in {method}: {error.strip().splitlines()[-1]}")
        return response.get("result")

    def _failure(self, problem: str) -> LinkError:
        stop = Stop(StopKind.EXIT, f"{self.name} {problem}", output=output_tail(self._output))
        return LinkError("\n".join(stop.lines()))

    def diagnose(self) -> Stop | None:
        if self._output.closed:
            return None
        try:
            status = self._process.wait(_GRACE if self._hung_up else 0)
        except subprocess.TimeoutExpired:
            return None
        return Stop(
            StopKind.EXIT, f"{self.name} exited with status {status}", output=output_tail(self._output)
        )

    def close(self) -> None:
        if self._output.closed:
            return
        self._pump.close(_GRACE)
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE)
        self._process.end()
        self._pump.join()
        self._close_files()

    def _close_files(self) -> None:
        for file in self._requests, self._responses, self._output:
            file.close()
