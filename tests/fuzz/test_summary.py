"""What a campaign says beside its findings."""

import shutil

import pytest

from tests.described.protocols import APP
from tests.emulator.firmwares import stm32f4
from tests.fuzz.searches import first_success

REFUSES = "from testbench import Message\nNO = Message('error', 'refused', {'code': 7})\n"
LOCKS_ONE = "def set_speed(): return NO\n"
LOCKS_ALL = LOCKS_ONE + "def echo(): return NO\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("functions", "flags", "status", "reason"),
    [
        (LOCKS_ONE, [], 0, ""),
        (LOCKS_ONE, ["--strict"], 2, "never accepted set_speed"),
        (LOCKS_ALL, ["--workers=2"], 2, "refused every request but the ping"),
    ],
    ids=["one", "one with --strict", "all"],
)
def test_a_request_that_was_never_accepted_is_named(cli, tmp_path, functions, flags, status, reason):
    (tmp_path / "device.py").write_text(REFUSES + functions)
    target = f"sim://?protocol={APP}&functions=device.py"
    done = cli("fuzz", target, "--cases=100", "--seed=0", "--html=page.html", *flags, cwd=tmp_path)
    assert (done.returncode, reason in done.stderr) == (status, True), done.stderr
    assert "warning never accepted: set_speed" in done.stdout
    assert "never accepted: set_speed" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.slow
def test_fuzz_and_replay_tell_the_assumptions_of_the_boot_once(cli, tmp_path):
    target = f"{stm32f4('-DPLL', bug='unknown-type-hang')}?board=stm32f4"
    found = first_success(
        lambda seed: cli("fuzz", target, "--cases=100", f"--seed={seed}", "--out", tmp_path),
        lambda done: done.returncode == 1,
    )
    [finding, *_] = (tmp_path / "findings").iterdir()
    shutil.copy(finding, tmp_path / "copy.json")
    twice = cli("replay", finding, tmp_path / "copy.json", "--target", target)
    assert twice.stdout.count("still fails") == 2
    assert [done.stdout.count("bit 25 of 0x40023800 becomes 1") for done in (found, twice)] == [1, 1]
