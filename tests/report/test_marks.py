"""What a page marks, and the reason that it gives."""

import base64

import pytest

from testbench.protocols.smp import console
from testbench.protocols.smp.messages import Header, nests_deeper
from testbench.trace.capture import Chunk
from testbench.wire.frames import Direction
from tests.checks import broken as minrpc
from tests.report.conftest import DATA, page_of, saved, texts
from tests.smp import broken

ECHO = Header.of("echo", 7).pack(b"\xa1\x61d\x61x")


def line(packet, marker=console.START):
    return marker + base64.b64encode(packet) + b"\n"


def test_a_packet_of_length_0_has_its_length_marked_and_its_fields_decoded(report):
    page = report("decode", DATA / "smp" / "zephyr43-zero-length-bug.jsonl", "--protocol", "smp", status=1)
    packet, reply = page.locator(".faulty").all()[:2]
    assert texts(packet, "mark") == texts(packet, ".packet-length mark") == [b"AAA=".hex(" ")]
    assert texts(packet, ".packet-length .decoded") == ["00 00"]
    assert "base64" in packet.inner_text()
    message = Header(3, 0, 0, 8, version=1).pack(b"\xbf\x61r\x64once\xff")
    decoded = bytes.fromhex(" ".join(texts(reply, ".decoded")))
    assert decoded[3:-2] == message[1:]
    assert decoded == console.packet_of(decoded[2:-2])


@pytest.mark.parametrize(
    ("wire", "marked"),
    [
        (line(console.packet_of(ECHO, length_error=-1)), b"AA"),
        (line(console.packet_of(ECHO), console.MORE), console.MORE),
        (console.START + b"AA8C!AAF\n", b"!"),
        (console.START + b"AA8CA\n", b"AA8CA"),
        (console.START + b"AA8CAAAF\n", None),
    ],
    ids=["short length", "stray line", "bad character", "bad padding", "cut"],
)
def test_only_a_cut_is_marked_after_the_last_byte(report, tmp_path, wire, marked):
    capture = saved(tmp_path / "c", [Chunk(Direction.TO_DEVICE, wire, None)])
    page = report("decode", capture, "--protocol", "smp", status=1)
    assert " ".join(texts(page, "mark")) == (marked.hex(" ") if marked else "··")


@broken.variant("run")
def loses_the_request_after_deep_cbor(self, sound, header, body):
    is_lost, self.previous = self.previous, nests_deeper(body, 21)
    return None if is_lost else sound(header, body)


def test_the_lost_request_is_marked_and_the_later_one_is_named(show):
    page = show(page_of(broken.link_to(loses_the_request_after_deep_cbor()), "nested-cbor"))
    [lost] = texts(page, ".host.faulty .arrow > code")
    assert lost == texts(page, ".host .arrow > code")[-1]
    assert lost.split("(")[0] in texts(page, ".contrast dd")[0]
    assert texts(page, ".faulty .reason") == ["No reply came to this."]
    assert "ping" in texts(page, ".aside")[-2]


def test_a_device_that_stopped_has_its_first_unanswered_request_marked(show):
    page = show(page_of(broken.link_to(broken.overflows_its_stack()), "nested-cbor"))
    [marked] = texts(page, ".faulty .arrow > code")
    assert "p=[[[" in marked


def test_the_request_that_a_cut_frame_cost_is_marked_beside_the_cut(show):
    page = show(page_of(minrpc.link_to("cut-frame"), "cut-frame"))
    cut, lost = page.locator(".faulty").all()
    assert (texts(cut, "mark"), texts(lost, ".reason")) == (["··"], ["No reply came to this."])


@pytest.mark.parametrize(
    "capture", [["micro/overflow.jsonl"], ["smp/zephyr43-zero-length-bug.jsonl", "--protocol", "smp"]]
)
def test_each_violations_number_is_on_its_row_and_each_red_row_has_a_reason(report, capture):
    page = report("decode", DATA / capture[0], *capture[1:], status=1)
    rows = page.locator("tbody tr").all()
    assert len(rows) == 3
    for row in rows:
        number, kind = texts(row, "td")[0], texts(row, "code")[0]
        target = page.locator(row.locator("a").get_attribute("href")).inner_text()
        assert (f"event {number}" in target, f"{kind}:" in target) == (True, True)
    kinds, red = texts(page, "td code"), page.locator(".faulty").all()
    assert len(red) == 3
    assert all(any(f"{kind}:" in row.inner_text() for kind in kinds) for row in red)
