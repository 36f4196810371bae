"""Hypothesis tests on a device. All the examples of a test share its connection."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import pytest

from testbench.errors import DeviceReset, DeviceTimeout, Error, LinkClosed
from testbench.links.protocol import Client


class AbortExamples(BaseException):
    """No `Exception`, so that Hypothesis stops: on a dead device it would shrink to an innocent example."""


def is_property(test: Any) -> bool:
    return "hypothesis" in sys.modules and bool(sys.modules["hypothesis"].is_hypothesis_test(test))


def relax_settings(test: Any) -> None:
    """The fixture is shared on purpose, and a slow line is no fault of the test's."""
    from hypothesis import HealthCheck, settings

    # The attribute that Hypothesis's own plugin reads: `@settings` cannot be applied once `@given` has run.
    own = getattr(test, "_hypothesis_internal_use_settings", None)
    if own is not None:
        shared = {HealthCheck.function_scoped_fixture, HealthCheck.too_slow}
        test._hypothesis_internal_use_settings = settings(
            own,
            suppress_health_check=list(shared.union(own.suppress_health_check)),
            deadline=None if own.deadline == settings().deadline else own.deadline,
        )


def guard_examples(
    test: Any, device: Client, may_reset: Callable[[], bool], patch: pytest.MonkeyPatch
) -> None:
    """An example that wedges the device must not fail those after it."""
    if not hasattr(test, "hypothesis"):  # a state machine
        return
    inner = test.hypothesis.inner_test

    @functools.wraps(inner)
    def example(*args: Any, **values: Any) -> Any:
        __tracebackhide__ = True
        try:
            return inner(*args, **values)
        except (DeviceTimeout, LinkClosed) as error:
            if _answers(device) or (may_reset() and _resets(device)):
                raise
            shown = ", ".join(f"{name}={value!r}" for name, value in values.items() if value is not device)
            raise AbortExamples(f"the device has not answered since the example {shown}") from error

    patch.setattr(test.hypothesis, "inner_test", example)


def _answers(device: Client) -> bool:
    try:
        device.ping()
    except Error as error:
        return isinstance(error, DeviceReset)
    return True


def _resets(device: Client) -> bool:
    try:
        device.reset()
    except Error:
        return False
    return True
