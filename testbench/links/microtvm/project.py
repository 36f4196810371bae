"""A board behind a generated microTVM project, which knows how to build for it, flash it and reach it."""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from testbench.errors import Error, LinkClosed, LinkError, Stop, UsageError
from testbench.links.base import BITS_PER_BYTE, Link, Traits, protocol_of
from testbench.links.deadline import Deadline
from testbench.links.microtvm.project_api import ProjectServer, Response, error_text
from testbench.wire.frames import Direction
from testbench.wire.protocol import WireProtocol

_TVM_VERSION = "0.18.0"  # the last one with microTVM
_CALL_TIMEOUT = 120.0  # opening a transport may start an emulator
_STEP_TIMEOUT = 3600.0
_CLOSE_TIMEOUT = 2.0
_ROUND_TRIP = 0.5  # seconds that the server gets beyond a read's or a write's own timeout
_PIECE = 4096  # bytes in one read or write
_TRUTH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_TYPES: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "bool": lambda text: _TRUTH[text.lower()],
}


def _resolve_options(declared: Sequence[Mapping[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    """Servers expect every option that they declare, each in its type."""
    known = {option["name"]: option for option in declared}
    options = {name: option.get("default") for name, option in known.items()}
    for name, value in given.items():
        if name not in known:
            raise UsageError(f"the project has no option {name!r}; it takes {', '.join(known) or 'none'}")
        kind, choices = known[name].get("type"), known[name].get("choices")
        try:
            options[name] = _TYPES[kind](value) if kind in _TYPES and isinstance(value, str) else value
        except (ValueError, KeyError):
            raise UsageError(
                f"the project option {name} takes a value of type {kind}, not {value!r}"
            ) from None
        if choices and options[name] not in choices:
            raise UsageError(f"the project option {name} takes one of {', '.join(map(str, choices))}")
    return options


class ProjectLink(Link):
    """`project_steps` run before the transport is opened, and `reset_command` while it is closed."""

    def __init__(
        self,
        folder: Path,
        *,
        project_options: Mapping[str, Any] | None = None,
        project_steps: Sequence[str] = (),
        baud: int | None = None,
        reset_command: Callable[[], None] | None = None,
        protocol: WireProtocol | None = None,
    ) -> None:
        self.traits = Traits(
            f"project:{folder}",
            resettable=bool(reset_command),
            byte_time=BITS_PER_BYTE / baud if baud else 0,
            protocol=protocol,
        )
        self._reset_command = reset_command
        self._server = ProjectServer(folder)
        try:
            self._options = _resolve_options(self._declared_options(folder), project_options or {})
            for step in project_steps:
                self._server.call(step, _STEP_TIMEOUT, options=self._options)
            self._open_transport()
        except BaseException:
            self._server.close()
            raise

    def _declared_options(self, folder: Path) -> list[dict[str, Any]]:
        match self._server.call("server_info_query", _CALL_TIMEOUT, tvm_version=_TVM_VERSION):
            case {"is_template": True}:
                raise UsageError(f"{folder} is a template; name a project that was generated from it")
            case {"protocol_version": 1, "project_options": list(options)} if all(
                isinstance(option, dict) and isinstance(option.get("name"), str) for option in options
            ):
                return options
        raise LinkError(f"{self._server.name} does not speak version 1 of the Project API")

    def _open_transport(self) -> None:
        match self._server.call("open_transport", _CALL_TIMEOUT, options=self._options):
            case {"timeouts": {"session_start_timeout_sec": int(seconds) | float(seconds)}}:
                self.traits = replace(self.traits, boot_time=seconds)
        self._lookahead = protocol_of(self).decoder(Direction.TO_HOST, 0)
        self._received = b""
        self._reading: int | None = None  # the id of a read that has outlasted its timeout

    def read(self, timeout: float) -> bytes:
        if not self._received:
            if self._reading is None:
                size = min(self._lookahead.due or 1, _PIECE)  # a server may wait for all that is asked
                self._reading = self._server.post("read_transport", n=size, timeout_sec=timeout)
            self._await(self._reading, timeout)
        data, self._received = self._received, b""
        if data:
            self._lookahead.feed(data)
        else:
            self._lookahead.flush()  # the rest of that frame may never come
        return data

    def write(self, data: bytes, timeout: float) -> int:
        piece = data[:_PIECE]
        call = self._server.post(
            "write_transport", data=base64.b85encode(piece).decode(), timeout_sec=timeout
        )
        return len(piece) if self._await(call, timeout) else 0

    def _await(self, call: int, timeout: float) -> bool:
        """Whether a read or a write succeeded in time."""
        deadline = Deadline(timeout + _ROUND_TRIP)
        while response := self._server.next_response(deadline):
            error = error_text(response)
            if response.get("id") == self._reading:
                self._reading = None
                self._received += b"" if error else self._data(response)
            if error and "IoTimeoutError" not in error:
                reason = (
                    "it was closed" if "TransportClosedError" in error else error.strip().splitlines()[-1]
                )
                raise LinkClosed(f"the transport of {self.traits.name} is down: {reason}")
            if response.get("id") == call:
                return not error
        return False

    def _data(self, response: Response) -> bytes:
        try:
            return base64.b85decode(response["result"]["data"])
        except (KeyError, TypeError, ValueError):
            raise LinkError(f"{self._server.name} answered a read with no data in base 85") from None

    def diagnose(self) -> Stop | None:
        return self._server.diagnose()

    def reset(self) -> None:
        if not self._reset_command:
            raise LinkError(f"{self.traits.name} cannot reset its device; give --reset-command")
        self._server.call("close_transport", _CALL_TIMEOUT)
        self._reset_command()
        self._open_transport()

    def close(self) -> None:
        with suppress(Error, ValueError):  # ValueError: closed already
            self._server.call("close_transport", _CLOSE_TIMEOUT)
        self._server.close()
