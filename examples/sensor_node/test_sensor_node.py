"""Tests of the sensor node. README.md says how to run them."""

import struct
from pathlib import Path

import pytest

import testbench

test_contract = testbench.contract_tests(protocol=Path(__file__).with_name("sensor_node.toml"))


def test_settings_need_a_login(device):
    with pytest.raises(testbench.RemoteError, match="refused"):
        device.set_config(period=500, trim=0)
    device.send_setup()
    device.set_config(period=500, trim=0)
    assert device.get_config().period == 500


def test_settings_survive(device, emulator):
    device.send_setup()
    device.set_config(period=500, trim=-3)
    device.save()
    device.set_config(period=777, trim=4)
    for cut in emulator.power_cuts(device.save):  # each time, the firmware has booted from what that cut left
        config = device.get_config()
        assert (config.period, config.trim) in ([(777, 4)] if cut.is_answered else [(500, -3), (777, 4)])


def test_an_uploaded_table_corrects_the_reading(device):
    device.send_setup()
    before = device.measure(samples=1).reading
    table = struct.pack("<2sH16h", b"CT", 16, *[25] * 16)
    device.upload_begin(size=len(table))
    device.upload_data(offset=0, data=table)
    assert device.upload_finish().points == 16
    assert device.measure(samples=1).reading == before + 25


def test_a_closed_log_cannot_be_read(device):
    device.log_open(units=0)
    assert len(device.log_read(most=1).readings) == 1  # the client fills in the handle
    device.log_close()
    with pytest.raises(testbench.RemoteError, match="refused"):
        device.log_read(most=1)
