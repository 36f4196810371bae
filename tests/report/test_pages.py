"""The pages, as headless Chromium sees them."""

from pathlib import Path

import pytest

import testbench
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.packets import Call, Result
from testbench.protocols.minrpc.wire.session import Kind, Message
from testbench.trace.capture import CaptureWriter, Chunk
from testbench.wire.frames import Direction
from tests.builds import built
from tests.fuzz.searches import first_success
from tests.report.conftest import texts

MICRO = Path(__file__).parents[1] / "data" / "micro"
HOSTILE = "</code></li><script>document.title='pwned'</script><img src=x onerror=alert(1)>\"'{{7*7}}"
HIDING = "\x1b[2J\u202e"


def with_a_finding(report, elf, cases):
    def search(seed):
        return report("fuzz", elf, "--cases", cases, "--seed", seed, "--no-guidance", status=None)

    return first_success(search, lambda page: page.locator(".case").count())


def test_a_passing_check(report):
    page = report("check", "--only", "at-limit,noise", status=0)
    assert texts(page, "h1") == ["2 checks passed"]
    assert texts(page, ".meter") == ["65,536 / 65,536"]


def test_a_failure_shows_its_faulty_bytes_and_its_source_line(report):
    elf = built("mps2-an385", bug="escape-hang", rx_buffer=512)
    page = report("check", elf, "--only", "invalid-escape,noise", status=1)
    assert texts(page, "h1") == ["1 of 2 checks failed"]
    assert page.locator(".faulty mark").is_visible()  # and no other: the frame's CRC is right
    assert texts(page, ".faulty mark")[0].startswith("ff")
    assert page.locator(".faulty").count() == 1
    assert texts(page, ".title p code") == ["ff"]
    assert "`" not in page.inner_text("body")
    assert "for (;;) {}" in texts(page, ".named")[0]
    assert texts(page, ".chain p code")[0] == "minrpc_receive"
    colour = "field => getComputedStyle(document.querySelector(`.hex .${field} code`)).color"
    assert len({page.evaluate(colour, field) for field in ("start", "length", "session", "code", "crc")}) == 5


@pytest.mark.slow
def test_a_campaign_shows_its_finding_and_its_coverage(report):
    elf = built("mps2-an385", bug="stack-overrun", rx_buffer=512)
    page = with_a_finding(report, elf, cases=200)
    assert texts(page, "h1") == ["1 finding"]
    assert "crash in minrpc_give_global" in texts(page, "h3")[0]
    assert texts(page, ".timeline .meter")[0].endswith(" / 512")
    assert texts(page, "figcaption b") == ["Coverage over time"]
    assert page.locator(".outline").bounding_box()["height"] > 50


@pytest.mark.slow
def test_a_campaign_marks_only_the_cause_and_lists_first_what_never_ran(report):
    elf = built("mps2-an385", bug="escape-hang", rx_buffer=512)
    page = with_a_finding(report, elf, cases=100)
    escape = bytes.fromhex("".join(texts(page, "mark")))  # its two bytes may lie in two fields
    assert (len(escape), escape[0]) == (2, 0xFF)
    lines = [int(meter.split(" / ")[0]) for meter in texts(page, ".gauge .meter")]
    never = lines.count(0)
    assert 0 < never < len(lines)
    assert lines[:never] == [0] * never
    assert f"{never} of {len(lines)} functions never ran." in texts(page, ".note")


def test_a_soak_has_a_point_for_each_epoch(report):
    page = report("soak", "sim://", "--epochs", 3, "--seconds", 0.05, status=0)
    assert texts(page, "h1") == ["No errors"]
    assert [figure.locator("circle").count() for figure in page.locator("figure").all()] == [3, 3]


def test_an_overflow_stands_above_the_limit(report):
    page = report("decode", MICRO / "overflow.jsonl", status=1)
    assert texts(page, "h1") == ["3 violations"]
    assert texts(page, ".limit text") == ["limit: 2,048"]
    assert texts(page, ".meter.over") == ["2,049 / 2,048"]
    assert "1 byte past the end of the 2,048-byte buffer" in texts(page, ".faults")[0]


def test_a_wrong_crc_is_marked(report):
    page = report("decode", MICRO / "bad-crc.jsonl", status=1)
    assert page.locator("mark").count() == page.locator(".crc mark").count() == 1


def test_hostile_text_from_a_device_stays_text(report, tmp_path):
    mcu = testbench.Simulator()
    with testbench.connect(mcu, record=tmp_path / "capture.jsonl") as device:
        mcu.log(HOSTILE + HIDING)
        device.system_lib()["echo"](HOSTILE)
    page = report("decode", "capture.jsonl", status=0)
    assert f'Log "{HOSTILE}\\x1b[2J\\u202e"' in texts(page, ".arrow > code")
    assert page.title().startswith("No violations")


def test_hostile_text_in_an_error_and_a_target_stays_text(report, tmp_path):
    (tmp_path / "k.py").write_text(f"def boom():\n    raise ValueError({HOSTILE!r})\n")
    target = "sim://?functions=k.py&boot_noise=<img src=x>"
    page = report("soak", target, "--call", "boom", "--epochs", 1, "--seconds", 0.05, status=1)
    assert texts(page, ".command span") == [target]
    assert HOSTILE in texts(page, ".note")[0]


@pytest.mark.slow
def test_100_000_frames_make_a_small_page_that_has_the_one_fault(report, tmp_path):
    request, reply = (
        encode_frame(Message(0x0101, Kind.NORMAL, CLASSIC.encode(packet)).encode())
        for packet in (Call(1, (7,)), Result(7))
    )
    capture = CaptureWriter(tmp_path / "large.jsonl", "a test")
    for number in range(50_000):
        if number == 31_000:
            capture.write(Chunk(Direction.TO_DEVICE, request[:-1] + bytes([request[-1] ^ 1]), number))
        capture.write(Chunk(Direction.TO_DEVICE, request, number))
        capture.write(Chunk(Direction.TO_HOST, reply, number))
    capture.close()
    page = report("decode", "large.jsonl", status=1)
    assert texts(page, ".stats b") == ["50,000", "50,000"]
    assert page.locator("*").count() < 20_000
    page.get_by_role("link", name="bad-crc").first.click()
    assert "event 62,001" in page.locator(":target").inner_text()
    assert page.locator(":target .crc mark").is_visible()
