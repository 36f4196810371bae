"""The tests that `contract_tests` and `finding_tests` make."""

import pytest

from tests.described.protocols import APP
from tests.fuzz.searches import NEEDS_4K


@pytest.mark.slow
def test_expected_failures_may_be_wildcards(suite):
    source = "test = testbench.contract_tests(expect_failure=['escaped-*'])"
    run = suite("-k", "escaped-length or copy-offset", source=source)
    assert run.outcomes == {"test[escaped-length]": "failure", "test[copy-offset]": "passed"}, run.output
    assert "it passes now" in run.texts["test[escaped-length]"]


@pytest.mark.slow
def test_a_finding_that_could_not_be_replayed_does_not_pass(suite, tmp_path):
    NEEDS_4K.write(tmp_path / "found")
    run = suite("--testbench-target=sim://?heap=1k", source="test = testbench.finding_tests('found')")
    assert list(run.outcomes.values()) == ["skipped"], run.output
    assert "request 2 was not sent" in "".join(run.texts.values())


@pytest.mark.slow
def test_the_checks_are_those_of_each_targets_protocol(suite):
    source = "test = testbench.contract_tests(expect_failure=['field-edges'])"
    targets = "--testbench-target=sim://", f"--testbench-target=sim://?protocol={APP}"
    run = suite(*targets, "-k", "bad-crc or field-edges or copy-offset", source=source)
    outcomes = sorted((name[-8:-1], "protocol" in name, outcome) for name, outcome in run.outcomes.items())
    assert outcomes == [
        ("-offset", False, "passed"),
        ("-offset", True, "skipped"),
        ("bad-crc", False, "passed"),
        ("bad-crc", True, "passed"),
        ("d-edges", False, "skipped"),
        ("d-edges", True, "failure"),
    ], run.output
    assert "it passes now" in "".join(run.texts.values())


@pytest.mark.slow
def test_an_expected_failure_that_is_no_check_of_the_target_is_an_error(suite):
    source = "test = testbench.contract_tests(expect_failure=['copy-offset'])"
    run = suite(f"--testbench-target=sim://?protocol={APP}", source=source)
    assert (run.status, "no check named" in run.output) == (2, True), run.output
