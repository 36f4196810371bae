"""The project's file, its mocks and its isolation, under pytest."""

import pytest

pytestmark = pytest.mark.slow

MOCKED = """
def test_changes_them(emulator, device):
    emulator.attach_i2c(0x48, None)
    emulator.clear()

def test_has_them(device):
    assert device.ping().sensor == 0x33
"""

ON_FIRMWARE = """
def test_first(device):
    device.ping()

def test_second(emulator):
    assert emulator.get("requests") == 0
"""

ON_THE_SIMULATOR = """
@pytest.mark.parametrize("turn", ["first", "second"])
def test_counts(device, turn):
    assert device.system_lib()["count"]() == 1
"""


def test_the_mocks_of_the_file_outlive_a_test_that_clears_its_own(suite, mocked):
    run = suite("-q", source=MOCKED)
    assert run.having("passed") == {"test_changes_them", "test_has_them"}, run.output
    assert "testbench: using testbench.toml" in run.output
    (mocked / "none.py").write_text("def setup(emulator): pass")
    assert suite("--testbench-mocks", "none.py").having("failure") == {"test_has_them"}


@pytest.mark.parametrize("mocks", ["mocks", "# mocks"])
def test_isolated_tests_start_from_the_boot(suite, mocked, mocks):
    file = mocked / "testbench.toml"
    file.write_text(file.read_text().replace("mocks =", f"{mocks} =") + "isolate = true\n")
    assert suite(source=ON_FIRMWARE).having("passed") == {"test_first", "test_second"}
    assert suite("--testbench-isolate=off").having("failure") == {"test_second"}


def test_the_simulator_is_isolated_with_the_state_of_its_functions(suite, tmp_path):
    (tmp_path / "own.py").write_text("calls = []\ndef count():\n    calls.append(1)\n    return len(calls)")
    (tmp_path / "testbench.toml").write_text('functions = "own.py"')
    assert suite(source=ON_THE_SIMULATOR).having("failure") == {"test_counts[second]"}
    assert suite("--testbench-isolate=on").status == 0


def test_a_port_that_cannot_be_reset_is_said_not_to_be_isolated(suite, tmp_path):
    (tmp_path / "testbench.toml").write_text('target = "loop://"\nisolate = true')
    run = suite(source="def test_a(link): pass\ndef test_b(link): pass")
    assert "loop:// cannot be reset, so its tests were not isolated" in run.output


def test_contract_tests_take_the_expected_failures(suite, tmp_path):
    (tmp_path / "testbench.toml").write_text('expect_failure = ["bad-crc"]')
    run = suite("-k", "bad-crc", source="test_contract = testbench.contract_tests()")
    assert "it passes now" in run.texts["test_contract[bad-crc]"]


def test_a_faulty_file_is_a_usage_error(suite, tmp_path):
    (tmp_path / "testbench.toml").write_text("unsafe = true")
    run = suite(source="def test_it(device): pass")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "unsafe cannot be set" in run.output
    assert suite("--testbench-no-project").status == 0
