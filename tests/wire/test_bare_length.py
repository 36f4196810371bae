"""A length with no start and no checksum, where a frame of text can pass for console text."""

import pytest

from testbench import LengthPrefix


@pytest.mark.parametrize("text", [b"A", b"#s"], ids=["letters", "with what looks like a header"])
def test_a_host_gets_each_frame_whole_at_its_last_byte(text):
    framing = LengthPrefix()
    for size in range(100):
        payload = b"s" + (text * size)[:size]
        decoder = framing.decoder(255, lambda payload: payload.startswith(b"s"))
        assert [event.payload for event in decoder.feed(framing.encode(payload))] == [payload]


def test_a_length_prefix_tells_a_payloads_size_from_its_header():
    framing = LengthPrefix(start="aa", length_size=2, length_counts=("length", "payload"))
    assert (framing.header_size, framing.declared(framing.encode(b"hello")[:3])) == (3, 5)
    assert framing.declared(bytes.fromhex("aa 00 01")) == -1
