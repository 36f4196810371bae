import json

import pytest

import testbench
from testbench import Command, Message
from testbench.checks.failure import ContractViolation
from testbench.checks.runner import CheckRunner
from testbench.protocols.described import loads
from tests.described import broken
from tests.described.protocols import APP, FRAMINGS, app, app_text, described, link_to


def connect(simulator):
    return testbench.connect(link_to(simulator))


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_request_is_a_method_with_its_replys_fields(framing):
    seen = []
    functions = {"set_speed": lambda rpm: seen.append(rpm), "erase": lambda: seen.append("erased")}
    with connect(app(framing).simulator(functions)) as device:
        assert vars(device.echo(seq=7, data=b"\0\xc0~")) == {"seq": 7, "data": b"\0\xc0~"}
        assert vars(device.set_speed(motor=1, rpm=900)) == {}
        assert device.erase() is None
        assert seen == [900, "erased"]


def test_an_error_is_raised_and_the_connection_goes_on():
    with testbench.connect("sim://", protocol=APP) as device:
        with pytest.raises(
            testbench.RemoteError, match=r"set_speed\(motor=4, rpm=0\) with error refused"
        ) as caught:
            device.set_speed(motor=4, rpm=0)
        assert caught.value.reply == Message("error", "refused", {"code": 0})
        assert device.echo(seq=1, data=b"x").data == b"x"


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (lambda device: device.set_speed(motor=1), testbench.UsageError, "set_speed needs rpm"),
        (lambda device: device.set_speed(1, 900), testbench.UsageError, r"set_speed\(motor=\.\.\., rpm="),
        (lambda device: device.erase(all=1), testbench.UsageError, "erase has no field all"),
        (lambda device: device.echo(seq=1, data=3), testbench.UsageError, "data=3 does not fit"),
        (lambda device: device.echo(seq=1, data=bytes(127)), testbench.RequestTooLarge, "129 bytes"),
        (lambda device: device.set_sped(), AttributeError, "did you mean set_speed"),
    ],
)
def test_a_wrong_call_is_not_sent(call, error, problem):
    simulator = broken.Watched()
    with connect(simulator) as device, pytest.raises(error, match=problem):
        call(device)
    assert [frame[0] for frame in simulator.seen] == [1]


def test_a_wrong_echo_is_an_error():
    with (
        connect(broken.LosesTheTopBit()) as device,
        pytest.raises(testbench.ProtocolError, match="byte 1 of data"),
    ):
        device.echo(seq=1, data=b"a\xff")


def test_a_ping_that_is_described_wrongly_is_no_hang():
    device = app().simulator()
    wrong = loads(app_text().replace('reply = "81"', 'reply = "81 uptime:u8"'), "app")
    with pytest.raises(ContractViolation) as caught:
        wrong.rig(link_to(device), 0.01, False).begin()
    assert caught.value.failure.symptom == "wrong reply"
    assert "Check the ping's bytes" in caught.value.failure.happened


def test_a_late_reply_is_not_taken_for_the_next_ones():
    def get(n):
        return [] if n == 1 else {"value": n}

    simulator = described('[requests.get]\nsend = "02 n:u8"\nreply = "82 value:u8"').simulator({"get": get})
    with connect(simulator) as device:
        with pytest.raises(testbench.DeviceTimeout, match=r"no reply to get\(n=1\)"):
            device.get(n=1)
        simulator.send(Message("reply", "get", {"value": 1}))
        assert device.get(n=2).value == 2


def test_events_wait_their_turn():
    simulator = app().simulator()
    with connect(simulator) as device:
        simulator.emit("telemetry", millivolts=1)
        device.ping()
        simulator.emit("telemetry", millivolts=2)
        assert [event.fields for event in device.events] == [{"millivolts": 1}]
        assert [device.wait_for("telemetry").millivolts for _ in range(2)] == [1, 2]
        with pytest.raises(testbench.DeviceTimeout, match="no event telemetry"):
            device.wait_for("telemetry")


def test_a_sequence_number_is_filled_in():
    with connect(app(sequence='"seq"').simulator()) as device:
        first, second = (device.echo(data=b"").seq for _ in range(2))
        assert second == first + 1


def test_the_simulated_buffer_is_fixed():
    with testbench.connect(f"sim://?protocol={APP}&rx_buffer=16") as device:
        device.echo(seq=0, data=bytes(14))
        with pytest.raises(testbench.DeviceTimeout):
            device.echo(seq=0, data=bytes(15))


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def set_sped(): pass", "set_sped is named after no request"),
        (
            "def set_speed(rpm):\n    1 / rpm",
            r"set_speed\(motor=0, rpm=0\) failed in .*line 2: ZeroDivisionError",
        ),
        ("def set_speed(): return 3", "must return a dict of fields, not int"),
    ],
)
def test_a_mistake_in_the_functions_is_named(source, problem, tmp_path):
    (tmp_path / "f.py").write_text(source)
    with pytest.raises(testbench.UsageError, match=problem):
        testbench.connect(protocol=APP, functions=tmp_path / "f.py").set_speed(motor=0, rpm=0)


def test_the_call_command_takes_and_prints_fields(cli):
    done = cli("call", "sim://", "echo", "seq=0x10", "data=00FF", "--protocol", APP)
    assert (done.returncode, done.stdout) == (0, "seq=16\ndata=00ff\n")
    done = cli("call", "sim://", "echo", "16", "--protocol", APP)
    assert done.returncode == 2
    assert "echo takes seq=VALUE data=VALUE" in done.stderr


class Json(testbench.MessageProtocol):
    framing = testbench.Hdlc(checksum="crc-32/iso-hdlc")
    max_payload, ids = 100, 10
    requests = {"ping": Command(), "say": Command("t:str", "t:str"), "wipe": Command(destructive=True)}  # noqa: RUF012

    def parse(self, payload, direction):
        role, name, number, fields = json.loads(payload)
        return Message(role, name, dict(fields), number)

    def build(self, message):
        return json.dumps([message.role, message.name, message.id, message.fields]).encode()


@pytest.mark.slow
def test_a_class_gets_the_client_and_the_checks():
    wipes, protocol = [], Json()
    link = link_to(protocol.simulator({"wipe": lambda: wipes.append(1)}))
    runner = CheckRunner(link)
    results = {check.name: runner.run(check) for check in protocol.checks()}
    assert {name: each.lines() for name, each in results.items() if each.failure} == {}
    assert (results["buffer-size"].remark, wipes) == ("100 bytes, as advertised", [])
    with testbench.connect(link) as device:
        assert device.say(t="hello").t == "hello"


def test_a_class_that_lacks_something_is_told_so():
    class NoPing(Json):
        requests = {}  # noqa: RUF012

    with pytest.raises(testbench.UsageError, match="needs a harmless request `ping`"):
        testbench.connect(protocol=NoPing())
