"""What a description can demand of a device: `refuses`, `writes`, an address, a count, several frames."""

import re
from dataclasses import replace

import pytest

from testbench import Message, UsageError
from testbench.checks.expectation import Unsafe
from testbench.protocols.base.simulator import MessageSimulator
from testbench.protocols.described import load, loads
from testbench.wire.loader import load_protocol
from tests.described.protocols import DATA, heard, link_to, outcomes, version_2

SAMPLE, COUNTED = DATA / "version-2.toml", DATA / "counted.toml"
PING = '[requests.ping]\nsend = "01"\nreply = "81"\n'
PUT = '[requests.put]\nsend = "02 slot:u8[0..3] n:u8 data:bytes[n]"\nreply = "82"\n'


def faults(results):
    return {name: each.lines() for name, each in results.items() if each.outcome in ("failed", "warning")}


def kinds(log):
    return [violation.kind for violation in log.violations]


def hardware(simulator):
    link = link_to(simulator)
    link.traits = replace(link.traits, disposable=False)
    return link


@pytest.mark.slow
@pytest.mark.parametrize("path", [SAMPLE, COUNTED], ids=lambda path: path.stem)
def test_the_simulated_device_passes_and_the_fuzzer_finds_nothing(path, cli, tmp_path):
    done = cli("check", "sim://", "--protocol", path, "--seed", 1, "--strict")
    assert done.returncode == 0, done.stdout
    done = cli("fuzz", "sim://", "--protocol", path, "--cases", 150, "--seed", 1, "--out", tmp_path)
    assert done.returncode == 0, done.stdout


class ServesAnyPut(MessageSimulator):
    def serve(self, payload):
        return [Message("reply", "put")] if payload[0] == 2 else super().serve(payload)


@pytest.mark.parametrize(
    ("top", "own", "failing"),
    [
        ("", "", set()),
        ("refuses = true\n", "", {"out-of-range", "wrong-size"}),
        ("", "refuses = true", {"out-of-range", "wrong-size"}),
        ("refuses = true\n", "refuses = false", set()),
    ],
)
def test_serving_a_wrong_value_or_count_fails_where_the_device_must_refuse(top, own, failing):
    protocol = version_2(top + PING + PUT + own)
    assert set(faults(outcomes(link_to(ServesAnyPut(protocol)), "out-of-range", "wrong-size"))) == failing
    assert not faults(outcomes(link_to(protocol.simulator()), "out-of-range", "wrong-size"))


@pytest.mark.parametrize(("error", "outcome"), [("refused", "failed"), ("busy", "passed")])
def test_only_an_error_that_blames_the_value_breaks_the_promise_of_a_range(error, outcome):
    device = load(SAMPLE).simulator({"read": lambda count: Message("error", error) if count == 8 else None})
    assert outcomes(link_to(device), "field-edges")["field-edges"].outcome == outcome


class Careless(MessageSimulator):
    """A Modbus station that notes the function of each frame, whatever its checksum or its size."""

    def __init__(self):
        super().__init__(load_protocol("modbus"))
        self.starts = set()

    def _take(self, events):
        events = list(events)
        self.starts |= {event.payload[:2] for event in events if len(event.payload) > 1}
        super()._take(events)


@pytest.mark.slow
@pytest.mark.parametrize("unsafe", [False, True])
def test_hardware_gets_a_write_or_a_call_to_another_station_only_if_unsafe(unsafe):
    device = Careless()
    assert not faults(outcomes(hardware(device), unsafe=unsafe))
    assert {start[1] for start in device.starts} & {5, 6, 15, 16} == ({5, 6, 15, 16} if unsafe else set())
    assert (b"\2\3" in device.starts) is unsafe
    assert b"\0\3" in device.starts  # a broadcast that only reads


def test_a_withheld_write_is_named():
    protocol = load_protocol("modbus")
    rig = protocol.rig(hardware(protocol.simulator()), 1)
    rig.begin()
    for station in 0, 1:
        with pytest.raises(Unsafe, match="a request that writes; --unsafe sends it"):
            rig.ask(protocol.request("write_register", station=station))
    assert rig.observed.warnings()[0].startswith("not sent, since they write: write_coil, write_register")


