"""Our framings agree, both ways, with libraries that we did not write and with frames that they made."""

import pytest
import sliplib
from cobs import cobs
from hypothesis import given
from hypothesis import strategies as st
from pymodbus.framer import FramerRTU
from pymodbus.pdu import DecodePDU, ExceptionResponse
from pymodbus.pdu import register_message as registers

from testbench.wire.frames import Frame
from testbench.wire.framings.stock import build_framing
from tests.wire.streams import NMEA, payloads, read

RUNS = st.builds(
    lambda unit, size: (unit * size)[:size],
    st.sampled_from([b"\0", b"\x11", b"\xff", b"\x11\0", b"\xc0", b"\xdb\xdc", b"\x7d", b"\x7e\x5e"]),
    st.integers(0, 40) | st.sampled_from([252, 253, 254, 255, 508, 2100]),
)
DATA = st.lists(RUNS | st.binary(max_size=20), max_size=5).map(b"".join)
ROOM = 20_000


def made_of(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=24).map(bytes)


@given(DATA)
def test_cobs(data):
    framing, theirs = build_framing("cobs"), cobs.encode(data) + b"\0"
    assert framing.encode(data) == theirs
    assert read(framing.decoder(ROOM), theirs) == [Frame(0, len(theirs), data)]


@given(made_of(1, 1, 1, 2, 2, 3, 4, 15, 16, 255))
def test_cobs_refuses_the_same_frames(segment):
    try:
        expected = [cobs.decode(segment)]
    except cobs.DecodeError:
        expected = []
    assert payloads(read(build_framing("cobs").decoder(ROOM), segment + b"\0")) == expected


@given(st.lists(DATA.filter(len), max_size=3), st.booleans())
def test_slip(messages, leading):
    framing, driver = build_framing({"kind": "slip", "leading_end": leading}), sliplib.Driver()
    assert payloads(read(framing.decoder(ROOM), b"".join(map(driver.send, messages)))) == messages
    for message in messages:
        driver.receive(framing.encode(message))
        assert driver.get(block=False) == message


@given(made_of(0xDB, 0xDC, 0xDC, 0xDD, 0xDD, 1))
def test_slip_refuses_the_same_frames(segment):
    try:
        expected = [sliplib.decode(segment)]
    except sliplib.ProtocolError:
        expected = []
    assert payloads(read(build_framing("slip").decoder(ROOM), segment + b"\xc0")) == expected


@pytest.fixture(scope="module")
def pigweed():
    reason = "it runs in `tox -e pigweed`"
    return [pytest.importorskip(f"pw_hdlc.{name}", reason=reason) for name in ("encode", "decode")]


@given(address=st.integers(0, 127), data=DATA)
def test_hdlc(pigweed, address, data):
    encode, decode = pigweed
    framing, payload = build_framing("hdlc", "crc-32", "little"), bytes([address << 1 | 1, 3]) + data
    theirs = encode.ui_frame(address, data)
    assert framing.encode(payload) == theirs
    assert read(framing.decoder(ROOM), theirs) == [Frame(0, len(theirs), payload)]
    [frame] = decode.FrameDecoder().process(framing.encode(payload))
    assert (frame.ok(), frame.address, frame.data) == (True, address, data)


@given(made_of(0x7D, 0x7E, 0x7E, 0x5D, 0x5E, 1), st.integers(0, 12))
def test_hdlc_finds_the_same_frames_among_damage(pigweed, damage, at):
    encode, decode = pigweed
    frame = encode.ui_frame(1, b"~}")
    stream = b"~" + frame[:at] + damage + frame[at:] + frame[1:]
    expected = [frame.raw_decoded[:-4] for frame in decode.FrameDecoder().process_valid_frames(stream)]
    assert payloads(read(build_framing("hdlc", "crc-32", "little").decoder(ROOM), stream)) == expected


WORDS = st.lists(st.integers(0, 0xFFFF), min_size=1, max_size=123)
UNITS = st.integers(1, 247)
REPLIES = st.builds(registers.ReadHoldingRegistersResponse, registers=WORDS, dev_id=UNITS) | st.builds(
    ExceptionResponse, st.just(3), st.integers(1, 11), UNITS
)


def is_modbus_reply(payload):
    return len(payload) >= 3 and len(payload) == {3: 3 + payload[2], 0x83: 3}.get(payload[1])


@given(st.lists(REPLIES, max_size=3), st.integers(1, 64))
def test_modbus_replies_are_found_with_no_silence_between_them(replies, step):
    frames = [FramerRTU(DecodePDU(False)).buildFrame(reply) for reply in replies]
    events = read(build_framing("modbus-rtu").decoder(254, is_modbus_reply), b"".join(frames), step)
    assert payloads(events) == [frame[:-2] for frame in frames]


@given(UNITS, WORDS)
def test_modbus_requests(unit, words):
    request = registers.WriteMultipleRegistersRequest(address=7, registers=words, dev_id=unit)
    framing, framer = build_framing("modbus-rtu"), FramerRTU(DecodePDU(True))
    [payload] = payloads(read(framing.decoder(254), framer.buildFrame(request)))
    _, got = framer.handleFrame(framing.encode(payload), 0, 0)
    assert (got.dev_id, got.address, got.registers) == (unit, 7, words)


@pytest.mark.parametrize(
    ("description", "payload", "wire"),
    [
        (("cobs", "crc-16/xmodem"), "11 00 22 33", "02 11 05 22 33 0b a7 00"),
        (("cobs",), "", "01 00"),
        (({"kind": "hdlc", "escaped": "11 13"},), "11 31 13 7d", "7e 7d 31 31 7d 33 7d 5d 7e"),  # RFC 1662
        (("slip",), "01 c0 02 db 03", "01 db dc 02 db dd 03 c0"),
        (("hdlc", "crc-32/iso-hdlc", "little"), "a5 03 68 69 7e", "7e a5 03 68 69 7d 5e 58 5e 16 29 7e"),
        (("modbus-rtu", "crc-16/modbus", "big"), "01 03 00 00 00 0a", "01 03 00 00 00 0a c5 cd"),
        (  # MIN, with its id among the start bytes, before it inserts a `55` behind `aa aa`
            (
                {
                    "kind": "length-prefix",
                    "start": "01",
                    "end": "55",
                    "checksum_covers": ["start", "length", "payload"],
                },
                "crc-32",
            ),
            "aa aa 01",
            "01 03 aa aa 01 1e f7 cd 00 55",
        ),
        (  # by hand: a length that counts itself and a sum
            (
                {
                    "kind": "length-prefix",
                    "length_size": 2,
                    "length_counts": ["length", "payload", "checksum"],
                },
                "sum-8",
                "little",
            ),
            "f0 20",
            "05 00 f0 20 10",
        ),
    ],
)
def test_known_frames(description, payload, wire):
    framing, payload, wire = build_framing(*description), bytes.fromhex(payload), bytes.fromhex(wire)
    assert framing.encode(payload) == wire
    assert read(framing.decoder(64), wire) == [Frame(0, len(wire), payload)]


@pytest.mark.parametrize(
    "sentence",
    [
        b"$GPGGA,123519,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47\r\n",
        b"$GPRMC,123519,A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A\r\n",
        b"$PMTK220,1000*1F\r\n",
    ],
)
def test_nmea_sentences(sentence):
    framing, payload = build_framing(NMEA, "xor-8"), sentence[1:-5]
    assert framing.encode(payload) == sentence
    lower_case = sentence[:-4] + sentence[-4:].lower()
    assert payloads(read(framing.decoder(82), sentence + lower_case, 1)) == [payload, payload]
