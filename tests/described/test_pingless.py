"""A description with no ping."""

import pytest

from testbench.firmware.toolchain import STUBS
from testbench.protocols.described import load
from tests.described.motor import build
from tests.described.protocols import DATA, heard, version_2

LISTENER = DATA / "listener.toml"


def listener(folder, *flags):
    port, script = STUBS / "ports" / "mps2-an385", folder / "link.ld"
    script.write_bytes((port / "memory.ld").read_bytes() + (port.parent / "sections.ld").read_bytes())
    sources = port / "port.c", DATA / "listener.c"
    return build(folder / "listener.elf", script, *flags, "-I", STUBS / "include", *sources)


def test_a_device_that_only_speaks_is_decoded():
    log = heard(version_2('[events.level]\nreply = "01 value:u8"'), "<01 07", "<02")
    assert log.events[0].summary() == "event level(value=7)"
    assert [violation.kind for violation in log.violations] == ["malformed"]


def test_a_device_that_only_listens_is_decoded():
    log = heard(load(LISTENER), ">'L7'", ">'Nabc'")
    assert [event.summary() for event in log.events] == ["level(value=7)", 'name(text="abc")']


@pytest.mark.parametrize("command", ["check", "fuzz"])
def test_with_no_emulator_nothing_could_show_a_pass(command, cli, tmp_path):
    done = cli(command, "sim://", "--protocol", LISTENER, cwd=tmp_path)
    assert done.returncode == 2
    assert "has no ping, so only the emulator can tell" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("bug", "status"), [("-DSOUND", 0), ("-DCRASH", 1), ("-DHANG", 1)])
def test_the_emulator_judges_firmware_that_never_answers(bug, status, cli, tmp_path):
    elf, flags = listener(tmp_path, bug), ("--protocol", LISTENER, "--seed", 1)
    checked = cli("check", elf, *flags, "--skip", "any-*")
    fuzzed = cli("fuzz", elf, *flags, "--cases", 60, "--out", tmp_path / "out")
    for done in checked, fuzzed:
        assert done.returncode == status, done.stdout + done.stderr
        assert ("in set_level at" in done.stdout) == bool(status)
    for finding in (tmp_path / "out").glob("findings/*.json"):
        assert cli("replay", finding, "--target", elf).returncode == 1