def test_a_station_that_is_known_to_be_there_may_answer():
    protocol = load(SAMPLE)
    rig = protocol.rig(link_to(protocol.simulator()), 1)
    assert [rig.expect(bytes([node, 1])).text for node in (5, 6, 7, 255)] == [
        "the reply to ping",
        "any replies or none",
        "no reply",
        "no reply",
    ]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([">02 03 0000 0001", "<02 03 04 0000 0000", ">09 2b 0e", "<09 ab 01"], []),
        ([">02 03 0000 0001", "<01 03 02 0007"], ["unexpected-reply"]),
        ([">00 06 0001 0005", "<00 86 02"], ["unexpected-reply"]),
        ([">00 06 0001 0005", "<01 06 0001 0005"], ["unexpected-reply"]),
        ([">01 03 0000 0002", "<02 03 04 0000 0000"], ["unanswered"]),
        ([">01 04 0000 0002", "<01 83 02"], ["wrong-reply"]),
        ([">01 01 0000 0008", "<01 01 02 0000"], ["wrong-reply"]),
        ([">01 11", "<01 11 02 2a ff", ">01 08 0000 1234", "<01 88 01"], []),
        ([">01 03 0000"], ["malformed"]),
    ],
)
def test_the_log_of_a_bus_judges_only_our_station(steps, expected):
    assert kinds(heard(load_protocol("modbus"), *steps)) == expected


@pytest.mark.parametrize("protocol", ["modbus", "modbus:2", DATA / "modbus.toml"], ids=str)
def test_a_sound_bus_decodes_with_no_violation(protocol, cli):
    done = cli("decode", DATA / "bus.csv", "--protocol", protocol)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(" [<>] ", done.stdout)) == 7


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (["<05 82 0100 0200", "<05 80 01"], []),
        (["<05 82 0100 0200", "<05 ee"], []),
        (["<05 80 01"], ["wrong-reply"]),
        (["<05 82 0100 0200"], ["unanswered"]),
        (["<05 82 0100 0200", "<05 82 0100 0200", "<05 80 01"], ["wrong-reply"]),
    ],
)
def test_a_reply_of_several_frames_needs_each_once(frames, expected):
    assert kinds(heard(load(SAMPLE), ">05 02 01", *frames)) == expected


def test_the_client_gets_the_fields_of_all_the_frames():
    points = [{"raw": 1, "real": -2}]
    protocol = load(SAMPLE)
    device = protocol.simulator({"read": lambda: {"points": points, "mode": 1}})
    reply = protocol.client(link_to(device), 1).read(count=1)
    assert (reply.points, reply.mode) == (points, 1)


class SkipsAFrame(MessageSimulator):
    def send(self, message):
        self._output += self.protocol.framing.encode(bytes(self.protocol.encode(message)))


def test_a_reply_that_lacks_a_frame_fails():
    assert "each-request" in faults(outcomes(link_to(SkipsAFrame(load(SAMPLE))), "each-request"))


class Counts(MessageSimulator):
    """counted.toml, written out. It stays silent for damage, and ignores what it does not know."""

    def __init__(self, awaited=3):
        self.first, self.steps = awaited, 0
        super().__init__(load(COUNTED))

    def reset(self):
        super().reset()
        self.awaited = self.first

    def _in_turn(self, payload):
        data = b""
        if payload[0] == 0x10 + self.awaited:
            self.awaited = self.following()
            self.steps += payload[1:] == b"\3"
            if payload[1:] == b"\1" or payload[1:2] == b"\2":
                data = bytes([0x80 + payload[1]]) + payload[2:]
        for frame in [data, b""] if data else [b""]:
            self._output += self.protocol.framing.encode(bytes([0x10 + self.awaited]) + frame)
        return []

    def following(self):
        return (self.awaited + 1) % 16


