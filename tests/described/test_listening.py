"""The log, `decode`, `replay:` and `soak` for protocols other than minRPC."""

import json
import random
from pathlib import Path

import pytest

import testbench
from testbench import LinkError, UsageError
from testbench.links.transports.simulated import SimulatorLink
from testbench.targets.target import parse_target
from testbench.trace.capture import Chunk, Mark, open_capture
from testbench.trace.playback import play
from testbench.wire.frames import Direction
from testbench.workers.load import Load
from tests.described.protocols import APP, FRAMINGS, app, described

SAMPLE = Path(__file__).parents[1] / "data" / "captures" / "version-2.jsonl"
HOST, DEVICE = Direction
PING, PONG, TELEMETRY = b"\x01", b"\x81", b"\xf0\x0c\xe4"
READ = '[requests.read]\nsend = "02 seq:u8"\nreply = "82 seq:u8 value:u8"\n'


def heard(protocol, *steps, up=True):
    """A step is a mark, or a sender with a payload, or a sender with "raw" and bytes for the wire."""
    log, chunks = testbench.WireLog(), []
    for step in ([(HOST, PING), (DEVICE, PONG)] if up else []) + list(steps):
        if isinstance(step, Mark):
            chunks.append(Chunk(HOST, b"", None, step))
        else:
            chunks.append(Chunk(step[0], step[2] if step[1] == "raw" else protocol.framing.encode(step[1])))
    play(chunks, log, protocol=protocol)
    return log


def kinds(log):
    return [violation.kind for violation in log.violations]


def damaged(protocol, payload):
    return protocol.framing.encode(payload).replace(payload[-1:], bytes([payload[-1] ^ 2]), 1)


def session(protocol, path):
    mcu, log = protocol.simulator(), testbench.WireLog()
    link = SimulatorLink(mcu)
    link.traits = testbench.Traits("sim", disposable=True, resettable=True, protocol=protocol)
    with testbench.connect(testbench.LoggingLink(link, log), record=path) as device:
        mcu.emit("telemetry", millivolts=3300)
        device.echo(seq=7, data=b"hello")
        with pytest.raises(testbench.RemoteError):
            device.set_speed(motor=9, rpm=900)
        device.reset()
        device.set_speed(motor=1, rpm=900)
    return log


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_session_is_logged_by_name_and_decodes_the_same_however_it_is_split(framing, tmp_path):
    live = session(app(framing), tmp_path / "c")
    assert kinds(live) == []
    assert [(reply.request.packet.name, reply.packet.name) for reply in live.replies] == [
        ("ping", "ping"),
        ("echo", "echo"),
        ("set_speed", "refused"),
        ("ping", "ping"),
        ("set_speed", "set_speed"),
    ]
    assert "< event telemetry(millivolts=3300)" in live.text()
    protocol, chunks = open_capture(tmp_path / "c")
    chunks, log = list(chunks), testbench.WireLog()
    pieces = [
        Chunk(chunk.direction, chunk.data[at : at + 1], None, chunk.mark)
        for chunk in chunks
        for at in range(len(chunk.data) or 1)
    ]
    play(pieces, log, protocol=protocol)
    assert [e.summary() for e in log.events if e.is_shown] == [e.summary() for e in live.events if e.is_shown]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_every_byte_of_any_traffic_is_accounted_for(framing):
    protocol, rng = app(framing), random.Random(1)
    words = [*map(protocol.framing.encode, (PING, PONG, TELEMETRY, b"\xee\x01", b"\x55")), b"boot\r\n"]
    for _ in range(20):
        chunks, log = [], testbench.WireLog()
        for step in range(30):
            data = rng.choice([*words, rng.randbytes(5)])[: rng.choice([3, 99, 99])]
            mark = rng.choice([None] * 20 + [Mark.RESET, Mark.GAP])
            chunks.append(Chunk(rng.choice([HOST, DEVICE]), b"" if mark else data, step * 0.1, mark))
        play(chunks, log, protocol=protocol)
        for direction in Direction:
            at = 0
            for event in log.events:
                if event.direction is direction and event.size:
                    assert event.offset == at
                    at += event.size
            assert at == sum(len(chunk.data) for chunk in chunks if chunk.direction is direction)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(HOST, PING), (DEVICE, TELEMETRY), (DEVICE, "raw", b"hello there\r\n"), (DEVICE, PONG)], []),
        ([(HOST, PING)], ["unanswered"]),
        ([(DEVICE, PONG)], ["unexpected-reply"]),
        ([(HOST, PING), (DEVICE, b"\x83")], ["wrong-reply"]),
        ([(HOST, b"\x02\x01abc"), (DEVICE, b"\x82\x01abd")], ["wrong-reply"]),
        ([(HOST, b"\x02\x01a"), (HOST, b"\x02\x02a"), (DEVICE, b"\x82\x02a")], ["unanswered"]),
        ([(HOST, PING), (DEVICE, "raw", damaged(app(), PONG))], ["bad-crc"]),
        ([(HOST, "raw", damaged(app(), b"\x02\x01a")), (DEVICE, b"\xee\x01")], ["bad-crc"]),
        ([(HOST, b"\x55"), (HOST, PING), (DEVICE, b"\xee\x01"), (DEVICE, PONG)], ["malformed"]),
        ([(HOST, b"\x02\x01" + b"a" * 127)], ["over-limit"]),
        ([(HOST, b"\x7f"), (HOST, b"\x03\x09\x00\x00"), (HOST, PING), (DEVICE, PONG)], []),
        ([(HOST, PING), Mark.GAP, (DEVICE, "raw", b"\x91\x07\x00"), (DEVICE, b"\x83")], []),
        ([(HOST, PING), (DEVICE, "raw", b"\x04\x81"), Mark.CUT], []),
        ([(HOST, PING), (DEVICE, "raw", b"\x04\x81")], ["cut"]),
        ([(DEVICE, "raw", b"\x06\xf0\x0c")], []),
    ],
)
def test_what_is_a_violation(steps, expected):
    assert kinds(heard(app(), *steps)) == expected


