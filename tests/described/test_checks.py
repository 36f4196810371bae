from dataclasses import replace

import pytest

from testbench.checks.failure import Symptom
from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.links.base import LinkWrapper
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.base.checks.catalog import CHECKS
from testbench.wire.loader import load_protocol
from tests.checks.seeds import first_failure
from tests.described import broken
from tests.described.protocols import FRAMINGS, app, described, link_to


def results(link, *names, **settings):
    runner = CheckRunner(link, Settings(seed=1, **settings))
    checks = [check for check in link.traits.protocol.checks() if check.name in names or not names]
    return {check.name: runner.run(check) for check in checks}


def not_passed(link, *names):
    return {name: each.lines() for name, each in results(link, *names).items() if each.outcome != "passed"}


EDGES = [check.name for check in CHECKS if not check.generated]


@pytest.mark.slow
@pytest.mark.parametrize("framing", FRAMINGS)
def test_all_pass_on_the_simulated_device(framing):
    assert not_passed(link_to(app(framing, max_payload=300).simulator())) == {}


@pytest.mark.parametrize("framing", [name for name in FRAMINGS if name != "modbus-rtu"])
def test_with_no_checksum_only_a_burst_is_skipped(framing):
    assert list(not_passed(link_to(app(framing, max_payload=260, checksum=None).simulator()), *EDGES)) == [
        "burst"
    ]


def test_a_tiny_buffer_is_held_to_no_more():
    assert not_passed(link_to(app("slip", max_payload=4).simulator()), *EDGES) == {}


def test_each_check_has_a_device_that_fails_it():
    assert set(broken.FAILS) == {check.name for check in CHECKS}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device"), [(name, each) for name in broken.FAILS for each in broken.FAILS[name]]
)
def test_a_broken_device_fails(name, device):
    check = next(check for check in CHECKS if check.name == name)
    result, _ = first_failure(lambda: link_to(device()), check)
    assert (result.outcome, result.remark) == (Outcome.FAILED, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "device",
    [
        broken.Prefixed,
        broken.Hunts,
        broken.HuntsInModbus,
        broken.HalfDuplex,
        broken.Chatty,
        broken.AnswersAnything,
    ],
)
def test_a_sound_device_is_not_blamed(device):
    assert not_passed(link_to(device())) == {}


def test_a_device_that_takes_a_pipeline_is_held_to_it():
    class OneAtATime(broken.Slip):
        def feed(self, data):
            super().feed(data[: data.find(broken.END) + 1] or data)

    assert results(link_to(OneAtATime()), "burst")["burst"].remark == "1 of 8 requests were answered"
    OneAtATime.keys = {"pipeline": 2}
    assert results(link_to(OneAtATime()), "burst")["burst"].failure.symptom is Symptom.LOST_REQUEST


@pytest.mark.parametrize(
    ("size", "outcome"), [(100, Outcome.FAILED), (129, Outcome.PASSED), (700, Outcome.PASSED)]
)
def test_the_real_buffer_is_found(size, outcome):
    found = results(link_to(app().simulator(rx_buffer=size)), "buffer-size", "over-limit")
    assert found["buffer-size"].outcome is outcome
    assert f"{size} bytes, though 128 are advertised" in "\n".join(found["buffer-size"].lines())
    assert found["over-limit"].outcome is Outcome.PASSED


@pytest.mark.parametrize(
    ("messages", "top", "name", "reason"),
    [
        ("", 'framing = "slip"', "at-limit", "no request of the description can be 64 bytes long"),
        (
            '[requests.put]\nsend = "02 d:bytes"\nreply = "82"',
            'framing = "slip"',
            "at-limit",
            "no checksum and no echo",
        ),
        (
            '[requests.put]\nsend = "02 d:bytes"',
            'framing = "slip"\nchecksum = "sum-8"',
            "at-limit",
            "put has no reply",
        ),
        ("", 'framing = "slip"', "oversized-tail", "no checksum and no echo"),
        ("", 'framing = "length-prefix"', "cut-frame", "idle_gap or filler"),
    ],
)
def test_what_cannot_be_proved_is_skipped_with_the_reason(messages, top, name, reason):
    result = results(link_to(described(messages, f"{top}\nmax_payload = 64").simulator()), name)[name]
    assert result.outcome is Outcome.SKIPPED
    assert reason in result.remark


def test_a_checksum_is_no_proof_if_the_device_ignores_it():
    class Careless(broken.IgnoresTheChecksum):
        def __init__(self):
            super().__init__()
            top = 'framing = "slip"\nchecksum = "crc-16/xmodem"\nmax_payload = 64'
            self.protocol = described('[requests.put]\nsend = "02 d:bytes"\nreply = "82"', top)

    assert results(link_to(Careless()), "at-limit")["at-limit"].outcome is Outcome.FAILED


@pytest.mark.slow
@pytest.mark.parametrize("is_hardware", [True, False])
def test_nothing_destructive_is_sent_and_nothing_unlisted_to_hardware(is_hardware):
    device = broken.Watched()
    link = link_to(device)
    link.traits = replace(link.traits, disposable=not is_hardware)
    found = results(link)
    types = {frame[0] for frame in device.seen}
    assert 0x7F not in types
    if is_hardware:
        sound = [frame for frame in device.seen if device.is_sound(frame) and len(frame) > 2]
        assert {frame[0] for frame in sound} == {1, 2, 3}
        assert max(frame[1] for frame in sound if frame[0] == 3 and len(frame) > 3) == 3
        assert "--unsafe" in found["unknown-request"].remark
        assert found["bad-crc"].outcome is Outcome.PASSED
    else:
        assert 4 in types


def test_a_stall_of_ours_between_two_writes_is_not_the_devices_fault():
    class Stalls(LinkWrapper):
        stalls = 1

        def write(self, data, timeout):
            if data == b"\x55" and self.stalls:
                self.stalls -= 1
                self.pause(1)
            return super().write(data, timeout)

    link = Stalls(link_to(app("length-prefix").simulator()))
    assert (not_passed(link, "split-frame"), link.stalls) == ({}, 0)


def test_a_line_that_changes_newlines_is_named():
    class Cooked(LinkWrapper):
        def read(self, timeout):
            return super().read(timeout).replace(b"\n", b"\r\n")

    failure = results(Cooked(link_to(app().simulator())), "any-request")["any-request"].failure
    assert "the line turns LF (0a) into CR LF (0d 0a) on the way from the device" in failure.happened


@pytest.mark.parametrize("framing", ["cobs", "modbus-rtu"])
def test_a_local_echo_is_named(framing):
    class TwoWire(LinkWrapper):
        heard = b""

        def write(self, data, timeout):
            self.heard += data
            return super().write(data, timeout)

        def read(self, timeout):
            heard, self.heard = self.heard, b""
            return heard or super().read(timeout)

    assert (
        "--local-echo on"
        in results(TwoWire(link_to(app(framing).simulator())), "ping")["ping"].failure.happened
    )


def test_silence_names_the_station_that_was_called():
    link = SimulatorLink(load_protocol("modbus:17").simulator())
    link.traits = replace(link.traits, protocol=load_protocol("modbus"))
    assert "called as station 1; --protocol NAME:N" in results(link, "ping")["ping"].failure.happened


def test_a_wrong_description_is_told_from_the_first_ping():
    link = SimulatorLink(app().simulator())
    link.traits = replace(link.traits, protocol=app(byte_order='"little"'))
    assert "Check the framing, the checksum, its byte order" in results(link, "ping")["ping"].failure.happened
