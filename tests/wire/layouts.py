"""A framing of each kind of layout, for the tests that hold for all."""

from testbench.wire.framings.layout_options import MessageEnds
from testbench.wire.framings.layout_table import FrameTable


def measure(data):
    """`81` and three bytes, or `82`, a count and so many bytes."""
    if data[:1] not in (b"", b"\x81", b"\x82"):
        raise ValueError
    size = 4 if data[:1] == b"\x81" else 2 + data[1] if data[1:] else 2
    return size if len(data) >= size else None


def framing(layout, checksum="crc-16/xmodem", order="big", **keys):
    ends = MessageEnds([(b"", measure)], 4096, prefers_longest=False)
    return FrameTable({"layout": layout, "checksum": checksum, **keys}, order, 64, ends=ends).framing()


LAYOUTS = {
    "ubx": framing(
        "b562 head:2 length:u16 body checksum", "fletcher-16/mod-256", "little", checksum_covers="head..body"
    ),
    "msp": framing("'$M<' length:u8 command:1 body checksum", "xor-8", checksum_covers="length..body"),
    "dynamixel": framing(
        "fffffd00 id:1 length:u16 body checksum",
        "crc-16/umts",
        "little",
        length_counts="body..checksum",
        checksum_covers="start..body",
        stuffing={"after": "ff ff fd", "insert": "fd"},
    ),
    "xbee": framing(
        "7e length:u16 body checksum",
        "sum-8/inverted",
        escape={"byte": "7d", "xor": 0x20, "bytes": "7e 7d 11 13"},
    ),
    "tinyframe": framing(
        "01 id:1 length:u16 type:1 header_checksum body checksum",
        "crc-16/arc",
        checksum_covers="body",
        checksum_if_empty=False,
    ),
    "lwpkt": framing("aa command:1 length:varint body checksum 55", "crc-8/maxim", resync="hunt"),
    "klipper": framing(
        "length:u8 body checksum 7e",
        "crc-16/mcrf4xx",
        length_counts="length..end",
        checksum_covers="length..body",
        filler="7e",
    ),
    "tail": framing("aa55 length:u8 00 body last:1 checksum"),
    "list": framing(["81 rest:3", "82 length:u16 body"], "none"),
    "marked": framing("cdab body checksum"),
    "unframed": framing("body", "none"),
    "unframed-checked": framing("body checksum"),
}
