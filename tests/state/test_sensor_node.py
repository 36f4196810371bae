"""The sensor node example passes, and fails with each of its bugs."""

import subprocess
import sys
from pathlib import Path

import pytest

import testbench
from testbench.fuzz.findings import load_finding
from testbench.fuzz.replay import replay
from tests.fuzz.searches import first_success, fuzz, has_finding, on
from tests.state.node import BOARD, BUGS, NODE, build, target

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "data" / "findings" / "stale-handle.json"
CHECKED = {
    "negative-offset": ("field-edges", "in upload_data"),
    "narrow-trim": ("read-back", "trim=-500, as the last accepted set_config"),
    "half-refused": ("refusal-changes-nothing", "period=3600, as the last accepted set_config"),
    "ring-wrap": ("field-edges", "the reply to "),
    "starved-watchdog": ("field-edges", "IWDG was not fed"),
    "erases-first": ("power-cut", "save (number 2)"),
    "one-page": ("power-cut", "save (number 129)"),
    "stale-handle": ("out-of-order", "in log_read"),
}
FUZZED = {
    "unchecked-count": "upload_finish",
    "stale-handle": "in log_read",
    "half-refused": "another period",
}


def test_each_bug_has_a_test():
    assert CHECKED.keys() | FUZZED.keys() == BUGS.keys()


def test_it_passes_the_checks_and_the_fuzzer(cli, tmp_path):
    done = cli("check", target(), "--strict", "--seed", 1)
    assert done.returncode == 0, done.stdout
    assert "save (number 1, 2, 129, 257)" in done.stdout
    done = cli("fuzz", target(), "--cases", 300, "--seed", 1, "--out", tmp_path)
    assert done.returncode == 0, done.stdout
    assert "never accepted" not in done.stdout + done.stderr


def test_its_own_tests_pass(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        NODE,
        "-k",
        "not test_contract",
    ]
    command.append(f"--testbench-target={target()}")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)
    assert "4 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("bug", CHECKED)
def test_a_check_finds_the_bug(bug, cli):
    name, words = CHECKED[bug]
    done = cli("check", target(bug), "--only", name, "--seed", 1)
    assert done.returncode == 1
    assert words in done.stdout


@pytest.mark.parametrize("bug", FUZZED)
def test_the_fuzzer_finds_the_bug(bug, tmp_path):
    def search(seed):
        with testbench.open_link(target(bug)) as link:
            return fuzz(on(link), tmp_path / str(seed), 3000, seed, until=has_finding)

    [(cause, discovery)] = first_success(search).discoveries.items()
    assert FUZZED[bug] in cause
    with testbench.open_link(target()) as link:
        assert replay(discovery.finding, link) is None


def test_a_stored_finding_gets_its_handle_from_the_device(cli):
    assert load_finding(STORED).case[-1].packet[1:3] == b"\0\0"
    assert cli("replay", STORED, "--target", f"{build('stale-handle')}?board={BOARD}").returncode == 1
    assert cli("replay", STORED, "--target", f"{build()}?board={BOARD}").returncode == 0
