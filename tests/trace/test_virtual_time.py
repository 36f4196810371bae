"""The log and the capture of an emulated device keep its time, and not the host's."""

import pytest

import testbench
from testbench import LoggingLink, RecordingLink, WireLog
from testbench.trace.capture import read_capture
from tests.emulator.firmwares import METER, meter


def times(capture):
    log = WireLog()
    link = LoggingLink(RecordingLink(testbench.open_link(meter("m3"), protocol=METER), capture), log)
    with testbench.connect(link) as device:
        device.ping()
        link.pause(100)
        device.ping()
        device.reset()
        device.ping()
    return [event.time for event in log.events], [chunk.time for chunk in read_capture(capture) if chunk.data]


@pytest.mark.slow
def test_times_are_virtual_repeat_exactly_and_go_on_after_a_reset(tmp_path):
    logged, recorded = times(tmp_path / "first.jsonl")
    assert (logged, recorded) == times(tmp_path / "second.jsonl")
    assert recorded == sorted(recorded)
    assert 100 < logged[-1] == pytest.approx(recorded[-1], abs=1e-6)
    assert logged[-1] < 101
