"""A pass says what it covered, and an ordinary design is not blamed."""

import json
import random
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.fuzz.case import Action, Fill
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.mutate import Mutator
from testbench.protocols.base.simulator import MessageSimulator
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Dropped, Frame
from testbench.wire.framings.length_prefix import LengthPrefix
from tests.described import broken
from tests.described.protocols import APP, app, app_text, described, link_to

REFUSE = "from testbench import Message\nNO = Message('error', 'refused', {'code': 7})\n"


def result_of(device, name):
    check = next(check for check in device.protocol.checks() if check.name == name)
    return CheckRunner(link_to(device), Settings(seed=1)).run(check)


@pytest.fixture
def check(cli, tmp_path):
    """Runs `check` on a simulated device with these functions, and gives the run, its JSON and its JUnit."""

    def run(functions, *flags, protocol=APP):
        (tmp_path / "device.py").write_text(REFUSE + functions)
        files = "--functions", "device.py", "--json", "out.json", "--junit", "out.xml"
        done = cli("check", "--protocol", protocol, *files, *flags, cwd=tmp_path)
        return done, json.loads((tmp_path / "out.json").read_text()), ElementTree.parse(tmp_path / "out.xml")

    return run


@pytest.mark.parametrize("flags", [[], ["--strict"]])
def test_a_device_that_refuses_all_but_the_ping_gets_no_verdict(check, flags):
    done, document, junit = check(
        "def echo(): return NO\ndef set_speed(): return NO", "--skip", "any-*", *flags
    )
    assert (done.returncode, document["passed"]) == (2, False)
    assert "refused every request but the ping" in done.stderr
    assert "refused every request but the ping" in junit.find(".//error").get("message")
    assert "passed   each-request" not in done.stdout


@pytest.mark.parametrize("name", ["each-request", "field-edges", "any-request"])
def test_a_request_that_was_never_accepted_is_a_warning_in_every_report(check, name):
    locked = "def set_speed(): return NO"
    done, document, junit = check(locked, "--only", name, "--seed", 1)
    named = "never accepted: set_speed"
    assert done.returncode == 0
    assert f"warning  {name}: {named}" in done.stdout
    assert f"warning: {named}, which got error refused(code=7)" in done.stdout
    assert document["never_accepted"] == {"set_speed": "error refused(code=7)"}
    assert document["checks"][0]["never_accepted"] == document["never_accepted"]
    assert named in junit.find(".//testcase/system-out").text

    done, document, junit = check(locked, "--only", name, "--seed", 1, "--strict")
    assert (done.returncode, document["passed"]) == (1, False)
    assert named in junit.find(".//failure").get("message")


@pytest.mark.parametrize(
    "functions",
    [
        "def set_speed(rpm): return {} if rpm else NO",
        "logins = []\ndef echo(): return {} if logins else NO\ndef set_speed(): logins.append(1); return {}",
    ],
    ids=["other values", "after a later request"],
)
def test_a_request_that_is_accepted_in_the_end_is_no_warning(check, functions):
    done, document, _ = check(functions, "--only", "each-request", "--strict")
    assert (done.returncode, document["never_accepted"], document["checks"][0]["remark"]) == (0, {}, "")


def test_a_refusal_in_a_check_that_then_fails_is_no_warning(check):
    """The check has ended before other values were tried."""
    functions = "answers = [Message('reply', 'ping', {}), NO]\ndef set_speed(): return answers.pop()"
    done, document, _ = check(functions, "--only", "field-edges", "--seed", 1)
    assert (done.returncode, document["never_accepted"]) == (1, {})


def test_the_fuzzers_rig_knows_what_was_never_accepted():
    protocol = app()
    runner = CaseRunner(link_to(protocol.simulator({"set_speed": lambda: protocol.errors[0]})), 1)
    runner.play((Action(b"\3\0\0\0"),))
    assert "refused every request" in runner.rig.observed.doubt()
    runner.play((Action(b"\2\0a"),))
    assert (runner.rig.observed.doubt(), list(runner.rig.observed.never_accepted)) == ("", ["set_speed"])


def test_damage_is_not_tried_on_a_request_that_is_refused_anyway():
    class Locked(broken.IgnoresTheChecksum):
        def run(self, payload):
            super().run(payload if payload[0] == 1 else b"\x55")

    assert result_of(Locked(), "bad-crc").outcome is Outcome.FAILED


class IgnoresAnyChecksum(MessageSimulator):
    def __init__(self, protocol):
        super().__init__(protocol)
        self.receiver, self.types = protocol.framing.decoder(protocol.max_payload), set()

    def feed(self, data):
        for event in self.receiver.feed(data):
            if isinstance(event, Frame | Dropped) and event.payload:
                self.types.add(event.payload[0])
                for message in self.serve(event.payload):
                    self.send(message)


