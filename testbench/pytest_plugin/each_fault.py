"""Runs a test once for each fault at each exchange of its own traffic.

The exchanges are known only after a clean run, and pytest-xdist needs every test to be known at collection.
So all the runs are one test. Each goes through pytest's setup, call and teardown unreported, which gives it
new fixtures. A last run, clean again, is the one that pytest reports, and the verdict is raised in it.
"""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import cast

import pytest
from _pytest.runner import runtestprotocol  # it has no public name; plugins that rerun tests all use it

from testbench.errors import UsageError
from testbench.links.base import protocol_of
from testbench.links.wrappers.message_faults import (
    DEFAULT_DELAY,
    MESSAGE_KINDS,
    MessageFault,
    MessageFaultLink,
    known_name,
)
from testbench.pytest_plugin import BENCHES
from testbench.pytest_plugin.bench import Bench
from testbench.pytest_plugin.host_programs import EACH_FAULT
from testbench.pytest_plugin.served import ServedDevice
from testbench.pytest_plugin.time_limit import time_limit
from testbench.targets.options import TargetKind
from testbench.text import command_line, count, printable
from testbench.wire.frames import Direction

_LONGEST_REASON = 200  # characters


@dataclass(frozen=True)
class Settings:
    """The marker's keywords."""

    kinds: Collection[str] = MESSAGE_KINDS
    requests: Collection[str] | None = None
    delay: float = DEFAULT_DELAY
    timeout: float = 60.0

    @classmethod
    def of(cls, mark: pytest.Mark) -> "Settings":
        """Raises `UsageError`."""
        if mark.args or mark.kwargs.keys() - cls.__annotations__.keys():
            raise UsageError(f"it takes only the keywords {', '.join(cls.__annotations__)}")
        settings = cls(**mark.kwargs)
        for name in "kinds", "requests":
            value = mark.kwargs.get(name, [""])
            if not (isinstance(value, list | tuple | set) and value and all(type(x) is str for x in value)):
                raise UsageError(f"{name} must be a list of names, not {value!r}")
        if unknown := set(settings.kinds) - set(MESSAGE_KINDS):
            raise UsageError(f"{min(unknown)!r} is not a kind of fault: {', '.join(MESSAGE_KINDS)}")
        for name, seconds in ("delay", settings.delay), ("timeout", settings.timeout):
            if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
                raise UsageError(f"{name} must be a number of seconds above 0, not {seconds!r}")
        return settings


@dataclass
class _Run:
    fault: MessageFault | None = None
    link: MessageFaultLink | None = None
    failure: str = ""
    was_skipped: bool = False