class NeverWraps(Counts):
    def following(self):
        return min(self.awaited + 1, 15)


@pytest.mark.parametrize("awaited", [3, 11])
def test_checks_follow_the_count_of_a_device_from_wherever_it_stands(awaited):
    device = Counts(awaited)
    assert not faults(outcomes(hardware(device), unsafe=True))
    assert device.steps


def test_a_count_that_does_not_wrap_fails():
    assert "ping" in faults(outcomes(hardware(NeverWraps(13)), "ping"))


def test_the_client_counts_past_the_wrap():
    device = Counts(9)
    client = device.protocol.client(link_to(device), 1)
    for _ in range(20):
        client.step()
    assert (client.echo(data=b"x").data, device.steps) == (b"x", 20)


def test_the_client_awaits_no_reply_to_a_broadcast():
    protocol, written = load_protocol("modbus"), []
    client = protocol.client(
        link_to(protocol.simulator({"write_register": lambda value: written.append(value)})), 1
    )
    assert client.request(protocol.request("write_register", station=0, value=7)) is None
    assert written == [7]


def test_a_soak_writes_only_to_a_disposable_device():
    protocol = load_protocol("modbus")
    protocol.workload(protocol.client(link_to(protocol.simulator()), 1), None, "write_coil").request()()
    with pytest.raises(UsageError, match="a soak repeats a write only on a simulated"):
        protocol.workload(protocol.client(hardware(protocol.simulator()), 1), None, "write_coil")


def test_the_log_pairs_a_number_that_comes_back_one_higher():
    steps = ">1f 02 61", "<10 82 61", "<10", ">10 03", "<11", ">15 03", "<11"
    log = heard(load(COUNTED), *steps)
    assert kinds(log) == []
    assert [event.packet.name for event in log.events if event.is_answer] == ["echo", "step", "nak"]


@pytest.mark.parametrize(
    ("path", "old", "new", "problem"),
    [
        (SAMPLE, "refuses = true", "refuses = 1", "refuses: expected true or false"),
        (SAMPLE, "writes = true", 'writes = "yes"', "requests.write.writes: expected true or false"),
        (SAMPLE, '8 81"', '8 81"\nwrites = true', "requests.ping.writes: the ping must be harmless"),
        (SAMPLE, '"node"', '"nod"', "address.field: expected the name of a field"),
        (SAMPLE, "ours = 5", "", "address.ours: missing"),
        (SAMPLE, "ours = 5", "ours = 256", "address.ours: expected a whole number from 0 to 255"),
        (SAMPLE, "ours = 5", "ours = 255", "address.ours: 255 is the broadcast"),
        (SAMPLE, "broadcast", "brodcast", "address.brodcast: no such key; did you mean broadcast?"),
        (SAMPLE, "node:u8 03", "05 03", "requests.write.send: it lacks a whole number node"),
        (SAMPLE, "80 mode:u3", "80 mode:x3", "requests.read.reply[1]: "),
        (SAMPLE, '"node:u8 83"', "[]", "requests.write.reply: a reply has 1 to 16 frames"),
        (SAMPLE, '"unavailable"', '"busy"', 'errors.busy.means: expected "invalid"'),
        (SAMPLE, 'means = "unavailable"', 'echoes = "x"', "errors.busy.echoes: expected the name"),
        (COUNTED, "start = 3", "start = 16", "sequence.start: expected a whole number from 0 to 15"),
        (COUNTED, "reply_adds = 1", "reply_adds = 2", "sequence.reply_adds: expected a whole number"),
        (COUNTED, '"seq"', '"data"', "sequence.field: expected the name of a field"),
        (COUNTED, "to:u4=1 seq:u4 03", "03 to:u4=1 seq:u4", "sequence.start: seq must have one fixed place"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_named_with_its_key(path, old, new, problem):
    with pytest.raises(UsageError, match="^" + re.escape(f"app: {problem}")):
        loads(path.read_text("utf-8").replace(old, new), "app")
