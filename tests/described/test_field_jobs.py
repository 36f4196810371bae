"""Each job reaches arrays, structures, computed fields and the rest, on sensor.toml."""

import random
import shutil

import pytest

import testbench
from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.protocols.base.simulator import MessageSimulator
from testbench.protocols.described import load, loads
from tests.described.protocols import DATA, described, link_to

SENSOR = DATA / "sensor.toml"


def result_of(device, name):
    check = next(check for check in device.protocol.checks() if check.name == name)
    return CheckRunner(link_to(device), Settings(seed=1)).run(check)


@pytest.mark.slow
@pytest.mark.parametrize("job", [["check"], ["fuzz", "--cases", 200, "--out", "out"]])
def test_a_sound_device_is_not_blamed(cli, job, tmp_path):
    done = cli(job[0], "sim://", "--protocol", SENSOR, "--seed", 1, *job[1:], cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_client_works_out_counts_and_takes_names():
    with testbench.connect("sim://", protocol=str(SENSOR)) as device:
        assert device.calibrate(points=[{"raw": 1, "real": -2}]).count == 1
        assert len(device.read_pins(count=17).pins) == 3
        assert device.write_pins(pins=b"ab").count == 16
        assert device.set_mode(mode="test", gain=-16, period=300, name="a").mode == 4
        assert device.configure(config={"mode": "RUN", "pin": 3}).config["mode"] == "RUN"
        with pytest.raises(testbench.RemoteError):
            device.write_pins(count=17, size=2, pins=b"ab")


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["echo", "words=1,0x10"], "words=[1, 16]\n"),
        (["calibrate", 'points=[{"raw": 1, "real": 2}]'], 'count=1\npoints=[{"raw": 1, "real": 2}]\n'),
        (["set_mode", "mode=run", "gain=0", "period=5", "name="], "mode=run\nperiod=5\n"),
    ],
)
def test_call_reads_and_prints_values(cli, arguments, printed):
    assert cli("call", "sim://", *arguments, "--protocol", SENSOR).stdout == printed


@pytest.mark.parametrize(
    ("argument", "problem"),
    [
        ("mode=fast", "expected a number, or one of idle, run, test"),
        ("gain=x", "expected a number of type i5"),
    ],
)
def test_call_names_a_wrong_value(cli, argument, problem):
    assert (
        f"{argument}: {problem}" in cli("call", "sim://", "set_mode", argument, "--protocol", SENSOR).stderr
    )


def test_the_log_shows_nested_values_and_names():
    protocol = load(SENSOR)
    assert protocol.describe(b"\2\1\0\1\0\2", "h2d") == "calibrate(count=1, points=[{raw=1, real=2}])"
    assert protocol.describe(b"\x85\4\x80\1", "d2h") == "set_mode reply(mode=test, period=128)"


def test_a_soak_echoes_an_array():
    protocol = load(SENSOR)
    with protocol.client(link_to(protocol.simulator()), 1) as client:
        assert protocol.workload(client, 100, None).round_trip(random.Random(0), lambda: None) == 200


def test_a_stored_description_needs_no_descriptor_set(tmp_path):
    for name in "sensor.toml", "sensor.desc":
        shutil.copy(DATA / name, tmp_path)
    text = load(tmp_path / "sensor.toml").stored()["description"]
    (tmp_path / "sensor.desc").unlink()
    assert "period=5" in loads(text, "sensor").describe(b"\6\x08\5", "h2d")


class OneByteTooMany(MessageSimulator):
    """It rounds up where there is nothing to round."""

    def serve(self, payload):
        if payload[0] != 3 or len(payload) != 3:
            return super().serve(payload)
        size = int.from_bytes(payload[1:]) // 8 + 1
        return [testbench.Message("reply", "read_pins", {"size": size, "pins": bytes(size)})]


class RefusesANestedEdge(MessageSimulator):
    def serve(self, payload):
        return super().serve(b"\xff" if payload[0] == 2 and payload[4:6] == b"\0\x64" else payload)


class TrustsTheSize(MessageSimulator):
    """It copies `size` bytes into an array of 25 before it looks at the count, and then hangs."""

    def reset(self):
        super().reset()
        self.is_hung = False

    def serve(self, payload):
        self.is_hung |= overruns(payload)
        return [] if self.is_hung else super().serve(payload)


def overruns(payload):
    return payload[:1] == b"\4" and len(payload) > 4 and payload[3] == len(payload) - 4 > 25


@pytest.mark.parametrize(
    ("device", "name", "said"),
    [
        (OneByteTooMany, "field-edges", "where size is not 25, as (count+7)/8 is"),
        (RefusesANestedEdge, "field-edges", "as with another points[0].real"),
        (TrustsTheSize, "out-of-range", "write_pins(count=201, size=26"),
    ],
)
def test_a_broken_device_fails(device, name, said):
    result = result_of(device(load(SENSOR)), name)
    assert result.outcome is Outcome.FAILED
    assert said in "\n".join(result.lines())


def test_the_fuzzer_changes_a_count_with_its_data_and_apart_from_it():
    protocol = load(SENSOR)
    generator = protocol.grammar().generator(random.Random(0), ())
    bodies = [generator.with_other_value(b"\4\0\x09\2ab") for _ in range(500)]
    shapes = [(int.from_bytes(body[1:3]), body[3], len(body) - 4) for body in bodies if len(body) > 3]
    assert any(count > 200 and (count + 7) // 8 == size == length for count, size, length in shapes)
    assert any(count == 9 and size == length > 25 for count, size, length in shapes)
    assert any(count == 9 and size != length == 2 for count, size, length in shapes)


def smallest(grammar, body, fails):
    while smaller := [
        each for each in grammar.simpler(body) if fails(each) and (len(each), each) < (len(body), body)
    ]:
        body = smaller[0]
    return body


def test_shrinking_keeps_counts_in_step_and_reaches_nested_values():
    grammar = load(SENSOR).grammar()
    assert len(smallest(grammar, b"\4\0\x09\x64" + bytes(100), overruns)) == 4 + 26
    body = b"\2\3" + b"\1\2\0\3" + b"\4\5\0\x64" + b"\6\7\0\x08"
    assert (
        smallest(grammar, body, lambda each: b"\0\x64" in each and each[1] * 4 == len(each) - 2)
        == b"\2\1\0\0\0\x64"
    )


def test_a_description_states_its_bit_order():
    top = 'framing = "cobs"\nmax_payload = 8\nbit_order = "little"'
    protocol = described('[requests.set]\nsend = "02 low:u1 high:u7"', top)
    assert protocol.encode(protocol.request("set", low=1, high=2)) == b"\2\5"


def test_a_page_shows_bit_fields_and_nested_values(cli, tmp_path):
    capture, page = tmp_path / "capture.jsonl", tmp_path / "page.html"
    with testbench.connect("sim://", protocol=str(SENSOR), record=capture) as device:
        device.set_mode(mode="run", gain=1, period=300, name="<b>")
        device.configure(config={"points": [{"raw": -7}]})
    assert cli("decode", capture, "--html", page).returncode == 0
    text = page.read_text("utf-8")
    assert all(each in text for each in ("mode, gain", "mode=run", "raw=-7", "&lt;b&gt;"))