class FaultSweep:
    """Attributes:
    summary: What was tried and what was not, once the reported run has been judged.
    """

    def __init__(self, item: pytest.Item) -> None:
        self.summary = ""
        self._item = item
        self._only: str | None = item.config.getoption("testbench_fault")
        self._misuse = ""
        self._run = _Run()
        self._clean: _Run | None = None  # set once only the reported run is left
        self._runs: list[_Run] = []
        self._untried: list[str] = []
        try:
            self._settings = Settings.of(next(item.iter_markers(EACH_FAULT)))
            if "testbench_served" not in getattr(item, "fixturenames", ()):
                raise UsageError("the test must take `device_port`")
        except UsageError as error:
            self._misuse = f"{EACH_FAULT}: {error}"

    def run(self) -> None:
        """All the runs but the reported one."""
        if self._misuse or self._only:
            return
        clean = self._try(None)
        if clean.link and not (clean.failure or clean.was_skipped):
            self._runs = [self._try(fault) for fault in self._plan(clean.link)]
        self._clean, self._run = clean, _Run()

    def _try(self, fault: MessageFault | None) -> _Run:
        item, self._run = self._item, _Run(fault)
        properties = len(item.user_properties)
        # With its parent as the next item, only the test's own fixtures are torn down.
        runtestprotocol(item, log=False, nextitem=cast(pytest.Item, item.parent))
        del item.user_properties[properties:]
        item._report_sections.clear()  # or the report would show what every run has printed
        return self._run

    def _plan(self, link: MessageFaultLink) -> list[MessageFault]:
        settings, exchanges = self._settings, link.outcome.exchanges or {}
        sent = dict.fromkeys(exchange.name for exchange in exchanges)
        chosen = [known_name(protocol_of(link), name) for name in settings.requests or ()] or list(sent)
        if absent := [name for name in chosen if name not in sent]:
            self._misuse = f"{EACH_FAULT}: the host never sent {', '.join(absent)}"
            return []
        faults = [
            MessageFault(kind, direction, name, nth, settings.delay)
            for (name, nth), is_answered in exchanges.items()
            for direction in (Direction if is_answered else [Direction.TO_DEVICE])
            for kind in MESSAGE_KINDS
            if name in chosen and kind in settings.kinds
        ]
        safe = [fault for fault in faults if link.traits.disposable or not fault.may_harm]
        left_out = [kind for kind in MESSAGE_KINDS if kind not in settings.kinds]
        if left_out := left_out + [name for name in sent if name not in chosen]:
            self._untried.append(f"{', '.join(left_out)}, which the marker leaves out")
        if silent := [f"{name}#{nth}" for (name, nth), is_answered in exchanges.items() if not is_answered]:
            self._untried.append(f"the reply to {', '.join(silent)}, since the clean run saw none")
        if len(safe) < len(faults):
            self._untried.append("repeating or damaging a request, which could harm real hardware")
        if link.outcome.unnamed:
            self._untried.append(f"{count(link.outcome.unnamed, 'frame')} that the protocol has no name for")
        return safe

    # What the plugin's hooks call in each run, in this order.

    def prepare(self) -> None:
        """Before any fixture has the device."""
        if self._misuse:
            pytest.fail(self._misuse, pytrace=False)
        for bench in self._item.config.stash.get(BENCHES, {}).values():
            bench.suspect = True
            # A reset may keep what a simulated device has stored, and keeps the state of a file of mocks.
            if bench.target.kind is TargetKind.SIM or "mocks" in bench.target.options:
                bench.close()

    def attach(self, served: ServedDevice, bench: Bench) -> None:
        run, traits = self._run, served.link.traits
        if not traits.resettable or bench.is_replay:
            pytest.skip(f"each run needs a fresh device, and {traits.name} cannot be reset")
        try:
            for name in self._settings.requests or ():
                known_name(protocol_of(served.link), name)
            if self._only:
                served.inject(self._only)
            else:
                run.link = served.server.wrap(lambda link: MessageFaultLink(link, filter(None, [run.fault])))
                run.link.outcome.exchanges = {}
        except UsageError as error:
            raise pytest.fail.Exception(f"{EACH_FAULT}: {error}", pytrace=False) from None

    def time_limit(self, served: ServedDevice) -> AbstractContextManager[None]:
        return time_limit(self._item, self._settings.timeout, served.server.stop)

    def judge(self) -> None:
        """After a body that passed. Only the reported run has a verdict to give."""
        __tracebackhide__ = True
        if self._only:
            self.summary = f"the host survived {self._only}; no other fault was tried"
        if not self._clean:
            return
        if self._clean.failure:
            pytest.fail(
                f"a run with no fault failed, and the next passed: {self._clean.failure}", pytrace=False
            )
        if not self._runs:
            lines = ["no fault was tried: the clean run had no exchange for one", *self._untried_lines()]
            pytest.fail("\n".join(lines), pytrace=False)
        missed = [text for run in self._runs if (text := self._why_missed(run))]
        tried = [run for run in self._runs if not self._why_missed(run)]
        failed = [run for run in tried if run.failure]
        self._untried += missed
        lines = [f"the host survived {len(tried) - len(failed)} of {count(len(tried), 'fault')}"]
        if failed:
            lines[0] += ". It did not survive:"
            lines += [f"  {run.fault}: {run.failure}" for run in failed]
            lines.append(f"To repeat one, with its traffic: {self._command(failed[0])}")
        self.summary = "\n".join([*lines, *self._untried_lines()])
        if failed or missed:
            pytest.fail(self.summary, pytrace=False)

    def note(self, call: pytest.CallInfo[None]) -> None:
        """Told of the setup, the call and the teardown. Unlike their reports, it is not changed by xfail."""
        if call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception):
            self._run.was_skipped = True
        elif call.excinfo and not self._run.failure:
            self._run.failure = printable(call.excinfo.exconly().partition("\n")[0][:_LONGEST_REASON])

    @staticmethod
    def _why_missed(run: _Run) -> str:
        """A run says nothing of a fault that did not strike in it."""
        if run.was_skipped or not run.link:
            what = "was skipped" if run.was_skipped else "did not start"
            return f"{run.fault}, whose run {what}. {run.failure}"
        return ". ".join(filter(None, [*missed, run.failure])) if (missed := list(run.link.missed())) else ""

    def _untried_lines(self) -> Iterator[str]:
        return (f"Not tried: {text.strip()}" for text in self._untried)

    def _command(self, run: _Run) -> str:
        config = self._item.config
        file = os.path.relpath(self._item.path, config.invocation_params.dir)
        words = [
            "pytest",
            f"{file}::{self._item.nodeid.partition('::')[2]}",
            f"--testbench-fault={run.fault}",
        ]
        for name in "target", "board":
            words += [f"--testbench-{name}={text}" for text in config.getoption(f"testbench_{name}") or ()]
        if mocks := config.getoption("testbench_mocks"):
            words.append(f"--testbench-mocks={mocks}")
        if config.getoption("testbench_no_project"):
            words.append("--testbench-no-project")
        if config.getoption("testbench_port") == "tcp":
            words.append("--testbench-port=tcp")
        return command_line(words)