@pytest.mark.parametrize("answered", [1, 2, 3])
def test_pings_while_the_device_boots_are_no_violation(answered):
    boot = [(DEVICE, "raw", b"\x91\x07\x00"), *[(HOST, PING)] * 3, *[(DEVICE, PONG)] * answered]
    assert kinds(heard(app(), *boot, (HOST, PING), (DEVICE, PONG), up=False)) == []
    assert kinds(heard(app(), *[(HOST, PING)] * 3, up=False)) == ["unanswered"]


def test_replies_with_ids_may_come_in_any_order():
    protocol = described(READ, 'framing = "cobs"\nmax_payload = 64\nsequence = "seq"')
    steps = [(HOST, b"\x02\x01"), (HOST, b"\x02\x02"), (DEVICE, b"\x82\x02\x07"), (DEVICE, b"\x82\x01\x09")]
    log = heard(protocol, *steps)
    assert (kinds(log), [reply.request.packet.id for reply in log.replies[1:]]) == ([], [2, 1])
    assert kinds(heard(protocol, *steps, steps[-1])) == ["unexpected-reply"]
    assert kinds(heard(protocol, *steps[:-1])) == ["unanswered"]


def test_a_crash_report_is_logged_after_a_silence_with_no_frame_behind_it():
    log = testbench.WireLog()
    listener = app().listener(log)
    listener.feed(DEVICE, b"HardFault at 0x8000123\r\n", 1.0)
    listener.silence(1.01)
    assert log.events == []
    listener.silence(2.0)
    assert "HardFault at 0x8000123" in log.text()


