"""Sound traffic that is read by a wrong description is no fault of either end."""

import json

import pytest

from testbench import HandshakeError, Message
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.base.simulator import MessageSimulator
from testbench.protocols.described import loads
from testbench.wire.damage import Damage, DamageKind

MESSAGES = """
max_payload = 64
[requests.ping]
send = "01"
reply = "81"
[requests.echo]
send = "02 data:bytes"
reply = "82 data:bytes"
"""
TRAFFIC = [
    ("h2d", b"\x01"),
    ("d2h", b"\x81"),
    ("h2d", b"\x02\x00\x07\xc8"),
    ("d2h", b"\x82\x00\x07\xc8"),
    ("h2d", b"\x02\xf0\x9f\x03\x04"),
    ("d2h", b"\x82\xf0\x9f\x03\x04"),
]


def description(framing="cobs", checksum='"crc-16/xmodem"', options=""):
    top = f"checksum = {checksum}" if checksum else ""
    if framing == "length-prefix":
        options = ', start = "aa 55"' + options
    return f'version = 1\nframing = {{ kind = "{framing}"{options} }}\n{top}{MESSAGES}'


def length_prefix(options="", checksum='"crc-16/xmodem"'):
    return description("length-prefix", checksum, options)


def frames(text, damaged=(), traffic=TRAFFIC):
    encode = loads(text, "app").framing.encode
    return [
        (direction, encode(payload, [Damage(DamageKind.CRC, value=1)] if at in damaged else []))
        for at, (direction, payload) in enumerate(traffic)
    ]


def capture(sent, header=True):
    lines = [{"format": "testbench-capture", "version": 1}] if header else []
    lines += [{"dir": direction, "hex": wire.hex()} for direction, wire in sent]
    return "".join(json.dumps(line) + "\n" for line in lines)


@pytest.fixture
def decode(decode_files, tmp_path):
    def run(text, *args, **files):
        (tmp_path / "app.toml").write_text(text)
        return decode_files("--protocol=app.toml", *args, **files)

    return run


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    ("true", "wrong", "advice"),
    [
        (description(checksum='"crc-16/ccitt-false"'), description(), "crc-16/ibm-3740"),
        (description("slip", '"crc-32"'), description("slip"), 'checksum = "crc-32/iso-hdlc"'),
        (description(checksum='"sum-8"'), description(checksum='"xor-8"'), 'checksum = "sum-8"'),
        (description(), description(checksum=None), 'checksum = "crc-16/xmodem"'),
        (description(checksum=None), description(), "no checksum"),
        (
            description("modbus-rtu", '{ name = "modbus", byte_order = "big" }'),
            description("modbus-rtu", None),
            'checksum = { name = "crc-16/modbus", byte_order = "big" }',
        ),
        (
            length_prefix(', length_counts = ["payload", "checksum"]'),
            length_prefix(),
            '"payload", "checksum"',
        ),
        (length_prefix(", length_size = 2"), length_prefix(), "framing.length_size = 2"),
        (
            length_prefix(', checksum_covers = ["length", "payload"]', '"crc-8"'),
            length_prefix(),
            'checksum = "crc-8/smbus" and framing.checksum_covers = ["length", "payload"]',
        ),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_the_keys_that_fit_every_frame_are_named(decode, true, wrong, advice, header):
    content = capture(frames(true), header)
    decoded = decode(wrong, a=content)
    assert (decoded.status, decoded.texts("violation")) == (2, [])
    assert "description" in decoded.errors
    assert advice in decoded.errors
    assert not [note for note in decoded.texts("note") if "the log lacks" in note]
    assert decode(true, a=content).status == 0


def test_where_no_stock_checksum_fits_the_description_is_still_in_doubt(decode):
    own = "{ width = 16, poly = 0x1021, init = 0xef4a, reflect = false, xorout = 0 }"
    decoded = decode(description(), a=capture(frames(description(checksum=own))))
    assert (decoded.status, decoded.texts("violation")) == (2, [])
    assert "description" in decoded.errors
    assert "crc-" not in decoded.errors


def test_raw_dumps_get_the_same_advice(decode):
    sent = frames(description(checksum='"crc-16/kermit"'))
    dumps = {way: b"".join(wire for each, wire in sent if each == way) for way in ("h2d", "d2h")}
    decoded = decode(description(), **dumps)
    assert (decoded.status, 'checksum = "crc-16/kermit"' in decoded.errors) == (2, True)


@pytest.mark.parametrize("text", [description(), description(checksum='"xor-8"'), length_prefix()])
@pytest.mark.parametrize("traffic", [TRAFFIC, TRAFFIC[2:] * 2], ids=["with pings", "only echoes"])
@pytest.mark.parametrize("damaged", [[0], [3], [5], [1, 3, 5]])
def test_a_wrong_checksum_among_right_ones_is_still_a_violation(decode, text, traffic, damaged):
    decoded = decode(text, a=capture(frames(text, damaged, traffic)))
    assert (decoded.status, "bad-crc" in decoded.errors) == (1, True)


def test_a_device_with_another_checksum_than_its_host_is_at_fault(decode):
    sent = frames(description())
    sent[1::2] = frames(description(checksum='"crc-16/kermit"'))[1::2]
    assert decode(description(), a=capture(sent)).status == 1


def layout(length="u8", checksum='"crc-16/xmodem"', keys=""):
    frame = f'frame = {{ layout = "aa55 type:1 length:{length} body checksum"{keys} }}'
    return f"version = 2\nchecksum = {checksum}\n{frame}{MESSAGES}"


@pytest.mark.parametrize(
    ("true", "advice"),
    [
        (layout(checksum='"fletcher-16/mod-256"'), 'sound with checksum = "fletcher-16/mod-256"'),
        (layout(keys=', checksum_covers = "start..body"'), 'with frame.checksum_covers = "start..body"'),
        (layout(keys=', length_counts = "body..checksum"'), 'frame.length_counts = "body..checksum"'),
        (layout("u16le"), "sound with length:u16le in the layout"),
        (layout("u16be", '"crc-32"'), 'checksum = "crc-32/iso-hdlc" and length:u16be in the layout'),
        (
            layout(checksum="{ width = 16, poly = 0x1021, init = 0xef4a, reflect = false, xorout = 0 }"),
            "no stock checksum fits: look at the checksum",
        ),
        (layout().replace("length:u8", "length:u8 000000000000"), "look at the length"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_a_layout_gets_the_same_advice(decode, true, advice):
    decoded = decode(layout(), a=capture(frames(true)))
    assert (decoded.status, decoded.texts("violation")) == (2, [])
    assert advice in decoded.errors


def test_a_device_that_sends_other_bytes_than_the_pings_reply_gets_it_too():
    class Talker(MessageSimulator):
        def feed(self, data):
            self.send(Message("reply", "ping", {}))

    protocol = loads(layout(), "app")
    link = SimulatorLink(Talker(loads(layout(checksum='"crc-32"'), "app")))
    with pytest.raises(HandshakeError, match='sound with checksum = "crc-32/iso-hdlc"'):
        protocol.channel(link).start(0.3)


def test_a_wire_that_both_ends_share_is_read_by_the_framing_of_each(decode_files):
    decoded = decode_files("--protocol=msp", a=b"$M<\0\2\2$M>\4\2CLFL\3" * 3)
    assert (decoded.status, decoded.texts("violation")) == (0, [])
    assert len([text for text in decoded.texts("reply") if "CLFL" in text]) == 3
