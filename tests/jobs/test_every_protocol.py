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

MANUAL = Path(__file__).parents[2] / "docs" / "protocols.md"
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


def write_the_manuals_class(folder):
    [source] = re.findall(r"```python\n(# jsonrpc\.py\n.*?)```", MANUAL.read_text("utf-8"), re.S)
    (folder / "jsonrpc.py").write_text(source)
    return "jsonrpc.py:JsonRpc"


def test_the_pairs_leave_out_no_framing_and_no_checksum():
    assert tuple(map(set, zip(*PAIRS, strict=True))) == (set(KINDS), set(CHECKSUMS))


@pytest.mark.slow
@pytest.mark.parametrize("pair", [*PAIRS, None], ids=lambda pair: " with ".join(pair or ["a class"]))
def test_every_job_passes_a_sound_device_and_fails_a_faulty_one(cli, tmp_path, pair):
    protocol = write_description(tmp_path, *pair) if pair else write_the_manuals_class(tmp_path)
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
    assert "1 wrong-reply" in run("decode", "faulty.jsonl", "--html=decode.html", exits=[1]).stderr
