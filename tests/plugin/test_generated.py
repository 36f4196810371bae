"""The tests that `contract_tests` and `finding_tests` make."""

import pytest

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
