import pytest

from testbench.protocols.base.safety_filter import Hazard
from testbench.wire.damage import Damage, damage_line
from tests.described.protocols import app, described

NONE, UNLISTED, DESTRUCTIVE = Hazard


def hazard(protocol, payload, *damages):
    meant = bytes.fromhex(payload)
    wire = damage_line(protocol.framing.encode(meant, damages), damages) + (
        protocol.framing.guard if damages else b""
    )
    receiver = protocol.framing.decoder(1000)
    return protocol.guard.of_wire(wire, receiver.feed(wire), meant).hazard


@pytest.mark.parametrize(
    ("payload", "damages", "expected"),
    [
        ("01", [], NONE),
        ("03 03 7f7f", [], NONE),
        ("01 55", [], NONE),
        ("03 01 0384", [Damage("cut", 2)], NONE),
        ("02 00 41", [Damage("crc", value=1)], NONE),
        ("55", [], UNLISTED),
        ("03 04 0000", [], UNLISTED),
        ("03 04 0000 00", [], UNLISTED),
        ("01", [Damage("flip", 0, 0x54)], UNLISTED),
        ("7f", [], DESTRUCTIVE),
        ("7f 00", [], DESTRUCTIVE),
        ("7f", [Damage("crc", value=1)], DESTRUCTIVE),
        ("01", [Damage("flip", 0, 0x7E)], DESTRUCTIVE),
        ("02 00 7f", [Damage("insert", 2, data=b"\xc0")], DESTRUCTIVE),
        ("02 00" + "41" * 40 + "7f", [], DESTRUCTIVE),
    ],
)
def test_bytes_are_judged_as_a_sound_or_a_faulty_receiver_reads_them(payload, damages, expected):
    assert hazard(app("slip"), payload, *damages) is expected


def test_ranges_tell_a_harmless_register_from_a_destructive_one():
    protocol = described(
        '[requests.set]\nsend = "06 at:u8[0..9] value:u8"\n'
        '[requests.boot]\nsend = "06 at:u8[100..101] value:u8"\ndestructive = true'
    )
    verdicts = [hazard(protocol, payload) for payload in ("06 09 00", "06 64 00", "06 66 00", "06 64")]
    assert verdicts == [NONE, DESTRUCTIVE, DESTRUCTIVE, DESTRUCTIVE]


def test_a_request_that_can_hold_any_type_cannot_smuggle_a_destructive_one():
    protocol = described(
        '[requests.raw]\nsend = "a:u8 b:u8"\n[requests.erase]\nsend = "7f"\ndestructive = true'
    )
    assert [hazard(protocol, payload) for payload in ("7e 00", "7f 00")] == [NONE, DESTRUCTIVE]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ("01 06 000f 0000", NONE),
        ("00 06 000f 0000", UNLISTED),
        ("01 06 0010 0000", DESTRUCTIVE),
        ("00 06 0010 0000", DESTRUCTIVE),
        ("07 06 0010 0000", DESTRUCTIVE),
    ],
)
def test_on_a_bus_a_request_is_destructive_at_every_address(payload, expected):
    protocol = described(
        '[requests.write]\nsend = "01 06 at:u16[0..15] value:u16"\n'
        '[requests.erase]\nsend = "01 06 0010 value:u16"\ndestructive = true',
        'framing = "modbus-rtu"\nmax_payload = 254',
    )
    assert protocol.guard.of_payload(bytes.fromhex(payload)).hazard is expected


PREFIXED = '{ kind = "length-prefix", start = "aa 55", idle_gap = 0.05 }'


@pytest.mark.parametrize(
    ("framing", "erase", "payload", "damages", "expected"),
    [
        (PREFIXED, "55", "01", [Damage("crc", value=1)], NONE),
        (PREFIXED, "55", "02 55", [Damage("crc", value=1)], DESTRUCTIVE),
        # The next frame's start would be this one's length and type.
        (PREFIXED, "55", "01", [Damage("cut", 2)], DESTRUCTIVE),
        (PREFIXED, "aa", "01", [Damage("cut", 3)], DESTRUCTIVE),
        ('"cobs"', "00", "01", [Damage("crc", value=1)], NONE),
        ('"cobs"', "00", "02" + "41" * 40, [], NONE),
        # A receiver that starts anew when it is full would take the 01 for a code, which stands for 00.
        ('"cobs"', "00", "02" + "41" * 40 + "01 41", [], DESTRUCTIVE),
    ],
)
def test_a_destructive_type_may_be_a_byte_of_the_framing(framing, erase, payload, damages, expected):
    protocol = described(
        f'[requests.put]\nsend = "02 data:bytes"\n[requests.erase]\nsend = "{erase}"\ndestructive = true',
        f'framing = {framing}\nchecksum = "crc-16/xmodem"\nmax_payload = 64',
    )
    meant = bytes.fromhex(payload)
    wire, receiver = (
        damage_line(protocol.framing.encode(meant, damages), damages),
        protocol.framing.decoder(99),
    )
    assert protocol.guard.of_wire(wire, receiver.feed(wire) + receiver.idle(), meant).hazard is expected
