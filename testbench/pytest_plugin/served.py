"""One test's device on a port, with the faults that the test has asked for."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any

import pytest

from testbench.errors import Error, UsageError
from testbench.links.wrappers.faults import FaultyLink
from testbench.pytest_plugin import _CONNECTION
from testbench.pytest_plugin.bench import Bench
from testbench.pytest_plugin.recording import Recording
from testbench.serve.background import BackgroundServer
from testbench.serve.ports import PtyPort, TcpPort
from testbench.text import printable_lines

_OTHER_HOSTS = "device", "wire_log", "link", "console"
_MOCKING_TIME = 1.0  # seconds that firmware waits for a silent host, so that mocks can precede its boot
_REPORTS_SHOWN = 10


class ServedDevice:
    """Attributes:
    name: The port's, for the host program.
    link: The device's own, behind the faults.
    """

    def __init__(self, request: pytest.FixtureRequest, bench: Bench) -> None:
        if others := [name for name in _OTHER_HOSTS if name in request.fixturenames]:
            pytest.fail(
                f"`{others[0]}` and `device_port` would take each other's replies."
                " Ask the device through the port, or look into it with `emulator`",
                pytrace=False,
            )
        # Asked for here, so that it is torn down only after the relay has ended.
        emulator = request.getfixturevalue("emulator") if "emulator" in request.fixturenames else None
        self._bench = bench
        self._injected: list[FaultyLink] = []
        recording = request.node.stash[_CONNECTION] = Recording(request.node, bench)
        with ExitStack() as stack:
            try:
                self.link = stack.enter_context(recording.open())
                is_tcp = request.config.getoption("testbench_port") == "tcp"
                port = stack.enter_context(closing(TcpPort("127.0.0.1", 0) if is_tcp else PtyPort()))
            except Error as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            self.name = port.traits.name
            self.server = BackgroundServer(port, self.link, _MOCKING_TIME if emulator else 0.0)
            if emulator:
                stack.callback(setattr, emulator, "__class__", type(emulator))
                emulator.__class__ = _taking_turns(type(emulator), self.server.lock)
            stack.callback(self.server.stop)
            self._stack = stack.pop_all()

    def inject(self, faults: str) -> None:
        """Messages and bytes are counted from now. Raises `UsageError` for a wrong fault or name."""
        self._injected.append(self.server.wrap(lambda link: FaultyLink(link, faults)))

    def reports(self) -> list[str]:
        """What may explain the host's failure."""
        found = [*self.server.reports[:_REPORTS_SHOWN], self.server.failure]
        return [printable_lines(text) for text in dict.fromkeys(found) if text]

    def judge(self) -> None:
        """After a body that passed."""
        __tracebackhide__ = True
        self.server.stop()
        problems = [self.server.failure, *(text for link in self._injected for text in link.missed())]
        if any(problems):
            pytest.fail(printable_lines("\n".join(filter(None, problems))), pytrace=False)

    def close(self) -> None:
        self._bench.suspect = True  # the host may have left the device in any state
        self._stack.close()


def _taking_turns(kind: type, lock: AbstractContextManager[Any]) -> type:
    """A subclass of the emulator's class, whose members wait until the relay is not running the firmware."""

    def locked(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            with lock:
                return function(*args, **keywords)

        return call

    def power_cuts(*args: Any, **keywords: Any) -> None:
        raise UsageError("power_cuts needs the firmware to itself; use it with `device`, not `device_port`")

    members: dict[str, Any] = {}
    for name, member in inspect.getmembers(kind):
        if isinstance(member, property) and member.fget:
            members[name] = property(locked(member.fget), member.fset and locked(member.fset))
        elif inspect.isfunction(member) and not name.startswith("_"):
            members[name] = locked(member)
    return type(kind.__name__, (kind,), members | {"power_cuts": power_cuts})
