"""A target for a whole run: opened once, since opening a port can restart a board, and revived at need."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from testbench.errors import Error, LinkClosed, UsageError
from testbench.links.base import Link, LinkWrapper, start_afresh
from testbench.links.channel import DEFAULT_TIMEOUT
from testbench.pytest_plugin import COVERAGE, POOL, project_of
from testbench.pytest_plugin.pool import find_target, own_board
from testbench.targets.options import TargetKind, duration, switch
from testbench.trace.scripted import ByteReplayLink

if TYPE_CHECKING:
    from testbench.emulator.control import Emulator

_LEFTOVERS = 0.5  # seconds spent on what a failed test left on the line


class _Borrowed(LinkWrapper):
    def close(self) -> None:
        """The bench keeps it open for the next test."""


def _isolates(config: pytest.Config) -> bool:
    if given := config.getoption("testbench_isolate") or config.getini("testbench_isolate"):
        try:
            return switch(given)
        except ValueError as error:
            pytest.exit(f"--testbench-isolate {given}: {error}", pytest.ExitCode.USAGE_ERROR)
    project = project_of(config)
    return bool(project and project.isolate)


class Bench:
    def __init__(self, config: pytest.Config, name: str) -> None:
        self.name = name
        self.target = find_target(config, own_board(config) if name == POOL else name)
        self.is_replay = self.target.kind is TargetKind.REPLAY
        timeout = config.getoption("testbench_timeout") or config.getini("testbench_timeout")
        try:
            self.timeout = duration(str(timeout or DEFAULT_TIMEOUT))
        except ValueError as error:
            pytest.exit(f"--testbench-timeout {timeout}: {error}", pytest.ExitCode.USAGE_ERROR)
        self._isolates = _isolates(config)
        self.is_not_isolated = False  # though that was asked for
        self.suspect = False  # the last test may have left the device in any state
        self.last_test = ""
        self._link: Link | None = None
        self._unopenable: Error | None = None
        self._home = config.invocation_params.dir
        self._coverage = config.pluginmanager.get_plugin(COVERAGE)

    def begin_test(self) -> None:
        """Before a test's fixtures, of which several may borrow the link."""
        if not (self._isolates and self._link):
            return
        if self.target.kind is TargetKind.SIM or "mocks" in self.target.options:
            self.close()  # no snapshot holds the state of the user's Python, so its file is run anew
        else:
            self.suspect = True
            self.is_not_isolated = not self._link.traits.resettable

    def borrow(self, capture: str, raw: bool = False) -> Link:
        """A link for one test, whose `close` is that test's to call. A `raw` one is replayed by bytes."""
        if self.is_replay:
            return self._replay(capture, raw)
        if self.suspect and self._link:
            with suppress(Error):  # the handshake will tell
                self._restore(self._link)
        self.suspect = False
        if self._unopenable:
            raise self._unopenable
        if not self._link:
            try:
                self._link = self.target.open()
            except Error as error:
                if not self.last_test:  # a flash command that fails is not run again for every test
                    self._unopenable = error
                raise
        return _Borrowed(self._link)

    def emulator(self) -> Iterator["Emulator"]:
        """For one test. It makes no handshake, since the firmware may need mocks before it can answer one."""
        if self.target.kind is not TargetKind.ELF:
            pytest.skip(f"it needs the built-in emulator, which does not run {self.target.text}")
        from testbench.emulator.control import Emulator

        try:
            emulator = Emulator(self.borrow(""))
        except Error as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        yield emulator
        self.suspect = True
        with suppress(LinkClosed):  # a failed handshake has replaced the link
            emulator.clear()
        if "mocks" in self.target.options:  # the test may have replaced some, and `clear` takes others away
            self.close()

    def last_cut(self) -> str:
        """Which power cut a failure has come after. An assertion in the loop cannot reach `power_cuts`."""
        emulator = self._link and self._link.emulator
        if not (emulator and emulator.last_cut):
            return ""
        return emulator.last_cut.advice()

    def _replay(self, capture: str, raw: bool) -> Link:
        path = self._home / self.target.address
        if path.is_dir():
            path /= capture
            if not path.exists():
                if below := sorted(path.parent.glob(f"*/{capture}")):
                    raise UsageError(f"these captures are of several targets; try replay:{below[0].parent}")
                raise UsageError(f"this test has no capture at {path}; make one with --testbench-record")
        return ByteReplayLink(path) if raw else replace(self.target, address=str(path)).open()

    def _restore(self, link: Link) -> None:
        if link.traits.resettable:
            start_afresh(link)
        else:
            deadline = time.monotonic() + _LEFTOVERS
            while link.read(0) and time.monotonic() < deadline:
                pass

    def revive(self) -> None:
        """After a failed handshake: a new link, and a reset if there is a way to."""
        self.close()
        self._link = self.target.open()
        if self._link.traits.resettable:
            self._link.reset()

    def close(self) -> None:
        if self._link:
            if self._coverage:
                self._coverage.collect(self._link)
            self._link.close()
            self._link = None
