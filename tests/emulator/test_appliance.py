"""A typical product, with DMA, settings in flash and a watchdog."""

import pytest

import testbench
from testbench.links.base import start_afresh
from tests.emulator.firmwares import APPLIANCE, appliance, appliance_line

PARTS = {"f4": "stm32f411re", "g0": "stm32g071rb"}


@pytest.fixture(params=PARTS)
def family(request):
    return request.param


@pytest.fixture
def run(cli, family):
    def command(name, *arguments, flags=()):
        firmware = appliance(family, *flags)
        return cli(name, firmware, "--board", PARTS[family], "--protocol", APPLIANCE, "--seed", 1, *arguments)

    return command


def connect(family, *flags):
    return testbench.connect(appliance(family, *flags), board=PARTS[family], protocol=str(APPLIANCE))


@pytest.mark.slow
def test_it_keeps_the_strict_contract(run):
    done = run("check", "--strict")
    assert (done.returncode, "assumed" in done.stdout) == (0, False), done.stdout


@pytest.mark.slow
def test_the_fuzzer_finds_nothing_though_it_skips_time_and_places_interrupts(run, tmp_path):
    done = run("fuzz", "--cases", 300, "--out", tmp_path)
    assert (done.returncode, "no verdict" in done.stdout) == (0, False), done.stdout


def test_a_ring_that_wraps_wrongly_fails_at_its_place(run):
    done = run("check", "--only", "any-size", flags=["-DBUG_RING_WRAP"])
    assert done.returncode == 1
    assert "in consume at" in done.stdout
    assert "called from drain_ring at" in done.stdout


def test_a_request_that_starves_the_watchdog_fails_with_what_kept_it_and_for_how_long(run):
    done = run("check", "--only", "field-edges", flags=["-DBUG_STARVES"])
    assert done.returncode == 1
    assert "watchdog: IWDG was not fed for 0.512 s" in done.stdout
    assert f"appliance.c:{appliance_line('settle')}\n" in done.stdout
    assert "called from serve at" in done.stdout


def test_the_watchdog_bites_only_after_its_whole_period(family):
    with connect(family, "-DBUG_STARVES") as device:
        device.settle(tenths=5)
        assert device.link.diagnose() is None
        with pytest.raises(testbench.DeviceTimeout, match="IWDG was not fed"):
            device.settle(tenths=6)


def test_a_users_reset_keeps_flash_and_a_new_case_does_not(family):
    with connect(family) as device:
        device.save(value=7)
        device.reset()
        assert device.load().value == 7
        device.save(value=8)
        emulator = testbench.Emulator(device)
        emulator.reboot()
        device.reset()
        assert device.load().value == 8
        emulator.clear()
        start_afresh(device.link)
        assert device.load().value == 0


def test_a_snapshot_undoes_an_erase_and_a_write(family):
    with connect(family) as device:
        device.save(value=7)
        emulator = testbench.Emulator(device)
        before = emulator.snapshot()
        device.save(value=9)
        emulator.restore(before)
        assert device.load().value == 7


def test_a_boot_may_take_seconds_while_it_feeds(family):
    with connect(family, "-DSLOW_BOOT") as device:
        assert 8 < testbench.Emulator(device).time < 11


def test_a_bite_while_a_test_lets_time_pass_is_raised(family):
    with connect(family, "-DBUG_STARVES") as device:
        emulator, protocol = testbench.Emulator(device), device.protocol
        emulator.advance(seconds=2)
        device.link.write(protocol.framing.encode(protocol.encode(protocol.request("settle", tenths=9))), 1)
        with pytest.raises(testbench.LinkClosed, match="IWDG was not fed"):
            emulator.advance(seconds=2)