@pytest.mark.parametrize(
    ("framing", "erase"),
    [
        ('{ kind = "length-prefix", start = "aa 55", idle_gap = 0.05 }', 0x55),
        ('{ kind = "length-prefix", start = "aa", length_size = 2, idle_gap = 0.05 }', 0x00),
        ('{ kind = "length-prefix", start = "aa", end = "04", idle_gap = 0.05 }', 0x04),
        ('"cobs"', 0x00),
        ('"slip"', 0xC0),
    ],
)
def test_caution_does_not_hide_an_ignored_checksum(framing, erase):
    # The echo's plain number is 00, so with that type it has to give way to the ping.
    protocol = described(
        '[requests.echo]\nsend = "02 n:u8 data:bytes"\nreply = "82 n:u8 data:bytes"\n'
        f'[requests.erase]\nsend = "{erase:02x}"\ndestructive = true',
        f'framing = {framing}\nchecksum = "crc-16/xmodem"\nmax_payload = 64',
    )
    device = IgnoresAnyChecksum(protocol)
    assert result_of(device, "bad-crc").outcome is Outcome.FAILED
    assert erase not in device.types


def test_a_clause_that_caution_left_untested_is_no_verdict_until_it_is_skipped(check, tmp_path):
    (tmp_path / "bare.toml").write_text(app_text('{ kind = "length-prefix", start = "aa" }'))
    flags = "--only", "ping,cut-frame"
    done, document, junit = check("", *flags, protocol="bare.toml")
    assert (done.returncode, document["passed"]) == (2, False)
    assert "clause 3 (Damaged frames) was not tested" in document["doubt"]
    assert junit.find(".//error") is not None
    assert done.stderr.endswith("give --skip cut-frame\n")
    assert check("", *flags, "--skip", "cut-frame", protocol="bare.toml")[0].returncode == 0


def test_a_check_with_a_remark_also_says_what_it_tests(check):
    done, document, junit = check("", "--only", "burst")
    for text in done.stdout, junit.find(".//testcase/system-out").text:
        assert document["checks"][0]["summary"] in text
        assert "8 of 8 requests were answered" in text


def test_the_fuzzer_blames_a_device_that_serves_a_cut_cobs_block():
    case = (Action(b"\2\1abc", damages=(Damage(DamageKind.LENGTH, value=1),)),)
    assert CaseRunner(link_to(broken.ServesACutBlock()), 1).play(case).failure.clause == 3
    assert CaseRunner(link_to(app(checksum=None).simulator()), 1).play(case).failure is None


@pytest.mark.parametrize("name", ["nested-frame", "oversized-tail"])
@pytest.mark.parametrize(
    ("device", "way"),
    [
        (broken.Prefixed, "skips all of a frame"),
        (broken.Hunts, "looks for the next start"),
        (lambda: app("modbus-rtu").simulator(), "skips all of a frame"),
        (broken.HuntsInModbus, "looks for the next start"),
    ],
)
def test_with_no_delimiter_both_ways_to_resynchronise_pass_and_are_named(device, way, name):
    result = result_of(device(), name)
    assert (result.outcome, way in result.remark) == (Outcome.PASSED, True)


@pytest.mark.parametrize("device", [broken.Hunts, broken.HuntsInModbus])
def test_the_fuzzer_does_not_blame_a_device_that_hunts(device):
    runner, rng = CaseRunner(link_to(device()), 1), random.Random(0)
    assert runner.play((Action(b"\2\0", stretch=40, fill=Fill.FRAMES),)).failure is None
    assert "looks for the next start" in runner.rig.observed.resync
    generator = runner.grammar.generator(rng, [])
    mutator = Mutator(rng, generator, runner.grammar.damage_kinds)
    for _ in range(200):
        assert runner.play(mutator.mutated(generator.large_case())).failure is None


def test_a_receiver_may_keep_a_bare_control_byte_that_ours_drops():
    device = app('{ kind = "hdlc" }').simulator()
    link = link_to(device)
    link.traits = replace(link.traits, protocol=app('{ kind = "hdlc", escaped = "11 13" }'))
    rig = link.traits.protocol.rig(link, 1)
    rig.begin()
    assert rig.send(b"\2\0abc", Damage(DamageKind.INSERT, 3, data=b"\x13")) is None
    assert rig.transcript.exchanges[-1].topic == "a bare control byte"


def test_with_no_start_and_no_checksum_a_reply_is_not_taken_for_text_and_a_shorter_one():
    framing, payload = LengthPrefix(), b"s#s" + b"a" * 35
    events = framing.decoder(64, lambda each: each.startswith(b"s")).feed(framing.encode(payload))
    assert events == [Frame(0, 39, payload)]


def test_a_device_that_hunts_may_not_serve_what_is_not_there():
    class AnswersAnyLength(broken.Hunts):
        def take(self, byte):
            if len(self.frame) == 3 and self.frame[2] * 256 + byte > broken.SIZE:
                self.run(b"\3\0\0\0")
            super().take(byte)

    assert result_of(AnswersAnyLength(), "nested-frame").outcome is Outcome.FAILED
