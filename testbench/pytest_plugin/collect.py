"""The testbench's own tests, for a user's suite to collect with one line."""

import warnings
from collections.abc import Callable, Collection
from contextlib import suppress

import pytest

from testbench.checks.catalog import CHECKS
from testbench.checks.check import Check
from testbench.checks.runner import Outcome, Runner, Settings
from testbench.client.device import Device
from testbench.errors import Error, UsageError
from testbench.links.base import Link


def _take_link(device: Device) -> Link:
    """Whoever starts another session on it leaves the connection with nothing to free at its close."""
    with suppress(Error):
        device.release_all()
    return device.link


def contract_tests(
    *, strict: bool = False, unsafe: bool = False, seed: int = 0, expect_failure: Collection[str] = ()
) -> Callable[..., None]:
    """`test_contract = testbench.contract_tests()` makes a test of each check, with `check`'s options."""
    if unknown := set(expect_failure) - {check.name for check in CHECKS}:
        raise UsageError(f"there is no check named {', '.join(sorted(unknown))}")

    @pytest.mark.testbench_generated
    @pytest.mark.testbench_expect  # a check breaks the protocol on purpose, and judges the device itself
    @pytest.mark.parametrize("check", CHECKS, ids=[check.name for check in CHECKS])
    def test_contract(device: Device, check: Check) -> None:
        settings = Settings(strict, unsafe, seed, device.timeout, expect_failure)
        result = Runner(_take_link(device), settings).run(check)
        text = "\n".join(result.lines())
        match result.outcome:
            case Outcome.FAILED | Outcome.NOT_RUN:
                pytest.fail(text, pytrace=False)
            case Outcome.SKIPPED:
                pytest.skip(text)
            case Outcome.EXPECTED_FAILURE:
                pytest.xfail(text.partition("\n")[0])
            case Outcome.WARNING:
                warnings.warn(f"{check.name}: {text}", stacklevel=1)

    return test_contract
