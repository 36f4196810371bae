"""Fixtures for tests of a host program. Like the plugin itself, it imports the rest only when it is used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from testbench.pytest_plugin.bench import Bench
    from testbench.pytest_plugin.each_fault import FaultSweep
    from testbench.pytest_plugin.served import ServedDevice

EACH_FAULT = "testbench_each_fault"

_SERVED: pytest.StashKey[ServedDevice] = pytest.StashKey()
_SWEEP: pytest.StashKey[FaultSweep] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("testbench")
    group.addoption(
        "--testbench-port",
        choices=("pty", "tcp"),
        default="tcp" if sys.platform == "win32" else "pty",
        help="what `device_port` is: a pseudo-terminal, or a socket:// URL (default: pty; on Windows tcp)",
    )
    group.addoption(
        "--testbench-fault", metavar="FAULT", help=f"run tests marked {EACH_FAULT} once, with only this fault"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{EACH_FAULT}(kinds, requests, delay, timeout): run the test once for each fault at each exchange"
        " on its device_port",
    )


@pytest.fixture
def testbench_served(request: pytest.FixtureRequest, testbench_bench: Bench) -> Iterator[ServedDevice]:
    """One test's device on its port, which `device_port` and `inject_faults` share."""
    from testbench.pytest_plugin.served import ServedDevice

    served = request.node.stash[_SERVED] = ServedDevice(request, testbench_bench)
    try:
        if sweep := request.node.stash.get(_SWEEP, None):
            sweep.attach(served, testbench_bench)
        yield served
    finally:
        del request.node.stash[_SERVED]
        served.close()


@pytest.fixture
def device_port(testbench_served: ServedDevice) -> str:
    """The name of a port with the target behind it, for `serial.serial_for_url` in any process."""
    return testbench_served.name


@pytest.fixture
def inject_faults(testbench_served: ServedDevice) -> Callable[[str], None]:
    """Puts faults such as "d2h:lose@save" on `device_port`. One that never strikes fails the test."""
    return testbench_served.inject


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> None:
    """The runs with faults come first. It returns None, so the run that pytest reports follows as usual."""
    if item.get_closest_marker(EACH_FAULT):
        from testbench.pytest_plugin.each_fault import FaultSweep

        item.stash[_SWEEP] = FaultSweep(item)
        item.stash[_SWEEP].run()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    if sweep := item.stash.get(_SWEEP, None):
        sweep.prepare()
    return (yield)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    served, sweep = item.stash.get(_SERVED, None), item.stash.get(_SWEEP, None)
    try:
        if sweep and served:
            with sweep.time_limit(served):
                yield
        else:
            yield
    except BaseException as error:
        for report in served.reports() if served else ():
            error.add_note(f"testbench: {report}")
        raise
    if served := item.stash.get(_SERVED, None):  # the test may have asked for it only as it ran
        served.judge()
    if sweep:
        sweep.judge()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if sweep := item.stash.get(_SWEEP, None):
        sweep.note(call)
        if report.when == "call" and sweep.summary:
            report.__dict__[EACH_FAULT] = sweep.summary  # pytest-xdist sends it to its controller
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for report in terminalreporter.stats.get("passed", ()):
        if summary := getattr(report, EACH_FAULT, ""):
            terminalreporter.write_line(f"testbench: {report.nodeid}: {summary}")
