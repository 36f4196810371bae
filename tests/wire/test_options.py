import pytest

from testbench.errors import UsageError
from testbench.wire.framings.stock import build_framing

CRC = {"width": 16, "poly": 0x1021, "init": 0, "reflect": False, "xorout": 0}


def prefix(**options):
    return ({"kind": "length-prefix", **options},)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (("cobbs",), "framing: 'cobbs' is unknown; did you mean cobs"),
        ((["cobs"],), "framing: .* is unknown"),
        (({},), "framing.kind: missing; there are cobs, slip"),
        (({"kind": "slip", "leading": True},), "framing.leading: no such key; did you mean leading_end"),
        (({"kind": "slip", "leading_end": "yes"},), "framing.leading_end: expected true or false"),
        (({"kind": "hdlc", "escaped": "5e"},), "framing.escaped: "),
        (({"kind": "line", "terminator": ""},), "framing.terminator: "),
        (({"kind": "line", "terminator": r"\r\n"},), "framing.terminator: .*double quotes"),
        (({"kind": "line", "terminator": "*"}, "xor-8"), "framing.terminator: "),
        (({"kind": "modbus-rtu", "idle_gap": 0},), "framing.idle_gap: "),
        (prefix(start=0xAA), "framing.start: expected bytes in hex"),
        (prefix(length_size=0), "framing.length_size: "),
        (prefix(idle_gap=50), "framing.idle_gap: expected seconds"),
        (prefix(length_counts=["checksum"]), "framing.length_counts: "),
        (prefix(checksum_covers=["payload", "end"]), "framing.checksum_covers: "),
        (("cobs", None, "network"), "byte_order: "),
        (("cobs", "crc-16/modbsu"), "checksum: .*did you mean crc-16/modbus"),
        (("cobs", 16), "checksum: expected a name"),
        (("cobs", {"width": 16}), "checksum.poly: missing"),
        (("cobs", CRC | {"poly": 0x11021}), "checksum.poly: "),
        (("cobs", CRC | {"poly": 0x8408}), "checksum.poly: .*it is 0x1021 with reflect = true"),
        (("cobs", CRC | {"name": "xmodem"}), "checksum.width: .*not both"),
        (("cobs", CRC | {"xor_out": 0}), "checksum.xor_out: .*did you mean xorout"),
        (("modbus-rtu", "xmodem"), "checksum: modbus-rtu has crc-16/modbus"),
    ],
)
def test_a_mistake_is_named_by_its_key(description, message):
    with pytest.raises(UsageError, match=f"^{message}"):
        build_framing(*description)


def test_a_payload_that_cannot_be_sent_is_refused():
    with pytest.raises(UsageError, match="cannot hold its terminator"):
        build_framing("line").encode(b"a\nb")
    framing = build_framing(*prefix(length_counts=["payload", "checksum"]), "crc-16")
    assert framing.encode(bytes(253))[0] == 255
    with pytest.raises(UsageError, match="allows 253"):
        framing.encode(bytes(254))
