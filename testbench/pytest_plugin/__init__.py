"""The pytest plugin. Every suite loads this file, so all else is imported only once a test wants a device."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from testbench.emulator.control import Emulator
    from testbench.links.base import Link
    from testbench.links.console import Console
    from testbench.pytest_plugin.bench import Bench
    from testbench.pytest_plugin.connection import TestConnection
    from testbench.pytest_plugin.recording import Recording
    from testbench.targets.project import Project
    from testbench.trace.log import WireLog

pytest_plugins = ["testbench.pytest_plugin.host_programs"]

POOL = "pool"  # stands for this worker's board, so that every worker collects the same ids
CHECK_NAMES = "testbench_check_names"  # of a contract test: what gives its checks, once the targets are known
COVERAGE = "testbench-coverage"  # the name of the plugin that measures it

_CONNECTION: pytest.StashKey[Recording] = pytest.StashKey()
_PROJECT: pytest.StashKey[Project | None] = pytest.StashKey()
BENCHES: pytest.StashKey[dict[str, Bench]] = pytest.StashKey()
_HAD_DEVICE = "testbench_device"
_LISTS = {
    "target": "a target for the `device` fixture; with several, each test runs on each (default: sim://)",
    "board": "a board of a pool of like ones; each pytest-xdist worker owns one",
}
_VALUES = {
    "timeout": ("SECONDS", "how long a reply may take, beside its time on the wire (default: 5)"),
    "record": ("DIR", "keep each test's capture there, for the target replay:DIR"),
    "failures": ("DIR", "where the captures of failed tests go (default: testbench-captures)"),
    "coverage": ("FILE", "write which lines of the emulated firmware the tests ran, for lcov"),
    "mocks": ("FILE.py", "set pins, sensors and functions before emulated firmware boots"),
    "isolate": ("on|off", "start each test from the end of the boot (default: off)"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("testbench", "tests on a microcontroller")
    for name, summary in _LISTS.items():
        group.addoption(f"--testbench-{name}", action="append", metavar="TARGET", help=summary)
        parser.addini(f"testbench_{name}", summary, "linelist")
    for name, (metavar, summary) in _VALUES.items():
        group.addoption(f"--testbench-{name}", metavar=metavar, help=summary)
        parser.addini(f"testbench_{name}", summary)
    group.addoption("--testbench-no-project", action="store_true", help="read no testbench.toml")


def project_of(config: pytest.Config) -> Project | None:
    """What `testbench.toml` sets, if there is one. The flags and the ini file win over it."""
    if _PROJECT not in config.stash:
        start = config.invocation_params.dir
        is_wanted = not config.getoption("testbench_no_project") and _may_have_project(start)
        config.stash[_PROJECT] = _read_project(start) if is_wanted else None
    return config.stash[_PROJECT]


def _may_have_project(start: Path) -> bool:
    """A quick look, so that a suite which has nothing to do with us imports nothing of ours."""
    for folder in start, *start.parents:
        with suppress(OSError):
            # UTF-16 has a zero beside each letter.
            if b"testbench" in (folder / "pyproject.toml").read_bytes().replace(b"\0", b""):
                return True
        with suppress(OSError):
            if (folder / "testbench.toml").exists():
                return True
    return False


def _read_project(start: Path) -> Project | None:
    from testbench.errors import Error
    from testbench.targets.project import Project
    from testbench.targets.project_file import find_project_file

    try:
        return Project(file, start) if (file := find_project_file(start)) else None
    except Error as error:
        raise pytest.UsageError(f"testbench: {error}") from None


def targets_and_boards(config: pytest.Config) -> tuple[list[str], list[str]]:
    """Either flag replaces both of the ini file's lists."""
    targets, boards = (config.getoption(f"testbench_{name}") or [] for name in _LISTS)
    if not targets and not boards:
        targets, boards = (config.getini(f"testbench_{name}") for name in _LISTS)
    if not targets and not boards and (project := project_of(config)) and project.target:
        targets = [project.target]
    return list(dict.fromkeys(targets)), boards


def target_names(config: pytest.Config) -> list[str]:
    targets, boards = targets_and_boards(config)
    return [*targets, POOL] if boards else targets or ["sim://"]


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "testbench_expect(*kinds): these protocol violations, or any if none is named, do not fail the test",
        "testbench_generated: the test's requests differ from run to run, so a replay skips it",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    if any(targets_and_boards(session.config)):
        from testbench.pytest_plugin.pool import BoardPool

        session.config.pluginmanager.register(BoardPool(session.config))
    if name := session.config.getoption("testbench_coverage") or session.config.getini("testbench_coverage"):
        from testbench.pytest_plugin.coverage import FirmwareCoverage

        session.config.pluginmanager.register(FirmwareCoverage(session.config, name), COVERAGE)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    return len(targets_and_boards(config)[1]) or None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "testbench_bench" in metafunc.fixturenames and len(names := target_names(metafunc.config)) > 1:
        from testbench.pytest_plugin.captures import target_id

        metafunc.parametrize("testbench_bench", names, indirect=True, ids=target_id, scope="session")
    if check_names := getattr(metafunc.function, CHECK_NAMES, None):
        metafunc.parametrize("check", check_names(metafunc.config))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    for bench in item.config.stash.get(BENCHES, {}).values():
        bench.begin_test()