def test_a_silence_in_the_times_ends_a_modbus_frame():
    protocol, log = app("modbus-rtu"), testbench.WireLog()
    listener = protocol.listener(log)
    listener.feed(HOST, protocol.framing.encode(b"\x02\x01abc"), 1.0)  # an echo could be longer
    listener.silence(1.001)
    assert log.requests == []
    listener.silence(1.1)
    assert log.requests[0].packet.fields["data"] == b"abc"


def test_a_capture_of_version_2_needs_no_flag(cli, tmp_path):
    done = cli("decode", SAMPLE, "--format", "json", cwd=tmp_path)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr
    assert [r["fields"] for r in records if r.get("name") == "echo"] == [{"seq": 7, "data": "68656c6c6f"}] * 2


def test_a_capture_from_before_the_description_takes_the_flag(cli, tmp_path):
    lines = SAMPLE.read_text().splitlines()
    (tmp_path / "c").write_text("\n".join(['{"format": "testbench-capture", "version": 1}', *lines[1:]]))
    done = cli("decode", tmp_path / "c", "--protocol", APP)
    assert (done.returncode, "> set_speed(motor=1, rpm=900)" in done.stdout) == (0, True)


@pytest.mark.parametrize("stored", [{"name": "evil.py:Evil"}, {"name": "../evil"}, "evil.py:Evil", None])
def test_a_capture_never_imports_python(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("evil.py").write_text("open('ran', 'w')")
    Path("c").write_text(json.dumps({"format": "testbench-capture", "version": 2, "protocol": stored}) + "\n")
    with pytest.raises(UsageError, match="protocol"):
        open_capture("c")
    assert not Path("ran").exists()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_capture_replays_until_a_request_departs_from_it(framing, tmp_path):
    session(app(framing), tmp_path / "c")
    with testbench.connect(f"replay:{tmp_path / 'c'}") as device:
        assert device.echo(seq=7, data=b"hello").data == b"hello"
        assert device.wait_for("telemetry").millivolts == 3300
        with pytest.raises(testbench.RemoteError):
            device.set_speed(motor=9, rpm=900)
        device.reset()
        with pytest.raises(LinkError, match=r"recorded: set_speed\(motor=1.*\n.*now: +set_speed\(motor=2"):
            device.set_speed(motor=2, rpm=900)


def test_a_replay_answers_under_the_new_id(tmp_path):
    protocol = described(READ, 'framing = "cobs"\nmax_payload = 64\nsequence = "seq"')
    with testbench.connect(protocol=protocol, record=tmp_path / "c") as device:
        device.read(seq=5)
    with testbench.connect(f"replay:{tmp_path / 'c'}") as device:
        assert device.read(seq=9).seq == 9


def soak_epoch(protocol, size=None, call=None, **options):
    load = Load(parse_target("sim://", protocol=protocol, **options), 0.01, size, call, 1)
    load.open()
    try:
        return load.run_epoch(1, lambda: None)
    finally:
        load.close()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_soak_times_pings_and_moves_echoes(framing):
    result = soak_epoch(app(framing))
    assert (result.errors, result.count > 0, result.bytes_moved > 0) == (0, True, True)


def test_a_soak_finds_a_changed_echo(cli, tmp_path):
    (tmp_path / "f.py").write_text(
        "def echo(data):\n    return {'data': data[:-1] + bytes([data[-1] ^ 1])}\n"
    )
    target = f"sim://?functions={tmp_path / 'f.py'}"
    done = cli("soak", target, "--protocol", APP, "--epochs", 1, "--seconds", 0.01)
    assert (done.returncode, "byte 125 of data was sent as" in done.stdout) == (1, True), done.stdout


def test_a_soak_with_no_echo_moves_nothing():
    result = soak_epoch(described(READ), call="read")
    assert (result.errors, result.count > 0, result.bytes_moved) == (0, True, 0)


@pytest.mark.parametrize(
    ("options", "words"), [({"call": "erase"}, "destructive"), ({"size": 127}, "echo takes 0 to 126")]
)
def test_a_soak_refuses(options, words):
    with pytest.raises(UsageError, match=words):
        soak_epoch(app(), **options)
