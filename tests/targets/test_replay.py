import math
from pathlib import Path

import numpy as np
import pytest

import testbench
from testbench.protocols.minrpc.client.framed import FramedChannel
from testbench.trace.capture import read_capture
from testbench.trace.log import WireLog
from testbench.trace.playback import play
from testbench.trace.taps import LoggingLink

RECORDINGS = Path(__file__).parents[1] / "data" / "micro"


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "capture.jsonl"


def record(capture, script, target="sim://"):
    with testbench.connect(target, record=capture) as device:
        return script(device)


def replay(capture, script):
    with testbench.connect(f"replay:{capture}") as device:
        return script(device)


def test_data_errors_logs_and_resets_come_back(capture):
    def script(device):
        log = WireLog()
        device._channel.link = LoggingLink(device.link, log)
        library = device.system_lib()
        library["say"]()
        assert log.logs == ["hello from the device"]
        assert math.isnan(library["echo"](math.nan))
        with pytest.raises(testbench.RemoteError, match="sensor not ready"):
            library["fail"]()
        device.reset()
        data = np.arange(40_000, dtype="int32") - 20_000
        np.testing.assert_array_equal(device.array(data).numpy(), data)

    record(capture, script, "sim://?rx_buffer=128k")
    replay(capture, script)


def test_a_lost_reply_and_a_slow_boot_come_back(capture):
    def script(device):
        echo = device.system_lib()["echo"]
        with pytest.raises(testbench.DeviceTimeout):
            echo(bytes(1000))
        assert echo(1) == 1

    record(capture, script, "sim://?faults=d2h:drop@900&boot_delay=0.3")
    replay(capture, script)


@pytest.mark.parametrize("name", ["add", "scalars", "errors", "chunked"])
def test_a_recording_of_tvms_own_firmware_answers_under_new_nonces(name):
    log = WireLog()
    play(read_capture(RECORDINGS / f"{name}.jsonl"), log)
    channel = FramedChannel(testbench.open_link(f"replay:{RECORDINGS / name}.jsonl"))
    channel.start(1)
    assert len(log.replies) > 5
    for reply in log.replies:
        assert channel.request(reply.request.packet, 1) == reply.packet


def test_a_departure_shows_both_requests(capture):
    record(capture, lambda device: device.system_lib()["echo"]("one"))
    with pytest.raises(testbench.LinkError, match=r'(?s)departs.*recorded: .*"one".*now: .*"two"'):
        replay(capture, lambda device: device.system_lib()["echo"]("two"))
    with pytest.raises(testbench.LinkError, match="recorded: nothing more"):
        replay(capture, lambda device: [device.system_lib()["echo"]("one") for _ in range(2)])
    with pytest.raises(testbench.LinkError, match=r"now: +a reset"):
        replay(capture, lambda device: device.reset())


def test_a_departure_in_uploaded_data_shows_the_bytes(capture):
    record(capture, lambda device: device.array([1, 2, 3], "uint8"))
    with pytest.raises(testbench.LinkError, match="02 03 has become 09 03"):
        replay(capture, lambda device: device.array([1, 9, 3], "uint8"))


@pytest.mark.parametrize("early", [True, False])
def test_frees_may_move(capture, early):
    def script(early):
        def run(device):
            first, second = device.array([1]), device.array([2])
            if early:
                first.free()
            assert second.numpy() == 2
            first.free()

        return run

    record(capture, script(early))
    replay(capture, script(not early))


def test_what_is_no_capture_is_refused(capture):
    for target, reason in (capture, "cannot read"), (capture.parent, "is a folder"):
        with pytest.raises(testbench.UsageError, match=reason):
            testbench.connect(f"replay:{target}")
    capture.write_text('{"dir": "d2h", "hex": "00"}\n')
    with pytest.raises(testbench.UsageError, match="nothing to replay"):
        testbench.connect(f"replay:{capture}")
