"""The `emulator` fixture, as a user's suite meets it."""

import pytest

from tests.emulator.firmwares import STORE, chip, scheduler, store

WITH_A_DEVICE = """
def test_mocks(device, emulator):
    emulator.replace("sums", lambda call: -1)
    emulator.set("workers_preempted", 1_000_000)
    emulator.advance(seconds=0.1)
    assert device.system_lib()["preemptions"]() >= 1_000_000
    with pytest.raises(testbench.RemoteError):
        device.system_lib()["sums"]()

def test_nothing_is_left_of_them(emulator, device):
    assert device.system_lib()["preemptions"]() < 1_000_000
    assert device.system_lib()["sums"]() > 0
"""

AT_BOOT = """
@pytest.fixture
def sensor(emulator):
    def read_sensor(call):
        call.write(call.argument(4), bytes([0x68]))
        return 0

    emulator.replace("read_sensor", read_sensor)
    emulator.reboot()

def test_with_its_sensor(sensor, emulator):
    assert emulator.get("ticks") > 100

def test_without(emulator):
    with pytest.raises(testbench.DeviceTimeout, match="in halt"):
        emulator.advance(1)
    assert emulator.get("ticks") == 0
"""


@pytest.mark.slow
def test_mocks_last_for_one_test_and_other_targets_skip(suite):
    run = suite(f"--testbench-target={scheduler('m3')}", "--testbench-target=sim://", source=WITH_A_DEVICE)
    assert sorted(run.outcomes.values()) == ["passed", "passed", "skipped", "skipped"], run.output
    assert all("sim" in name for name in run.having("skipped"))


@pytest.mark.slow
def test_firmware_that_cannot_boot_without_its_sensor(suite):
    run = suite(f"--testbench-target={chip('f4', '-DSENSOR_AT_BOOT')}?board=stm32f4", source=AT_BOOT)
    assert list(run.outcomes.values()) == ["passed", "passed"], run.output


POWER_CUTS = """
def test_settings_survive(device, emulator):
    device.set(a=5, b=5)
    device.save()
    device.set(a=7, b=7)
    for cut in emulator.power_cuts(device.save):
        assert device.get().a in (5, 7)

def test_the_next_test_has_blank_flash(device):
    assert device.get().a == 0
"""


@pytest.mark.slow
def test_an_assertion_among_power_cuts_says_which_cut_it_follows(suite):
    options = f"?board=stm32g071rb&protocol={STORE}"
    run = suite(f"--testbench-target={store('-DERASES_FIRST')}{options}", source=POWER_CUTS)
    assert list(run.outcomes.values()) == ["failure", "passed"], run.output
    assert "power cut 1: before the write of 8 bytes at 0x0800c000, operation 2 of 4" in run.output
    assert "called from save at" in run.output
    assert 'give power_cuts only="1"' in run.output
