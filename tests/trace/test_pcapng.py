"""`decode --pcapng`, as Wireshark's own reader sees the file."""

import json
import shutil
import subprocess

import pytest

from testbench.protocols.minrpc.wire.packets import Call, Result
from testbench.trace.capture import read_capture
from testbench.trace.tape import MAX_WIRE
from tests.trace.exports import DATA, logic_2_table, on_the_wire, one_way, raw
from tests.trace.traffic import BOOT, FOUND, LOOKUP, ask

needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")

FIELDS = {
    "time": "frame.time_epoch",
    "direction": "frame.packet_flags_direction",
    "comments": "frame.comment",
    "bytes": "data.data",
    "length": "frame.len",
    "protocol": "_ws.col.Protocol",
    "malformed": "_ws.malformed",
}
DIRECTIONS = {1: "d2h", 2: "h2d"}  # inbound and outbound


def packets(*options):
    command = ["tshark", "-n", "-r", "out.pcapng", "-T", "json", *(f"-e{each}" for each in FIELDS.values())]
    listed = json.loads(subprocess.run([*command, *options], capture_output=True, check=True).stdout)
    layers = [{key.lower(): v for key, v in packet["_source"]["layers"].items()} for packet in listed]
    return [{name: each.get(field.lower(), []) for name, field in FIELDS.items()} for each in layers]


def direction_of(packet):
    return DIRECTIONS[int(packet["direction"][0], 0)]


@pytest.mark.slow
@needs_tshark
@pytest.mark.parametrize(("name", "protocol"), [("version-1", "minrpc"), ("version-2", "app")])
def test_a_packet_for_each_frame(decode_files, name, protocol):
    path = DATA / "captures" / f"{name}.jsonl"
    events = decode_files(path, "--pcapng", "out.pcapng").frames
    streams = {
        way: b"".join(c.data for c in read_capture(path) if c.direction == way) for way in ("h2d", "d2h")
    }
    read = packets()
    assert {(*packet["protocol"], *packet["malformed"]) for packet in read} == {(protocol,)}
    frames = [packet for packet in read if packet["bytes"]]
    assert len(frames) == len(events) > 4
    for packet, event in zip(frames, events, strict=True):
        assert direction_of(packet) == event["dir"]
        assert float(packet["time"][0]) == pytest.approx(event["time"], abs=1e-6)
        assert packet["comments"] == [('Log "{}"' if event["event"] == "log" else "{}").format(event["text"])]
        assert bytes.fromhex(packet["bytes"][0]) == streams[event["dir"]][event["offset"] :][: event["size"]]


@needs_tshark
@pytest.mark.parametrize("name", ["bad-crc", "overflow"])
def test_a_filter_finds_each_violation_on_its_frame(decode_files, name):
    decoded = decode_files(DATA / "micro" / f"{name}.jsonl", "--pcapng", "out.pcapng")
    found = packets("-Y", 'frame.comment contains "violation:"')
    comments = [text for packet in found for text in packet["comments"] if text.startswith("violation: ")]
    assert decoded.status == 1
    assert sorted(comments) == sorted(
        f"violation: {e['kind']}: {e['text']}" for e in decoded.events if "kind" in e
    )
    assert all(packet["bytes"][0].startswith("fffd") for packet in found)


@needs_tshark
def test_an_export_that_begins_before_its_trigger(decode_files):
    sent = on_the_wire(BOOT + ask(LOOKUP, FOUND) + ask(Call(7, ("é\0\x1b",)), Result()), start=-0.03)
    decoded = decode_files("--pcapng", "out.pcapng", a=logic_2_table(sent))
    frames = [packet for packet in packets() if packet["bytes"]]
    events = decoded.frames
    assert [float(packet["time"][0]) - 1 for packet in frames] == pytest.approx([e["time"] for e in events])
    assert [packet["comments"] for packet in frames] == [[event["text"]] for event in events]


@needs_tshark
def test_a_frame_too_large_to_keep_has_its_length(decode_files):
    sent = on_the_wire(BOOT + ask(Call(7, (bytes(MAX_WIRE),)), Result()))
    decode_files("--pcapng", "out.pcapng", a=raw(one_way(sent, "h2d")))
    last = packets()[-1]
    assert (int(last["length"][0]) > MAX_WIRE, last["bytes"], last["malformed"]) == (True, [], [])
    assert "too-large" in last["comments"][0]


def test_no_earlier_run_is_left(decode_files, tmp_path):
    decode_files(DATA / "micro" / "connect.jsonl", "--pcapng", "out.pcapng")
    assert b"GetGlobalFunc" in (tmp_path / "out.pcapng").read_bytes()
    assert decode_files("--pcapng", "out.pcapng", a="no capture").status == 2
    assert b"GetGlobalFunc" not in (tmp_path / "out.pcapng").read_bytes()


@pytest.mark.parametrize("export", [raw, lambda sent: logic_2_table(sent).encode()], ids=["dump", "export"])
def test_it_never_replaces_an_input_that_was_put_in_its_place(decode_files, tmp_path, export):
    content = export(on_the_wire(BOOT))
    (tmp_path / "b").write_bytes(content)
    assert "are two arguments swapped?" in decode_files("--pcapng", "b", a=content).errors
    assert (tmp_path / "b").read_bytes() == content
