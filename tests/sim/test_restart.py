"""What a reset and `events.clear()` make a simulated device and its client forget."""

import pytest

import testbench
from tests.described.protocols import described

COUNTER = "_calls = []\n\ndef {name}():\n    _calls.append(1)\n    return {result}\n"
PROTOCOL = described(
    '[requests.count]\nsend = "02"\nreply = "82 n:u8"\n[events.tick]\nreply = "f0"',
)


@pytest.mark.parametrize(
    ("protocol", "name", "result", "count"),
    [
        ("minrpc", "count", "len(_calls)", lambda device: device.system_lib()["count"]()),
        (PROTOCOL, "count", "{'n': len(_calls)}", lambda device: device.count().n),
        ("smp", "statistics_list", "{'n': len(_calls)}", lambda device: device.send(2, 1)["n"]),
    ],
    ids=["minrpc", "described", "smp"],
)
def test_a_reset_starts_a_file_of_functions_anew(tmp_path, monkeypatch, protocol, name, result, count):
    (tmp_path / "f.py").write_text(COUNTER.format(name=name, result=result))
    monkeypatch.chdir(tmp_path)
    with testbench.connect("sim://?functions=f.py", protocol=protocol) as device:
        assert [count(device), count(device)] == [1, 2]
        monkeypatch.chdir(tmp_path.parent)
        device.reset()
        assert [count(device), count(device)] == [1, 2]
        if protocol == "smp":
            device.call("os-reset")
            assert count(device) == 1


def test_cleared_events_are_gone_whether_they_had_been_read_or_not():
    simulator = PROTOCOL.simulator()
    with testbench.connect(simulator, protocol=PROTOCOL) as device:
        simulator.emit("tick")
        device.ping()
        simulator.emit("tick")
        assert len(device.events) == 1
        device.events.clear()
        device.ping()
        assert device.events == []
        simulator.emit("tick")
        device.wait_for("tick")
        with pytest.raises(testbench.DeviceTimeout):
            device.wait_for("tick")
