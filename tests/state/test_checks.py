"""The checks and the fuzzer, on simulated devices with state."""

from dataclasses import replace

import pytest

from testbench import UsageError
from testbench.checks.expectation import Destructive
from testbench.checks.runner import Outcome
from testbench.fuzz.case import Action
from testbench.protocols.base.checks.catalog import STATE_CHECKS
from tests.checks.seeds import first_failure
from tests.described.protocols import link_to
from tests.fuzz.searches import first_success, fuzz, has_finding, on
from tests.state import devices
from tests.state.devices import Device, protocol, results

FAILS = [
    ("out-of-order", devices.HangsOnAnEarlyWrite),
    ("read-back", devices.Narrows),
    ("refusal-changes-nothing", devices.SetsBeforeItRefuses),
    ("any-sequence", devices.SharesASlot),
]
SIMULATED = [name for name, _ in FAILS]


def outcomes(link, *names):
    return {name: each.lines() for name, each in results(link, *names).items() if each.outcome != "passed"}


def check_named(name):
    return next(check for check in STATE_CHECKS if check.name == name)


def as_a_board(link):
    link.traits = replace(link.traits, disposable=False)
    return link


def test_each_check_has_a_device_that_fails_it():
    assert {check.name for check in STATE_CHECKS} == {
        *SIMULATED,
        "power-cut",
    }  # test_power_cut.py has that one


@pytest.mark.slow
@pytest.mark.parametrize("device", [Device, devices.SilentWhenLocked, devices.Clamps])
def test_a_sound_device_passes(device):
    assert outcomes(device().link()).keys() == {"encoding-edges", "power-cut"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        [],
        [('"cobs"', '{ kind = "length-prefix", start = "aa 55", length_size = 1, idle_gap = 0.05 }')],
        [('checksum = "crc-16/xmodem"', "")],
        [('reply = "b0"', ""), ('reply = "a0"', "")],
        [('[errors.refused]\nreply = "ee"', "")],
        [
            ('send = "', 'send = "seq:u8 '),
            ('reply = "', 'reply = "seq:u8 '),
            ("setup =", 'sequence = { field = "seq", start = 0 }\nsetup ='),
        ],
    ],
    ids=["cobs", "length-prefix", "no-checksum", "no-replies", "no-errors", "counted"],
)
def test_the_simulated_device_passes_the_checks_and_the_fuzzer(changes, tmp_path):
    described = protocol(*changes)
    assert outcomes(link_to(described.simulator()), "each-request", *SIMULATED) == {}
    fuzzer = fuzz(on(link_to(described.simulator())), tmp_path, 300)
    assert (fuzzer.discoveries, fuzzer.unrepeated) == ({}, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "device"), FAILS)
def test_a_broken_device_fails(name, device):
    result, _ = first_failure(lambda: device().link(), check_named(name))
    assert result.outcome is Outcome.FAILED


@pytest.mark.slow
def test_a_sequence_is_shrunk_to_the_fewest_requests():
    result, _ = first_failure(lambda: devices.Narrows().link(), check_named("any-sequence"))
    assert [step.topic for step in result.failure.steps] == ["login", "set", "get"]
    assert "as the last accepted set(" in result.failure.expected


def test_each_request_gets_what_it_needs_first():
    device = Device()
    assert outcomes(device.link(), "each-request") == {}
    said = [str(request) for request in device.served]
    assert said[1] == "login(pin=4660)"
    assert "read(handle=90, size=0)" in said


def test_requests_also_go_out_without_what_they_need():
    device = Device()
    results(device.link(), "out-of-order")
    said = [str(request) for request in device.served if request.name != "ping"]
    assert said[1] == "save()"  # after a reset, which has undone the first login
    assert "read(handle=255, size=0)" in said


def test_a_wrong_setup_is_no_verdict(tmp_path):
    described = protocol(("0x1234", "7"))
    with pytest.raises(UsageError, match=r"setup: the device answers login\(pin=7\) with error refused"):
        results(Device(described).link(), "ping")
    runner = on(Device(described).link())
    fuzz(runner, tmp_path, 20)
    assert "the setup's login always got error refused" in runner.sender.doubt()


def test_a_board_is_not_made_to_save():
    device = Device()
    found = results(as_a_board(device.link()), "each-request", "power-cut")
    assert "save" not in {request.name for request in device.served}
    assert found["power-cut"].outcome is Outcome.SKIPPED
    assert found["power-cut"].remark == "only the built-in emulator can cut the power"


def test_a_destructive_prerequisite_is_not_sent_and_its_absence_is_no_fault():
    device = Device(protocol(('reply = "a0"', 'reply = "a0"\ndestructive = true')))
    result = results(device.link(), "each-request", strict=True)["each-request"]
    assert result.outcome is Outcome.PASSED
    assert "the device answers write" in result.remark
    assert "begin" not in {request.name for request in device.served}


def test_the_safety_filter_sees_a_request_after_it_is_filled_in():
    wipe = '[requests.wipe]\nsend = "11 5a 00"\ndestructive = true\n[errors'
    device = Device(protocol(("[errors", wipe)))
    runner = on(device.link())
    result = runner.play(tuple(Action(bytes.fromhex(each)) for each in ("021234", "10", "110000")))
    assert isinstance(result.unsent[2], Destructive)
    assert "wipe" not in {request.name for request in device.served}


@pytest.mark.slow
def test_the_fuzzer_finds_what_a_refused_request_has_changed(tmp_path):
    def search(seed):
        runner = on(devices.SetsBeforeItRefuses().link())
        return fuzz(runner, tmp_path / str(seed), 5000, seed, until=has_finding)

    [(cause, discovery)] = first_success(search).discoveries.items()
    assert cause == "get reads back another rpm"
    assert [action.packet[0] for action in discovery.finding.case] == [0x02, 0x30, 0x30]
