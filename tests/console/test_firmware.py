"""The console of emulated firmware, from `connect` and from the fixtures."""

from pathlib import Path

import pytest

import testbench
from testbench import DeviceTimeout, LinkClosed
from tests.described.motor import MOTOR, build
from tests.plugin.conftest import suite  # noqa: F401

SUITE = r"""
def test_with_a_device(device, console):
    assert console is device.console
    device.reset()
    assert console.wait_for("second 03") == "second 03"
    device.ping()

def test_with_no_protocol(console, link):
    link.reset()
    console.wait_for("second 02")
    link.send(b"\x01\x00", 1)
    assert link.read(1)[:1] == b"\x04"

def test_alone(console):
    console.wait_for("clock 1.0")

def test_that_fails(link):
    link.send(b"hello", 1)
    assert link.read(0.1) == b"hello"
"""


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    source = Path(__file__).with_name("clock.c")
    elf = build(
        tmp_path_factory.mktemp("clock") / "clock.elf", MOTOR / "motor.ld", "-Wall", "-Wextra", source
    )
    return f"{elf}?protocol={MOTOR / 'motor.toml'}"


def test_a_wait_is_in_virtual_time_and_ends_near_its_line(clock):
    with testbench.connect(clock) as device:
        console, emulator = device.console, testbench.Emulator(device)
        assert console.wait_for("second 01") == "second 01"
        with pytest.raises(DeviceTimeout, match="second 03"):  # other lines earn it no more time
            console.wait_for("second 04", timeout=2.9)
        console.wait_for("second 04", timeout=0.2)
        console.wait_for("second 60", timeout=3600)
        assert 60_000 <= emulator.get("milliseconds") < 60_600
        emulator.advance(2)
        assert console.lines == ["clock 1.0", *(f"second {number:02}" for number in range(1, 63))]
        device.ping()


def test_the_last_words_of_firmware_that_crashes_are_kept(clock):
    with testbench.open_link(clock) as link:
        console = testbench.Console(link)
        link.send(b"#", 1)
        with pytest.raises(LinkClosed, match=r"(?s)crashed.*panic.*reset_handler"):
            console.wait_for("second 01")
        assert console.wait_for("panic") == "panic"
        assert console.lines == ["clock 1.0", "panic"]


@pytest.mark.slow
def test_the_fixtures_are_recorded_and_replayed_with_or_without_a_device(
    clock,
    suite,  # noqa: F811
    tmp_path,
):
    run = suite(f"--testbench-target={clock}", "--testbench-record=captures", source=SUITE)
    assert (len(run.having("passed")), run.having("failure")) == (3, {"test_that_fails"}), run.output
    assert '< noise, 11 bytes: "clock 1.0' in run.texts["test_that_fails"]
    [failed] = (tmp_path / "testbench-captures").iterdir()
    assert b"hello".hex() in failed.read_text("utf-8")

    failed.rename(tmp_path / "captures" / failed.name)
    run = suite("--testbench-target=replay:captures", source=SUITE.replace('send(b"hello"', 'send(b"help"'))
    assert (len(run.having("passed")), run.having("failure")) == (3, {"test_that_fails"}), run.output
    assert "recorded: 6c 6f" in run.texts["test_that_fails"]
