from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbench import UsageError, strategies
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.describe import describe
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.packets import Call, Code, Result, Syscall
from testbench.protocols.minrpc.wire.session import Kind, decode_message
from testbench.protocols.minrpc.wire.values import BOOL, CPU, DType
from testbench.wire.frames import Drop, Dropped, Frame
from tests.protocol.recordings import RECORDINGS, events_of, packets_of

LOOKUP = CLASSIC.encode(Syscall(Code.GetGlobalFunc, ("name",)))


def test_all_seven_recordings_are_there():
    assert len(RECORDINGS) == 7


@pytest.mark.parametrize("direction", ["h2d", "d2h"])
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_recordings_decode_and_encode_to_the_same_bytes(path, direction):
    stream, events = events_of(path, direction)
    frames = [event for event in events if isinstance(event, Frame)]
    assert len(frames) > 3
    for frame in frames:
        message = decode_message(frame.payload)
        if message.kind == Kind.NORMAL:
            message = message._replace(body=CLASSIC.encode(CLASSIC.decode(message.body)))
        assert encode_frame(message.encode()) == stream[frame.offset : frame.offset + frame.size]
    drops = [event.reason for event in events if isinstance(event, Dropped)]
    assert drops == ([Drop.BAD_CRC] if (path.stem, direction) == ("bad-crc", "h2d") else [])


def test_recorded_scalars_have_their_values():
    path = RECORDINGS[0].with_name("scalars.jsonl")
    expected = [0, -1, 2**63 - 1, 0.1, 1e300, True, None, "", "héllo", b"\xff\xfd\xff\xfe\0", CPU]
    sent = [p.args[0] for p in packets_of(path, "h2d") if isinstance(p, Call) and len(p.args) == 1]
    returned = [p.value for p in packets_of(path, "d2h") if isinstance(p, Result)][2:]
    assert repr(sent) == repr(returned) == repr(expected)


@pytest.mark.slow
@settings(max_examples=300)
@given(strategies.packets())
def test_round_trip(packet):
    data = CLASSIC.encode(packet)
    assert CLASSIC.decode(data) == packet
    assert CLASSIC.encode(CLASSIC.decode(data)) == data


@settings(max_examples=300)
@given(strategies.packets(), st.integers(0, 120), st.binary(max_size=8), st.integers(0, 8))
def test_any_bytes_are_a_printable_packet_or_malformed(packet, at, inserted, removed):
    data = CLASSIC.encode(packet)
    with suppress(MalformedPacket):
        assert describe(CLASSIC.decode(data[:at] + inserted + data[at + removed :])).isprintable()


@given(strategies.packets(), st.data())
def test_no_part_of_a_packet_is_a_packet(packet, data):
    encoded = CLASSIC.encode(packet)
    with pytest.raises(MalformedPacket):
        CLASSIC.decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))])


@pytest.mark.parametrize(
    ("data", "reason", "salvaged"),
    [
        (LOOKUP + b"??", "2 bytes follow", True),
        (b"\x01" + LOOKUP[1:], "the length field says 1, not 24", True),
        (LOOKUP[:8] + bytes(4) + LOOKUP[12:], "unknown packet code 0", False),
        (LOOKUP[:12] + b"\xff\xff\xff\x7f" + LOOKUP[16:], "claims 2,147,483,647 values", False),
        (LOOKUP[:16] + b"\x0d" + LOOKUP[17:], "unknown type code 13", False),
        (LOOKUP[:20] + b"\x05" + LOOKUP[21:], "runs past", False),
        (CLASSIC.encode(Syscall(Code.GetGlobalFunc, (1,))), r"GetGlobalFunc does not take \(int\)", False),
    ],
)
def test_a_malformed_packet_says_why(data, reason, salvaged):
    with pytest.raises(MalformedPacket, match=reason) as caught:
        CLASSIC.decode(data)
    assert caught.value.salvaged == (CLASSIC.decode(LOOKUP) if salvaged else None)


@pytest.mark.parametrize("value", [2**63, -(2**63) - 1, "\ud800", [1]])
def test_a_value_that_cannot_travel_is_refused(value):
    with pytest.raises(UsageError):
        CLASSIC.encode(Call(1, (value,)))


@pytest.mark.parametrize(
    ("name", "dtype", "itemsize"),
    [("bool", BOOL, 1), ("float32x4", DType(2, 32, 4), 16), ("bfloat16", DType(4, 16), 2)],
)
def test_element_types(name, dtype, itemsize):
    assert (DType.parse(name), str(dtype), dtype.itemsize) == (dtype, name, itemsize)