@pytest.fixture(scope="session")
def testbench_bench(request: pytest.FixtureRequest) -> Iterator[Bench]:
    """Holds the link to the current target open from test to test."""
    from testbench.pytest_plugin.bench import Bench

    benches = request.config.stash.setdefault(BENCHES, {})
    name = getattr(request, "param", target_names(request.config)[0])
    if name not in benches:  # it outlives the fixture, which xdist's order of tests may set up many times
        benches[name] = Bench(request.config, name)
    yield benches[name]
    benches[name].close()


@pytest.fixture
def testbench_visit(request: pytest.FixtureRequest, testbench_bench: Bench) -> Iterator[TestConnection]:
    """One test's connection, which `device` and `wire_log` share."""
    from testbench.pytest_plugin.connection import TestConnection

    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if len(target_names(request.config)) > 1 and "testbench_bench" not in parameters:
        pytest.fail(
            "this test would run on only one of the targets; take `device` as an argument of a test function",
            pytrace=False,
        )
    connection = request.node.stash[_CONNECTION] = TestConnection(request.node, testbench_bench)
    connection.begin()
    yield connection
    connection.end()


@pytest.fixture
def device(testbench_visit: TestConnection) -> Any:
    """A new connection to the target that --testbench-target names: its protocol's client."""
    return testbench_visit.device


@pytest.fixture
def wire_log(testbench_visit: TestConnection) -> WireLog:
    """The decoded traffic of `device`: its `events`, `requests`, `replies`, `logs` and `violations`."""
    return testbench_visit.log


@pytest.fixture
def link(request: pytest.FixtureRequest, testbench_bench: Bench) -> Iterator[Link]:
    """The bare link to the target, for raw bytes. Alone, it needs no protocol, and nothing judges them."""
    from testbench.errors import Error
    from testbench.pytest_plugin.recording import Recording

    if "testbench_visit" in request.fixturenames:
        yield request.getfixturevalue("testbench_visit").device.link
    else:
        recording = request.node.stash[_CONNECTION] = Recording(request.node, testbench_bench)
        try:
            opened = recording.open(raw=True)
        except Error as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        with opened:
            yield opened
    testbench_bench.suspect = True  # raw bytes may leave the device in any state


@pytest.fixture
def console(request: pytest.FixtureRequest, testbench_bench: Bench) -> Console:
    """The text that the device prints between frames: its `lines`, and `wait_for`. It needs no protocol."""
    from testbench.links.console import Console

    if "testbench_visit" in request.fixturenames:
        visit: TestConnection = request.getfixturevalue("testbench_visit")
        return visit.device.console
    return Console(request.getfixturevalue("link"), testbench_bench.timeout)


@pytest.fixture
def emulator(testbench_bench: Bench) -> Iterator[Emulator]:
    """The memory, registers, functions and time of emulated firmware. On other targets, it skips the test."""
    yield from testbench_bench.emulator()


def pytest_fixture_setup(fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> None:
    if "device" in fixturedef.argnames and (connection := request.node.stash.get(_CONNECTION, None)):
        connection.shared = True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        yield
    except Exception as error:
        bench = getattr(item, "funcargs", {}).get("testbench_bench")
        if bench and (cut := bench.last_cut()) and cut not in getattr(error, "__notes__", ()):
            error.add_note(cut)
        raise
    if connection := item.stash.get(_CONNECTION, None):
        connection.judge()


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, to see the outcome as xfail has left it
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if connection := item.stash.get(_CONNECTION, None):
        connection.note(report)
        report.__dict__[_HAD_DEVICE] = True  # pytest-xdist sends a report's attributes to its controller
        if report.when == "teardown":
            del item.stash[_CONNECTION]
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """A target that was meant but not given must not pass for a board."""
    if project := config.stash.get(_PROJECT, None):  # here, since -q hides the header
        terminalreporter.write_line(f"testbench: using {project.name}")
    for bench in config.stash.get(BENCHES, {}).values():
        if project and (untested := project.untested_budgets(bench.target.text)):
            terminalreporter.write_line(f"testbench: {bench.target.text}: {untested}")
        if bench.is_not_isolated:
            reason = "cannot be reset, so its tests were not isolated; give it reset or reset_command"
            terminalreporter.write_line(f"testbench: {bench.target.text} {reason}")
    passed = sum(hasattr(report, _HAD_DEVICE) for report in terminalreporter.stats.get("passed", ()))
    if passed and not any(targets_and_boards(config)):
        terminalreporter.write_line(f"testbench: no target was given, so {passed} passed on the simulator")
