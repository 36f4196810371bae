"""Firmware tests to copy. They run unchanged on the simulator, an ELF, a board and a recording."""

import numpy as np
import pytest
from hypothesis import given, settings

import testbench
from testbench import strategies


@pytest.mark.parametrize("size", [1, 6, 300])
def test_add(device, size):
    x = np.arange(size, dtype="float32")
    out = device.empty(size)
    device.system_lib()["add"](device.array(x), device.array(2 * x), out)
    np.testing.assert_array_equal(out.numpy(), 3 * x)


def test_a_kernel_error_reaches_the_host(device):
    with pytest.raises(testbench.RemoteError, match="sensor not ready"):
        device.system_lib()["fail"]()


def test_the_device_logs(device, wire_log):
    device.system_lib()["say"]()
    assert wire_log.logs[-1] == "hello from the device"


def test_running_out_of_memory_is_survived(device):
    with pytest.raises(testbench.RemoteError, match="could not allocate"):
        device.empty(1 << 30, "uint8")
    assert device.array([7], "int8").numpy() == 7


@settings(max_examples=20)
@given(value=strategies.values())
def test_echo(device, value):
    assert device.system_lib()["echo"](value) == value
