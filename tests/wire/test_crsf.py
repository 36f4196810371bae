"""The description of CRSF, against crsf-parser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench import Message
from tests.wire.real_protocols import (
    I16,
    U8,
    U24,
    U32,
    array,
    assert_same,
    decode,
    described,
    direction_of,
    framed,
    text,
)


@pytest.fixture(scope="module")
def crsf():
    return described("crsf"), pytest.importorskip("crsf_parser")


def crsf_frame(library, kind, fields):
    """Built by crsf-parser, and taken by its parser."""
    wire, seen = library.handling.crsf_build_frame(kind, fields), []
    library.CRSFParser(lambda _, status: seen.append(status)).parse_stream(bytearray(wire))
    assert seen == [library.PacketValidationStatus.VALID]
    return wire


@given(channels=array(st.integers(0, 2047), 16))
def test_crsf_agrees_with_crsf_parser_on_channels(crsf, channels):
    protocol, library = crsf
    # Its list runs from the last channel to the first.
    wire = crsf_frame(library, library.PacketsTypes.RC_CHANNELS_PACKED, {"channels": channels[::-1]})
    fields = {f"c{number}": value for number, value in enumerate(channels, 1)}
    assert_same(protocol, Message("request", "channels", fields), wire)


@given(voltage=I16, current=I16, used=U24, remaining=U8)
def test_crsf_agrees_with_crsf_parser_on_the_battery(crsf, voltage, current, used, remaining):
    protocol, library = crsf
    # It takes these two without a sign.
    theirs = {
        "voltage": voltage & 0xFFFF,
        "current": current & 0xFFFF,
        "capacity": used,
        "remaining": remaining,
    }
    ours = {"voltage": voltage, "current": current, "used": used, "remaining": remaining}
    wire = crsf_frame(library, library.PacketsTypes.BATTERY_SENSOR, theirs)
    assert_same(protocol, Message("event", "battery", ours), wire)


@given(origin=U8, name=text(0, 43), numbers=st.tuples(U32, U32, U32, U8, U8), angles=array(I16, 3))
def test_crsf_parser_reads_the_header_and_crc_of_the_other_messages(crsf, origin, name, numbers, angles):
    """It has no fields for these."""
    protocol, library = crsf
    keys = ["serial", "hardware", "firmware", "parameters", "parameter_version"]
    device = {"origin": origin, "name": name, **dict(zip(keys, numbers, strict=True))}
    attitude = dict(zip(["pitch", "roll", "yaw"], angles, strict=True))
    for message, expected in [
        (Message("request", "ping", {}), (0x28, 0, 0xEA)),
        (Message("reply", "ping", device), (0x29, 0xEA, origin)),
        (Message("event", "attitude", attitude), (library.PacketsTypes.ATTITUDE, None, None)),
    ]:
        wire = framed(protocol, message)
        header = library.frames.crsf_header.parse(wire)
        assert (header.type, header.destination_address, header.origin_address) == expected
        assert (header.frame_length, library.crsf_frame_crc(wire)) == (len(wire) - 2, wire[-1])
        assert decode(protocol, direction_of(message), wire) == message
