"""The client, the simulated device and the soak, with state."""

from random import Random

import pytest

import testbench
from testbench.links.base import start_afresh
from tests.described.protocols import link_to
from tests.state import devices
from tests.state.devices import TEXT, Device, protocol


def client_of(link):
    return link.traits.protocol.client(link, 1)


def test_the_client_sends_the_setup_only_when_asked():
    device = Device()
    client = client_of(device.link())
    with pytest.raises(testbench.RemoteError):
        client.open()
    client.send_setup()
    client.open()
    client.read(size=1)
    assert str(device.served[-1]) == "read(handle=90, size=1)"
    client.reset()
    with pytest.raises(testbench.UsageError, match="the request read needs handle"):
        client.read(size=1)


def test_call_sends_what_a_request_needs_only_with_its_flag(cli, tmp_path):
    (path := tmp_path / "app.toml").write_text(TEXT, "utf-8")
    arguments = "call", "sim://", "write", "data=00", "--protocol", path
    assert cli(*arguments).returncode == 1
    assert cli(*arguments, "--setup").returncode == 0
    assert "--setup needs a description" in cli("call", "sim://", "echo", "--setup").stderr


def test_the_simulated_device_keeps_what_is_set_and_what_is_saved():
    client = client_of(link := link_to(protocol().simulator()))
    client.set(motor=1, rpm=900, ramp=2)
    client.save()
    client.set(motor=2, rpm=50, ramp=3)
    with pytest.raises(testbench.RemoteError):
        client.set(motor=2, rpm=60, ramp=10)
    assert [client.get(motor=motor).rpm for motor in range(3)] == [0, 900, 50]
    client.reset()
    assert [client.get(motor=motor).rpm for motor in range(3)] == [0, 900, 0]
    start_afresh(link)
    assert client.get(motor=1).rpm == 0


def test_a_function_overrides_what_the_simulated_device_keeps():
    functions = {"get": lambda: {"ramp": 7}, "set": lambda rpm: devices.REFUSED if rpm == 13 else None}
    client = client_of(link_to(protocol().simulator(functions)))
    client.set(motor=0, rpm=5, ramp=1)
    with pytest.raises(testbench.RemoteError):
        client.set(motor=0, rpm=13, ramp=1)
    assert vars(client.get(motor=0)) == {"rpm": 5, "ramp": 7}


def soak(device, call=None):
    workload, rng = device.protocol.workload(client_of(device.link()), None, call), Random(1)
    for _ in range(60):
        workload.request()()
        assert workload.round_trip(rng, lambda: None)


def test_a_soak_logs_in_and_reads_settings_back():
    soak(device := Device(), call="read")
    names = [request.name for request in device.served]
    assert (names.count("read"), names.count("open"), names.count("save")) == (60, 1, 0)
    with pytest.raises(testbench.ProtocolError, match="where rpm was set to"):
        soak(devices.Narrows())
