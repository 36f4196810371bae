"""`--protocol raw` on firmware: what it reports, what it does not, and what it refuses."""

import json
import sys

import pytest

import testbench
from testbench.errors import UsageError
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.findings import Finding
from testbench.fuzz.seeds import load_seeds
from testbench.links.base import Traits
from testbench.protocols.raw import PROTOCOL
from testbench.trace.taps import RecordingLink
from testbench.wire.checksums import checksum
from tests.emulator.firmwares import habits
from tests.emulator.gdb_sessions import needs_gdb, replaying
from tests.fuzz import planted
from tests.fuzz.firmwares import keyed

KEY = (0x9E4100D7).to_bytes(4, "little")


def frame(payload):
    covered = bytes([len(payload)]) + payload
    return b"\xa5\x5a" + covered + checksum("crc-16/ibm-3740").of(covered)


SERVICE = frame(b"\x6b" + KEY)


def failure_of(firmware, *bursts):
    with testbench.open_link(firmware, protocol="raw") as link:
        return CaseRunner(link, timeout=2).play(tuple(map(Action, bursts))).failure


@pytest.mark.parametrize("port", [(), ("-DPOLLED",)])
@pytest.mark.parametrize(("bug", "kind"), [("CRASH", None), ("HANG", "spin"), ("RESTART", "restart")])
def test_a_stop_is_a_failure_and_silence_is_none(bug, kind, port):
    firmware = keyed("m3", f"-DBUG={bug}", *port)
    assert failure_of(firmware, frame(b"\x6b1234"), SERVICE[:-1], b"\0" * 60, frame(b"\x01")) is None
    stop = failure_of(firmware, SERVICE).evidence.stop
    assert stop.kind == kind if kind else stop.crashed
    assert "service" in [place.function for place in stop.chain]


@pytest.mark.parametrize("state", ["PAUSE", "SLEEP"])
def test_a_pause_that_some_byte_ends_is_no_hang(state):
    assert failure_of(keyed("m3", f"-DBUG={state}"), SERVICE) is None


def test_a_watchdog_that_bites_after_the_case_is_a_failure():
    for flag, kind in ("-DFORGETS_TO_FEED", "watchdog"), ("-DFEEDS_SELDOM", None):
        with testbench.open_link(habits(flag), protocol="raw", board="stm32f1") as link:
            runner = CaseRunner(link, timeout=2)
            assert runner.play((Action(b"p\n"),)).failure is None
            failure = runner.play((Action(b"p"),)).failure
        assert (failure and failure.evidence.stop.kind) == kind


@pytest.mark.slow
@needs_gdb
def test_a_finding_opens_in_gdb(tmp_path):
    path = Finding((Action(SERVICE),), "crash in service", protocol=PROTOCOL).write(tmp_path)
    with replaying(keyed("m3", "-DBUG=CRASH"), path, status=1) as session:
        output = session("break service", "continue", "backtrace", "continue")
    assert "service (key=" in output
    assert "SIGSEGV" in output


def test_a_seed_gives_a_finding_that_is_shrunk_and_replays(cli, tmp_path):
    (tmp_path / "seed.bin").write_bytes(b"\x11\x22" + frame(b"\x10\x05") + SERVICE + b"\x33" * 9)
    buggy, out, page = keyed("m3", "-DBUG=HANG"), tmp_path / "out", tmp_path / "page.html"
    flags = "--protocol", "raw", "--seeds", tmp_path / "seed.bin", "--cases", 2, "--out", out, "--html", page
    assert cli("fuzz", buggy, *flags).returncode == 1
    [finding] = (json.loads(path.read_text()) for path in (out / "findings").iterdir())
    assert (finding["cause"], finding["protocol"]) == ("spin in service", {"name": "raw"})
    assert [action["packet"] for action in finding["actions"]] == [SERVICE.hex()]
    assert "spin in service" in page.read_text()
    replayed = cli("replay", out, "--target", buggy)
    assert replayed.returncode == 1
    assert SERVICE.hex(" ") in replayed.stdout
    assert cli("replay", out, "--target", keyed("m3")).returncode == 0


