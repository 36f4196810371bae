"""Framings of each kind, and what must hold for any stream in any of them."""

from testbench.wire.frames import Frame, Noise
from testbench.wire.framings.stock import build_framing

BANNER = "\x1b[1;32m*** Booting v1.2 at 25 °C ***\x1b[0m\r\n".encode()
CRC = "crc-16/xmodem"
NMEA = {"kind": "line", "start": "$", "terminator": "\r\n"}
MARKED = {"kind": "length-prefix", "start": "aa55", "length_size": 2, "idle_gap": 0.05}
ENDED = {"kind": "length-prefix", "start": "02", "end": "03", "length_counts": ["length", "payload"]}

CHECKED = {
    "cobs": build_framing("cobs", CRC),
    "cobs-leading": build_framing({"kind": "cobs", "leading_zero": True}, "crc-32", "little"),
    "slip": build_framing("slip", CRC),
    "slip-leading": build_framing({"kind": "slip", "leading_end": True}, CRC),
    "hdlc": build_framing({"kind": "hdlc", "escaped": "11 13"}, "x-25", "little"),
    "length-marked": build_framing(MARKED, CRC),
    "length-ended": build_framing(ENDED, CRC),
    "length": build_framing("length-prefix", "crc-16/ibm-3740"),
    "line": build_framing("line", CRC),
    "nmea": build_framing(NMEA, "xor-8"),
    "modbus": build_framing("modbus-rtu"),
}
UNCHECKED = {
    f"{kind}-plain": build_framing(kind) for kind in ("cobs", "slip", "hdlc", "length-prefix", "line")
}
FRAMINGS = CHECKED | UNCHECKED


def is_message(payload):
    """`81` and three bytes, or `82` and any number."""
    return payload[:1] == b"\x82" or (payload[:1] == b"\x81" and len(payload) == 4)


def read(decoder, data, step=None):
    step = step or len(data) or 1
    pieces = (data[at : at + step] for at in range(0, len(data), step))
    return [event for piece in pieces for event in decoder.feed(piece)] + decoder.flush()


def payloads(events):
    return [event.payload for event in events if isinstance(event, Frame)]


def assert_sound(framing, data, capacity, is_message, step, is_in_order=True):
    """Events cover each byte once however the bytes are split, and each frame can be mapped.

    The parts of a frame are not in order if some of the framing's own stand among those of the payload.
    """
    events = read(framing.decoder(capacity, is_message), data)
    assert read(framing.decoder(capacity, is_message), data, step) == events
    offset = 0
    for event in events:
        assert (event.offset, event.size > 0) == (offset, True)
        wire = data[offset : offset + event.size]
        offset += event.size
        if isinstance(event, Noise):
            assert event.sample == wire[:256]
            continue
        assert len(event.payload) <= capacity
        assert str(event).isprintable()
        parts = framing.map(wire, event)
        assert (parts.fault is None) == isinstance(event, Frame)
        inside = map(parts.place, range(len(event.payload) + 1))
        places = [0, *parts.before.values(), *inside, *parts.after.values(), len(wire)]
        assert places == sorted(places) if is_in_order else (min(places), max(places)) == (0, len(wire))
    assert offset == len(data)
