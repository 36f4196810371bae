"""A read that is one frame takes a shorter path, which must judge it as the long one does."""

import pytest

from testbench.protocols.minrpc.wire.frames import PADDING, Deframer, encode_frame
from testbench.wire.frames import Frame


def events(pieces):
    deframer = Deframer(300)
    return [event for piece in pieces for event in deframer.feed(piece)] + deframer.flush()


def ending_with(is_wanted):
    payloads = (b"\xff" + number.to_bytes(3, "little") for number in range(1 << 18))
    return next(payload for payload in payloads if is_wanted(encode_frame(payload)[-4:]))


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"plain",
        bytes(255),
        b"\xff" * 20,
        ending_with(lambda end: end[2:] == b"\xff\xff" and end[1] != 255),
        ending_with(lambda end: end[1:3] == b"\xff\xff" and end[3] != 255),
    ],
    ids=["empty", "plain", "ff in the length", "many ff", "ff ends the CRC", "ff starts the CRC"],
)
def test_a_frame_reads_the_same_whole_as_split_whatever_is_done_to_it(payload):
    frame = encode_frame(payload)
    assert events([frame]) == [Frame(0, len(frame), payload)]
    for at in range(len(frame)):
        before, after = frame[:at], frame[at + 1 :]
        for middle in b"", b"\xff", bytes([frame[at] ^ 1]), PADDING + frame[at : at + 1]:
            wire = before + middle + after
            assert events([wire]) == events([wire[:1], wire[1:3], wire[3:]])
