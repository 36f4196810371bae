"""RFC 1662, section 4.2: a receiver drops each bare control byte that its sender would have escaped."""

import pytest

from testbench import Hdlc
from testbench.wire.frames import Dropped, Frame

PAYLOAD = b"\x01\x11\x7e\x13\x02"


@pytest.mark.parametrize("is_message", [None, PAYLOAD.__eq__], ids=["device", "host"])
@pytest.mark.parametrize("checksum", ["x-25", None])
@pytest.mark.parametrize("stray", [b"\x13", b"\x13\x11"])
def test_xon_and_xoff_are_dropped_wherever_they_fall(stray, checksum, is_message):
    framing = Hdlc(checksum=checksum, escaped="11 13")
    wire = framing.encode(PAYLOAD)
    for at in range(len(wire) + 1):
        stream, decoder = wire[:at] + stray + wire[at:], framing.decoder(64, is_message)
        events = decoder.feed(stream) + decoder.flush()
        assert [each.payload for each in events if isinstance(each, Frame) and each.payload] == [PAYLOAD]
        assert sum(each.size for each in events) == len(stream)
        if is_message:
            assert not any(isinstance(each, Dropped) for each in events)


@pytest.mark.parametrize(("escaped", "byte"), [("", b"\x13"), ("11", b"\x13"), ("93", b"\x93")])
def test_any_other_bare_byte_is_data(escaped, byte):
    [frame] = Hdlc(escaped=escaped).decoder(64).feed(b"\x7ea" + byte + b"\x7e")
    assert frame.payload == b"a" + byte


def test_a_dump_finds_each_byte_of_the_payload_behind_a_dropped_one():
    framing, wire = Hdlc(escaped="11 13"), bytes.fromhex("7e 13 01 7d 13 31 11 02 7e")
    [frame] = framing.decoder(64).feed(wire)
    where = framing.map(wire, frame)
    assert frame.payload == b"\x01\x11\x02"
    assert ([where.place(index) for index in range(4)], where.escapes) == ([2, 3, 7, 8], [range(3, 6)])