def test_firmware_that_takes_no_byte_does_not_pass(cli, tmp_path):
    deaf = keyed("m3", "-DBUG=DEAF", "-DPOLLED")
    fuzzed = cli("fuzz", deaf, "--protocol", "raw", "--cases", 1, "--out", tmp_path, "--budget", 100_000)
    assert (fuzzed.returncode, list((tmp_path / "findings").iterdir())) == (2, [])
    path = Finding((Action(SERVICE),), "crash", protocol=PROTOCOL).write(tmp_path)
    assert cli("replay", path, "--target", deaf, "--budget", 100_000).returncode == 2


def test_a_process_that_ends_is_a_failure(tmp_path):
    script = tmp_path / "device.py"
    script.write_text("import os\nwhile os.read(0, 1) not in (b'!', b''): pass\nos._exit(3)\n")
    with testbench.open_link(f'exec:"{sys.executable}" "{script}"', protocol="raw") as link:
        runner = CaseRunner(link, timeout=5)
        assert runner.play((Action(b"abc"),)).failure is None
        assert "answered nothing" in runner.sender.doubt()
        failure = runner.play((Action(b"!"), *[Action(b"a")] * 500)).failure
    assert "status 3" in failure.evidence.stop.summary


def test_nothing_is_sent_to_what_may_be_hardware():
    with testbench.open_link(keyed("m3"), protocol="raw") as link:
        link.traits = Traits("a board", protocol=PROTOCOL)
        with pytest.raises(UsageError, match="may be hardware"):
            CaseRunner(link, timeout=2, unsafe=True)
        assert link.emulator.instruments.received == 0


@pytest.mark.parametrize("words", [["check"], ["soak"], ["call", "ping"]])
def test_the_other_jobs_say_why_they_cannot(cli, words):
    result = cli(words[0], keyed("m3"), *words[1:], "--protocol", "raw")
    assert result.returncode == 2
    assert "knows no request and no reply" in result.stderr


def test_a_capture_is_shown_replayed_and_taken_as_seeds(cli, tmp_path):
    capture, requests = tmp_path / "run.jsonl", [frame(b"\x01"), frame(b"\x11")]
    recording = RecordingLink(testbench.open_link(keyed("m3"), protocol="raw"), capture)
    for opened in lambda: recording, lambda: testbench.open_link(f"replay:{capture}"):
        with opened() as link:
            for request, reply in zip(requests, (b"\x03", b"\0"), strict=True):
                link.send(request, 1)
                assert link.read(1) == reply
    decoded = cli("decode", capture)
    assert decoded.returncode == 2
    assert requests[1].hex(" ") in decoded.stdout
    assert "judges none" in decoded.stdout + decoded.stderr
    assert load_seeds([capture], PROTOCOL, ()).cases[:2] == [(Action(each),) for each in requests]


def test_seeds_of_text_are_lines_and_empty_ones_are_refused(tmp_path):
    (tmp_path / "job.gcode").write_bytes(b"")
    with pytest.raises(UsageError, match="no bytes to send"):
        load_seeds([tmp_path], PROTOCOL, ())
    (tmp_path / "job.gcode").write_bytes(b"G0 X1\r\nM5\n")
    first, second = Action(b"G0 X1\r\n"), Action(b"M5\n")
    assert load_seeds([tmp_path], PROTOCOL, ()).cases == [(first,), (second,), (first, second)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["COBS TABLE", "LENGTH_PREFIX OWN_CRC"])
def test_a_search_gets_past_a_command_a_key_and_a_crc(name, tmp_path):
    found, _ = planted.find({name: planted.UNDESCRIBED[name]}, tmp_path)
    assert KEY[2:] in b"".join(action.packet for action in found[name].finding.case)
