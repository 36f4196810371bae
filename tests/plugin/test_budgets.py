"""The project file's budgets hold for `contract_tests`."""

import shutil

import pytest

from tests.emulator.firmwares import PARSER, parser


@pytest.mark.slow
@pytest.mark.parametrize(("max_stack", "outcome"), [("4k", "passed"), ("512", "failure")])
def test_a_contract_test_is_held_to_the_budget_of_the_project(suite, tmp_path, max_stack, outcome):
    shutil.copy(parser("m3"), tmp_path / "app.elf")
    shutil.copy(PARSER, tmp_path / "app.toml")
    project = f'version = 1\ntarget = "app.elf"\nprotocol = "app.toml"\nmax_stack = "{max_stack}"\n'
    (tmp_path / "testbench.toml").write_text(project, encoding="utf-8")
    run = suite("-k", "field-edges", source="test_contract = testbench.contract_tests()")
    assert list(run.outcomes.values()) == [outcome]
    assert ("bytes of the stack main" in run.output) == (outcome == "failure")
