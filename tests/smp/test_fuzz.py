import re

import cbor2
import pytest

from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.findings import load_finding
from testbench.protocols.smp import PROTOCOL
from testbench.protocols.smp.messages import Header
from testbench.wire.frames import Direction
from tests.fuzz import searches
from tests.smp import broken
from tests.smp.broken import RAW, Device, link_to
from tests.smp.searches import fuzz


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "shell"), [(PROTOCOL, False), (PROTOCOL, True), (RAW, False)])
def test_a_sound_device_gives_no_finding(protocol, shell, tmp_path):
    fuzzer = fuzz(Device(protocol, shell=shell), tmp_path, 300, may_call=["image", "file"])
    assert (fuzzer.discoveries, fuzzer.unrepeated) == ({}, 0)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        pytest.param(broken.runs_the_old_buffer, "fault after a short packet", marks=pytest.mark.slow),
        (broken.overflows_its_stack, "fault after nested CBOR"),
        (broken.FAILS["bad-crc"][0], "fault after bad-crc"),
        (
            broken.hangs("run", lambda h, body: h.name == "image-state" and len(body) > 40, "x"),
            "fault after image-state",
        ),
    ],
)
def test_a_fault_is_found_and_its_finding_fails_only_the_broken_device(device, cause, tmp_path):
    def is_found(fuzzer):
        return cause in fuzzer.discoveries

    def search(seed):
        runner = CaseRunner(link_to(device()), 1.0, may_call=["image"])
        return searches.fuzz(runner, tmp_path, 3000, seed, is_found, may_call=["image"])

    fuzzer = searches.first_success(search, is_found)
    finding = load_finding(tmp_path / "findings" / fuzzer.discoveries[cause].finding.file_name)
    assert (finding.protocol, len(finding.case) <= 2) == (PROTOCOL, True)
    verdicts = [
        CaseRunner(link_to(each()), 1.0, may_call=["image"]).play(finding.case) for each in (device, Device)
    ]
    assert [verdict.failure is None for verdict in verdicts] == [False, True]


def test_text_that_is_not_utf_8_may_come_back_but_must_not_be_made():
    class Garbles(Device):
        def run(self, header, body):
            if header.name != "echo":
                return super().run(header, body)
            return self.transmit(header._replace(op=3).pack(b"\xa1\x61r\x61\x97"))

    rig = PROTOCOL.rig(link_to(Garbles()), 1.0)
    rig.channel.start(1.0)
    assert rig.send(Header.of("echo", 9).pack(b"\xa1\x61d\x61\x97"))
    with pytest.raises(Exception, match=r"wrong reply: .* not valid CBOR"):
        rig.send(Header.of("echo", 9).pack(b"\xa1\x61d\x61x"))


@pytest.mark.slow
def test_the_summary_counts_the_requests_that_each_named_group_accepted(cli, tmp_path):
    def run(groups):
        return cli(
            "fuzz", "sim://?protocol=smp", "--cases=100", "--seed=1", "--out", tmp_path, "--call", groups
        )

    served, lacking, misspelt = map(run, ["image", "shell", "imag"])
    assert (served.returncode, lacking.returncode, misspelt.returncode) == (0, 2, 2)
    assert re.search(r"^ +[1-9]\d* of \d+ +image$", served.stdout, re.M)
    assert re.search(r"shell accepted none of \d+ calls, so it was not tested\n.*1 group", lacking.stdout)
    assert (misspelt.stdout, "did you mean image?" in misspelt.stderr) == ("", True)


def test_the_solver_can_resize_each_string_and_the_lengths_are_mended():
    body = Header.of("file-upload", 3).pack(cbor2.dumps({"name": "/a", "off": 0, "data": b"12"}))
    name, data = PROTOCOL.grammar().strings(body)
    rebuilt = name.rebuild(b"x" * 300), data.rebuild(b"")
    assert [PROTOCOL.parse(each, Direction.TO_DEVICE).fields for each in rebuilt] == [
        {"name": "x" * 300, "off": 0, "data": b"12"},
        {"name": "/a", "off": 0, "data": b""},
    ]
    assert b"\x64name\x61\xff" in name.rebuild(b"\xff")
