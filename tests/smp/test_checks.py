import pytest

from testbench.checks.runner import Outcome
from testbench.protocols.smp import PROTOCOL
from testbench.protocols.smp.messages import nests_deeper
from testbench.protocols.smp.names import Code
from testbench.protocols.smp.sim.refusal import Refused
from tests.smp import broken
from tests.smp.broken import RAW, Device, link_to
from tests.smp.results import results


def not_passed(link):
    return {name: each.outcome for name, each in results(link).items() if each.outcome != "passed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        (PROTOCOL, {}),
        (PROTOCOL, {"shell": True, "input_timeout": 3}),
        (PROTOCOL, {"buf_size": 2048, "line_size": 1024}),
        (RAW, {}),
        (RAW, {"input_timeout": 3}),
    ],
)
def test_all_pass_on_the_simulated_device(protocol, options):
    assert not_passed(link_to(Device(protocol, **options))) == {}


@pytest.mark.slow
@pytest.mark.parametrize("size", [64, 96])
def test_a_small_buffer_is_held_to_no_more(size):
    assert not_passed(link_to(Device(buf_size=size))) in ({}, {"long-reply": "skipped"})


def test_each_check_has_a_device_that_fails_it():
    assert set(broken.FAILS) == {check.name for check in PROTOCOL.checks()}
    assert set(broken.FAILS_RAW) >= {check.name for check in RAW.checks()} - set(broken.FAILS)


@pytest.mark.parametrize(
    ("name", "protocol", "device"),
    [(name, PROTOCOL, each) for name, devices in broken.FAILS.items() for each in devices]
    + [(name, RAW, device) for name, device in broken.FAILS_RAW.items()],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_broken_device_fails(name, protocol, device):
    result = results(link_to(device(protocol)), name)[name]
    assert (result.outcome, result.remark) == (Outcome.FAILED, "")


def test_the_usable_size_is_found_beside_the_advertised_one():
    assert (
        results(link_to(Device()), "buffer-size")["buffer-size"].remark
        == "380 bytes, as the packet's length and CRC take 4 of the advertised 384"
    )
    failure = results(link_to(broken.has_less_room_than_it_says()), "buffer-size")["buffer-size"].failure
    assert failure.happened.endswith("the usable size is 376 bytes, though 384 are advertised")


@pytest.mark.parametrize(
    ("room", "remark"),
    [
        (384, "384 bytes, as advertised"),
        (385, "385 bytes, though 384 are advertised"),
        (500, "at least 388 bytes; 384 are advertised"),
        (383, ""),
    ],
)
def test_the_usable_size_of_a_raw_uart_is_found(room, remark):
    device = Device(RAW, buf_size=room)
    device.system.parameters()["buf_size"] = 384
    result = results(link_to(device), "buffer-size")["buffer-size"]
    assert (result.outcome, result.remark) == ("passed" if remark else "failed", remark)


def test_the_depth_that_harms_is_found():
    failure = results(link_to(broken.overflows_its_stack()), "nested-cbor")["nested-cbor"].failure
    assert failure.happened.endswith("it takes 21 nested arrays")


@pytest.mark.parametrize(("disposable", "worse"), [(True, ", and 40 stop the device"), (False, "")])
def test_a_depth_that_stops_the_device_is_sought_only_on_a_disposable_one(disposable, worse):
    class LosesARequestFirst(Device):
        def run(self, header, body):
            is_lost, self.count = self.count, nests_deeper(body, 10)
            self.hung |= nests_deeper(body, 30)
            if not is_lost:
                super().run(header, body)

    found = results(link_to(LosesARequestFirst(), disposable), "nested-cbor", unsafe=True)
    assert found["nested-cbor"].failure.happened.endswith(f"it takes 10 nested arrays{worse}")


def test_a_replay_is_named():
    failure = results(link_to(broken.runs_the_old_buffer()), "zero-length")["zero-length"].failure
    assert failure.steps[-1].sent == b"\x06\x09AAA=\n"
    assert failure.happened.endswith('echo reply(r="once"), which answers an earlier request again')


def test_a_bootloader_with_neither_echo_nor_parameters_is_checked():
    found = results(link_to(broken.NoEchoNoParameters(buf_size=1024)))
    assert {name: each.outcome for name, each in found.items() if each.outcome != "passed"} == dict.fromkeys(
        ["long-reply", "at-limit", "echo-lengths", "malformed-cbor", "nested-cbor"], "skipped"
    )
    assert found["buffer-size"].remark == "1,020 bytes; no size is advertised"


def test_such_a_bootloader_is_caught_ignoring_the_crc():
    class Careless(broken.FAILS["bad-crc"][0], broken.NoEchoNoParameters):
        pass

    assert results(link_to(Careless()), "bad-crc")["bad-crc"].outcome is Outcome.FAILED


def test_console_text_anywhere_is_no_failure():
    class Chatty(Device):
        def transmit(self, message):
            wire = self.protocol.framing.encode(message).replace(b"\n", b"\n<inf> app: tick\r\n")
            self._output += b"uart:~$ " + wire

    assert not_passed(link_to(Chatty())) == {}


@pytest.mark.parametrize("copied", [["reserved"], ["flags"], ["reserved", "flags"]])
def test_a_raw_bootloader_may_copy_reserved_bits_and_gets_every_raw_check(copied):
    class Copies(Device):
        def handle(self, header, body):
            self.previous = header
            if header.name != "parameters":
                raise Refused(Code.NOT_SUPPORTED)
            return {"buf_size": 1024, "buf_count": 1}

        def reply(self, header, fields):
            super().reply(header._replace(**{name: getattr(self.previous, name) for name in copied}), fields)

    found = not_passed(link_to(Copies(RAW, buf_size=1024)))
    assert found == dict.fromkeys(["echo-lengths", "malformed-cbor", "nested-cbor"], "skipped")


def test_a_raw_uart_may_lose_its_place_at_an_unknown_op():
    class DropsTheHeader(Device):
        def feed(self, data):
            super().feed(data[8:] if data[:1] == b"\x07" else data)

    found = results(link_to(DropsTheHeader(RAW)), "other-ops", "unknown-op")
    assert {each.outcome for each in found.values()} == {"passed"}
    assert found["unknown-op"].remark.startswith("the next request: no reply")
