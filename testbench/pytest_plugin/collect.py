"""The testbench's own tests, for a user's suite to collect with one line."""

import os
import sys
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import pytest

from testbench.checks.budgets import Budgets
from testbench.checks.check import named
from testbench.checks.failure import Failure
from testbench.checks.protocol import CheckProtocol
from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.errors import Error
from testbench.fuzz.findings import finding_files, load_finding
from testbench.fuzz.replay import NotReplayed, replay
from testbench.links.base import Link, protocol_of
from testbench.links.protocol import Client
from testbench.pytest_plugin import CHECK_NAMES, project_of, targets_and_boards
from testbench.pytest_plugin.bench import Bench
from testbench.pytest_plugin.pool import find_target
from testbench.targets.options import TargetKind, duration, positive
from testbench.targets.target import DEFAULT_TARGET
from testbench.wire.loader import ProtocolLike, is_file, load_protocol


def _take_link(device: Client) -> Link:
    """Whoever starts another session on it leaves the connection with nothing to free at its close."""
    with suppress(Error):
        device.release_all()
    return device.link


def _callers_folder() -> Path:
    return Path(sys._getframe(2).f_globals.get("__file__", "")).parent


def _headline(failure: Failure) -> str:
    return f"{failure.symptom}, against clause {failure.clause} of the contract"


def contract_tests(
    *,
    strict: bool = False,
    unsafe: bool = False,
    seed: int = 0,
    expect_failure: Collection[str] = (),
    protocol: ProtocolLike | None = None,
) -> Callable[..., None]:
    """Make a test of each check: `test_contract = testbench.contract_tests()`.

    Args:
        strict: What the contract only advises fails, where it would warn.
        unsafe: Send what could do harm even to real hardware.
        seed: For the generated cases.
        expect_failure: Names or wildcards of the checks that are known to fail. By default, those of
            the project's file.
        protocol: The one that the target must speak; by default, whichever it does. A file is relative to
            the calling file.

    Returns:
        The test, to assign to a name that pytest collects.

    Raises:
        UsageError: There is no such `protocol`, or it has no such check.
    """
    if isinstance(protocol, str | os.PathLike) and is_file(os.fspath(protocol)):
        protocol = _callers_folder() / protocol
    given = None if protocol is None else CheckProtocol.of(load_protocol(protocol))
    expected = named(given.checks(), expect_failure) if given else set()

    def check_names(config: pytest.Config) -> list[str]:
        if given:
            return [check.name for check in given.checks()]
        targets, boards = targets_and_boards(config)
        try:
            found = [find_target(config, text) for text in targets + boards or [DEFAULT_TARGET]]
            protocols = (CheckProtocol.of(load_protocol(target.protocol)) for target in found)
            checks = [check for each in protocols for check in each.checks()]
            if any(target.kind is not TargetKind.REPLAY for target in found):  # a replay skips them all
                expected.update(named(checks, expect_failure))
        except Error as error:
            raise pytest.Collector.CollectError(f"contract_tests: {error}") from None
        return list(dict.fromkeys(check.name for check in checks))

    @pytest.mark.testbench_generated
    @pytest.mark.testbench_expect  # a check breaks the protocol on purpose, and judges the device itself
    def test_contract(
        device: Client, check: str, testbench_bench: Bench, pytestconfig: pytest.Config
    ) -> None:
        spoken = CheckProtocol.of(protocol_of(device.link))
        if given and spoken.name != given.name:
            problem = f"the target speaks {spoken.name}, and these checks are for {given.name}"
            pytest.fail(f"{problem}; give both the same protocol", pytrace=False)
        checks = {each.name: each for each in (given or spoken).checks()}
        if check not in checks:
            pytest.skip(f"it is a check of another target's protocol, and not of {spoken.name}")
        target, project = testbench_bench.target, project_of(pytestconfig)
        of_project = project.settings_for(target.text, target.options.get("protocol")) if project else {}
        known = expected or named(list(checks.values()), of_project.get("expect_failure", ()))
        stack, time = of_project.get("max_stack"), of_project.get("max_time")
        budgets = Budgets(positive(stack) if stack else None, duration(time) if time else None)
        settings = Settings(strict, unsafe, seed, device.timeout, known, budgets=budgets)
        result = CheckRunner(_take_link(device), settings).run(checks[check])
        # pytest's summary shows only the first line.
        headline = [_headline(result.failure)] if result.failure else []
        text = "\n".join(headline + result.lines())
        match result.outcome:
            case Outcome.FAILED | Outcome.NOT_RUN:
                pytest.fail(text, pytrace=False)
            case Outcome.SKIPPED:
                pytest.skip(text)
            case Outcome.EXPECTED_FAILURE:
                pytest.xfail(text.partition("\n")[0])
            case Outcome.WARNING:
                warnings.warn(f"{check}: {text}", stacklevel=1)

    setattr(test_contract, CHECK_NAMES, check_names)
    return test_contract


def finding_tests(*paths: str | os.PathLike[str], unsafe: bool = False) -> Callable[..., None]:
    """Make a test of each finding of `fuzz`: `test_regressions = testbench.finding_tests("findings/")`.

    Args:
        *paths: Findings, or folders of them, relative to the calling file.
        unsafe: Replay what could do harm even on real hardware.

    Returns:
        The test, to assign to a name that pytest collects. It fails while the bug is there.

    Raises:
        UsageError: A path does not exist.
    """
    home = _callers_folder()
    files = finding_files(home / path for path in paths)

    @pytest.mark.testbench_generated
    @pytest.mark.testbench_expect
    @pytest.mark.parametrize("path", files, ids=[file.stem for file in files])
    def test_finding(device: Client, path: Path, testbench_bench: Bench) -> None:
        finding = load_finding(path, protocol_of(device.link))
        if finding.mocks and testbench_bench.target.lacks_mocks:
            pytest.skip(
                "could not be replayed: it was found with mocks, so it needs --testbench-mocks FILE.py"
            )
        try:
            failure = replay(finding, _take_link(device), device.timeout, unsafe)
        except NotReplayed as reason:
            pytest.skip(f"could not be replayed: {reason}")
        if failure:
            pytest.fail("\n".join([_headline(failure), *failure.lines()]), pytrace=False)

    return test_finding
