"""What holds for every layout, whatever the stream."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbench import Line, UsageError
from testbench.wire.damage import LINE_DAMAGE, Damage, DamageKind, damage_line
from testbench.wire.frames import Drop, Dropped, Frame
from tests.wire.layouts import LAYOUTS, framing
from tests.wire.streams import BANNER, assert_sound, is_message, payloads, read

each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
PIECES = [
    b"\xff\xff\xfd",
    b"\xfd",
    b"\0",
    b"\x7e",
    b"\x7d",
    b"\xb5\x62",
    b"$M<",
    b"\x01",
    b"\xaa",
    b"\x55",
    b"a",
]
DATA = st.lists(st.sampled_from(PIECES) | st.binary(max_size=2), max_size=8).map(b"".join)
MESSAGES = DATA.map(lambda data: b"\x82" + bytes([len(data)]) + data) | st.just(b"\x81\0\xc0\x7e")


@each_layout
@seeded
@given(st.lists(MESSAGES, max_size=4), st.integers(1, 9))
def test_each_message_comes_back(layout, messages, step):
    wire = b"".join(map(layout.encode, messages))
    for knows in None, is_message:
        assert payloads(read(layout.decoder(64, knows), wire, step)) == messages


@pytest.mark.slow
@each_layout
@seeded
@given(st.data(), st.integers(1, 9), st.sampled_from([4, 16, 300]))
def test_any_stream_is_covered_once_however_it_is_split(layout, data, step, capacity):
    kinds = st.sampled_from([*layout.damage_kinds, *LINE_DAMAGE])
    damages = st.lists(st.builds(Damage, kinds, st.integers(-4, 30), st.integers(-3, 200), DATA), max_size=2)
    frames = st.builds(lambda m, d: damage_line(layout.encode(m, d), d), MESSAGES, damages)
    stream = b"".join(data.draw(st.lists(frames | DATA | st.just(BANNER), max_size=5)))
    for knows in None, is_message:
        assert_sound(layout, stream, capacity, knows, step, is_in_order=False)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if LAYOUTS[name].checksum_size])
def test_a_host_finds_the_frame_after_text_and_after_a_cut_one(name):
    layout, message = LAYOUTS[name], b"\x82\x03abc"
    frame = layout.encode(message)
    assert (
        payloads(read(layout.decoder(64, is_message), BANNER + frame + frame[:-3] + frame)) == [message] * 2
    )


def test_a_length_is_not_trusted_until_the_header_checksum_holds():
    layout, message = LAYOUTS["tinyframe"], b"\x80\x22hi"
    frame = layout.encode(message)
    assert frame.hex(" ") == "01 80 00 02 22 79 95 68 69 ee ef"  # as the C library sends them
    assert layout.encode(b"\x81\x22").hex(" ") == "01 81 00 00 22 e5 95"
    huge = damage_line(frame, [Damage(DamageKind.FLIP, 2, 0x40)])
    dropped, _, found = layout.decoder(64).feed(huge + frame)
    assert (str(dropped), found.payload) == ("the frame at byte 0 has a wrong header checksum", message)
    assert layout.map(huge[: dropped.size], dropped).fault.where == range(5, 7)


@pytest.mark.parametrize(("size", "length"), [(127, "7f"), (128, "80 01"), (300, "ac 02")])
def test_a_varint_grows_with_the_body(size, length):
    assert LAYOUTS["lwpkt"].encode(bytes(1 + size)).hex(" ").startswith(f"aa 00 {length} 00")


@pytest.mark.parametrize(("resync", "found"), [("hunt", [b"in"]), ("skip", [])])
def test_resync_says_whether_a_device_serves_a_frame_in_one_that_is_too_large(resync, found):
    layout = framing("aa length:u8 body checksum", resync=resync)
    events = read(layout.decoder(4), layout.encode(layout.encode(b"in")))
    assert (events[0].reason, payloads(events)) == (Drop.TOO_LARGE, found)


@pytest.mark.parametrize("name", ["klipper", "ubx"])
def test_filler_ends_a_frame_wherever_it_was_cut(name):
    layout = (
        LAYOUTS[name] if name == "klipper" else framing("b562 head:2 length:u16 body checksum", filler="00")
    )
    frame = layout.encode(b"\x82\x03abc")
    for cut in range(len(frame) + 1):
        decoder = layout.decoder(64)
        decoder.feed(frame[:cut])
        assert bool(decoder.resync) == (0 < cut < len(frame))
        decoder.feed(decoder.resync)
        assert payloads(decoder.feed(frame)) == [b"\x82\x03abc"]


def test_the_parts_are_placed_around_a_length_and_escapes():
    def places(name, payload):
        wire = LAYOUTS[name].encode(payload)
        parts = LAYOUTS[name].map(wire, Frame(0, len(wire), payload))
        return parts.before, [parts.place(at) for at in range(len(payload))], parts.after, parts.escapes

    assert places("ubx", b"abc") == ({"start": 0, "length": 4}, [2, 3, 6], {"CRC": 7}, [])
    assert places("xbee", b"\x11a") == ({"start": 0, "length": 1}, [3, 5], {"CRC": 6}, [range(3, 5)])
    stuffed = places("dynamixel", b"\1\xff\xff\xfda")
    assert stuffed[1:] == ([4, 7, 8, 9, 11], {"CRC": 12}, [range(10, 11)])


def test_a_stream_of_long_headers_costs_few_checksums_for_each_byte():
    covered = []
    layout = framing("b562 length:u16 body checksum")
    layout.checksum = type(layout.checksum)("counting", 2, lambda data: covered.append(len(data)) or 1)
    stream = b"\xb5\x62\x10\x00" * 8000
    read(layout.decoder(8192, is_message), stream)
    assert 0 < sum(covered) < 40 * len(stream)


def test_only_a_length_can_make_a_device_hunt():
    layout = framing("body checksum", resync="hunt")
    [event] = read(layout.decoder(1), layout.encode(b"\x81abc"))
    assert event.reason is Drop.TOO_LARGE


def test_filler_does_not_follow_a_length_of_gigabytes():
    decoder = framing("aa length:u32 body checksum", filler="00").decoder(64)
    decoder.feed(b"\xaa\xff\xff\xff\xff")
    assert 64 < len(decoder.resync) < 100


def test_a_line_may_end_with_a_cr_that_is_in_no_block():
    line = Line(blocks=True, drops_cr=True)
    assert payloads(read(line.decoder(64), b"1\r\n2\n#11\r\n#11\r\r\n")) == [b"1", b"2", b"#11\r", b"#11\r"]


def test_a_line_may_be_hex_or_have_a_decimal_checksum():
    ascii_modbus = Line(start=":", terminator="\r\n", encoding="hex", checksum="sum-8/negated")
    gcode = Line(checksum={"name": "xor-8", "text": "decimal"})
    for line, payload, wire in (
        (ascii_modbus, bytes.fromhex("1103006b0003"), b":1103006B00037E\r\n"),  # Modbus's own example
        (gcode, b"N3 T0", b"N3 T0*57\n"),  # the RepRap wiki's
    ):
        assert (line.encode(payload), payloads(read(line.decoder(64), wire))) == (wire, [payload])
    for line, wire in (ascii_modbus, b":1103006B0037E\r\n"), (gcode, b"N3 T0*313\n"), (gcode, b"N3 T0*56\n"):
        assert [type(event) for event in read(line.decoder(64), wire)] == [Dropped]


@pytest.mark.parametrize("step", [1, 3, 100])
@pytest.mark.parametrize("terminator", ["\n", "\r\n"])
def test_a_terminator_in_a_counted_block_ends_no_line(terminator, step):
    line = Line(terminator=terminator, blocks=True)
    sent = [b"DATA #15a\r\n\n\r", b"SAY '#15'", b"MASK #H1F", b"TWO #202\r\n,#10"]
    assert all(map(line.carries, sent))
    assert payloads(read(line.decoder(64), b"".join(map(line.encode, sent)), step)) == sent
    assert not line.carries(b"DATA #15ab")
    with pytest.raises(UsageError, match="cannot hold its terminator"):
        line.encode(b"DATA #11a\r\nb")
    decoder = line.decoder(64)
    decoder.feed(b"DATA #19ab")
    decoder.feed(decoder.resync)
    assert payloads(decoder.feed(line.encode(b"NEXT")))[-1] == b"NEXT"
