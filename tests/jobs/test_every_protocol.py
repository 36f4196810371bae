"""Every job, with each framing, each kind of checksum, and a protocol that is a Python class.

Each framing and each checksum meets every job, but not every framing meets every checksum.
"""

import json
import re
from pathlib import Path

import pytest

from testbench.wire.framings.stock import KINDS
from tests.described.protocols import FRAMINGS
from tests.fuzz.searches import first_success

DOCS = Path(__file__).parents[2] / "docs"
CHECKSUMS = {
    "none": None,
    "sum-8": '"sum-8"',
    "xor-8": '"xor-8"',
    "fletcher-16": '"fletcher-16"',
    "a CRC of fastcrc": '"crc-16/modbus"',
    "a CRC of our own table": '"crc-24/ble"',
    "a CRC by its parameters": "{ width = 12, poly = 0x80f, init = 0, reflect = false, xorout = 0 }",
}
PAIRS = [
    ("cobs", "sum-8"),
    ("cobs", "none"),
    ("slip", "a CRC by its parameters"),
    ("hdlc", "a CRC of our own table"),
    ("length-prefix", "fletcher-16"),
    ("line", "xor-8"),
    ("modbus-rtu", "a CRC of fastcrc"),
]
LAYOUTS = {
    "a field before the length": (
        "fletcher-16/mod-256",
        'layout = "b562 head:1 length:u16 body checksum"\nchecksum_covers = "head..body"\nfiller = "00"',
    ),
    "a header checksum and a varint": (
        "sum-16",
        'layout = "01 type:1 length:varint header_checksum body checksum 04"\nchecksum_covers = "body"\n'
        'checksum_if_empty = false\nidle_gap = 0.05\nresync = "hunt"',
    ),
    "escapes": (
        "sum-8/inverted",
        'layout = "7e length:u16 body checksum"\nescape = { byte = "7d", xor = 0x20, bytes = "7e 11 13" }',
    ),
    "stuffing": (
        "crc-16/umts",
        'layout = "fffffd00 length:u16 body checksum"\nlength_counts = "body..checksum"\n'
        'stuffing = { after = "ff ff fd", insert = "fd" }\nidle_gap = 0.05\nresync = "skip"',
    ),
    "a framing for each direction": (
        "sum-8/negated",
        'requests.framing = { kind = "line", start = ":", encoding = "hex" }\n'
        'replies.layout = ["21", "45", "73 length:u16 body checksum"]',
    ),
    "a decimal checksum and blocks": (
        "none",
        'requests.framing = { kind = "line", blocks = true }\n'
        'requests.checksum = { name = "xor-8", text = "decimal" }\nreplies.framing = "slip"',
    ),
    "no frames": ("crc-16/xmodem", 'framing = "none"\nidle_gap = 0.05'),
}
MESSAGES = """
[requests.ping]
send = "'?'"
reply = "'!'"

[requests.say]
send = "'S' text:str"
reply = "'s' text:str"

[requests.format]
send = "'FORMAT'"
destructive = true

[errors.refused]
reply = "'E'"
"""
LOSES_A_LONG_TEXT = "def say(text):\n    return {'text': text[:8]}\n"


def write_description(folder, framing, checksum):
    lines = ["version = 1", "max_payload = 64", f"framing = {FRAMINGS[framing]}"]
    if CHECKSUMS[checksum]:
        lines.append(f"checksum = {CHECKSUMS[checksum]}")
    (folder / "app.toml").write_text("\n".join(lines) + MESSAGES)
    return "app.toml"


def write_layout(folder, name):
    checksum, frame = LAYOUTS[name]
    messages = MESSAGES
    if name == "no frames":
        messages = messages.replace("'S' text:str", "'S' size:u8 text:str[size]")
        messages = messages.replace("'s' text:str", "'s' kept:u8 text:str[kept]")
    top = f'version = 2\nmax_payload = 64\nchecksum = "{checksum}"\n[frame]\n{frame}'
    (folder / "app.toml").write_text(top + messages)
    return "app.toml"


def write_the_manuals_class(folder, name):
    pages = "".join((DOCS / page).read_text("utf-8") for page in ("protocols.md", "framings.md"))
    for source, file in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", pages, re.S):
        (folder / file).write_text(source)
    return name


def test_the_pairs_leave_out_no_framing_and_no_checksum():
    assert tuple(map(set, zip(*PAIRS, strict=True))) == (set(KINDS), set(CHECKSUMS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "which"),
    [
        *(pytest.param(write_description, pair, id=" with ".join(pair)) for pair in PAIRS),
        *(pytest.param(write_layout, [name], id=name) for name in LAYOUTS),
        pytest.param(write_the_manuals_class, ["jsonrpc.py:JsonRpc"], id="a class"),
        pytest.param(write_the_manuals_class, ["base64_lines.py:Meter"], id="a framing of its own"),
    ],
)
def test_every_job_passes_a_sound_device_and_fails_a_faulty_one(cli, tmp_path, write, which):
    protocol = write(tmp_path, *which)
    (tmp_path / "bug.py").write_text(LOSES_A_LONG_TEXT)
    sound, faulty = "sim://", "sim://?functions=bug.py"

    def run(*args, exits):
        done = cli(*args, "--protocol", protocol, cwd=tmp_path)
        assert done.returncode in exits, done.stdout + done.stderr
        return done

    def fuzz(seed):
        flags = "--workers=2", "--cases=150", f"--seed={seed}", "--html=fuzz.html"
        return run("fuzz", faulty, *flags, exits=[0, 1])

    run("check", sound, "--seed=0", exits=[0])
    run("check", faulty, "--seed=0", "--html=check.html", "--json=check.json", exits=[1])

    found = first_success(fuzz, lambda done: done.returncode == 1)
    assert found.stderr == ""
    assert "finding fault after say" in found.stdout
    assert "fault after say" in (tmp_path / "fuzz.html").read_text("utf-8")
    assert "still fails" in run("replay", "fuzz-out", "--target", faulty, exits=[1]).stdout
    run("replay", "fuzz-out", "--target", sound, exits=[0])

    run("soak", sound, "--epochs=2", "--seconds=0.02", "--json=soak.json", exits=[0])
    [worker] = json.loads((tmp_path / "soak.json").read_text("utf-8"))["workers"]
    assert [epoch["count"] > 0 for epoch in worker["epochs"]] == [True, True]

    run("call", sound, "say", "text=hello, world", "--record=sound.jsonl", exits=[0])
    run("call", faulty, "say", "text=hello, world", "--record=faulty.jsonl", exits=[1])
    assert run("decode", "sound.jsonl", exits=[0]).stdout.count("hello, world") == 2
    decoded = run("decode", "faulty.jsonl", "--html=decode.html", "--pcapng=decode.pcapng", exits=[1])
    assert "1 wrong-reply" in decoded.stderr
    assert b"hello, world" in (tmp_path / "decode.pcapng").read_bytes()
